import json
import os
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax.traverse_util import unflatten_dict

from reflect_jax import remove
from reflect_jax.errors import BundledWeightsWarning, FileError
from reflect_jax.methods.clearnet.model import ClearNet
from reflect_jax.methods.registry import get_bundled_weights_path, load_method, load_networks
from reflect_jax.storage import weights
from reflect_jax.storage.weights import Network, Weights, load_weights, save_weights

SMALL_WEIGHTS = Weights("clearnet", {"net": Network({"widths": (1, 2)}, {"params": {"w": np.eye(3)[:, :2].T / 3}})})


def save_as_version(version, contents, path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(weights, "FORMAT_VERSION", version)
        save_weights(contents, path)


def create_zero_variables(model):
    shapes = jax.eval_shape(model.init, jax.random.key(0), np.zeros((1, 16, 16, 3)), np.zeros((1, 16, 16, 16)))
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, np.float32), shapes)


def test_weight_file_round_trips(tmp_path):
    save_weights(SMALL_WEIGHTS, tmp_path / weights.WEIGHTS_FILE_NAME)
    network = load_weights(tmp_path).networks["net"]
    assert network.module_kwargs == {"widths": (1, 2)}
    np.testing.assert_allclose(network.variables["params"]["w"], SMALL_WEIGHTS.networks["net"].variables["params"]["w"])


def test_version_1_clearnet_gains_zero_layers(tmp_path):
    bundled = load_weights(get_bundled_weights_path("clearnet")).networks["clearnet"]
    params = bundled.variables["params"]
    old = {name: layer for name, layer in params.items() if name not in ("darkest", "trust", "presence")}
    save_as_version(
        1, Weights("clearnet", {"clearnet": Network(bundled.module_kwargs, {"params": old})}), tmp_path / "v1"
    )
    loaded = load_weights(tmp_path / "v1").networks["clearnet"].variables["params"]
    jax.tree.map(np.testing.assert_array_equal, loaded, jax.tree.map(np.zeros_like, params) | old)


def test_inference_resolution_follows_header_or_version_2_default(tmp_path, scene):
    """Neither version names `context_blocks`."""
    variables = create_zero_variables(ClearNet())
    assert "context" not in variables["params"]
    for version, module_kwargs, shape in ((3, {"working_pixels": 64 * 48}, (48, 64)), (2, {}, (288, 384))):
        save_as_version(
            version, Weights("clearnet", {"clearnet": Network(module_kwargs, variables)}), tmp_path / str(version)
        )
        result = remove(np.resize(scene, (30, 40, 3)), weights=tmp_path / str(version))
        assert result.correction.gain.shape == (*shape, 3)


def test_gate_threshold_follows_header_or_version_4_default(tmp_path, scene):
    """These weights brighten every pixel by a tenth, at even odds of a reflection."""
    module_kwargs = {"widths": (8,) * 4, "encoder_widths": (4,) * 3, "attention_blocks": 0, "working_pixels": 32 * 32}
    variables = create_zero_variables(ClearNet(**module_kwargs))
    variables["params"]["head"]["bias"][:3] = 1
    for version, threshold_kwargs, gain in ((4, {}, 0.1), (5, {"caution": np.log(2)}, 0.05)):
        network = Network(module_kwargs | threshold_kwargs, variables)
        save_as_version(version, Weights("clearnet", {"clearnet": network}), tmp_path / str(version))
        np.testing.assert_allclose(remove(scene, weights=tmp_path / str(version)).correction.gain, gain, atol=1e-4)


def test_load_rejects_newer_format_and_other_method(tmp_path):
    save_as_version(99, SMALL_WEIGHTS, tmp_path / "newer")
    with pytest.raises(ValueError, match="format 99 is newer"):
        load_weights(tmp_path / "newer")
    with pytest.raises(ValueError, match="for the method clearnet, not other"):
        load_weights(get_bundled_weights_path("clearnet"), "other")


def test_load_rejects_non_finite_values(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("reflect_jax.storage.weights._check_finite", lambda *_: None)
        save_weights(Weights("clearnet", {"net": Network({}, {"params": {"w": np.array([np.nan])}})}), tmp_path / "a")
    with pytest.raises(ValueError, match="net/params/w holds values that are not finite"):
        load_weights(tmp_path / "a")


def test_load_networks_takes_missing_networks_from_bundled_weights(tmp_path, monkeypatch):
    network = SMALL_WEIGHTS.networks["net"]
    save_weights(Weights("clearnet", {"net": network, "net2": network}), tmp_path / "bundled")
    save_weights(Weights("clearnet", {"net": network, "other": network}), tmp_path / "custom")
    monkeypatch.setattr("reflect_jax.methods.registry.get_bundled_weights_path", lambda _: tmp_path / "bundled")
    assert list(load_networks("clearnet", None, ("net2",))) == ["net2"]
    assert list(load_networks("clearnet", tmp_path / "custom", ("net2", "net"))) == ["net2", "net"]
    with pytest.raises(ValueError, match="holds net and other, but net2 is needed"):
        load_networks("clearnet", tmp_path / "custom", ("net2",))


def test_load_method_reloads_rewritten_file(tmp_path):
    bundled = load_weights(get_bundled_weights_path("clearnet"))
    save_weights(bundled, tmp_path / "w")
    first = load_method("clearnet", tmp_path / "w")
    assert load_method("clearnet", tmp_path / "w") is first
    save_weights(bundled, tmp_path / "w", half=True, overwrite=True)
    assert load_method("clearnet", tmp_path / "w") is not first


def test_clearnet_matches_reference_output(tmp_path):
    """REFLECT_JAX_REFERENCE is a directory with version 1 weights, weights.npz, and the golden.npz that they give."""
    directory = os.environ.get("REFLECT_JAX_REFERENCE", "")
    if not os.path.isdir(directory):  # noqa: PTH112
        pytest.skip("REFLECT_JAX_REFERENCE is not set")
    golden = np.load(f"{directory}/golden.npz")
    params = unflatten_dict({k: np.float32(v) for k, v in np.load(f"{directory}/weights.npz").items()}, sep="/")
    network = Network({"widths": (48, 64, 128, 256)}, {"params": params})
    save_as_version(1, Weights("clearnet", {"clearnet": network}), tmp_path / "v1")
    variables = load_weights(tmp_path / "v1").networks["clearnet"].variables
    parallax = np.concatenate([golden["parallax"]] * 2, -1)
    gain, offset, _ = jax.jit(ClearNet().apply)(variables, golden["photo"], parallax).apply_gate(ClearNet.caution)
    np.testing.assert_allclose(gain, golden["gain"], atol=1e-4)
    np.testing.assert_allclose(offset, golden["offset"], atol=1e-4)


TINY_WEIGHTS_PATH = Path(__file__).parents[1] / "fixtures/formats/weights/version_3.safetensors"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"caution": float("nan")}, "caution must be finite"),
        ({"caution": "high"}, "caution must be of type float"),
        ({"working_pixels": 10**12}, "working_pixels must be from 256 to"),
        ({"working_pixels": 0}, "working_pixels must be from 256 to"),
        ({"attention_blocks": 10**9}, "attention_blocks must be from 0 to"),
        ({"widths": [8, 8, 8, 10**9]}, "widths must hold integers"),
        ({"widths": [8]}, "cannot be built|header implies"),
        ({"attention_blocks": 0}, "header implies absent"),
        ({"dtype": "int8"}, "unknown key 'dtype'"),
        ({"depth": 3}, "unknown key 'depth'"),
    ],
)
def test_load_method_rejects_invalid_header(tmp_path, changes, message):
    module_kwargs = load_weights(TINY_WEIGHTS_PATH).networks["clearnet"].module_kwargs | changes
    header = json.dumps({"version": 5, "method": "clearnet", "networks": {"clearnet": module_kwargs}})
    path = tmp_path / "invalid.safetensors"
    safetensors.numpy.save_file(safetensors.numpy.load_file(TINY_WEIGHTS_PATH), path, {"reflect_jax": header})
    with pytest.raises(FileError, match=f"invalid.safetensors: .*({message})"):
        load_method("clearnet", path)


@pytest.mark.parametrize("method", ["clearnet", "rmnet", "wgan"])
def test_validation_accepts_copy_of_bundled_weights(tmp_path, method):
    path = tmp_path / "copy"
    path.symlink_to(get_bundled_weights_path(method))
    names = tuple(load_weights(path).networks)
    assert tuple(load_networks(method, path, names)) == names


def test_bundled_network_warns_only_when_it_runs(monkeypatch, tmp_path):
    class PassThroughMethod:
        network_names = ("generator", "reconstructor")

        def __init__(self, networks):
            self.networks = networks

    monkeypatch.setattr("reflect_jax.methods.stereo_wgan.method.StereoWganMethod", PassThroughMethod)
    save_weights(load_weights(get_bundled_weights_path("wgan"), names=["generator"]), tmp_path / "custom")
    with pytest.warns(BundledWeightsWarning, match="no reconstructor network.*research only"):
        assert list(load_method("wgan", tmp_path / "custom").networks) == ["generator", "reconstructor"]
