"""Refits the separation's logistic regressions on tuning scenes: `python benchmarks/fit_separation.py [WEIGHT_FILE]`.

It prints the coefficients for `separation/assignment.py` and `separation/confidence.py`. No test scene is used.
"""

import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import multi_view_scenes as scenes
import numpy as np
import scipy.optimize
from validation_scenes import mix_stereo_scenes, synthesize_scenes

from reflect_jax.imaging.flow import downsample_area
from reflect_jax.imaging.resizing import resize_to_float_rgb, select_resolution_bucket
from reflect_jax.media.photo import Photo
from reflect_jax.methods.clearnet.method import SEPARATION_PIXEL_COUNT
from reflect_jax.methods.clearnet.predictor import ClearNetPredictor
from reflect_jax.methods.clearnet.resolution import SIZE_MULTIPLE
from reflect_jax.methods.clearnet.separation import assignment, confidence
from reflect_jax.methods.clearnet.separation.separate import Predictions, estimate_all_motions, separate_layers
from reflect_jax.methods.interface import MAX_VIEWS, View
from reflect_jax.methods.registry import load_networks
from reflect_jax.views import align_views

ASSIGNMENT_SCENE_COUNT = 140


class RegionExample(NamedTuple):
    """The features of one scene's cells, and the coefficients of each cell's squared error in its confidence."""

    features: np.ndarray
    error_polynomial: np.ndarray


def create_region_example(
    features: np.ndarray, prediction: np.ndarray, separated: np.ndarray, target: np.ndarray
) -> RegionExample:
    """Errors are measured about their mean, because tone matching discards a global offset."""
    error, change = (x - x.mean((0, 1)) for x in (prediction - target, separated - prediction))
    terms = [(first * second).mean(-1) for first, second in ((error, error), (2 * error, change), (change, change))]
    polynomial = downsample_area(np.dstack(terms), len(target) // len(features))
    return RegionExample(features.reshape(-1, features.shape[-1]), polynomial.reshape(-1, 3))


def fit_region_weights(examples: Sequence[RegionExample]) -> np.ndarray:
    """Maximizes the mean PSNR of the scenes."""
    features, polynomials = map(np.concatenate, zip(*examples, strict=True))
    scene_indices = np.repeat(np.arange(len(examples)), [len(example.features) for example in examples])

    @jax.value_and_grad
    def compute_loss(weights: jax.Array) -> jax.Array:
        errors = (polynomials * jax.nn.sigmoid(features @ weights)[:, None] ** np.arange(3)).sum(1)
        scene_errors = jax.ops.segment_sum(errors, scene_indices, len(examples))
        return jnp.log(scene_errors).mean() + 1e-3 * weights[:-1] @ weights[:-1]

    return scipy.optimize.minimize(jax.jit(compute_loss), np.zeros(features.shape[1]), jac=True).x


def fit_logistic_regression(signed_features: np.ndarray, sample_weights: np.ndarray) -> np.ndarray:
    """Each row of `signed_features` is multiplied by its label, 1 or -1."""
    scale = np.sqrt(np.square(signed_features).mean(0))

    def compute_loss(weights: np.ndarray) -> float:
        return float(sample_weights @ np.logaddexp(0, -signed_features / scale @ weights) + 0.025 * weights @ weights)

    return scipy.optimize.minimize(compute_loss, np.zeros(len(scale))).x / scale


def prepare_scenes(
    predictor: ClearNetPredictor, bursts: Sequence[tuple[list[np.ndarray], np.ndarray]]
) -> Iterator[tuple[np.ndarray, Predictions, np.ndarray, list[View]]]:
    """Yields the blended image, the predictions, the target and the usable views, at the inference resolution."""
    for (reference, *frames), transmission in bursts:
        shape = select_resolution_bucket(len(reference), reference.shape[1], SEPARATION_PIXEL_COUNT, SIZE_MULTIPLE)
        blended, target = (resize_to_float_rgb(image, shape) for image in (reference, transmission))
        views, _ = align_views(blended, [*map(Photo, frames)], range(1, MAX_VIEWS + 1), swap_layers=False)
        if views:
            yield (
                blended,
                Predictions(*(predictor.predict_transmission(blended, x) for x in ([], views))),
                target,
                views,
            )


def print_assignment_fit(predictor: ClearNetPredictor) -> None:
    synthetic = synthesize_scenes(ASSIGNMENT_SCENE_COUNT, two_view_share=1, clean_share=0, max_views=2)
    rows, sample_weights = [], []
    for blended, predictions, target, views in prepare_scenes(
        predictor, [*synthetic, *mix_stereo_scenes(ASSIGNMENT_SCENE_COUNT)]
    ):
        motions = estimate_all_motions(blended, views)
        features, true_features = (
            assignment.compare_layers(blended, x, motions)[1] for x in (predictions.multi_view, target)
        )
        # The first feature is the retention of a layer's edges. If both flows are wrong, the target retains both alike.
        rows.append(np.sign(true_features[0]) * features)
        sample_weights.append(min(abs(true_features[0]), 0.3))
    error_rate = np.average(np.array(rows) @ assignment.ASSIGNMENT_WEIGHTS < 0, weights=sample_weights)
    print(f"Wrong assignments with the bundled coefficients: {error_rate:.1%}")
    print("ASSIGNMENT_WEIGHTS =", fit_logistic_regression(np.array(rows), np.array(sample_weights)).round(2))


def print_confidence_fit(predictor: ClearNetPredictor) -> None:
    paintings = [scenes.mix_painting(seed) for seed in range(3)]
    mixtures = [*scenes.mix_bursts(0), *scenes.mix_stereo_pairs(scenes.TUNING_STEREO_SCENES), *paintings]
    examples = []
    for blended, predictions, target, views in prepare_scenes(predictor, [scene[1:] for scene in mixtures]):
        motions = estimate_all_motions(blended, views)
        separation = separate_layers(blended, predictions, views, motions, predictor.predict_transmission)
        features = confidence.compute_statistics(blended, predictions.one_view, separation).region_features
        examples.append(create_region_example(features, predictions.one_view, separation.transmission, target))
    print("REGION_WEIGHTS =", fit_region_weights(examples).round(2))


if __name__ == "__main__":
    network = load_networks("clearnet", next(iter(sys.argv[1:]), None), ("clearnet",))["clearnet"]
    print_confidence_fit(ClearNetPredictor(network))
    print_assignment_fit(ClearNetPredictor(network))
