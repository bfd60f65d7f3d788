"""How far each region trusts the separation over the one-view result.

The features measure what holds for an additive layer, and fails for occlusions, moving objects and wrong flows:
removing it explains the differences between the views, and erases edges in all of them without creating any.
"""

from typing import NamedTuple

import cv2
import numpy as np

from reflect_jax.imaging.flow import (
    compute_norm,
    compute_smoothed_gradients,
    downsample_area,
    gaussian_blur,
    warp_replicate_border,
)
from reflect_jax.methods.clearnet.separation.separate import Separation
from reflect_jax.methods.clearnet.separation.solver import Level, delinearize, linearize
from reflect_jax.methods.clearnet.separation.tracking import compute_clipped_mask

CELL_SIZE = 8
# The standard deviation of the window around a cell, in cells.
WINDOW_SIGMA = 2
EPSILON = 5e-4
# Logistic regression coefficients for `Statistics.region_features`. `benchmarks/fit_separation.py` fits them.
REGION_WEIGHTS = np.array([0.73, -0.53, 1.53, 1.64, -0.83, -0.56, 1.53])
# This range maps to weights from 0 to 1. A weight just below 1 would leave a visible ghost of a bright reflection.
PROBABILITY_RANGE = (0.1, 0.85)
# The range of `Statistics.predicted_gradient` over which the network goes from seeing no reflection to seeing one.
DETECTION_RANGE = (5e-4, 2e-3)
# The `Statistics.error_reduction` needed at both ends of that range, by the number of auxiliary views. The solver also
# reduces the error by overfitting, most with few views. The first value exceeds that of scenes with no glass.
MIN_ERROR_REDUCTIONS = {1: (1.0, 0.55), 2: (0.5, 0.25), 3: (0.42, 0.15), 4: (0.38, 0.1)}
# The further reduction that gives full confidence.
ERROR_REDUCTION_RAMP = 0.15
# With three or more views, overfitting stays below this in every region, so a clipped lamp above it needs no other
# evidence. An unclipped region could be a bright moving object.
CONCLUSIVE_ERROR_REDUCTION = 1.5
# Below these log odds of the layer assignment, the user is told that it may be wrong.
UNCERTAIN_LOG_ODDS = 0.6
# Below these log odds, no layer is erased whose gradients exceed this fraction of the other's.
AMBIGUOUS_LOG_ODDS, AMBIGUOUS_GRADIENT_RATIO = 0.3, 0.5


class Statistics(NamedTuple):
    region_features: np.ndarray
    """(rows, columns, features), for the window around each cell."""
    error_reduction: float
    """The log ratio of the mean residual with the network's reflection to that with the separated one."""
    opaque_error_reduction: float
    """The same, if each point may instead be an opaque surface that follows the reflection's flow."""
    region_error_reduction: np.ndarray
    """`error_reduction` for the window around each cell."""
    predicted_gradient: float
    """The mean gradient magnitude of what the network removed."""
    gradient_ratio: float
    """The mean gradient magnitude of what the separation removed, relative to that of what it kept."""


def estimate_confidence(
    blended: np.ndarray, prediction: np.ndarray, separation: Separation
) -> tuple[np.ndarray, str | None]:
    """Returns (height, width, 1) weights in [0, 1], and a note for the user if they are all zero or may mislead.

    `prediction` is the network's transmission from one view. From several, it also fades moving subjects.
    """
    statistics, log_odds = compute_statistics(blended, prediction, separation), separation.assignment_log_odds
    thresholds = MIN_ERROR_REDUCTIONS[len(separation.constraints)]
    threshold = np.interp(statistics.predicted_gradient, DETECTION_RANGE, thresholds)
    reductions = statistics.opaque_error_reduction, statistics.error_reduction
    reduction = np.interp(statistics.predicted_gradient, DETECTION_RANGE, reductions)
    factor: np.ndarray = np.array((reduction - threshold) / ERROR_REDUCTION_RAMP).clip(0, 1)
    note = None
    if len(separation.constraints) > 1 and statistics.gradient_ratio < AMBIGUOUS_GRADIENT_RATIO:
        is_clipped = downsample_area(compute_clipped_mask(blended).astype(np.float32), CELL_SIZE)[..., 0] > 0
        is_conclusive = (is_clipped & (statistics.region_error_reduction > CONCLUSIVE_ERROR_REDUCTION)).astype(
            np.float32
        )
        factor = np.maximum(factor, gaussian_blur(cv2.dilate(is_conclusive, np.ones((9, 9), np.uint8)), 1))
    if not factor.any():
        note = "the views show no reflection that moves against the scene, so this is the one-view result"
    elif log_odds < AMBIGUOUS_LOG_ODDS and statistics.gradient_ratio > AMBIGUOUS_GRADIENT_RATIO:
        factor, note = np.zeros(()), "either of two layers could be the reflection, so this is the one-view result"
    elif log_odds < UNCERTAIN_LOG_ODDS:
        note = "the choice between two layers was close; if the subject was removed, swap the layers"
    probability = 1 / (1 + np.exp(-statistics.region_features @ REGION_WEIGHTS))
    weights = factor * np.interp(probability, PROBABILITY_RANGE, (0, 1))
    return cv2.resize(weights.astype(np.float32), blended.shape[1::-1])[..., None], note


def compute_statistics(blended: np.ndarray, prediction: np.ndarray, separation: Separation) -> Statistics:
    """Compares the separation with the one-view prediction, at half resolution."""
    transmission, level = separation.transmission, Level(blended, prediction, separation.constraints, factor=2)
    reflection = linearize(blended) - linearize(transmission)

    def average_views(values: np.ndarray) -> np.ndarray:
        return (values * level.valid_mask).sum(0) / level.valid_mask.sum(0, np.float32).clip(1)

    view_changes, opaque_errors = [], []
    for view in separation.constraints:
        difference = downsample_area(view.aligned - warp_replicate_border(blended, view.relative_flow), 2)
        opaque_errors.append(compute_norm(difference) / 3**0.5)
        cleaned = delinearize(linearize(view.aligned) - warp_replicate_border(reflection, view.relative_flow))
        view_changes.append(
            [_compute_edges(view.aligned) - _compute_edges(cleaned), _compute_edges(view.aligned - cleaned)]
        )
    erased_in_views, removed_in_views = map(average_views, np.swapaxes(view_changes, 0, 1))
    prior_errors = level.compute_errors(level.prior)
    prior_error, error = map(average_views, (prior_errors, level.compute_errors(downsample_area(reflection, 2))))
    opaque_error = np.minimum(*(gaussian_blur(x, 2) for x in (prior_error, average_views(np.stack(opaque_errors)))))
    kept, removed, changed = map(_compute_edges, (transmission, blended - transmission, transmission - prediction))
    erased, created = _compute_edges(prediction) - kept, (kept - _compute_edges(blended)).clip(0)
    region_error_reduction = np.log((_pool_cells(prior_error) + EPSILON) / (_pool_cells(error) + EPSILON))
    features = [
        _pool_cells(erased) / (_pool_cells(changed) + EPSILON),
        _pool_cells(created) / (_pool_cells(removed) + EPSILON),
        _pool_cells(erased_in_views) / (_pool_cells(removed_in_views) + EPSILON),
        region_error_reduction,
        np.log(_pool_cells(error) / 0.01 + 0.1),
        np.log(_pool_cells(changed) / 0.01 + 0.1),
    ]
    return Statistics(
        np.dstack([*features, np.ones_like(features[0])]),
        float(np.log((prior_error.mean() + EPSILON) / (error.mean() + EPSILON))),
        float(np.log((opaque_error.mean() + EPSILON) / (error.mean() + EPSILON))),
        region_error_reduction[..., 0],
        float(_compute_edges(blended - prediction).mean()),
        float(removed.mean() / (kept.mean() + EPSILON)),
    )


def _compute_edges(image: np.ndarray) -> np.ndarray:
    """Returns the gradient magnitude at half resolution."""
    return compute_norm(compute_smoothed_gradients(downsample_area(image, 2)))


def _pool_cells(values: np.ndarray) -> np.ndarray:
    return gaussian_blur(downsample_area(values, CELL_SIZE // 2), WINDOW_SIGMA)
