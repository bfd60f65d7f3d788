"""Selects a dataset's validation records, so that shots of one scene are never on both sides of the split."""

from collections.abc import Callable

import cv2
import numpy as np

VALIDATION_DIVISOR = 20
"""One record in this many is held out."""
CANDIDATE_COUNT = 4
"""How many nearest neighbors, by each of two global descriptors, are checked with local features."""
MIN_THUMBNAIL_CORRELATION = 0.97
MIN_INLIER_COUNT = 20
_THUMBNAIL_SIZE = 16
_HISTOGRAM_BINS = 6
_MATCHING_SIZE = 320


def select_validation_indices(record_count: int, read_jpeg: Callable[[int], bytes]) -> list[int]:
    """Returns about `record_count // VALIDATION_DIVISOR` indices, as complete groups of near duplicates.

    Groups are taken in index order, which tfds derives from a hash of the names. A group that would raise the
    validation set above a quarter of the records, such as the frames of a video, is left for training.
    """
    target_count = record_count // VALIDATION_DIVISOR
    if not target_count:
        return []
    duplicate_index = _DuplicateIndex(record_count, read_jpeg)
    validation: set[int] = set()
    training: set[int] = set()
    for seed_index in range(record_count):
        if len(validation) >= target_count:
            break
        if seed_index in validation or seed_index in training:
            continue
        group, queue, max_size = {seed_index}, [seed_index], record_count // 4 - len(validation)
        while queue and len(group) <= max_size and group.isdisjoint(training):
            duplicates = duplicate_index.find_duplicates(queue.pop(), excluded=group)
            group.update(duplicates)
            queue += duplicates
        (validation if len(group) <= max_size and group.isdisjoint(training) else training).update(group - validation)
    return sorted(validation)


class _DuplicateIndex:
    """Thumbnails retrieve shots at another exposure, and color histograms retrieve shots with another framing."""

    def __init__(self, record_count: int, read_jpeg: Callable[[int], bytes]) -> None:
        self._read_jpeg = read_jpeg
        descriptors = [_compute_descriptors(read_jpeg(index)) for index in range(record_count)]
        self._thumbnails, self._histograms = map(np.stack, zip(*descriptors, strict=True))

    def find_duplicates(self, index: int, excluded: set[int]) -> list[int]:
        correlations, overlaps = (matrix @ matrix[index] for matrix in (self._thumbnails, self._histograms))
        candidates: set[int] = set()
        for similarities in (correlations, overlaps):
            similarities[list(excluded)] = -np.inf
            candidates.update(np.argpartition(-similarities, CANDIDATE_COUNT)[:CANDIDATE_COUNT].tolist())
        features = _detect_features(self._read_jpeg(index))
        return [
            candidate
            for candidate in sorted(candidates - excluded)
            if correlations[candidate] >= MIN_THUMBNAIL_CORRELATION
            or _count_inliers(features, _detect_features(self._read_jpeg(candidate))) >= MIN_INLIER_COUNT
        ]


def _decode_jpeg(jpeg: bytes, flags: int) -> np.ndarray:
    return np.asarray(cv2.imdecode(np.frombuffer(jpeg, np.uint8), flags))


def _compute_descriptors(jpeg: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Returns a zero-mean gray thumbnail and the square root of a color histogram, both with unit norm."""
    image = _decode_jpeg(jpeg, cv2.IMREAD_REDUCED_COLOR_8)
    thumbnail = cv2.resize(image.mean(-1, np.float32), (_THUMBNAIL_SIZE,) * 2, interpolation=cv2.INTER_AREA).ravel()
    thumbnail -= thumbnail.mean()
    histogram = cv2.calcHist([image], [0, 1, 2], None, [_HISTOGRAM_BINS] * 3, [0, 256] * 3).ravel()
    return thumbnail / max(float(np.linalg.norm(thumbnail)), 1.0), np.sqrt(histogram / histogram.sum())


def _detect_features(jpeg: bytes) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns the coordinates and the descriptors of ORB keypoints."""
    image = _decode_jpeg(jpeg, cv2.IMREAD_GRAYSCALE)
    scale = _MATCHING_SIZE / np.sqrt(image.size)
    image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    keypoints, descriptors = cv2.ORB.create(500, fastThreshold=10).detectAndCompute(image, None)
    return np.array([keypoint.pt for keypoint in keypoints], np.float32), descriptors


def _count_inliers(source: tuple[np.ndarray, np.ndarray | None], target: tuple[np.ndarray, np.ndarray | None]) -> int:
    """Returns how many mutual feature matches one similarity transform explains."""
    (source_points, source_descriptors), (target_points, target_descriptors) = source, target
    if source_descriptors is None or target_descriptors is None:
        return 0
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(source_descriptors, target_descriptors)
    if len(matches) < MIN_INLIER_COUNT:
        return 0
    transform, inliers = cv2.estimateAffinePartial2D(
        source_points[[match.queryIdx for match in matches]], target_points[[match.trainIdx for match in matches]]
    )
    # A transform that collapses the image onto one cluster of keypoints explains matches by chance.
    return int(inliers.sum()) if transform is not None and 0.5 <= np.hypot(*transform[0, :2]) <= 2 else 0
