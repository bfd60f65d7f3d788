"""Selection of the most useful views from a long burst."""

from collections.abc import Sequence

import cv2
import numpy as np

from reflect_jax.imaging.alignment import Alignment, warp_by_homography
from reflect_jax.imaging.flow import gaussian_blur


def select_views(
    reference: np.ndarray, views: Sequence[np.ndarray], alignments: Sequence[Alignment], count: int
) -> list[int]:
    """Returns the sorted indices of up to `count` of `views`, which are uint8 RGB of the reference's size.

    After alignment by homography, two views differ by the parallax between them. Farthest-point sampling on that
    difference spreads the selection to all sides of the reference. Views that align poorly are discounted.
    """
    if len(views) <= count:
        return list(range(len(views)))
    images = [_normalize_view(view, alignment.homography) for view, alignment in zip(views, alignments, strict=True)]
    quality = np.array([alignment.consistent_fraction for alignment in alignments]) ** 2
    selected: list[int] = []
    latest, distances = _normalize_view(reference, np.eye(3)), np.full(len(views), np.inf)
    for _ in range(count):
        distances = np.minimum(distances, [_compute_distance(latest, image) for image in images])
        scores = distances * quality
        scores[selected] = -1
        selected.append(int(scores.argmax()))
        latest = images[selected[-1]]
    return sorted(selected)


def _normalize_view(view: np.ndarray, homography: np.ndarray) -> np.ndarray:
    """Returns a band of the aligned log intensity, which is invariant to exposure. It is NaN outside the view."""
    rgba = warp_by_homography(cv2.cvtColor(view, cv2.COLOR_RGB2RGBA), homography)[::2, ::2]
    image = np.where(rgba[..., 3] == 255, np.log(rgba[..., :3].mean(-1, np.float32) + 20), np.float32(np.nan))
    return gaussian_blur(image, 1) - gaussian_blur(image, 3)


def _compute_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Returns the mean absolute difference, in which pixels outside either image count as zero."""
    return float(np.nan_to_num(np.abs(first - second)).mean())
