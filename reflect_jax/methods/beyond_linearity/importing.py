"""Converts the authors' PyTorch checkpoints of RmNet and SynNet to Flax weights."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from reflect_jax.errors import FileError
from reflect_jax.methods.beyond_linearity.rmnet import RmNet
from reflect_jax.methods.beyond_linearity.synnet import SynNet
from reflect_jax.nn.pth import read_state_dict
from reflect_jax.storage.weights import Network, Weights

_LEVELS = ("0", "1", "2", "3", "4", "inner")
# Flax layer name -> PyTorch layer name.
RMNET_LAYER_NAMES = {f"encoder{i}": f"model_d_{level}.0.model.{min(i, 1)}" for i, level in enumerate(_LEVELS)} | {
    f"{flax_name}{i}": f"model_u_{level}_{torch_name}.0.model.1"
    for flax_name, torch_name in (("transmission", "back"), ("reflection", "refl"), ("mask", "W"))
    for i, level in enumerate(reversed(_LEVELS))
}
SYNNET_LAYER_NAMES = {"first": "model.1", "down0": "model.4", "down1": "model.7", "up0": "model.19", "up1": "model.22"}
SYNNET_LAYER_NAMES |= {f"block{i}_{j}": f"model.{10 + i}.conv_block.{1 + 4 * j}" for i in range(9) for j in range(2)}
SYNNET_LAYER_NAMES |= {"last": "model.26"}
_TRANSPOSED_PREFIXES = ("transmission", "reflection", "mask", "up")
_MASK_LAYERS = ("mask5", "last")


def import_checkpoint(path: Path) -> Weights:
    """Reads an `N_net_G.pth` file of either network."""
    tensors = {name.removeprefix("module."): tensor for name, tensor in read_state_dict(path).items()}
    is_rmnet = f"{RMNET_LAYER_NAMES['encoder0']}.weight" in tensors
    name, layers = ("rmnet", RMNET_LAYER_NAMES) if is_rmnet else ("synnet", SYNNET_LAYER_NAMES)
    for key in (f"{layer}.{part}" for layer in layers.values() for part in ("weight", "bias")):
        rank = 4 if key.endswith("weight") else 1
        if key not in tensors or tensors[key].ndim != rank:
            raise FileError(path, f"is neither the authors' RmNet nor their SynNet: no tensor {key} of rank {rank}")
    params = {
        flax_name: _convert_layer(flax_name, tensors[f"{torch_name}.weight"], tensors[f"{torch_name}.bias"])
        for flax_name, torch_name in layers.items()
    }
    images, init_key = jnp.zeros((1, 64, 64, 3)), jax.random.key(0)
    module_kwargs: dict[str, Any]
    if is_rmnet:
        module_kwargs = {"widths": tuple(len(params[f"encoder{i}"]["bias"]) for i in range(len(_LEVELS)))}
        expected = jax.eval_shape(RmNet(**module_kwargs).init, init_key, images)
    else:
        module_kwargs = {"width": len(params["first"]["bias"])}
        expected = jax.eval_shape(SynNet(**module_kwargs).init, init_key, images, images)
    if jax.tree.map(np.shape, params) != jax.tree.map(np.shape, expected["params"]):
        raise FileError(path, f"has the layers of {name}, but their shapes do not match {module_kwargs}")
    return Weights("rmnet", {name: Network(module_kwargs, {"params": params})})


def _convert_layer(layer: str, weight: np.ndarray, bias: np.ndarray) -> dict[str, np.ndarray]:
    kernel = weight.transpose((2, 3, 0, 1) if layer.startswith(_TRANSPOSED_PREFIXES) else (2, 3, 1, 0))
    # The PyTorch mask weights the reflection and the Flax mask the transmission: 1 - sigmoid(x) = sigmoid(-x).
    sign = -1 if layer in _MASK_LAYERS else 1
    return {"kernel": sign * kernel.astype(np.float32), "bias": sign * bias.astype(np.float32)}
