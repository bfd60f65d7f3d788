"""The shared layers, and the networks' parameter counts and stored layer names."""

from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from safetensors.numpy import save_file

from reflect_jax.methods.beyond_linearity.rmnet import RmNet
from reflect_jax.methods.beyond_linearity.synnet import PatchDiscriminator, SynNet
from reflect_jax.methods.clearnet.model import ClearNet
from reflect_jax.methods.registry import get_bundled_weights_path
from reflect_jax.methods.stereo_wgan.networks import Critic, EdgeGenerator, Reconstructor
from reflect_jax.nn.layers import Conv, normalize_imagenet
from reflect_jax.nn.pretrained import VggFeatures
from reflect_jax.training.config import load_config

IMAGE, MASK = jnp.zeros((1, 256, 256, 3)), jnp.zeros((1, 256, 256, 1), bool)
STORED_NAMES_PATH = Path(__file__).parents[1] / "fixtures" / "stored_variable_names.txt"
SMALL_UNET = {"widths": (2, 3), "middle": 4, "up_widths": (5, 6)}
SMALL_NETWORKS = {
    "clearnet": (ClearNet((8, 8, 8, 16), (4, 4, 4), 1, 1), (jnp.zeros((1, 256, 256, 16)),)),
    "generator": (EdgeGenerator(**SMALL_UNET), (MASK, (MASK, MASK))),
    "reconstructor": (Reconstructor(**SMALL_UNET), (MASK, MASK)),
    "critic": (Critic(widths=(2, 3, 4)), ()),
    "rmnet": (RmNet((2, 3, 4)), ()),
    "synnet": (SynNet(2, 1, 16), (IMAGE,)),
    "discriminator": (PatchDiscriminator(2), ()),
}


class UnnamedLayerModel(nn.Module):
    @nn.compact
    def __call__(self, x):
        return Conv(1, 1)(x)


@pytest.mark.parametrize("name", SMALL_NETWORKS)
def test_variable_names_match_stored_names_after_class_renames(name, monkeypatch):
    """Weight files and checkpoints use these names. Flax derives a missing `name=` from the layer's class name."""
    initialize_module = nn.Module.__post_init__

    def rename_class_and_initialize(module):
        layer_class = type(module)
        class_name, layer_class.__name__ = layer_class.__name__, "Renamed"
        try:
            initialize_module(module)
        finally:
            layer_class.__name__ = class_name

    monkeypatch.setattr(nn.Module, "__post_init__", rename_class_and_initialize)
    assert list(jax.eval_shape(UnnamedLayerModel().init, jax.random.key(0), IMAGE)["params"]) == ["Renamed_0"]

    model, inputs = SMALL_NETWORKS[name]
    variables = jax.eval_shape(model.init, jax.random.key(0), IMAGE, *inputs)
    actual = {f"{name}/{path} {leaf.shape}" for path, leaf in flatten_dict(variables, sep="/").items()}
    assert actual == {line for line in STORED_NAMES_PATH.read_text().splitlines() if line.startswith(f"{name}/")}


@pytest.mark.parametrize(
    ("config", "build", "inputs", "parameter_count"),
    [
        ("edge_wgan", lambda c: EdgeGenerator(**c.model), (MASK, (MASK, MASK)), 115_286_498),
        ("edge_wgan", lambda c: Critic(widths=c.critic_widths), (), 11_156_224),
        ("reconstructor", lambda c: Reconstructor(**c.model), (MASK, MASK), 115_280_972),
        ("synnet", lambda c: SynNet(**c.model), (IMAGE,), 11_387_587),
        ("synnet", lambda c: PatchDiscriminator(c.critic_width), (), 2_764_737),
        ("rmnet", lambda c: RmNet(**c.model), (), 65_432_841),
    ],
)
def test_full_configs_match_paper_parameter_counts(config, build, inputs, parameter_count):
    variables = jax.eval_shape(build(load_config(config, {})).init, jax.random.key(0), IMAGE, *inputs)
    assert sum(leaf.size for leaf in jax.tree.leaves(variables["params"])) == parameter_count


@pytest.mark.parametrize(("method", "megabytes"), [("wgan", 6), ("rmnet", 8)])
def test_bundled_weights_are_within_size_limit(method, megabytes):
    assert get_bundled_weights_path(method).stat().st_size < megabytes * 10**6


@pytest.mark.parametrize(
    ("kernel_size", "stride", "padding", "height"),
    [
        (4, 2, 1, 12),
        (3, 2, 1, 12),
        (3, 2, 1, 11),
        (5, 1, 2, 12),
        (7, 1, 0, 12),
        (4, 1, 3, 5),
        (4, 1, 1, 12),
        (3, 1, 1, 7),
        (3, 1, 0, 7),
    ],
)
def test_conv_equals_lax_convolution(kernel_size, stride, padding, height):
    x = np.random.default_rng(0).normal(size=(2, height, height + 2, 3)).astype(np.float32)
    actual, variables = jax.jit(Conv(5, kernel_size, stride, padding).init_with_output)(jax.random.key(0), x)
    layout, paddings = ("NHWC", "HWIO", "NHWC"), [(padding, padding)] * 2
    kernel = variables["params"]["kernel"]
    expected = jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, paddings, None, None, layout)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("use_batch_norm", [False, True])
def test_vgg_features_match_pytorch(use_batch_norm, tmp_path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layers = []
    for index, (in_channels, out_channels) in enumerate([(3, 4), (4, 4), (4, 6), (6, 6)]):
        norm = torch.nn.BatchNorm2d(out_channels)
        for values in (norm.running_mean, norm.running_var, norm.weight.data):
            values.uniform_(0.1, 0.5)
        norm.bias.data.fill_(0.5)
        layers += [torch.nn.MaxPool2d(2)] * (index == 2)
        layers += [torch.nn.Conv2d(in_channels, out_channels, 3, padding=1), *[norm] * use_batch_norm, torch.nn.ReLU()]
    vgg = torch.nn.Sequential(*layers).eval()
    tensors = {f"features.{name}": tensor.numpy() for name, tensor in vgg.state_dict().items()}
    save_file(tensors, tmp_path / "vgg.safetensors")
    image = np.random.default_rng(0).random((1, 8, 8, 3), np.float32)
    normalized = torch.tensor(np.asarray(normalize_imagenet(image)))
    expected = vgg(normalized.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).detach()
    assert expected.any()
    np.testing.assert_allclose(VggFeatures(str(tmp_path / "vgg.safetensors"), 4)(image), expected, atol=1e-5)
