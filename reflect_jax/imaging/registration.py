"""Geometric and photometric registration of a real pair: a blended image, and its transmission taken without glass.

Both images are uint8 RGB of equal size.
"""

import contextlib

import cv2
import numpy as np

from reflect_jax.imaging.alignment import estimate_feature_homographies, find_features, warp_by_homography
from reflect_jax.imaging.flow import gaussian_blur
from reflect_jax.imaging.pixels import GAMMA, convert_dtype, to_float

GLASS_TRANSMITTANCE = 0.92
# Below this ratio of linear intensities, the reflection dominates and the ratio's estimate is unreliable.
MIN_BRIGHTNESS_RATIO = 0.42
# Normalized cross-correlation of the band-pass images. Unrelated images score near zero.
MIN_CORRELATION = 0.25
MIN_SIZE = 64
_ECC_CRITERIA = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-4


def register_pair(blended: np.ndarray, transmission: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Warps `transmission` onto `blended`, matches its exposure, and returns both cropped to their overlap."""
    height, width = blended.shape[:2]
    if min(height, width) < MIN_SIZE:
        raise ValueError(f"cannot register a {width}x{height} pair: the minimum size is {MIN_SIZE}x{MIN_SIZE}")
    homography = _estimate_homography(blended, transmission)
    overlap = _compute_overlap(blended, homography)
    blended, transmission = blended[overlap], warp_by_homography(transmission, homography)[overlap]
    ratios = _estimate_brightness_ratios(blended, transmission)
    if ratios.mean() < MIN_BRIGHTNESS_RATIO:
        raise ValueError(
            f"cannot match exposure: the scene in blended is {ratios.mean():.0%} as bright as in transmission, "
            f"below the minimum of {MIN_BRIGHTNESS_RATIO:.0%}"
        )
    # A colored reflection biases each channel's ratio, so take its geometric mean with the mean of all three.
    gain = np.sqrt(ratios.clip(0.2) * ratios.mean()) / GLASS_TRANSMITTANCE
    return blended, convert_dtype(to_float(transmission) * gain.clip(0, 1) ** (1 / GAMMA), np.uint8)


def _estimate_homography(blended: np.ndarray, transmission: np.ndarray) -> np.ndarray:
    """Maximizes the correlation of the band-pass images, which ignores the reflection's low frequencies."""
    target, source = (
        _compute_difference_of_gaussians(cv2.cvtColor(to_float(image), cv2.COLOR_RGB2GRAY))
        for image in (blended, transmission)
    )

    def compute_correlation(homography: np.ndarray) -> float:
        warped = warp_by_homography(source, homography)
        return float((target * warped).sum() / (np.linalg.norm(target) * np.linalg.norm(warped) + 1e-3))

    candidates = [np.eye(3), *estimate_feature_homographies(find_features(blended), find_features(transmission))]
    best = max(candidates, key=compute_correlation)
    with contextlib.suppress(cv2.error):  # ECC raises if it does not converge.
        initial = best.astype(np.float32)
        _, refined = cv2.findTransformECC(target, source, initial, cv2.MOTION_HOMOGRAPHY, _ECC_CRITERIA)
        best = max(best, refined, key=compute_correlation)
    if (correlation := compute_correlation(best)) < MIN_CORRELATION:
        raise ValueError(
            f"cannot register transmission to blended: edge correlation {correlation:.2f} is below {MIN_CORRELATION}"
        )
    return best


def _compute_overlap(blended: np.ndarray, homography: np.ndarray) -> tuple[slice, slice]:
    """Returns the rows and columns of `blended` that map inside the transmission."""
    right, bottom = blended.shape[1] - 1, blended.shape[0] - 1
    # Bicubic interpolation needs a margin of two pixels.
    corners = np.array([[(2, 2), (right - 2, 2), (2, bottom - 2), (right - 2, bottom - 2)]], float)
    x, y = cv2.perspectiveTransform(corners, np.linalg.inv(homography))[0].round().astype(int).T
    rows = slice(max(*y[:2], 0), min(*y[2:], bottom) + 1)
    columns = slice(max(*x[::2], 0), min(*x[1::2], right) + 1)
    if rows.stop - rows.start < bottom / 2 or columns.stop - columns.start < right / 2:
        raise ValueError("cannot register transmission to blended: they overlap in under half of the width or height")
    return rows, columns


def _estimate_brightness_ratios(blended: np.ndarray, transmission: np.ndarray) -> np.ndarray:
    """Returns, per channel, the factor by which the transmission's linear intensity is scaled in `blended`.

    It is the mean of two estimates with opposite biases: a low percentile of the pixel ratios, which veiling glare
    raises, and the regression slope of the band-pass images, which blur lowers.
    """
    linear_blended, linear_transmission = (to_float(image) ** GAMMA for image in (blended, transmission))
    ratios = (gaussian_blur(linear_blended, 3) + 0.003) / (gaussian_blur(linear_transmission, 3) + 0.003)
    y, x = map(_compute_difference_of_gaussians, (linear_blended, linear_transmission))
    slope = (y * x).sum((0, 1)) / (np.square(x).sum((0, 1)) + 1e-9)
    return (np.percentile(ratios, 8, (0, 1)) + slope) / 2


def _compute_difference_of_gaussians(image: np.ndarray) -> np.ndarray:
    return gaussian_blur(image, 1.5) - gaussian_blur(image, 6)
