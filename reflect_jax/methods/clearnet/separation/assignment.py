"""Assignment of two motions to the layers. Geometry cannot decide it: a reflection may be nearer or farther."""

from collections.abc import Sequence

import numpy as np

from reflect_jax.imaging.flow import compute_smoothed_gradients, compute_valid_mask, dot_channels, gaussian_blur
from reflect_jax.methods.clearnet.separation.motions import Motions, compute_gradient_error

# Logistic regression coefficients for `_compute_layer_features`.
ASSIGNMENT_WEIGHTS = np.array([1.4, 29, 1.27, -1.09])
# Added for a rectified pair, in favor of the layer with the larger disparity: a reflection is usually farther.
NEARER_LAYER_LOG_ODDS = 1.0


def order_transmission_first(
    blended: np.ndarray, prediction: np.ndarray, motions: Sequence[Motions]
) -> tuple[list[Motions], float]:
    """Returns `motions` with the likelier layer as `transmission` in every view, and the log odds of that choice."""
    motions, features = compare_layers(blended, prediction, motions)
    log_odds = float(ASSIGNMENT_WEIGHTS @ features)
    if len(motions) == 1:
        flows = motions[0].transmission, motions[0].reflection
        (first_dx, first_dy), (second_dx, second_dy) = (np.median(np.abs(flow), (0, 1)) for flow in flows)
        if min(first_dy, second_dy) < 0.3:
            log_odds += NEARER_LAYER_LOG_ODDS * float(np.sign(first_dx - second_dx))
    return (motions if log_odds >= 0 else [motion.swap_layers() for motion in motions]), abs(log_odds)


def compare_layers(
    blended: np.ndarray, prediction: np.ndarray, motions: Sequence[Motions]
) -> tuple[list[Motions], np.ndarray]:
    """Returns `motions` with the same layer first in every view, and that layer's features minus the other's."""
    gradients, removed = compute_smoothed_gradients(blended), blended - prediction
    energy = gaussian_blur(dot_channels(gradients, gradients), 1.5)
    assignments = [_compute_edge_assignment(blended, motion) for motion in motions]
    anchor = energy * max(assignments, key=lambda assignment: float(np.vdot(assignment, energy * assignment)))
    signs = [1 if np.vdot(assignment, anchor) >= 0 else -1 for assignment in assignments]
    total = sum(sign * assignment for sign, assignment in zip(signs, assignments, strict=True))
    attenuation = gaussian_blur(dot_channels(gradients, compute_smoothed_gradients(removed)), 1.5) / (energy + 1e-4)
    first, second = (
        _compute_layer_features(np.maximum(x, 1e-9), energy, attenuation, removed) for x in (total, -total)
    )
    ordered = [motion if sign > 0 else motion.swap_layers() for sign, motion in zip(signs, motions, strict=True)]
    return ordered, first - second


def _compute_edge_assignment(blended: np.ndarray, motions: Motions) -> np.ndarray:
    """Returns up to 1 on edges that follow `motions.transmission`, and down to -1 on those of the other flow."""
    flows = motions.transmission, motions.reflection
    first, second = (compute_gradient_error(blended, motions.image, flow, 1.5) ** 2 for flow in flows)
    return (second - first) / (first + second + 1e-4) * compute_valid_mask(flows[0]) * compute_valid_mask(flows[1])


def _compute_layer_features(
    membership: np.ndarray, energy: np.ndarray, attenuation: np.ndarray, removed: np.ndarray
) -> np.ndarray:
    """A transmission's edges are strong for their area, and the network attenuates and darkens them little."""
    strength = membership * np.sqrt(energy) + 1e-9
    retention = (-np.average(values, weights=strength) for values in (attenuation, removed.mean(-1, keepdims=True)))
    return np.array([*retention, np.log(strength.sum()), np.log(membership.sum())])
