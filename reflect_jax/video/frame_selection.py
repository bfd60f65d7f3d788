"""Selecting a clip's reference frame, and the frames with useful parallax. Frames are as in `tracking`."""

from collections.abc import Sequence

import cv2
import numpy as np

from reflect_jax.imaging.flow import gaussian_blur
from reflect_jax.video.tracking import estimate_frame_motion, find_corners, fit_transform, track_points

CANDIDATES_PER_SIDE = 5
# Limits on a view's motion against the reference frame, as fractions of the longer edge. Beyond the first, the views
# overlap too little. Beyond the second, the layers move further apart than the separation searches.
MAX_DISPLACEMENT = 0.2
MAX_PARALLAX = 0.06


def compute_sharpness(frame: np.ndarray) -> float:
    """Returns the mean squared Laplacian, which motion blur and defocus lower."""
    return float(np.square(cv2.Laplacian(frame, cv2.CV_32F)).mean())


def select_reference_frame(sharpness: Sequence[float]) -> int:
    """Returns the index of the sharpest frame in the middle third, which leaves views on both sides."""
    margin = len(sharpness) // 3
    return margin + int(np.argmax(sharpness[margin : len(sharpness) - margin]))


def find_matching_frame(frames: Sequence[np.ndarray], still: np.ndarray) -> int:
    """Returns the index of the frame that best correlates with `still`, which may differ in tone and size."""
    height, width = frames[0].shape
    template = gaussian_blur(cv2.resize(still, (width // 4, height // 4), interpolation=cv2.INTER_AREA), 1)
    thumbnails = (
        gaussian_blur(cv2.resize(frame, template.shape[::-1], interpolation=cv2.INTER_AREA), 1) for frame in frames
    )
    return int(np.argmax([cv2.matchTemplate(image, template, cv2.TM_CCOEFF_NORMED).item() for image in thumbnails]))


def select_auxiliary_frames(frames: Sequence[np.ndarray], sharpness: Sequence[float], reference: int) -> list[int]:
    """Returns sorted indices of sharp frames, spread over the usable range on each side of `reference`."""
    selected = []
    for step in (-1, 1):
        indices = reference + step * np.arange(1, _count_usable_frames(frames[reference::step]) + 1)
        groups = np.array_split(indices, CANDIDATES_PER_SIDE)
        selected += [int(group[np.take(sharpness, group).argmax()]) for group in groups if len(group)]
    return sorted(selected)


def _count_usable_frames(frames: Sequence[np.ndarray]) -> int:
    """Tracks from `frames[0]` through each neighbor, and counts the frames before a cut or too large a motion."""
    size = max(frames[0].shape)
    center = np.array([frames[0].shape[1] / 2, frames[0].shape[0] / 2, 1])
    origins = points = find_corners(frames[0])
    homography = np.eye(3)
    for index in range(1, len(frames)):
        motion = estimate_frame_motion(frames[index - 1], frames[index])
        if motion.is_cut:
            return index - 1
        homography = motion.homography @ homography
        points, is_valid = track_points(frames[index - 1], frames[index], points)
        origins, points = origins[is_valid], points[is_valid]
        displacement = np.linalg.norm(homography @ center - center)
        if displacement > MAX_DISPLACEMENT * size or _measure_parallax(origins, points) > MAX_PARALLAX * size:
            return max(index - 1, 1)
    return len(frames) - 1


def _measure_parallax(origins: np.ndarray, points: np.ndarray) -> float:
    """Returns how far, in pixels, the tracks of other layers and depths have moved against the dominant layer."""
    transform = fit_transform(origins, points)
    if transform is None:
        return 0.0
    return float(np.percentile(np.linalg.norm(origins @ transform[:2, :2].T + transform[:2, 2] - points, axis=1), 90))
