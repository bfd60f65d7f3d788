"""Applies an `Edit` to a result, and encodes images for the screen."""

import io
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from reflect_jax.cli.app.schemas import Edit, Stroke
from reflect_jax.imaging.pixels import convert_dtype
from reflect_jax.media.color import select_icc_profile
from reflect_jax.media.photo import Photo
from reflect_jax.result import Result

MASK_SHORTER_EDGE = 600
# The sigma of the blur that feathers the mask, as a fraction of the shorter edge.
FEATHER_FRACTION = 0.01


def apply_edit(result: Result, edit: Edit) -> Result:
    """Applies the strokes and the strength to an unedited `result` of any resolution."""
    if edit.strokes:
        result = result.with_mask(rasterize_strokes(edit.strokes, *result.photo.pixels.shape[:2]))
    return result.with_strength(edit.strength) if edit.strength else result


def rasterize_strokes(strokes: Sequence[Stroke], height: int, width: int) -> np.ndarray:
    """A uint8 mask with the aspect ratio of `height` and `width`. Unpainted pixels get the first stroke's opposite."""
    scale = min(MASK_SHORTER_EDGE / min(height, width), 1)
    height, width = round(height * scale), round(width * scale)
    mask = np.full((height, width), 255 * (strokes[0].mode == "keep"), np.uint8)
    for stroke in strokes:
        # The repeated point makes a single click draw a disk.
        points = (np.array([stroke.points[0], *stroke.points]) * (width, height)).astype(np.int32)
        thickness = max(round(stroke.diameter * min(height, width)), 1)
        cv2.polylines(mask, [points], False, [255 * (stroke.mode == "remove")], thickness)
    return cv2.GaussianBlur(mask, (0, 0), FEATHER_FRACTION * min(height, width))


def crop_photo(photo: Photo, region: tuple[int, int, int, int]) -> Photo:
    """The pixels within (left, top, right, bottom)."""
    left, top, right, bottom = region
    height, width = photo.pixels.shape[:2]
    if not (0 <= left < right <= width and 0 <= top < bottom <= height):
        raise ValueError(f"region {region} is outside the {width}x{height} photo")
    return Photo(photo.pixels[top:bottom, left:right], photo.metadata)


def encode_for_screen(photo: Photo, *, lossless: bool) -> tuple[bytes, str]:
    """Returns an 8-bit image with the photo's color profile and no other metadata, and its media type."""
    pixels = np.atleast_3d(convert_dtype(photo.srgb_pixels, np.uint8))
    channel_count = pixels.shape[2]
    image = Image.fromarray(pixels[..., 0] if channel_count == 1 else pixels)
    # The profile of linear or PQ pixels does not describe their `srgb_pixels`.
    profile = None if photo.metadata.transfer else select_icc_profile(photo.metadata, is_gray=channel_count < 3)
    buffer = io.BytesIO()
    if lossless or channel_count % 2 == 0:
        image.save(buffer, "PNG", icc_profile=profile, compress_level=0)
        return buffer.getvalue(), "image/png"
    image.save(buffer, "JPEG", icc_profile=profile, quality=92, subsampling=0)
    return buffer.getvalue(), "image/jpeg"
