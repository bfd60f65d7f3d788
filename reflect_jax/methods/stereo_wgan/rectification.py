"""Edge disparities for a pair of views, either rectified or handheld."""

from typing import NamedTuple

import cv2
import jax
import numpy as np

from reflect_jax.imaging.alignment import warp_by_homography
from reflect_jax.imaging.flow import gaussian_blur
from reflect_jax.methods.interface import View
from reflect_jax.methods.stereo_wgan.clustering import MAX_DISPARITY, estimate_signed_disparity

_estimate_signed_disparity_jit = jax.jit(estimate_signed_disparity)


class DisparityMap(NamedTuple):
    disparity: np.ndarray
    """(height, width, 1) in the reference view's coordinates, relative to the dominant disparity."""
    dominant_disparity: int | None
    """None for handheld views, where the camera's rotation makes it unobservable."""
    auxiliary: np.ndarray
    """The second view, aligned to the reference view at a `disparity` of zero."""
    direction: tuple[float, float] = (0.0, 1.0)
    """The (dy, dx) of a disparity of one pixel."""


def estimate_disparity(reference: np.ndarray, view: View) -> DisparityMap:
    """Runs block matching along the rows, after rectifying the views if necessary."""
    auxiliary = view.pixels / np.float32(255)
    # Dense flow is unreliable where two layers overlap. The correlation peak of rectified views has dy = 0.
    dy, dx = _find_peak(_compute_cross_correlation(reference, auxiliary, 2 * MAX_DISPARITY))
    if dy == 0:
        translation = np.array([[1, 0, -dx], [0, 1, 0], [0, 0, 1]], float)
        auxiliary = _warp_to_reference(auxiliary, translation, reference)
        return DisparityMap(np.asarray(_estimate_signed_disparity_jit(reference, auxiliary)), dx, auxiliary)

    # Plane plus parallax: after the homography, the residual motion is parallel to the camera's translation.
    # Rotating that direction onto the x axis rectifies the pair.
    auxiliary = _warp_to_reference(auxiliary, view.alignment.homography, reference)
    height, width = reference.shape[:2]
    size = int(np.hypot(height, width)) + 1
    center = (width - 1) / 2, (height - 1) / 2
    rotation = cv2.getRotationMatrix2D(center, estimate_parallax_angle(reference, auxiliary), 1)
    rotation[:, 2] += (size - width) / 2, (size - height) / 2
    rotated_views = [
        cv2.warpAffine(image, rotation, (size, size), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        for image in (reference, auxiliary)
    ]
    rotated_disparity = np.asarray(_estimate_signed_disparity_jit(*rotated_views), np.float32)
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    disparity = cv2.warpAffine(rotated_disparity, rotation, (width, height), flags=flags)
    return DisparityMap(disparity.astype(np.int32)[..., None], None, auxiliary, (rotation[0, 1], rotation[0, 0]))


def estimate_parallax_angle(reference: np.ndarray, aligned: np.ndarray) -> float:
    """Returns the direction of the residual shift between two aligned views, in degrees from the x axis toward y.

    The aligned layer contributes a symmetric cross-correlation, so the antisymmetric part isolates the other layer.
    """
    correlation = _compute_cross_correlation(reference, aligned, MAX_DISPARITY)
    return float(np.degrees(np.arctan2(*_find_peak(correlation - correlation[::-1, ::-1]))))


def _compute_cross_correlation(reference: np.ndarray, auxiliary: np.ndarray, search_radius: int) -> np.ndarray:
    """Correlates the views' Laplacians at all shifts up to `search_radius`. Zero shift is at the result's center."""
    window = cv2.createHanningWindow(reference.shape[1::-1], cv2.CV_32F).clip(0) ** 0.5
    reference_spectrum, auxiliary_spectrum = (
        np.fft.rfft2(window * cv2.Laplacian(gaussian_blur(image.mean(2), 1), cv2.CV_32F))
        for image in (reference, auxiliary)
    )
    correlation = np.fft.irfft2(reference_spectrum * auxiliary_spectrum.conj(), reference.shape[:2])
    radii = np.minimum(search_radius, np.array(reference.shape[:2]) // 2 - 1)
    rows, columns = (np.arange(-radius, radius + 1) for radius in radii)
    return correlation[rows][:, columns]


def _find_peak(correlation: np.ndarray) -> tuple[int, int]:
    """Returns the (dy, dx) of the maximum, relative to the center."""
    row, column = np.unravel_index(correlation.argmax(), correlation.shape)
    return int(row) - correlation.shape[0] // 2, int(column) - correlation.shape[1] // 2


def _warp_to_reference(image: np.ndarray, homography: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Warps `image`, and fills uncovered pixels from `reference` because zeros would create false edges."""
    valid_mask = warp_by_homography(np.ones_like(image), homography) > 0.999
    return np.where(valid_mask, warp_by_homography(image, homography), reference)
