"""The initial flows of both layers, estimated from the blended images."""

from typing import NamedTuple

import numpy as np

from reflect_jax.imaging.alignment import Features, estimate_dense_flow, estimate_feature_homographies, find_features
from reflect_jax.imaging.flow import (
    compose_flows,
    compute_norm,
    compute_smoothed_gradients,
    compute_valid_mask,
    convert_homography_to_flow,
    gaussian_blur,
    warp_replicate_border,
)
from reflect_jax.imaging.pixels import convert_dtype, to_float
from reflect_jax.methods.clearnet.parallax import estimate_exposure_gain
from reflect_jax.methods.clearnet.separation.correlation import correlate_tiles, select_flow, suppress_zero_shift
from reflect_jax.methods.clearnet.separation.mesh import refine_flow
from reflect_jax.methods.interface import View

# In pixels. Homographies that differ by less everywhere are searched only once.
MIN_HOMOGRAPHY_DISTANCE = 3


class Motions(NamedTuple):
    """Flows from the reference view into `image`, an auxiliary view in float32 sRGB at the reference's exposure."""

    image: np.ndarray
    transmission: np.ndarray
    reflection: np.ndarray
    dense: np.ndarray
    """Unlike the two smooth flows, it has depth edges, but tracks the locally dominant layer."""
    planar: np.ndarray
    """The homography, as a flow, towards which the smooth flows are regularized."""

    def swap_layers(self) -> "Motions":
        return self._replace(transmission=self.reflection, reflection=self.transmission)


def estimate_motions(blended: np.ndarray, features: Features, view: View) -> Motions:
    """Returns the dominant motion as `transmission` and the residual's as `reflection`. `features` are `blended`'s."""
    reference, image = convert_dtype(blended, np.uint8), to_float(view.pixels)
    # One homography can fit different layers in different regions, so several are tried.
    homographies = view.alignment.homography, *estimate_feature_homographies(features, find_features(view.pixels))
    planar_flows: list[np.ndarray] = []
    for flow in (convert_homography_to_flow(homography, blended) for homography in homographies):
        if all(np.abs(flow - other)[::16, ::16].max() > MIN_HOMOGRAPHY_DISTANCE for other in planar_flows):
            planar_flows.append(flow)
    candidates = (_search_near_flow(blended, image, flow) for flow in planar_flows)
    _, planar_flow, coarse_flow = max(candidates, key=lambda candidate: candidate[0])
    prealigned = convert_dtype(warp_replicate_border(image, planar_flow), np.uint8)
    image *= estimate_exposure_gain(reference, np.dstack([prealigned, 255 * compute_valid_mask(planar_flow)]))
    first = refine_flow(blended, image, coarse_flow, planar_flow)
    dense = compose_flows(estimate_dense_flow(reference, prealigned, is_prealigned=True, finest_level=0), planar_flow)

    dominant = np.where(has_lower_error(blended, image, dense, first), dense, first)
    scores = suppress_zero_shift(score_second_motion(blended, image, dominant, compute_valid_mask(dominant), first))
    second = refine_flow(blended, image, compose_flows(select_flow(scores, blended.shape)[0], first), planar_flow)
    return Motions(image, first, second, dense, planar_flow)


def score_second_motion(
    blended: np.ndarray, image: np.ndarray, flow: np.ndarray, valid_mask: np.ndarray, base_flow: np.ndarray
) -> np.ndarray:
    """Returns `correlate_tiles` scores, relative to `base_flow`, for the layer that `flow` does not cancel.

    The residual holds that layer twice: negative at its position in `blended`, and positive at its position in `image`.
    """
    residual = warp_replicate_border(image, flow) - blended
    positive = correlate_tiles(warp_replicate_border(residual, base_flow - flow), blended, valid_mask)[..., ::-1, ::-1]
    return positive - correlate_tiles(residual, warp_replicate_border(image, base_flow), valid_mask)


def has_lower_error(source: np.ndarray, target: np.ndarray, flow: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """Returns a mask of the pixels where `flow` fits clearly better than the flow `baseline`."""
    error, baseline_error = (compute_gradient_error(source, target, candidate, 3) for candidate in (flow, baseline))
    return error < 0.7 * baseline_error - 0.001


def compute_gradient_error(source: np.ndarray, target: np.ndarray, flow: np.ndarray, sigma: float) -> np.ndarray:
    """Returns the local mean magnitude of the gradients that `flow` does not cancel."""
    return gaussian_blur(compute_norm(compute_smoothed_gradients(warp_replicate_border(target, flow) - source)), sigma)


def _search_near_flow(
    blended: np.ndarray, image: np.ndarray, planar_flow: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """Returns the score of the best flow near `planar_flow`, `planar_flow` itself, and that best flow."""
    scores = correlate_tiles(blended, warp_replicate_border(image, planar_flow), compute_valid_mask(planar_flow))
    # The square root favors one layer that matches everywhere over a patchwork of the locally stronger layers.
    flow, score = select_flow(np.sqrt(scores.clip(0)) / 2, blended.shape)
    return score, planar_flow, compose_flows(flow, planar_flow)
