"""Conversion between a file's transfer function and the sRGB encoding that the networks were trained on."""

import functools
from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from reflect_jax.imaging.pixels import convert_dtype, drop_alpha, get_dtype_max, to_float

type Transfer = Literal["linear", "pq", "extended_srgb"]
"""An encoding that needs conversion. `extended_srgb` is float sRGB whose values may lie outside [0, 1]."""

# The constants of SMPTE ST 2084. Its peak is 10,000 cd/m², and the reference white of ITU-R BT.2408 is 203 cd/m².
_PQ_M1, _PQ_M2, _PQ_C1, _PQ_C2, _PQ_C3 = 2610 / 16384, 2523 / 32, 3424 / 4096, 2413 / 128, 2392 / 128
_PQ_PEAK = 10000 / 203
# The fractions of its intensity that a pixel keeps, between which its highlight passes from reflection to scene.
_RETENTION_RANGE = (0.45, 0.8)


def srgb_to_linear(values: np.ndarray) -> np.ndarray:
    """Decodes sRGB values of any range to linear intensity."""
    return np.where(values <= 0.04045, values / 12.92, ((values.clip(0.04045) + 0.055) / 1.055) ** 2.4)


def linear_to_srgb(intensity: np.ndarray) -> np.ndarray:
    """The inverse of `srgb_to_linear`."""
    return np.where(intensity <= 0.0031308, intensity * 12.92, 1.055 * intensity.clip(0.0031308) ** (1 / 2.4) - 0.055)


@functools.cache
def get_decoding_table(dtype: DTypeLike) -> np.ndarray:
    """The float32 linear intensity of each sRGB level of uint8 or uint16, for `cv2.LUT`."""
    return srgb_to_linear(np.linspace(0, 1, get_dtype_max(dtype) + 1)).astype(np.float32)


def compute_highlight_retention(original: np.ndarray, edited: np.ndarray) -> np.ndarray:
    """The fraction of the intensity above SDR white that belongs to the scene, from linear SDR intensities.

    The networks see no intensity above white. A highlight that they leave bright is the scene's, and one that they
    darken is the reflection's.
    """
    start, end = _RETENTION_RANGE
    return (((edited + 1e-3) / (original + 1e-3) - start) / (end - start)).clip(0, 1)


def bt709_to_linear(values: np.ndarray) -> np.ndarray:
    """Inverts the camera curve of ITU-R BT.709."""
    return np.where(values < 0.081, values / 4.5, ((values + 0.099) / 1.099) ** (1 / 0.45))


def pq_to_linear(values: np.ndarray) -> np.ndarray:
    """Decodes PQ values in [0, 1] to linear intensity, with reference white at 1."""
    power = values.clip(0, 1) ** (1 / _PQ_M2)
    return _PQ_PEAK * ((power - _PQ_C1).clip(0) / (_PQ_C2 - _PQ_C3 * power)) ** (1 / _PQ_M1)


def linear_to_pq(intensity: np.ndarray) -> np.ndarray:
    """The inverse of `pq_to_linear`."""
    power = (intensity / _PQ_PEAK).clip(0) ** _PQ_M1
    return ((_PQ_C1 + _PQ_C2 * power) / (1 + _PQ_C3 * power)) ** _PQ_M2


type _Curve = Callable[[np.ndarray], np.ndarray]
_CURVES: dict[Transfer, tuple[_Curve, _Curve]] = {
    "linear": (np.asarray, np.asarray),
    "pq": (pq_to_linear, linear_to_pq),
    "extended_srgb": (srgb_to_linear, linear_to_srgb),
}


def convert_to_srgb(pixels: np.ndarray, transfer: Transfer) -> np.ndarray:
    """Returns `pixels` as float32 sRGB, clipped to [0, 1]. The shape, the primaries and alpha stay the same."""
    decode, _ = _CURVES[transfer]
    result = to_float(pixels)
    color = drop_alpha(result)
    if pixels.dtype.kind == "u":
        levels = np.linspace(0, 1, get_dtype_max(pixels.dtype) + 1)
        color[...] = linear_to_srgb(decode(levels)).astype(np.float32)[drop_alpha(pixels)]
    else:
        for rows in split_rows(len(pixels)):
            color[rows] = linear_to_srgb(decode(color[rows]))
    return result.clip(0, 1, out=result)


def apply_srgb_edit(pixels: np.ndarray, transfer: Transfer, original: np.ndarray, edited: np.ndarray) -> np.ndarray:
    """Applies the change from `original`, which is `convert_to_srgb(pixels)`, to `edited` in the encoding of `pixels`.

    A value that the edit left unchanged is copied exactly. The part of a highlight above white is scaled by the
    same factor as its clipped sRGB value, so it keeps its detail, unless it belongs to the reflection.
    """
    decode, encode = _CURVES[transfer]
    result = pixels.copy()
    color, original, edited = drop_alpha(result), drop_alpha(original), drop_alpha(edited)
    for rows in split_rows(len(pixels)):
        intensity = decode(to_float(color[rows]))
        target = srgb_to_linear(edited[rows])
        retention = compute_highlight_retention(
            *(image.sum(axis=2, keepdims=True) for image in (intensity.clip(0, 1), target))
        )
        values = encode(target * (1 + retention * (intensity.clip(1) - 1)) + intensity.clip(max=0))
        if pixels.dtype.kind == "u":
            values = convert_dtype(values, pixels.dtype)
        np.copyto(color[rows], values, where=edited[rows] != original[rows])
    return result


def split_rows(height: int, row_count: int = 64) -> list[slice]:
    """Bands of rows, which bound the size of temporary arrays."""
    return [slice(top, top + row_count) for top in range(0, height, row_count)]
