"""Conversions between channel layouts and dtypes.

Pixels are (height, width) for gray, or (height, width, channels) for gray (1), gray and alpha (2), RGB (3)
and RGBA (4). They are uint8, uint16, or floats in [0, 1].
"""

import numpy as np
from numpy.typing import DTypeLike

GAMMA = 2.2
"""An sRGB value to this power is close to linear intensity."""


def get_dtype_max(dtype: DTypeLike) -> int:
    """The value of white: the largest integer, or 1 for floats."""
    return 1 if np.issubdtype(dtype, np.floating) else int(np.iinfo(np.dtype(dtype).name).max)


def to_float(pixels: np.ndarray) -> np.ndarray:
    """The pixels as float32 in [0, 1]."""
    return np.divide(pixels, get_dtype_max(pixels.dtype), dtype=np.float32)


def convert_dtype(pixels: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """The pixels as uint8 or uint16, scaled and rounded."""
    if pixels.dtype == dtype:
        return pixels
    scaled = np.multiply(pixels, get_dtype_max(dtype) / get_dtype_max(pixels.dtype), dtype=np.float32)
    return np.rint(scaled, out=scaled).clip(0, get_dtype_max(dtype), out=scaled).astype(dtype)


def drop_alpha(pixels: np.ndarray) -> np.ndarray:
    """A view without alpha: (height, width, 1) or (height, width, 3)."""
    pixels = np.atleast_3d(pixels)
    return pixels[..., : 3 if pixels.shape[2] >= 3 else 1]


def to_rgb(pixels: np.ndarray) -> np.ndarray:
    """The pixels as (height, width, 3) in their own dtype, without alpha."""
    channels = drop_alpha(pixels)
    return channels if channels.shape[2] == 3 else channels.repeat(3, axis=2)
