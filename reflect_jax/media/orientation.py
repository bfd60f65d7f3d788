"""The eight EXIF orientations."""

import cv2
import numpy as np

# For each EXIF orientation: whether to transpose, and then OpenCV's flip code.
_TRANSFORMS = {2: (0, 1), 3: (0, -1), 4: (0, 0), 5: (1, None), 6: (1, 1), 7: (1, -1), 8: (1, 0)}


def apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Transforms stored pixels to display orientation. An invalid `orientation` counts as 1."""
    transpose, flip_code = _TRANSFORMS.get(orientation, (0, None))
    if transpose:
        pixels = cv2.transpose(pixels)
    return pixels if flip_code is None else cv2.flip(pixels, flip_code, dst=pixels if transpose else None)


def invert_orientation(orientation: int) -> int:
    """The orientation that undoes `orientation`."""
    return {6: 8, 8: 6}.get(orientation, orientation)


def revert_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """The inverse of `apply_orientation`."""
    return apply_orientation(pixels, invert_orientation(orientation))
