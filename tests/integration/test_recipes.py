"""Each recipe's `:tiny` config, run in-process on one batch."""

import functools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import reflect_jax
from data_pipelines.loader import Loader
from reflect_jax import samples
from reflect_jax.methods.beyond_linearity.settings import paper_config
from reflect_jax.methods.recipe_registry import RECIPE_REGISTRY, create_recipe
from reflect_jax.methods.settings import base_config
from reflect_jax.methods.stereo_wgan.settings import stage_config
from reflect_jax.storage.weights import load_weights, save_weights
from reflect_jax.training.config import load_config
from reflect_jax.training.recipe import DEVICE_AXIS

BATCH_SIZE = 4
COMMON_OVERRIDES = {"batch_size": str(BATCH_SIZE), "optimiser.warmup_steps": "0"}
OVERRIDES = {
    "clearnet": {"data.size": "32"},
    # The history buffer is full after one step, and only the adversarial term trains the generator.
    "synnet": {"pool_size": str(BATCH_SIZE), "loss.smoothness": "0", "optimiser.rate": "2e-3"},
    "edge_wgan": {"optimiser.rate": "2e-3"},
}


pytestmark = pytest.mark.usefixtures("disable_compiler_optimizations")


class TinyRun:
    """A recipe, its initial state and one preprocessed batch."""

    def __init__(self, name):
        self.config = load_config(f"{name}:tiny", COMMON_OVERRIDES | OVERRIDES.get(name, {}))
        self.recipe = create_recipe(self.config)
        self.keys = jax.random.split(jax.random.key(0), BATCH_SIZE)
        [crops] = self.recipe.wrap_dataset(Loader(self.config.data, BATCH_SIZE, seed=0)).training(0, 1)
        self.batch = jax.device_get(self.recipe.preprocess_batch(crops, self.keys))
        self.initial_state = self.recipe.warm_start(jax.device_get(jax.jit(self.recipe.init)(jax.random.key(0))))
        self.train_step = self.compile_step(self.recipe)

    def compile_step(self, recipe, replica_count=1):
        """Returns a function from a state to the next state and the metrics. `vmap` simulates the devices."""

        @jax.jit
        def train_step(state, batch, keys):
            shards = jax.tree.map(lambda leaf: leaf.reshape(replica_count, -1, *leaf.shape[1:]), (batch, keys))
            states, metrics = jax.vmap(recipe.train_step, (None, 0, 0), axis_name=DEVICE_AXIS)(state, *shards)
            return jax.tree.map(lambda leaf: leaf[0], states), jax.tree.map(jnp.mean, metrics)

        return lambda state: jax.device_get(train_step(state, self.batch, self.keys))

    def train(self, step_count, train_step=None, **frozen_fields):
        """Returns the final state, and the metrics of each step."""
        state, history = self.initial_state, []
        for _ in range(step_count):
            state, metrics = (train_step or self.train_step)(state)
            state = state._replace(**frozen_fields)
            history.append(jax.tree.map(float, metrics))
        return state, history

    def export_variables(self, state):
        [network] = self.recipe.export(state).networks.values()
        return network.variables

    def save_trained_weights(self, path):
        save_weights(self.recipe.export(self.train(1)[0]), path)
        return path


get_run = functools.cache(TinyRun)


def assert_step_is_valid(run, state, metrics):
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((state, metrics)))
    assert jax.tree.map(jax.typeof, state) == jax.tree.map(jax.typeof, run.initial_state)
    before, after = (run.export_variables(value)["params"] for value in (run.initial_state, state))
    assert not jax.tree.all(jax.tree.map(np.array_equal, before, after))


@pytest.mark.parametrize("name", RECIPE_REGISTRY)
def test_train_step_updates_exported_params(name):
    run = get_run(name)
    assert run.config.recipe == name
    assert_step_is_valid(run, *run.train_step(run.initial_state))


@pytest.mark.parametrize("name", RECIPE_REGISTRY)
def test_bfloat16_step_matches_float32_and_keeps_state_dtypes(name):
    run = get_run(name)
    with mock.patch("reflect_jax.training.recipe.select_compute_dtype", return_value=jnp.bfloat16):
        recipe = create_recipe(run.config)
    state, metrics = run.compile_step(recipe)(run.initial_state)
    assert_step_is_valid(run, state, metrics)
    assert metrics["loss"] == pytest.approx(run.train_step(run.initial_state)[1]["loss"], rel=0.05)


@pytest.mark.parametrize("name", RECIPE_REGISTRY)
def test_evaluate_returns_metrics_and_image_per_example(name):
    run = get_run(name)
    metrics, images = jax.jit(run.recipe.evaluate)(run.initial_state, run.batch)
    assert images.shape[::3] == (BATCH_SIZE, 3) and np.isfinite(images).all()
    assert {values.shape for values in metrics.values()} == {(BATCH_SIZE,)}
    assert np.isfinite([*metrics.values()]).any(0).all()


@pytest.mark.parametrize("name", sorted(RECIPE_REGISTRY.keys() - {"synnet"}))
def test_training_reduces_loss(name):
    _, history = get_run(name).train(30)
    assert history[-1]["loss"] < 0.97 * history[0]["loss"]


def test_synnet_discriminator_learns_against_frozen_generator():
    run = get_run("synnet")
    _, history = run.train(30, synnet=run.initial_state.synnet)
    assert history[-1]["critic"] < 0.5 * history[0]["critic"]


def test_synnet_generator_learns_against_frozen_discriminator():
    run = get_run("synnet")
    discriminator = run.train(30, synnet=run.initial_state.synnet)[0].discriminator
    _, history = run.train(30, discriminator=discriminator)
    # Step 0 still uses the initial discriminator.
    assert history[-1]["adversarial"] < 0.8 * history[1]["adversarial"]


@pytest.mark.parametrize("name", ["edge_wgan", "synnet"])
def test_batch_statistics_and_history_buffer_span_replicas(name):
    """Only three steps are compared, because a GAN amplifies rounding errors."""
    run = get_run(name)
    _, actual = run.train(3, run.compile_step(run.recipe, replica_count=2))
    for actual_metrics, expected_metrics in zip(actual, run.train(3)[1], strict=True):
        assert actual_metrics == pytest.approx(expected_metrics, rel=5e-3, abs=1e-5)


def test_export_merges_stereo_stages(cli, tmp_path):
    paths = [get_run(name).save_trained_weights(tmp_path / name) for name in ("edge_wgan", "reconstructor")]
    assert cli("export", *paths, "-o", "both.safetensors").exit_code == 0
    actual, expected = (load_weights(path).networks["generator"] for path in (tmp_path / "both.safetensors", paths[0]))
    jax.tree.map(np.testing.assert_array_equal, actual.variables, expected.variables)
    result = reflect_jax.remove(samples.SAMPLE, samples.SAMPLE_SECOND, method="wgan", weights="both.safetensors")
    assert result.reflection.any()


def test_commands_reject_weights_of_other_networks(cli, tmp_path):
    wgan, synnet = (get_run(name).save_trained_weights(tmp_path / name) for name in ("edge_wgan", "synnet"))
    assert "is for the method rmnet" in cli("export", wgan, synnet, "-o", "merged.safetensors").output
    assert "for the method wgan, not clearnet" in cli("remove", "--sample", "--weights", wgan).output
    assert "rmnet is needed" in cli("remove", "--sample", "--method", "rmnet", "--weights", synnet).output


@pytest.mark.parametrize(
    ("create_config", "argument", "expected"),
    [
        (base_config, "reflect_jax.methods.clearnet.recipe:ClearNetRecipe", "clearnet"),
        (stage_config, "EdgeRecipe", "edge_wgan"),
        (stage_config, "ReconstructorRecipe", "reconstructor"),
        (paper_config, "synnet_recipe:SynNetRecipe", "synnet"),
        (paper_config, "rmnet_recipe:RmNetRecipe", "rmnet"),
    ],
)
def test_copied_config_with_class_path_gets_registry_name(create_config, argument, expected):
    assert create_config(argument).recipe == expected


def test_create_recipe_rejects_unknown_name():
    with pytest.raises(ValueError, match="unknown recipe 'clearnett'; choose from clearnet, "):
        create_recipe(base_config("clearnett"))
