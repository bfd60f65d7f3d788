"""Alignment of an auxiliary view to the reference view. Images are uint8 RGB of equal size."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from reflect_jax.imaging.flow import (
    compose_flows,
    convert_homography_to_flow,
    create_pixel_grid,
    gaussian_blur,
    warp_by_flow,
)

# Minimum fraction of textured pixels that pass the forward-backward check. Unrelated images score near zero.
MIN_CONSISTENT_FRACTION = 0.12
# Below this fraction, the alignment is repeated from feature matches.
RETRY_CONSISTENT_FRACTION = 0.5
# The residual that noise and compression cause between aligned views without parallax, in 8-bit gray levels.
MIN_RESIDUAL = 2.5
# OpenCV's DIS flow raises or segfaults if the image is too small for its pyramid, so smaller images are padded.
MIN_FLOW_SIZE = 32
MIN_HOMOGRAPHY_MATCHES = 4
NO_PARALLAX_REASON = "has no parallax (move the camera sideways between shots)"


class Alignment(NamedTuple):
    """Two mappings from the reference view's coordinates to the auxiliary view's."""

    flow: np.ndarray
    """(height, width, 2) displacements as (dx, dy). At each pixel they track the locally dominant layer."""
    homography: np.ndarray
    """A 3x3 matrix, which tracks one layer over the whole image."""
    consistent_fraction: float = 1.0
    """The fraction of textured pixels that pass the forward-backward check, if it was run."""


class Features(NamedTuple):
    """SIFT keypoints and their descriptors."""

    points: Sequence[cv2.KeyPoint]
    descriptors: np.ndarray


def estimate_alignment(reference: np.ndarray, auxiliary: np.ndarray) -> Alignment:
    """Estimates dense flow and fits a homography to it with RANSAC. The homography is the identity if no fit exists."""
    flow = estimate_dense_flow(reference, auxiliary)
    source_points, target_points = sample_matches(flow)
    homography = None
    if len(source_points) >= MIN_HOMOGRAPHY_MATCHES:
        homography, _ = cv2.findHomography(source_points, target_points, cv2.RANSAC, 1.0, maxIters=200)
    return Alignment(flow, np.eye(3) if homography is None else homography)


def find_features(image: np.ndarray) -> Features:
    """Detects up to about 1000 SIFT features, including low-contrast ones."""
    return Features(*cv2.SIFT.create(1000, contrastThreshold=0.01).detectAndCompute(_to_gray(image), None))


def estimate_feature_homographies(source: Features, target: Features) -> list[np.ndarray]:
    """Fits a homography and a similarity transform to the feature matches. Returns the successful fits as 3x3."""
    if not source.points or not target.points:
        return []
    matches = cv2.BFMatcher(crossCheck=True).match(source.descriptors, target.descriptors)
    if len(matches) < MIN_HOMOGRAPHY_MATCHES:
        return []
    source_points = np.array([source.points[match.queryIdx].pt for match in matches])
    target_points = np.array([target.points[match.trainIdx].pt for match in matches])
    homography, _ = cv2.findHomography(source_points, target_points, cv2.RANSAC, 1.0)
    similarity, _ = cv2.estimateAffinePartial2D(source_points, target_points)
    return [np.vstack([matrix, [0, 0, 1]])[:3] for matrix in (homography, similarity) if matrix is not None]


def sample_matches(flow: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the (x, y) points of a grid with a stride of 16, and the same points displaced by `flow`."""
    points = create_pixel_grid(flow)[8::16, 8::16].reshape(-1, 2)
    return points, points + flow[8::16, 8::16].reshape(-1, 2)


def warp_by_homography(image: np.ndarray, homography: np.ndarray) -> np.ndarray:
    """Backward-warps `image` with bicubic interpolation. Pixels that map outside it are zero."""
    height, width = image.shape[:2]
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpPerspective(image, homography, (width, height), flags=flags)


def estimate_dense_flow(
    source: np.ndarray, target: np.ndarray, *, is_prealigned: bool = False, finest_level: int = 1
) -> np.ndarray:
    """Estimates DIS optical flow, as in `Alignment.flow`, down to the pyramid level `finest_level`.

    The flow is initialized with the global translation or, with `is_prealigned`, with zero.
    """
    height, width = source.shape[:2]
    padding = (0, max(MIN_FLOW_SIZE - height, 0)), (0, max(MIN_FLOW_SIZE - width, 0))
    source, target = (np.pad(_to_gray(image), padding, "edge") for image in (source, target))
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    estimator.setFinestScale(finest_level)
    initial_flow = None if is_prealigned else _estimate_translation_flow(source, target)
    return estimator.calc(source, target, initial_flow)[:height, :width]  # type: ignore[arg-type]


def estimate_checked_alignment(reference: np.ndarray, auxiliary: np.ndarray) -> Alignment | str:
    """Returns the alignment, or why `auxiliary` is unusable, as a predicate to follow the view's name."""
    alignment = estimate_alignment(reference, auxiliary)
    consistent_fraction = _compute_consistent_fraction(reference, auxiliary, alignment.flow)
    if consistent_fraction < RETRY_CONSISTENT_FRACTION:
        # Optical flow fails under a large rotation, zoom or crop, which feature matches can remove first.
        for homography in estimate_feature_homographies(find_features(reference), find_features(auxiliary))[:1]:
            prealigned = warp_by_homography(auxiliary, homography)
            residual = estimate_alignment(reference, prealigned)
            fraction = _compute_consistent_fraction(reference, prealigned, residual.flow)
            if fraction > max(consistent_fraction, 2 * MIN_CONSISTENT_FRACTION):
                flow = compose_flows(residual.flow, convert_homography_to_flow(homography, reference))
                alignment, consistent_fraction = Alignment(flow, homography @ residual.homography), fraction
    if consistent_fraction < MIN_CONSISTENT_FRACTION:
        return "shows another scene, or is too far from the first"
    if _compute_homography_residual(reference, auxiliary, alignment.homography) < MIN_RESIDUAL:
        return NO_PARALLAX_REASON
    return alignment._replace(consistent_fraction=consistent_fraction)


def _compute_consistent_fraction(reference: np.ndarray, auxiliary: np.ndarray, flow: np.ndarray) -> float:
    """Returns the fraction of textured pixels whose forward-backward flow error is below 1.5 pixels."""
    round_trip = flow + warp_by_flow(estimate_dense_flow(auxiliary, reference), flow)
    texture = _compute_texture(reference)
    # A uniform auxiliary view gives zero flow in both directions, so a match also requires texture in that view.
    is_textured = warp_by_flow(_compute_texture(auxiliary), flow) > texture / 4
    is_consistent = (np.linalg.norm(round_trip, axis=2) < 1.5) & is_textured
    return float(is_consistent[texture >= np.median(texture)].mean())


def _compute_texture(image: np.ndarray) -> np.ndarray:
    """Returns the magnitude of the Laplacian of Gaussian."""
    return np.abs(cv2.Laplacian(gaussian_blur(_to_gray(image).astype(np.float32), 1.5), cv2.CV_32F))


def _compute_homography_residual(reference: np.ndarray, auxiliary: np.ndarray, homography: np.ndarray) -> float:
    """Returns the 99th percentile of the photometric error after warping and exposure matching.

    A pure camera rotation is a homography, so its residual is only noise.
    """
    coverage = warp_by_homography(np.full(reference.shape[:2], 255, np.uint8), homography)
    valid_mask = cv2.erode(coverage, np.ones((15, 15), np.uint8)) == 255
    if not valid_mask.any():
        return 0.0
    images = _to_gray(reference), warp_by_homography(_to_gray(auxiliary), homography)
    target, warped = (gaussian_blur(image.astype(np.float32), 2)[valid_mask] for image in images)
    target, warped = target - target.mean(), warped - warped.mean()
    return float(np.percentile(np.abs(target - warped * target.std() / max(warped.std(), 1e-3)), 99))


def _estimate_translation_flow(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Returns a constant flow from phase correlation. From zero, DIS may converge to the wrong period of a pattern."""
    shift, _ = cv2.phaseCorrelate(*(cv2.pyrDown(image).astype(np.float32) for image in (source, target)))
    return np.full((*source.shape, 2), 2 * np.array(shift), np.float32)


def _to_gray(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
