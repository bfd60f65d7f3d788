"""The public pure functions."""

from pathlib import Path

import jax
import numpy as np
import pytest

import reflect_jax
from reflect_jax.imaging.resizing import resize_to_float_rgb
from reflect_jax.methods.registry import load_method

TINY_CLEARNET = Path(__file__).parents[1] / "fixtures/formats/weights/version_3.safetensors"


@pytest.fixture(scope="module")
def images(scene):
    image = resize_to_float_rgb(scene, (64, 64))
    return np.stack([image, image[::-1]])


@pytest.mark.parametrize(("name", "weights"), [("clearnet", TINY_CLEARNET), ("rmnet", None)])
def test_apply_fn_matches_method(name, weights, images):
    apply_fn, params = reflect_jax.load_model(name, weights)
    method = load_method(name, weights)
    if name == "clearnet":
        images = resize_to_float_rgb(images[0], (336, 336))[None]  # The method's resolution for a square.
    correction = method.predict_correction(images[0], [])
    expected = images[0] * (1 + correction.gain) + correction.offset
    np.testing.assert_allclose(jax.jit(apply_fn)(params, images)[0], expected, atol=1e-4)


@pytest.mark.usefixtures("disable_compiler_optimizations")
def test_gradient_under_pmap_and_vmap_matches_finite_difference(images):
    apply_fn, params = reflect_jax.load_model("clearnet", TINY_CLEARNET)

    def compute_mean(scale):
        return jax.vmap(apply_fn, (None, 0))(params, scale * images[:, None, :16, :16]).mean()

    differentiate = jax.pmap(jax.value_and_grad(compute_mean))
    (low, _), (_, gradient), (high, _) = (differentiate(np.float32([scale])) for scale in (0.99, 1, 1.01))
    np.testing.assert_allclose(gradient, (high - low) / 0.02, rtol=0.01)


def test_synnet_blend_lies_between_layers(images):
    apply_fn, params = reflect_jax.load_model("synnet")
    blended = jax.jit(apply_fn)(params, images[:1], images[1:])[0]
    assert (blended >= images.min(0) - 1e-5).all() and (blended <= images.max(0) + 1e-5).all()
    assert np.abs(blended - images[0]).mean() > 0.01


def test_stereo_stages_compose_under_jit(scene):
    (generate, generator), (reconstruct, reconstructor) = map(reflect_jax.load_model, ("generator", "reconstructor"))
    transmission = 0.6 * resize_to_float_rgb(scene, (128, 128))[None]
    reflection = np.zeros_like(transmission)
    reflection[:, 10:118, 20:100] = 0.3 * (np.random.default_rng(0).random((9, 8, 1)) > 0.5).repeat(12, 0).repeat(10, 1)

    @jax.jit
    def remove_reflection(reference, auxiliary):
        edges, *seeds = reflect_jax.find_seed_masks(reference, auxiliary)
        transmission_edges = generate(generator, reference, edges, *seeds)
        return reconstruct(reconstructor, reference, transmission_edges, edges - transmission_edges)

    blended = transmission + reflection
    actual = remove_reflection(blended, np.roll(transmission, -8, 2) + reflection)
    assert np.std(actual - transmission) < 0.9 * np.std(blended - transmission)


def test_invalid_name_and_images_are_rejected(images):
    with pytest.raises(ValueError, match="unknown model 'wgan'; choose from"):
        reflect_jax.load_model("wgan")
    apply_fn, params = reflect_jax.load_model("clearnet", TINY_CLEARNET)
    for invalid, message in ((images[0], r"\(n, h, w, 3\)"), (np.uint8(images), "uint8"), (images[:, 4:], "of 16")):
        with pytest.raises(ValueError, match=message):
            apply_fn(params, invalid)
