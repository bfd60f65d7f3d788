"""Files that earlier releases wrote. tests/fixtures/formats/README.md names the commit behind each."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax.traverse_util import flatten_dict
from PIL import Image
from training_mocks import read_losses

import reflect_jax
from data_pipelines.builders import CapturedPairs
from data_pipelines.loader import Loader
from reflect_jax import main, samples
from reflect_jax.methods.clearnet.model import ClearNet
from reflect_jax.methods.recipe_registry import create_recipe
from reflect_jax.methods.settings import base_config
from reflect_jax.storage.migrations import REMOVED_NETWORKS
from reflect_jax.storage.weights import load_weights
from reflect_jax.training.checkpoints import flatten_state, unflatten_state
from reflect_jax.training.config import load_config
from reflect_jax.training.workdir import Workdir

FIXTURES = Path(__file__).parents[1] / "fixtures/formats"
CHECKPOINT_KEYS = json.loads((FIXTURES / "checkpoint_keys_0.11.0.json").read_text())
ORIGINAL_OPTIONS = ["--config=configs/clearnet.py:tiny", "--config.log_every=1", "--config.validation_examples=8"]


def extract_archive(name, directory):
    shutil.unpack_archive(FIXTURES / f"{name}.tar.xz", directory, filter="data")
    return directory


def assert_holds_all_tensors(weights, path):
    actual = flatten_dict({name: network.variables for name, network in weights.networks.items()}, sep="/")
    for key, expected in safetensors.numpy.load_file(path).items():
        np.testing.assert_array_equal(actual.pop(key), expected, key)
    assert not any(added.any() for added in actual.values())


@pytest.mark.parametrize("version", [1, 2])
def test_early_weight_file_opens_and_gives_original_network_output(version):
    """The commits of these versions differ from later ones outside the network, so pixels are not compared."""
    path = FIXTURES / f"weights/version_{version}.safetensors"
    weights = load_weights(path)
    assert_holds_all_tensors(weights, path)
    model, variables = ClearNet(**weights.networks["clearnet"].module_kwargs), weights.networks["clearnet"].variables
    blended = np.float32(Image.open(path.with_name("input.png")))[None, :32, :32] / 255
    actual = jax.jit(model.apply)(variables, blended, np.zeros((1, 32, 32, 16), np.float32)).apply_gate(model.caution)[
        :2
    ]
    np.testing.assert_allclose(actual, np.load(path.with_suffix(".npy")), atol=1e-4)


@pytest.mark.parametrize("version", [3, 4, 5])
def test_weight_file_opens_and_gives_original_result(version):
    path = FIXTURES / f"weights/version_{version}.safetensors"
    assert_holds_all_tensors(load_weights(path), path)
    blended, expected = (np.array(Image.open(path.with_name(f"{stem}.png"))) for stem in ("input", path.stem))
    actual = reflect_jax.remove(blended, weights=path).transmission
    np.testing.assert_allclose(actual.astype(int), expected, atol=1)


@pytest.mark.parametrize("name", ["version_1", "version_2", "release_0.7.0"])
def test_workdir_restores_state_that_exports_original_weights(name, tmp_path):
    workdir = Workdir(extract_archive(f"workdirs/{name}", tmp_path))
    config = workdir.resolve_config(load_config("clearnet:tiny", {}))
    assert (config.steps, config.data.photos, config.synthesis.dark_share) == (2, str(samples.PHOTOS), 0)
    recipe = create_recipe(config)
    state, progress = workdir.restore_checkpoint(jax.eval_shape(recipe.init, jax.random.key(0)))
    assert progress["step"] == 2
    assert_holds_all_tensors(recipe.export(state), tmp_path / "weights.safetensors")


@pytest.mark.usefixtures("disable_compiler_optimizations")
def test_workdir_of_0_7_0_resumes_by_original_command(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("XLA_FLAGS", "")
    weights_path = extract_archive("workdirs/release_0.7.0", tmp_path) / "weights.safetensors"
    original_weights, original_losses = weights_path.read_bytes(), read_losses(tmp_path)
    command = [*ORIGINAL_OPTIONS, f"--workdir={tmp_path}"]
    assert main.main([*command, "--config.steps=2"]) == 0 and weights_path.read_bytes() == original_weights
    assert main.main([*command, "--config.steps=3"]) == 0 and weights_path.read_bytes() != original_weights
    *earlier_losses, (step, loss) = read_losses(tmp_path)
    assert earlier_losses == original_losses and step == 3 and 0 < loss < 1
    messages = capfd.readouterr().err
    assert "Resuming after step 2." in messages and "data changed" not in messages


@pytest.mark.parametrize("name", [name for name in CHECKPOINT_KEYS if name not in REMOVED_NETWORKS])
def test_checkpoint_keys_of_0_11_0_migrate(name):
    arrays = {}
    for index, (key, description) in enumerate(CHECKPOINT_KEYS[name].items()):
        dtype, _, shape = description.partition("[")
        arrays[key] = np.full(json.loads(f"[{shape}"), index, dtype)
    template = jax.eval_shape(create_recipe(load_config(f"{name}:tiny", {})).init, jax.random.key(0))
    restored = flatten_state(unflatten_state(arrays, template))
    assert sorted(array.flat[0] for array in restored.values()) == list(range(len(arrays)))


def test_prepared_data_is_reused_and_gives_original_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(CapturedPairs, "download_and_prepare", lambda *_, **__: pytest.fail("prepared again"))
    config = base_config("").data
    config.update({"size": 32, "short_sides": (48, 64), "captured_share": 0.5})
    config.cache, config.pairs = str(extract_archive("prepared_data", tmp_path)), str(FIXTURES / "synthetic_pairs")
    loader = Loader(config, 2, 0)
    [actual], expected = loader.validation(1), np.load(FIXTURES / "prepared_data_batch.npz")
    for key in expected:
        np.testing.assert_allclose(actual[key].astype(int), expected[key], atol=1, err_msg=key)


def test_synthetic_pairs_give_original_input_psnr(cli):
    weights_path = FIXTURES / "weights/version_5.safetensors"
    [row] = json.loads(cli("evaluate", FIXTURES / "synthetic_pairs", "--weights", weights_path, "--format=json").stdout)
    assert (row["pairs"], row["input_psnr"]) == (2, pytest.approx(19.064, abs=0.01))
