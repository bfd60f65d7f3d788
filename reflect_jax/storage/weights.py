"""The weight file: safetensors, with a versioned description of the networks in its header."""

import functools
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from reflect_jax.errors import FileError, attribute_errors_to
from reflect_jax.storage.atomic import atomic_write
from reflect_jax.storage.migrations import REMOVED_NETWORKS, migrate_tensors

FORMAT_VERSION = 5
WEIGHTS_FILE_NAME = "weights.safetensors"
MAX_LAYER_WIDTH = 8192
_HEADER_KEY = "reflect_jax"
_ALIGNMENT = 64


@dataclass(frozen=True, eq=False)
class Network:
    """One trained Flax module."""

    module_kwargs: dict[str, Any]
    """The constructor arguments of the module."""
    variables: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Weights:
    """The networks of one method, by name."""

    method: str
    networks: dict[str, Network]


def serialize_weights(weights: Weights, *, half: bool = False) -> bytes:
    """Returns the content of a weight file, in float32 or, with `half`, in float16."""
    from flax.traverse_util import flatten_dict

    variables = {name: network.variables for name, network in weights.networks.items()}
    tensors = {
        key: np.array(value, np.float16 if half else np.float32, order="C")
        for key, value in flatten_dict(variables, sep="/").items()
    }
    _check_finite(tensors)
    module_kwargs = {name: network.module_kwargs for name, network in weights.networks.items()}
    _check_module_kwargs(module_kwargs)
    header = {"version": FORMAT_VERSION, "method": weights.method, "networks": module_kwargs}
    return safetensors.numpy.save(tensors, {_HEADER_KEY: json.dumps(header)})


def save_weights(weights: Weights, path: Path, *, half: bool = False, overwrite: bool = False) -> None:
    """Writes the file atomically, in float32 or, with `half`, in float16."""
    with attribute_errors_to(path):
        content = serialize_weights(weights, half=half)
    with atomic_write(path, overwrite=overwrite) as file:
        file.write(content)


def resolve_weight_file(path: Path) -> Path:
    """Returns `path`, or the weight file in it if it is a workdir."""
    file = path / WEIGHTS_FILE_NAME if path.is_dir() else path
    if not file.is_file():
        raise FileNotFoundError(f"{file}: no such weight file")
    return file


def load_weights(path: Path, method: str | None = None, names: Sequence[str] | None = None) -> Weights:
    """Reads a weight file or a workdir's, as float32. If `method` is given, the file must be for that method.

    If `names` is given, the result is that of `select_networks`.
    """
    path = resolve_weight_file(path)
    with attribute_errors_to(path):
        try:
            weights = _read_weights(path, method)
        except (SafetensorError, LookupError, TypeError, AttributeError, json.JSONDecodeError) as error:
            raise FileError(path, "not a complete reflect-jax weight file") from error
        return weights if names is None else select_networks(weights, names)


def select_networks(weights: Weights, names: Sequence[str]) -> Weights:
    """Keeps the networks in `names`. `weights` must hold one of them, or a removed network."""
    networks = {name: network for name, network in weights.networks.items() if name in names}
    if not networks and not REMOVED_NETWORKS & weights.networks.keys():
        raise ValueError(f"holds {' and '.join(weights.networks)}, but {' or '.join(names)} is needed")
    return Weights(weights.method, networks)


def merge_weights(sources: dict[Path, Weights]) -> Weights:
    """Merges one method's networks from several files. Each network must be in only one of them."""
    first, *_ = sources
    origins: dict[str, Path] = {}
    for path, weights in sources.items():
        if weights.method != sources[first].method:
            raise ValueError(f"{path} is for the method {weights.method}, but {first} for {sources[first].method}")
        for name in weights.networks:
            if origins.setdefault(name, path) != path:
                raise ValueError(f"{origins[name]} and {path} both hold a {name}; give only one of them")
    return Weights(sources[first].method, {name: sources[path].networks[name] for name, path in origins.items()})


def _read_weights(path: Path, method: str | None) -> Weights:
    with safe_open(path, "numpy") as file:
        header = json.loads((file.metadata() or {})[_HEADER_KEY])
        if (version := header["version"]) > FORMAT_VERSION:
            raise ValueError(
                f"weight format {version} is newer than this release's {FORMAT_VERSION}; upgrade reflect-jax"
            )
        if method not in (None, header["method"]):
            raise ValueError(f"these weights are for the method {header['method']}, not {method}")
        module_kwargs = header["networks"]
        keys = [key for key in file.keys() if key.partition("/")[0] in module_kwargs]  # noqa: SIM118
        tensors = {key: _copy_to_aligned_float32(file.get_tensor(key)) for key in keys}
    _check_finite(tensors)
    _check_module_kwargs(module_kwargs)
    variables = _nest_tensors(migrate_tensors(tensors, module_kwargs, version))
    networks = {name: Network(_convert_lists(kwargs), variables[name]) for name, kwargs in module_kwargs.items()}
    return Weights(header["method"], networks)


def _copy_to_aligned_float32(tensor: np.ndarray) -> np.ndarray:
    """On a CPU, JAX shares the memory of an array that is aligned to `_ALIGNMENT` bytes, and copies any other."""
    buffer = np.empty(4 * tensor.size + _ALIGNMENT, np.uint8)
    result = np.ndarray(tensor.shape, np.float32, buffer, -buffer.ctypes.data % _ALIGNMENT)
    result[...] = tensor
    return result


def _nest_tensors(tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    """Flax's `unflatten_dict`, whose import would take a large part of a command's start."""
    tree: dict[str, Any] = {}
    for key, tensor in tensors.items():
        *parents, name = key.split("/")
        functools.reduce(lambda node, parent: node.setdefault(parent, {}), parents, tree)[name] = tensor
    return tree


def _convert_lists(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Replaces lists by tuples, because `jax.jit` hashes a module's fields."""
    return {key: tuple(value) if isinstance(value, list) else value for key, value in kwargs.items()}


def _check_finite(tensors: dict[str, np.ndarray]) -> None:
    for key, tensor in tensors.items():
        if not np.isfinite(tensor).all():
            raise ValueError(f"{key} holds values that are not finite")


def _check_module_kwargs(module_kwargs: dict[str, dict[str, Any]]) -> None:
    """Checks what holds for every network: floats are finite, and sequences are layer widths."""
    for name, kwargs in module_kwargs.items():
        for key, value in kwargs.items():
            if isinstance(value, float) and not math.isfinite(value):
                raise ValueError(f"{name}.{key} must be finite, not {value}")
            if isinstance(value, list | tuple) and not all(
                type(width) is int and 1 <= width <= MAX_LAYER_WIDTH for width in value
            ):
                raise ValueError(f"{name}.{key} must hold integers from 1 to {MAX_LAYER_WIDTH}, not {value}")
