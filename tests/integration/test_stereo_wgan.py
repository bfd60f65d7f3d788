"""The stereo method's stages, and the bundled weights on synthetic stereo pairs."""

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.exposure import match_histograms

import reflect_jax
from reflect_jax import samples
from reflect_jax.imaging.pixels import convert_dtype, to_float
from reflect_jax.imaging.resizing import resize_to_float_rgb
from reflect_jax.media.reading import load_photo
from reflect_jax.methods.stereo_wgan.clustering import MAX_DISPARITY, compute_seed_masks, fit_k_means
from reflect_jax.methods.stereo_wgan.edges import compute_target_masks, detect_strong_edges
from reflect_jax.methods.stereo_wgan.histogram import match_histogram
from reflect_jax.methods.stereo_wgan.integration import integrate_gradients
from reflect_jax.methods.stereo_wgan.networks import Reconstructor
from reflect_jax.methods.stereo_wgan.parallax import compute_parallax_inputs
from reflect_jax.storage.weights import Network, Weights, save_weights


@pytest.fixture(scope="module")
def layers():
    scenes = (load_photo(samples.PHOTOS / f"{name}.jpg").pixels for name in ("astronaut", "coffee"))
    return [weight * resize_to_float_rgb(scene, (256, 256)) for weight, scene in zip((0.62, 0.38), scenes, strict=True)]


def render_view(layers, near=(0, 0), far=(0, 0), angle=0):
    """Translates the layers by `near` and `far`, as (dx, dy), rotates both by `angle` degrees and sums them."""
    transforms = (
        cv2.getRotationMatrix2D((128, 128), angle, 1) + np.c_[np.zeros((2, 2)), shift] for shift in (near, far)
    )
    warped = (
        cv2.warpAffine(layer, matrix, (256, 256), borderMode=cv2.BORDER_REFLECT)
        for layer, matrix in zip(layers, transforms, strict=True)
    )
    return convert_dtype(sum(warped), np.uint8)


def compute_precision(result, name, layers):
    """Returns the fraction of a stage's edges that belong to the transmission, among those of either layer."""
    predicted = result.stages[name].any(-1, keepdims=True)
    transmission_edges, reflection_edges = compute_target_masks(*layers)
    return (predicted & transmission_edges).sum() / (predicted & (transmission_edges | reflection_edges)).sum()


def test_edge_threshold_equals_step_of_0_05():
    step = np.zeros((6, 6, 3), np.float32)
    step[:, 3:] = 1
    assert not detect_strong_edges(0.049 * step).any()
    assert np.asarray(detect_strong_edges(0.051 * step))[0, :, 0].tolist() == [False, False, True, True, False, False]


def test_k_means_finds_weighted_centroids():
    centroids = fit_k_means(jnp.array([0.0, 1, 10, 11, 20, 22]), jnp.array([3.0, 1, 1, 1, 1, 1]), 3)
    np.testing.assert_allclose(centroids, [0.25, 10.5, 21])


@given(st.integers(-25, 10), st.integers(2, 20), st.integers(0, 100))
def test_seed_masks_separate_two_layers_despite_false_matches(far, gap, seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, (64, 64, 1), p=(0.5, 0.25, 0.25))
    disparity = np.choose(labels, [far + gap, far, rng.integers(-MAX_DISPARITY, MAX_DISPARITY + 1, labels.shape)])
    high, low = jax.jit(compute_seed_masks)(disparity, np.ones(labels.shape, bool))
    assert high[labels == 0].all() and low[labels == 1].all() and not (high & low).any()


def test_seed_masks_handle_no_edges_and_single_disparity():
    disparity, edges = jnp.full((8, 8, 1), 7), jnp.ones((8, 8, 1), bool)
    assert not np.any(compute_seed_masks(disparity, ~edges))
    high, low = compute_seed_masks(disparity, edges)
    assert high.all() and not low.any()


def test_histogram_specification_agrees_with_scikit_image(layers):
    expected = match_histograms(layers[0], 2 * layers[1], channel_axis=-1)
    assert np.abs(match_histogram(layers[0], 2 * layers[1]) - expected).mean() < 0.01


def test_integrate_gradients_recovers_zero_mean_image():
    blended = np.random.default_rng(0).random((1, 12, 9, 3), np.float32)
    np.testing.assert_allclose(
        integrate_gradients(blended, np.ones((1, 12, 9, 1))), blended - blended.mean((1, 2)), atol=1e-3
    )


@pytest.mark.parametrize(
    ("motion", "max_residual_ratio"),
    [
        ({"near": (-12, 0), "far": (-3, 0)}, 0.7),
        ({"near": (12, 0), "far": (3, 0)}, 0.7),
        # For a diagonal translation, the residual depends on which layer the homography fits.
        ({"near": (6, 9), "far": (1, 2), "angle": 2}, 0.85),
        ({"near": (-1, -10), "far": (-1, -2), "angle": -1}, 0.7),
    ],
    ids=["from the right", "from the left", "handheld", "from above"],
)
def test_remove_keeps_transmission_for_any_camera_motion(layers, motion, max_residual_ratio):
    blended = render_view(layers)
    result = reflect_jax.remove(blended, render_view(layers, **motion), method="wgan")
    assert compute_precision(result, "transmission_seeds", layers) > 0.8
    assert compute_precision(result, "reflection_seeds", layers) < 0.6
    *sources, actual = (np.diff(image, axis=1).ravel() for image in (*layers, result.transmission / 255))
    transmission_gain, reflection_gain = np.linalg.lstsq(np.transpose(sources), actual)[0]
    assert reflection_gain < max_residual_ratio * transmission_gain


def test_swap_layers_swaps_seed_masks(layers):
    views = render_view(layers), render_view(layers, (-12, 0), (-3, 0))
    result = reflect_jax.remove(*views, method="wgan", swap_layers=True)
    assert compute_precision(result, "reflection_seeds", layers) > 0.8


def test_remove_rejects_missing_or_identical_second_view(layers):
    blended = render_view(layers)
    with pytest.raises(ValueError, match=r"needs two views.*--second"):
        reflect_jax.remove(blended, method="wgan")
    with pytest.raises(ValueError, match=r"needs two views.*no parallax"):
        reflect_jax.remove(blended, blended, method="wgan")


def test_stages_option_writes_all_stages_and_does_not_overwrite(cli, tmp_path):
    assert cli("remove", "--sample", "--method", "wgan", "--stages", "steps").exit_code == 0
    names = {path.stem.partition("_")[2] for path in (tmp_path / "steps").iterdir()}
    assert names >= {"edges", "disparity", "transmission_seeds", "reflection_seeds", "regenerated_edges", "result"}
    rerun = cli("remove", "--sample", "--method", "wgan", "--stages", "steps", "-o", "other.jpg")
    assert rerun.exit_code == 1 and "exists" in rerun.output


@pytest.mark.parametrize("direction", [(0, 1), (1, 0)])
def test_each_aligned_difference_cancels_one_layer(layers, direction):
    dy, dx = direction
    near, far = (to_float(np.asarray(layer))[:64, :64] / 2 for layer in layers)
    auxiliary = np.roll(near, (-5 * dy, -5 * dx), (0, 1)) + np.roll(far, (2 * dy, 2 * dx), (0, 1))
    is_near = np.random.default_rng(0).random((64, 64, 1)) < 0.5
    inputs = compute_parallax_inputs(near + far, auxiliary, np.where(is_near, 5, -2), (is_near, ~is_near), direction)
    expected = [far - np.roll(far, (7 * dy, 7 * dx), (0, 1)), near - np.roll(near, (-7 * dy, -7 * dx), (0, 1))]
    np.testing.assert_allclose(inputs[8:-8, 8:-8, :6], np.dstack(expected)[8:-8, 8:-8], atol=1e-4)
    np.testing.assert_array_equal(inputs[..., 6:] > 0, is_near)


def test_networks_with_parallax_load_and_depend_on_it(tmp_path):
    kwargs = {"widths": (4,), "middle": 4, "up_widths": (4,), "guided": True, "uses_parallax": True}
    reference, auxiliary = np.random.default_rng(0).random((2, 1, 32, 32, 3), np.float32)
    _, *seeds = reflect_jax.find_seed_masks(reference, auxiliary)
    shapes = jax.eval_shape(Reconstructor(**kwargs).init, jax.random.key(0), reference, *seeds)
    variables = jax.tree.map(lambda leaf: np.random.default_rng(0).uniform(0, 0.1, leaf.shape), shapes)
    save_weights(Weights("wgan", {"reconstructor": Network(kwargs, variables)}), tmp_path / "weights.safetensors")
    apply_fn, params = reflect_jax.load_model("reconstructor", tmp_path)
    parallax = reflect_jax.compute_parallax(reference, auxiliary, *seeds)
    omitted, zeroed, given = (
        jax.jit(apply_fn)(params, reference, *seeds, *x) for x in ([], [0 * parallax], [parallax])
    )
    np.testing.assert_allclose(omitted, zeroed, atol=1e-4)
    assert np.abs(given - omitted).max() > 0.01
