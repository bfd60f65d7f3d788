"""Import of the authors' checkpoint format, compared with PyTorch modules that have random weights."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import reflect_jax
from reflect_jax.methods.beyond_linearity.rmnet import OUTPUTS, RmNet
from reflect_jax.methods.beyond_linearity.rmnet_recipe import compute_loss_terms
from reflect_jax.methods.beyond_linearity.synnet import SynNet
from reflect_jax.nn.pth import read_state_dict
from reflect_jax.storage.weights import load_weights
from reflect_jax.training.config import load_config

torch = pytest.importorskip("torch")
reference = pytest.importorskip("torch_reference")
IMAGES = np.random.default_rng(0).random((4, 1, 128, 128, 3), np.float32)


def to_torch(images):
    return torch.tensor(2 * images - 1).permute(0, 3, 1, 2)


def to_numpy(tensor):
    return tensor.detach().permute(0, 2, 3, 1).numpy()


def import_state_dict(module, cli, *, zipped=True):
    torch.save(module.state_dict(), "130_net_G.pth", _use_new_zipfile_serialization=zipped)
    assert len(module.state_dict()) == 48
    assert cli("import", "130_net_G.pth", "-o", "w.safetensors").exit_code == 0
    return next(iter(load_weights(Path("w.safetensors"), "rmnet").networks.values()))


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize("zipped", [True, False])
def test_rmnet_and_its_loss_match_pytorch(zipped, cli, scene):
    module = reference.RmNet(4)
    network = import_state_dict(module, cli, zipped=zipped)
    actual, expected = RmNet(**network.module_kwargs).apply(network.variables, IMAGES[0]), module(to_torch(IMAGES[0]))
    np.testing.assert_allclose(2 * actual["transmission"] - 1, to_numpy(expected[0]), atol=1e-4)
    np.testing.assert_allclose(2 * actual["reflection"] - 1, to_numpy(expected[1]), atol=1e-4)
    np.testing.assert_allclose(1 - actual["mask"], to_numpy(expected[2]), atol=1e-4)
    assert reflect_jax.remove(scene, method="rmnet", weights="w.safetensors").transmission.shape == scene.shape

    targets = dict(zip(("blended", *OUTPUTS), IMAGES, strict=True)) | {"captured": np.array([False])}
    weights, terms = load_config("rmnet", {}).loss, compute_loss_terms(actual, targets, lambda image: 2 * image)
    layers = [to_torch(IMAGES[1]), to_torch(IMAGES[2]), (1 - to_torch(IMAGES[3])) / 2]
    loss = reference.compute_rmnet_loss(expected, to_torch(IMAGES[0]), layers).item()
    assert sum(weights[name] * term for name, term in terms.items()) == pytest.approx(loss, rel=1e-4)


def test_synnet_matches_pytorch(cli):
    module = reference.SynNet(4)
    network = import_state_dict(module, cli)
    mask = SynNet(**network.module_kwargs, side=128).apply(network.variables, *IMAGES[:2])
    np.testing.assert_allclose(1 - mask, to_numpy(module(*map(to_torch, IMAGES[:2]))), atol=1e-4)


class FileCreatingPickle:
    def __reduce__(self):
        return open, ("marker", "w")


@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        lambda value, name: torch.save(value, name, _use_new_zipfile_serialization=False),
        lambda value, name: Path(name).write_bytes(pickle.dumps(value)),
    ],
)
def test_import_rejects_pickled_code(save, cli):
    save({"weight": FileCreatingPickle()}, "code.pth")
    outcome = cli("import", "code.pth", "-o", "w.safetensors")
    assert outcome.exit_code == 1 and "only plain tensors" in outcome.output
    assert not Path("marker").exists()


def test_reader_supports_strided_views_and_rejects_invalid_files(cli):
    values = torch.arange(12.0).reshape(3, 4)
    torch.save({"corner": values.T[1:, 1:]}, "other.pth", _use_new_zipfile_serialization=False)
    np.testing.assert_array_equal(read_state_dict(Path("other.pth"))["corner"], values.T[1:, 1:])
    assert "neither the authors' RmNet" in cli("import", "other.pth", "-o", "w.safetensors").output
    Path("truncated.pth").write_bytes(Path("other.pth").read_bytes()[:-8])
    assert "truncated.pth: not a valid" in cli("import", "truncated.pth", "-o", "w.safetensors").output
