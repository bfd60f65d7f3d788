"""The alternation between solving for the reflection and re-estimating the flows."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from reflect_jax.imaging.alignment import find_features
from reflect_jax.imaging.flow import gaussian_blur, warp_replicate_border
from reflect_jax.imaging.pixels import convert_dtype
from reflect_jax.methods.clearnet.separation.assignment import order_transmission_first
from reflect_jax.methods.clearnet.separation.motions import Motions, estimate_motions
from reflect_jax.methods.clearnet.separation.solver import (
    ViewConstraint,
    compute_upper_median,
    delinearize,
    linearize,
    solve_reflection,
)
from reflect_jax.methods.clearnet.separation.tracking import ViewTracker, compute_clipped_mask
from reflect_jax.methods.interface import View

# The solver's schedules before each update of the flows, and after the last. See `solve_reflection`.
ALTERNATION_SCHEDULES = (((8, 20), (4, 20), (4, 15), (2, 10)), ((4, 15), (2, 10)))
PRIOR_SCHEDULE = ((2, 10), (1, 4))
FINAL_SCHEDULE = ((4, 15), (2, 12), (1, 6))
# The fraction of the network's second correction that enters the final prior.
SECOND_PASS_STRENGTH = 0.6


class Predictions(NamedTuple):
    """The network's transmissions. With the other views, it tells the layers apart better but is no more accurate."""

    one_view: np.ndarray
    multi_view: np.ndarray


class Separation(NamedTuple):
    transmission: np.ndarray
    """The solution in sRGB. Wrong flows and opaque occluders also give one, so it needs a confidence map."""
    flows: list[np.ndarray]
    """The transmission's flow into each view."""
    constraints: list[ViewConstraint]
    assignment_log_odds: float
    """How much likelier the layer assignment is than its opposite."""


def estimate_all_motions(blended: np.ndarray, views: Sequence[View]) -> list[Motions]:
    features = find_features(convert_dtype(blended, np.uint8))
    with ThreadPoolExecutor() as executor:
        return list(executor.map(partial(estimate_motions, blended, features), views))


def separate_layers(
    blended: np.ndarray,
    predictions: Predictions,
    views: Sequence[View],
    motions: Sequence[Motions],
    predict_transmission: Callable[[np.ndarray], np.ndarray],
) -> Separation:
    """Images are float32 sRGB, with sides that are multiples of 16."""
    motions, log_odds = order_transmission_first(blended, predictions.multi_view, motions)
    prediction = (predictions.one_view + predictions.multi_view) / 2
    linear_blended, swap_layers = linearize(blended), views[0].swap_layers
    if swap_layers:
        # The prediction still holds much of both layers, so only half of it is subtracted for the other's prior.
        prediction = delinearize(linear_blended - linearize(prediction) / 2)
        motions = [motion.swap_layers() for motion in motions]
    reflection = linear_blended - linearize(prediction)
    with ThreadPoolExecutor() as executor:
        create_tracker = partial(ViewTracker, blended, prediction, is_pair=len(views) == 1)
        trackers = list(executor.map(create_tracker, (view.pixels for view in views), motions))
        constraints = list(executor.map(ViewTracker.create_constraint, trackers))
        for index, schedule in enumerate(ALTERNATION_SCHEDULES):
            reflection = solve_reflection(blended, prediction, constraints, reflection, schedule)
            list(executor.map(partial(ViewTracker.update, reflection=reflection, rematch=index == 0), trackers))
            constraints = list(executor.map(ViewTracker.create_constraint, trackers))
    if not swap_layers:
        # Motion cannot reveal a uniform veil. The network recognizes it more easily once the structure is gone.
        reflection = solve_reflection(blended, prediction, constraints, reflection, PRIOR_SCHEDULE)
        transmission = delinearize(linear_blended - reflection).clip(0, 1)
        prediction = transmission + SECOND_PASS_STRENGTH * (predict_transmission(transmission) - transmission)
        reflection = linear_blended - linearize(prediction)
    reflection = solve_reflection(blended, prediction, constraints, reflection, FINAL_SCHEDULE)
    transmission = delinearize(_fill_clipped_pixels(blended, reflection, constraints)).clip(0, 1)
    return Separation(transmission, [tracker.transmission_flow for tracker in trackers], constraints, log_odds)


def _fill_clipped_pixels(
    blended: np.ndarray, reflection: np.ndarray, constraints: Sequence[ViewConstraint]
) -> np.ndarray:
    """Returns the linear transmission. Where `blended` is clipped, it is at most the other views' median estimate."""
    transmission = linearize(blended) - reflection
    estimates = [
        linearize(view.aligned) - view.valid_mask * warp_replicate_border(reflection, view.relative_flow)
        for view in constraints
    ]
    median = compute_upper_median(np.stack(estimates), [view.visible_mask for view in constraints])
    weights = gaussian_blur(compute_clipped_mask(blended).astype(np.float32), 1)[..., None]
    return transmission - weights * (transmission - median).clip(0)
