"""Camera motion and cuts between neighboring frames. Images are uint8 gray, a few hundred pixels wide."""

from typing import NamedTuple

import cv2
import numpy as np

from reflect_jax.imaging.pixels import convert_dtype

_MAX_CORNER_COUNT = 100
_MIN_MATCH_COUNT = 12
_MAX_ROUND_TRIP_ERROR = 1.0
# A cut loses nearly all tracks, and also changes the image. A featureless shot only does the former.
_MAX_CUT_TRACKED_FRACTION = 0.2
_MIN_CUT_DIFFERENCE = 10


class FrameMotion(NamedTuple):
    homography: np.ndarray
    """From the first frame's coordinates to the second's. It is affine, and follows the dominant layer."""
    is_cut: bool


def convert_to_gray(image: np.ndarray) -> np.ndarray:
    """Converts float32 RGB in [0, 1] to the input of this module."""
    return convert_dtype(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), np.uint8)


def find_corners(image: np.ndarray) -> np.ndarray:
    """Returns (count, 2) float32 points as (x, y), spread over the image."""
    corners = cv2.goodFeaturesToTrack(image, _MAX_CORNER_COUNT, 0.005, max(image.shape) / 32)
    return np.empty((0, 2), np.float32) if corners is None else corners.reshape(-1, 2)


def track_points(first: np.ndarray, second: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the positions of `points` in `second`, and which of them pass the forward-backward check."""
    if not len(points):
        return points, np.zeros(0, bool)
    tracked, is_found, _ = cv2.calcOpticalFlowPyrLK(first, second, points, None, winSize=(15, 15))
    returned, is_returned, _ = cv2.calcOpticalFlowPyrLK(second, first, tracked, None, winSize=(15, 15))
    is_consistent = np.linalg.norm(returned - points, axis=1) < _MAX_ROUND_TRIP_ERROR
    return tracked, is_consistent & (is_found & is_returned).ravel().astype(bool)


def fit_transform(source: np.ndarray, target: np.ndarray) -> np.ndarray | None:
    """Fits an affine transform with RANSAC, as a 3x3 matrix. Unlike a full homography, it is stable when chained."""
    if len(source) < _MIN_MATCH_COUNT:
        return None
    matrix, _ = cv2.estimateAffine2D(source, target, ransacReprojThreshold=1.0)
    if matrix is None or not 0.5 < np.linalg.det(matrix[:, :2]) < 2:
        return None
    return np.vstack([matrix, [0, 0, 1]])


def estimate_frame_motion(first: np.ndarray, second: np.ndarray) -> FrameMotion:
    """Tracks corners from `first` to `second`. The homography is the identity if too few can be tracked."""
    corners = find_corners(first)
    tracked, is_valid = track_points(first, second, corners)
    is_lost = is_valid.sum() <= _MAX_CUT_TRACKED_FRACTION * len(corners)
    if is_lost and cv2.absdiff(first, second).mean() > _MIN_CUT_DIFFERENCE:
        return FrameMotion(np.eye(3), is_cut=True)
    homography = fit_transform(corners[is_valid], tracked[is_valid])
    return FrameMotion(np.eye(3) if homography is None else homography, is_cut=False)
