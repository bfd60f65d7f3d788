"""A per-pixel affine transform predicted at inference resolution, and its application at full resolution."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np

from reflect_jax.imaging.pixels import drop_alpha, get_dtype_max, to_float
from reflect_jax.imaging.resizing import resize

# Values per band of rows, chosen so that a band and its two float maps fit in one core's cache.
BAND_VALUE_COUNT = 100_000
DETAIL_SCALE = 2**14


class DetailSource(NamedTuple):
    """An auxiliary view that supplies detail. All but `pixels` are float32 maps at the inference resolution."""

    pixels: np.ndarray
    """The view at its own resolution."""
    flow: np.ndarray
    """From the reference view into this one, following the transmission."""
    aligned: np.ndarray
    """The view warped by `flow`. Its detail is the difference to this."""
    contrast: np.ndarray
    """The gain of its detail."""
    weight: np.ndarray
    """(height, width, 1): the fraction of the reference view's detail that it replaces."""


class Correction(NamedTuple):
    """Two float32 (height, width, 3) maps, such that `transmission = blended * (1 + gain) + offset + detail`."""

    gain: np.ndarray
    offset: np.ndarray
    detail: np.ndarray | None = None
    """int16 RGB at the photo's resolution, times `DETAIL_SCALE`. `detail.render_detail` computes it."""
    detail_sources: tuple[DetailSource, ...] = ()
    note: str | None = None
    """A caveat for the user."""
    reflection_probability: float | None = None
    """None for a method without a classifier."""

    @classmethod
    def from_prediction(cls, transmission: np.ndarray, blended: np.ndarray) -> "Correction":
        """Converts a predicted transmission to a zero gain and an offset."""
        return cls(np.zeros_like(blended), transmission - blended)

    def suppress_halos(self, blended: np.ndarray) -> "Correction":
        """Applies `halos.suppress_halos`. Only this method of the module imports JAX."""
        from reflect_jax.imaging import halos

        gain, offset = map(np.asarray, halos.suppress_halos(blended, self.gain, self.offset))
        return self._replace(gain=gain, offset=offset)

    def resize_detail(self, shape: tuple[int, int]) -> "Correction":
        """Returns the correction for a photo of the (height, width) `shape`."""
        if self.detail is None or self.detail.shape[:2] == shape:
            return self
        return self._replace(detail=resize(self.detail, shape))


def apply_correction(
    pixels: np.ndarray, correction: Correction, strength: float = 1.0, mask: np.ndarray | None = None
) -> np.ndarray:
    """Applies `correction` to pixels of any size, channel layout and dtype. Alpha is copied.

    The maps are upsampled bilinearly one band of rows at a time, so only the result is allocated at full
    resolution. `mask` is (height, width) and scales `strength` per pixel, from 0 at black to 1 at white.
    """
    if not strength:
        return pixels.copy()
    source = drop_alpha(pixels)
    height, width, channel_count = source.shape
    factors = _resize_horizontally(1 + strength * correction.gain, source.shape)
    offsets = _resize_horizontally(strength * get_dtype_max(pixels.dtype) * correction.offset, source.shape)
    detail = correction.resize_detail((height, width)).detail
    detail_scale = np.float32(strength * get_dtype_max(pixels.dtype) / DETAIL_SCALE)
    result = np.empty(pixels.shape, pixels.dtype)
    np.atleast_3d(result)[..., channel_count:] = np.atleast_3d(pixels)[..., channel_count:]
    target = drop_alpha(result)
    map_rows = ((np.arange(height) + 0.5) * len(factors) / height - 0.5).clip(0, len(factors) - 1)
    band_height = max(BAND_VALUE_COUNT // (width * channel_count), 1)

    def correct_bands(start_rows: np.ndarray) -> None:
        for start_row in start_rows:
            rows = slice(start_row, start_row + band_height)
            first, last = int(map_rows[start_row]), int(np.ceil(map_rows[rows][-1]))
            distances = np.abs(map_rows[rows, None] - np.arange(first, last + 1))
            row_weights = np.maximum(1 - distances, 0).astype(np.float32)
            factor, offset = row_weights @ factors[first : last + 1], row_weights @ offsets[first : last + 1]
            if detail is not None:
                band = detail[rows] if channel_count == 3 else detail[rows].mean(2, np.float32)
                offset += detail_scale * band.reshape(offset.shape)
            if mask is not None:
                mask_weights = to_float(mask[rows]).repeat(channel_count, axis=1)
                factor, offset = 1 + (factor - 1) * mask_weights, offset * mask_weights
            values = cv2.accumulateProduct(source[rows].reshape(factor.shape).astype(np.float32), factor, offset)
            target[rows] = _saturate_values(values, pixels.dtype).reshape(-1, width, channel_count)

    worker_count = max(min(cv2.getNumThreads(), 8), 1)
    with ThreadPoolExecutor(worker_count) as executor:
        list(executor.map(correct_bands, np.array_split(np.arange(0, height, band_height), worker_count)))
    return result


def _saturate_values(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Clips float32 `values` to the range of `dtype`. For integers, OpenCV also rounds and casts in the same pass."""
    if dtype.kind == "f":
        return values.clip(0, 1, out=values)
    return cv2.addWeighted(values, 1, values, 0, 0, dtype=cv2.CV_8U if dtype == np.uint8 else cv2.CV_16U)


def _resize_horizontally(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resizes a map to the width and channels of `shape`, flattened per row. Rows are only ever downsampled."""
    height, width, channel_count = shape
    values = values.astype(np.float32, copy=False)
    if channel_count == 1:
        values = values.mean(axis=2)
    row_count, column_count = min(height, values.shape[0]), min(width, values.shape[1])
    values = cv2.resize(values, (column_count, row_count), interpolation=cv2.INTER_AREA)
    return cv2.resize(values, (width, row_count), interpolation=cv2.INTER_LINEAR).reshape(row_count, -1)
