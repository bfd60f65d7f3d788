"""Converts a separation to a correction, and selects the views that supply each region's fine detail."""

from collections.abc import Sequence

import cv2
import numpy as np

from reflect_jax.imaging.correction import Correction, DetailSource
from reflect_jax.imaging.flow import dot_channels, gaussian_blur, warp_replicate_border
from reflect_jax.imaging.pixels import to_float
from reflect_jax.methods.clearnet.separation.separate import Separation
from reflect_jax.methods.interface import View

# The high-pass energy of a view's error below which all views count as equally good.
ERROR_FLOOR = 1e-5
# The expected error of an auxiliary view's detail from misalignment, as a fraction of the transmission's energy.
MISALIGNMENT_FRACTION = 0.03
# The expected error per squared sRGB value of reflection. A bright reflection clips or compresses the detail.
VEIL_FRACTION = 2e-3
# A view's weight is its inverse error to this power, times REFERENCE_PREFERENCE for the reference view.
SELECTION_EXPONENT, REFERENCE_PREFERENCE = 2, 1.5
# Exact restoration needs the gamma minus 1, which would also amplify what is left of the reflection.
CONTRAST_EXPONENT = 0.5


def create_correction(
    blended: np.ndarray, fallback: Correction, separation: Separation, confidence: np.ndarray, views: Sequence[View]
) -> Correction:
    """Interpolates from `fallback` to `separation` by the (height, width, 1) `confidence`."""
    transmission = separation.transmission
    gain = _compute_contrast(blended, transmission) - 1
    separated = Correction(gain, transmission - (1 + gain) * blended).suppress_halos(blended)
    fallback_gain, fallback_offset = (cv2.resize(x, blended.shape[1::-1]) for x in (fallback.gain, fallback.offset))
    weights = confidence * _compute_view_weights(blended, separation)
    sources = []
    for view, flow, weight in zip(views, separation.flows, weights, strict=True):
        aligned = warp_replicate_border(to_float(view.pixels), flow)
        pixels = view.pixels if view.full_pixels is None else view.full_pixels
        sources.append(DetailSource(pixels, flow, aligned, _compute_contrast(aligned, transmission), weight))
    return Correction(
        fallback_gain + confidence * (separated.gain - fallback_gain),
        fallback_offset + confidence * (separated.offset - fallback_offset),
        detail_sources=tuple(sources),
    )


def _compute_contrast(image: np.ndarray, transmission: np.ndarray) -> np.ndarray:
    """Returns the factor that restores the transmission's contrast, which added light compresses in sRGB."""
    ratio = gaussian_blur(image, 1.5) + 0.1, gaussian_blur(transmission, 1.5) + 0.1
    return np.divide(*ratio).clip(0.5, 2) ** CONTRAST_EXPONENT


def _compute_view_weights(blended: np.ndarray, separation: Separation) -> np.ndarray:
    """Returns each auxiliary view's weight, which falls with its reflection's detail and with its misalignment.

    The reference view has the remaining weight.
    """
    transmission = separation.transmission

    def compute_error(image: np.ndarray) -> np.ndarray:
        difference = image - transmission
        veil = VEIL_FRACTION * dot_channels(difference, difference)
        return gaussian_blur(_compute_detail_energy(difference) + veil, 1.5) + ERROR_FLOOR

    reference_error = compute_error(blended)
    misalignment = MISALIGNMENT_FRACTION * gaussian_blur(_compute_detail_energy(transmission), 1.5)
    odds = np.stack(
        [
            cv2.erode(view.visible_mask.astype(np.uint8), np.ones((5, 5), np.uint8))[..., None]
            * (reference_error / (compute_error(view.aligned) + misalignment)) ** SELECTION_EXPONENT
            for view in separation.constraints
        ]
    )
    return np.stack([gaussian_blur(weight, 1) for weight in odds / (REFERENCE_PREFERENCE + odds.sum(0))])


def _compute_detail_energy(image: np.ndarray) -> np.ndarray:
    detail = image - cv2.GaussianBlur(image, (3, 3), 0)
    return dot_channels(detail, detail)
