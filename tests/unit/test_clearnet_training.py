"""ClearNet's initialization, losses, optimizer and validation."""

import jax
import numpy as np
import pytest

from reflect_jax.methods.clearnet.dinov2 import DinoV2Encoder
from reflect_jax.methods.clearnet.losses import REFLECTION_FREE_CLASS_WEIGHT, compute_loss_terms
from reflect_jax.methods.clearnet.model import Prediction
from reflect_jax.methods.clearnet.optimizer import label_params
from reflect_jax.methods.clearnet.pretrained import convert_dinov2, fold_norms
from reflect_jax.methods.recipe_registry import create_recipe
from reflect_jax.methods.registry import get_bundled_weights_path
from reflect_jax.storage.weights import load_weights, save_weights
from reflect_jax.training.config import load_config

pytestmark = pytest.mark.usefixtures("disable_compiler_optimizations")


def create_random_state(recipe):
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(recipe.init, jax.random.key(0))
    return jax.tree.map(lambda leaf: rng.normal(0, 0.1, leaf.shape).astype(leaf.dtype), shapes)


def warm_start(config_name, overrides):
    recipe = create_recipe(load_config(config_name, overrides))
    return recipe, recipe.warm_start(jax.eval_shape(recipe.init, jax.random.key(0)))


def test_finetune_starts_from_bundled_weights():
    recipe, state = warm_start("clearnet:finetune", {})
    expected = load_weights(get_bundled_weights_path("clearnet")).networks["clearnet"].variables
    for actual in (state.variables, recipe.export(state).networks["clearnet"].variables):
        assert jax.tree.all(jax.tree.map(np.array_equal, actual, expected))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.widths": "(8, 8, 8, 32)"}, r"parameter params/\S+ has shape \(16,.*requires \(32,"),
        ({"model.context_blocks": "1"}, r"parameter params/context\S+ is missing"),
        ({"model.attention_blocks": "0"}, r"parameter params/attention0\S+ does not exist"),
    ],
)
def test_warm_start_names_mismatched_parameter(overrides, message, tmp_path):
    recipe, path = create_recipe(load_config("clearnet:tiny", {})), tmp_path / "tiny.safetensors"
    save_weights(recipe.export(create_random_state(recipe)), path)
    with pytest.raises(ValueError, match=message):
        warm_start("clearnet:tiny", overrides | {"start_from": str(path)})


def test_fold_norms_equals_convolution_then_batch_norm():
    rng = np.random.default_rng(0)

    class RandomResNetTensors(dict):
        def __contains__(self, name):
            return True

        def __missing__(self, name):
            is_kernel = name.endswith(("conv1.weight", "conv2.weight", "downsample.0.weight"))
            return self.setdefault(name, rng.uniform(0.5, 2, (4, 3, 1, 1) if is_kernel else 4))

    tensors, inputs = RandomResNetTensors(), rng.normal(size=3)
    layer = fold_norms(tensors)["layer2_0_downsample"]
    scale, bias, mean, variance = (
        tensors[f"layer2.0.downsample.1.{name}"] for name in ("weight", "bias", "running_mean", "running_var")
    )
    outputs = tensors["layer2.0.downsample.0.weight"][..., 0, 0] @ inputs
    expected = (outputs - mean) / np.sqrt(variance + 1e-5) * scale + bias
    np.testing.assert_allclose(inputs @ layer["kernel"][0, 0] + layer["bias"], expected)


def test_convert_dinov2_matches_encoder_shapes_and_preserves_constant_patches():
    rng = np.random.default_rng(0)
    shapes = {"projection.weight": (384, 3, 14, 14), "position_embeddings": (1, 1370, 384), "cls_token": (1, 1, 384)}
    shapes |= {"fc1.weight": (1536, 384), "fc1.bias": 1536, "fc2.weight": (384, 1536)}
    shapes |= {f"{name}.weight": (384, 384) for name in ("query", "key", "value", "dense")}

    class RandomDinoV2Tensors(dict):
        def __missing__(self, name):
            shape = next((shape for suffix, shape in shapes.items() if name.endswith(suffix)), 384)
            return self.setdefault(name, rng.normal(size=shape))

    tensors = RandomDinoV2Tensors()
    params = convert_dinov2(tensors, 2)
    expected = jax.eval_shape(DinoV2Encoder(2, np.float32).init, jax.random.key(0), np.zeros((1, 32, 48, 3)))["params"]
    assert jax.tree.map(np.shape, params) == jax.tree.map(np.shape, expected)
    color, torch_kernel = rng.normal(size=3), tensors["embeddings.patch_embeddings.projection.weight"]
    actual_embedding = np.tile(color, 256) @ params["patches"]["kernel"]
    np.testing.assert_allclose(actual_embedding, torch_kernel.sum((2, 3)) @ color, atol=1e-3)


@pytest.mark.parametrize("threshold", [0, 3])
def test_gate_is_open_from_threshold(threshold):
    maps = np.ones((4, 1, 1, 3))
    for gated in Prediction(maps, maps, threshold + np.array([-20.0, -1, 0, 5])).apply_gate(threshold)[:2]:
        far_below, below, at_threshold, above = gated[:, 0, 0, 0]
        assert far_below < 1e-6 < below < at_threshold == above == 1


def test_brightness_offset_affects_only_rmse():
    target = np.zeros((2, 16, 16, 3))
    terms = compute_loss_terms(target + 0.2, np.zeros(2), target, target)
    assert [terms[name] for name in ("pixels", "shape", "edges")] == pytest.approx([0.2, 0, 0], abs=2e-3)


@pytest.mark.parametrize(
    ("reflection", "expected"), [(0.1, np.log1p(np.exp(-2))), (0, REFLECTION_FREE_CLASS_WEIGHT * np.log1p(np.exp(2)))]
)
def test_gate_loss_is_class_weighted_cross_entropy(reflection, expected):
    target = np.zeros((2, 16, 16, 3))
    terms = compute_loss_terms(target, np.full(2, 2.0), target + reflection, target)
    assert terms["presence"] == pytest.approx(expected)


def test_label_params_assigns_only_hidden_kernels_to_muon():
    layer = {"kernel": np.zeros((3, 3, 2, 2)), "bias": np.zeros(2)}
    assert label_params(dict.fromkeys(("backbone", "down0", "head"), layer)) == {
        "backbone": {"kernel": "encoder", "bias": "encoder"},
        "down0": {"kernel": "muon", "bias": "adam"},
        "head": {"kernel": "adam", "bias": "adam"},
    }


def test_evaluate_passes_warps_only_to_first_repeat():
    recipe = create_recipe(load_config("clearnet:tiny", {"synthesis.echoes": "2"}))
    state, evaluate = create_random_state(recipe), jax.jit(recipe.evaluate)
    images = np.random.default_rng(0).integers(256, size=(2, 3, 16, 16, 3), dtype=np.uint8)
    batch = {"blended": images, "transmission": images, "view_count": np.ones((2, 3), int)}
    batch |= dict.fromkeys(("is_real", "is_reflection_free"), np.zeros((2, 3), bool))
    without_warps, with_warps = (
        evaluate(state, batch | {"warps": np.full((2, 16, 16, 16), value, np.uint8)})[1] for value in (0, 255)
    )
    assert (without_warps != with_warps).any((1, 2, 3)).tolist() == [True, False, False] * 2
