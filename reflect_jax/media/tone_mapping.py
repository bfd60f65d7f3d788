"""An invertible mapping from HDR video (BT.2020 with HLG or PQ) to sRGB. Images are float32 RGB in [0, 1]."""

import functools

import cv2
import numpy as np

from reflect_jax.media.color import decode_transfer
from reflect_jax.media.transfer import linear_to_srgb, srgb_to_linear

_BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
# Linear intensity, with reference white at 1, is unchanged below this value and compressed toward 1 above it.
_KNEE = 0.5
_TABLE_SIZE = 2**16


def map_hdr_to_srgb(image: np.ndarray, transfer: int) -> np.ndarray:
    """Tone-maps `image`, whose transfer function has the ITU-T H.273 code `transfer`."""
    intensity = cv2.transform(_apply_table(image, _get_tables(transfer)[0]), _BT2020_TO_BT709).clip(0)
    excess = (intensity - _KNEE).clip(0)
    return linear_to_srgb(intensity - excess * excess / (excess + 1 - _KNEE))


def map_srgb_to_hdr(image: np.ndarray, transfer: int) -> np.ndarray:
    """The inverse of `map_hdr_to_srgb`, for colors within the sRGB gamut."""
    decoding_table, encoding_table = _get_tables(transfer)
    compressed = srgb_to_linear(image)
    excess = (compressed - _KNEE).clip(0)
    intensity = compressed + excess * excess / (1 - _KNEE - excess).clip(1e-4)
    intensity = cv2.transform(intensity, np.linalg.inv(_BT2020_TO_BT709))
    return _apply_table(np.sqrt((intensity / decoding_table[-1]).clip(0, 1)), encoding_table)


@functools.cache
def _get_tables(transfer: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the intensity by signal, and the signal by the square root of the intensity relative to its peak."""
    inputs = np.linspace(0, 1, _TABLE_SIZE)
    intensities = decode_transfer(inputs, transfer)
    signals = np.interp(inputs**2 * intensities[-1], intensities, inputs)
    return intensities.astype(np.float32), signals.astype(np.float32)


def _apply_table(values: np.ndarray, table: np.ndarray) -> np.ndarray:
    return table[(values * (_TABLE_SIZE - 1) + 0.5).astype(np.uint16)]
