"""A decoded photo, and the limits on its size and values."""

import functools
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from reflect_jax.media.gain_map import GainMap
from reflect_jax.media.metadata import Metadata
from reflect_jax.media.sensor import SensorImage
from reflect_jax.media.transfer import apply_srgb_edit, convert_to_srgb

MAX_PIXELS = 250_000_000

# Pillow's default limit rejects the 200-megapixel files that phones save. Raise it, but never lower it.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


@dataclass(frozen=True, eq=False)
class Photo:
    """Pixels in display orientation and in the file's own encoding, with their metadata.

    `pixels` is (height, width) or (height, width, 1 to 4 channels), where 2 and 4 channels end in straight alpha.
    It is uint8, uint16 or float. Floats lie in [0, 1] unless `metadata.transfer` is set.

    `sensor` and `gain_map` refer to the pixels as they were read. To save an edit, replace only `pixels`:
    the writer applies the same change to them.
    """

    pixels: np.ndarray
    metadata: Metadata = field(default_factory=Metadata)
    sensor: SensorImage | None = None
    """The linear samples of a raw file, of which `pixels` is a rendering."""
    gain_map: GainMap | None = None

    def __post_init__(self) -> None:
        shape, dtype = self.pixels.shape, self.pixels.dtype
        if len(shape) not in (2, 3) or 0 in shape or shape[2:] > (4,):
            raise ValueError(f"a photo's shape is (height, width) or (height, width, 1 to 4), not {shape}")
        check_size(*shape[:2])
        if dtype.kind == "f":
            minimum, maximum = self.pixels.min(), self.pixels.max()
            if self.metadata.transfer is None and not 0 <= minimum <= maximum <= 1:
                raise ValueError(f"float pixels must lie in [0, 1], but these span {minimum:g} to {maximum:g}")
            if not np.isfinite([minimum, maximum]).all():
                raise ValueError(f"float pixels must be finite, but these span {minimum:g} to {maximum:g}")
        elif dtype not in (np.uint8, np.uint16):
            raise ValueError(f"pixels must be uint8, uint16 or float, not {dtype}")

    @functools.cached_property
    def srgb_pixels(self) -> np.ndarray:
        """The input for a network or a screen: `pixels` itself, or a float32 sRGB copy of linear or PQ pixels."""
        transfer = self.metadata.transfer
        return self.pixels if transfer is None else convert_to_srgb(self.pixels, transfer)

    def restore_encoding(self, edited: np.ndarray) -> np.ndarray:
        """Converts an edited copy of `srgb_pixels` to the encoding and dtype of `pixels`."""
        transfer = self.metadata.transfer
        return edited if transfer is None else apply_srgb_edit(self.pixels, transfer, self.srgb_pixels, edited)


def check_size(height: int, width: int) -> None:
    """Raises `ValueError` for more than `MAX_PIXELS` pixels."""
    if height * width > MAX_PIXELS:
        raise ValueError(f"{width}x{height} is above the limit of {MAX_PIXELS // 10**6} megapixels")
