"""The methods by name. JAX is imported only when one is first loaded."""

import functools
import os
import pkgutil
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from reflect_jax.errors import BundledWeightsWarning, attribute_errors_to
from reflect_jax.methods.interface import Method
from reflect_jax.storage.weights import Network, Weights, load_weights, resolve_weight_file, select_networks

METHOD_REGISTRY = {
    "clearnet": "clearnet.method:ClearNetMethod",
    "rmnet": "beyond_linearity.method:RmNetMethod",
    "wgan": "stereo_wgan.method:StereoWganMethod",
}
"""Each method's class, relative to this package. Its bundled weights are in the same directory."""
DEFAULT_METHOD = "clearnet"


def get_bundled_weights_path(method: str) -> Path:
    """Returns the path of the weight file in the package."""
    if method not in METHOD_REGISTRY:
        raise ValueError(f"unknown method {method!r}; choose from {', '.join(METHOD_REGISTRY)}")
    return Path(__file__).parent / METHOD_REGISTRY[method].partition(".")[0] / "weights.safetensors"


def load_method(method: str, weights: str | os.PathLike[str] | None = None) -> Method:
    """Returns the method with its weights on the device. It is cached until the weight file changes."""
    path = _resolve_weights_path(method, weights)
    status = path.stat()
    instance, missing_names = _load_cached_method(method, path, (status.st_ino, status.st_mtime_ns, status.st_size))
    if names := " or ".join(missing_names):
        message = f"{path} holds no {names} network, so the bundled one was used, which is for research only"
        warnings.warn(message, BundledWeightsWarning, stacklevel=2)
    return instance


def load_networks(method: str, weights: str | os.PathLike[str] | None, names: tuple[str, ...]) -> dict[str, Network]:
    """Loads the networks in `names`. `weights` must hold at least one, and the bundled weights supply the rest."""
    path = _resolve_weights_path(method, weights)
    return _complete_networks(load_weights(path, method), path, names)[0]


def _complete_networks(weights: Weights, path: Path, names: tuple[str, ...]) -> tuple[dict[str, Network], list[str]]:
    """Returns the networks in `names`, and the names of those that `weights` lacks. `path` is its file."""
    bundled_path = get_bundled_weights_path(weights.method)
    with attribute_errors_to(path):
        networks = select_networks(weights, names).networks
        if path != bundled_path:
            from reflect_jax.methods.network_validation import validate_network

            for name, network in networks.items():
                validate_network(name, network)
    if missing_names := [name for name in names if name not in networks]:
        networks |= load_weights(bundled_path, weights.method, missing_names).networks
    return {name: networks[name] for name in names}, missing_names


def _resolve_weights_path(method: str, weights: str | os.PathLike[str] | None) -> Path:
    bundled_path = get_bundled_weights_path(method)
    return resolve_weight_file(bundled_path if weights is None else Path(weights)).absolute()


@functools.lru_cache(maxsize=4)
def _load_cached_method(method: str, path: Path, _revision: tuple[int, ...]) -> tuple[Method, list[str]]:
    # The file is read while the method's module imports JAX.
    with ThreadPoolExecutor(1) as executor:
        weights = executor.submit(load_weights, path, method)
        method_class: type[Method] = pkgutil.resolve_name(f"{__package__}.{METHOD_REGISTRY[method]}")
    networks, missing_names = _complete_networks(weights.result(), path, method_class.network_names)
    return method_class(networks), missing_names
