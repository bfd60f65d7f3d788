"""Reading the mask that selects where reflections are removed."""

import os
from typing import NamedTuple

import cv2
import numpy as np

from reflect_jax.imaging.pixels import convert_dtype, to_rgb
from reflect_jax.imaging.resizing import resize
from reflect_jax.media.photo import Photo
from reflect_jax.media.reading import Source, load_photo


class Mask(NamedTuple):
    """uint8 gray levels at the file's own size, and the mask's name for error messages."""

    levels: np.ndarray
    name: str

    def resize_to_photo(self, photo: Photo) -> np.ndarray:
        """The levels at the photo's height and width."""
        return self.resize_to_shape((len(photo.pixels), photo.pixels.shape[1]), "photo")

    def resize_to_shape(self, shape: tuple[int, int], target_name: str) -> np.ndarray:
        """The levels at the (height, width) `shape` of the photo or video that `target_name` names."""
        (mask_height, mask_width), (height, width) = self.levels.shape, shape
        # Rounding the size of a scaled copy may change either edge by a pixel.
        if abs(mask_height * width - mask_width * height) > height + width + mask_height + mask_width:
            raise ValueError(
                f"{self.name} is {mask_width}x{mask_height}, "
                f"but must have the aspect ratio of the {width}x{height} {target_name}"
            )
        return resize(self.levels, (height, width))


def read_mask(source: Source) -> Mask:
    """Reads a mask of any channel layout. Transparent pixels count as black."""
    name = f"{source}: the mask" if isinstance(source, str | os.PathLike) else "the mask"
    if getattr(source, "dtype", None) == np.bool_:
        source = np.asarray(source, np.uint8) * np.uint8(255)
    pixels = np.atleast_3d(convert_dtype(load_photo(source).pixels, np.uint8))
    levels = cv2.cvtColor(np.ascontiguousarray(to_rgb(pixels)), cv2.COLOR_RGB2GRAY)
    if pixels.shape[2] in (2, 4):
        alpha = np.ascontiguousarray(pixels[..., -1])
        levels = cv2.multiply(levels, alpha, scale=1 / 255)
        if alpha.any() and not alpha.all() and not levels.any():
            raise ValueError(f"{name} is black on transparent, which is ambiguous; paint white where to remove")
    return Mask(levels, name)
