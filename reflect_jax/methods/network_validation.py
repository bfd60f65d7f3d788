"""Checks a network from a user's weight file against its Flax module, before anything is allocated."""

import dataclasses
import pkgutil
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from reflect_jax.storage.weights import MAX_LAYER_WIDTH, Network

# Each network's class, relative to this package, and the channel counts of its inputs, nested as the arguments are.
_MODULES: dict[str, tuple[str, tuple[Any, ...]]] = {
    "clearnet": ("clearnet.model:ClearNet", (3, 16)),
    "rmnet": ("beyond_linearity.rmnet:RmNet", (3,)),
    "synnet": ("beyond_linearity.synnet:SynNet", (3, 3)),
    "generator": ("stereo_wgan.networks:EdgeGenerator", (3, 1, (1, 1))),
    "reconstructor": ("stereo_wgan.networks:Reconstructor", (3, 1, 1)),
}
MAX_BLOCK_COUNT = 64
MAX_INFERENCE_SIZE = 2048
# The inclusive ranges of the integer fields that are not layer widths or block counts.
_RANGES = {"working_pixels": (16**2, MAX_INFERENCE_SIZE**2), "side": (16, MAX_INFERENCE_SIZE)}
_TRACE_SIZE = 256


def get_module_class(name: str) -> Any:
    """Imports the Flax module of the network `name`."""
    return pkgutil.resolve_name(f"{__package__}.{_MODULES[name][0]}")


def validate_network(name: str, network: Network) -> None:
    """Raises `ValueError` if `network.module_kwargs` are invalid, or do not describe `network.variables`."""
    if name not in _MODULES:
        return
    module_class, channel_counts = get_module_class(name), _MODULES[name][1]
    defaults = {field.name: field.default for field in dataclasses.fields(module_class)}
    for key, value in network.module_kwargs.items():
        _validate_field(name, key, value, defaults.get(key))
    module = module_class(**network.module_kwargs)
    inputs = jax.tree.map(
        lambda count: jax.ShapeDtypeStruct((1, _TRACE_SIZE, _TRACE_SIZE, count), np.float32), channel_counts
    )
    try:
        expected_variables = jax.eval_shape(lambda *arrays: module.init(jax.random.key(0), *arrays), *inputs)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{name} cannot be built with {network.module_kwargs}") from error
    expected, actual = _get_shapes(expected_variables), _get_shapes(network.variables)
    for key in sorted(expected.keys() | actual.keys()):
        if expected.get(key) != actual.get(key):
            raise ValueError(
                f"{name}/{key} is {actual.get(key, 'absent')}, but the header implies {expected.get(key, 'absent')}"
            )


def _validate_field(name: str, key: str, value: Any, default: Any) -> None:
    if type(default) not in (bool, int, float, tuple):
        raise ValueError(f"{name} has the unknown key {key!r}; if a newer release wrote it, upgrade reflect-jax")
    if type(value) is not type(default) and (type(value), type(default)) != (int, float):
        raise ValueError(f"{name}.{key} must be of type {type(default).__name__}, not {value!r}")
    if type(default) is tuple and len(value) > MAX_BLOCK_COUNT:
        raise ValueError(f"{name}.{key} must hold at most {MAX_BLOCK_COUNT} widths, not {len(value)}")
    if type(default) is int:
        minimum, maximum = _RANGES.get(key, (0, MAX_BLOCK_COUNT) if key.endswith("blocks") else (1, MAX_LAYER_WIDTH))
        if not minimum <= value <= maximum:
            raise ValueError(f"{name}.{key} must be from {minimum} to {maximum}, not {value}")


def _get_shapes(variables: Any) -> dict[str, tuple[int, ...]]:
    return {key: leaf.shape for key, leaf in flatten_dict(variables, sep="/").items()}
