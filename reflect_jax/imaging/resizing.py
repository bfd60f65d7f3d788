"""Resizing, and the choice of a method's inference resolution."""

import math

import cv2
import numpy as np

from reflect_jax.imaging.pixels import convert_dtype, drop_alpha, to_float, to_rgb

# Every new shape costs a compilation, so images are resized to the nearest of these, in portrait or landscape.
ASPECT_RATIOS = (1, 4 / 3, 3 / 2, 16 / 9, 3, 6)


def select_resolution_bucket(height: int, width: int, pixel_count: int, multiple: int) -> tuple[int, int]:
    """The (height, width) nearest in aspect ratio, of about `pixel_count` pixels, in multiples of `multiple`."""
    aspect_ratio = max(height, width) / min(height, width)
    ratio = min(ASPECT_RATIOS, key=lambda bucket: abs(math.log(bucket / aspect_ratio)))
    lengths = (math.sqrt(pixel_count * scale) for scale in (1 / ratio, ratio))
    shorter_edge, longer_edge = (multiple * max(round(length / multiple), 1) for length in lengths)
    return (shorter_edge, longer_edge) if width >= height else (longer_edge, shorter_edge)


def resize(pixels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Resizes to (height, width) without aliasing, in the same dtype; floats become float32."""
    height, width = shape
    if pixels.dtype.kind == "f":
        pixels = pixels.astype(np.float32, copy=False)
    # OpenCV averages only when both axes are downsampled, and is several times faster at exact halving.
    while pixels.shape[0] >= 4 * height and pixels.shape[1] >= 4 * width:
        if pixels.shape[0] % 2 or pixels.shape[1] % 2:
            break
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    downsampled_size = min(width, pixels.shape[1]), min(height, pixels.shape[0])
    pixels = cv2.resize(pixels, downsampled_size, interpolation=cv2.INTER_AREA)
    pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_CUBIC)
    return pixels.clip(0, 1) if pixels.dtype.kind == "f" else pixels


def limit_size(pixels: np.ndarray, shorter_edge: int) -> np.ndarray:
    """Downsamples the pixels so that their shorter edge is at most `shorter_edge`."""
    height, width = pixels.shape[:2]
    scale = min(shorter_edge / min(height, width), 1)
    return resize(pixels, (round(height * scale), round(width * scale)))


def downsample_to_uint8_rgb(pixels: np.ndarray, shorter_edge: int) -> np.ndarray:
    """The pixels as uint8 RGB, with a shorter edge of at most `shorter_edge`."""
    return to_rgb(convert_dtype(limit_size(pixels, shorter_edge), np.uint8))


def resize_to_float_rgb(pixels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """A method's input: float32 RGB in [0, 1], of the given (height, width)."""
    return to_float(to_rgb(resize(drop_alpha(pixels), shape)))
