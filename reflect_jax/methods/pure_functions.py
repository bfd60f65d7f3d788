"""The trained networks as pure JAX functions, for use under `jit`, `vmap`, `grad` and `pmap`."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from reflect_jax.methods.beyond_linearity.blending import blend
from reflect_jax.methods.beyond_linearity.rmnet import RmNet
from reflect_jax.methods.beyond_linearity.synnet import SynNet
from reflect_jax.methods.clearnet.model import ClearNet
from reflect_jax.methods.clearnet.resolution import SIZE_MULTIPLE
from reflect_jax.methods.network_validation import get_module_class
from reflect_jax.methods.registry import load_networks
from reflect_jax.methods.stereo_wgan.clustering import compute_seed_masks, estimate_signed_disparity
from reflect_jax.methods.stereo_wgan.edges import detect_strong_edges
from reflect_jax.methods.stereo_wgan.networks import EdgeGenerator, Reconstructor
from reflect_jax.methods.stereo_wgan.parallax import compute_parallax_inputs
from reflect_jax.nn.layers import FeatureMap


class SeedMasks(NamedTuple):
    """Boolean (n, h, w, 1) masks: all strong edges, and those that clearly belong to one layer."""

    edges: jax.Array
    high_disparity: jax.Array
    low_disparity: jax.Array


def load_model(name: str, weights: str | os.PathLike[str] | None = None) -> tuple[Callable[..., jax.Array], Any]:
    """Returns `(apply_fn, params)`, where `apply_fn(params, *inputs)` is pure. docs/jax.md lists the inputs.

    Args:
        name: "clearnet", "rmnet", "synnet", or the stereo method's "generator" or "reconstructor".
        weights: a weight file or a training workdir, instead of the bundled weights.
    """
    if name not in _MODELS:
        raise ValueError(f"unknown model {name!r}; choose from {', '.join(_MODELS)}")
    method, apply_module = _MODELS[name]
    network = load_networks(method, weights, (name,))[name]
    module, variables = get_module_class(name)(**network.module_kwargs), jax.device_put(network.variables)

    def apply_fn(params: Any, *inputs: FeatureMap) -> jax.Array:
        # Batch statistics are constants, so an optimizer over `params` leaves them alone.
        return apply_module(module.bind(variables | {"params": params}), *inputs)

    return apply_fn, variables["params"]


def find_seed_masks(reference: FeatureMap, auxiliary: FeatureMap) -> SeedMasks:
    """The stereo method's first stage: edge detection, block matching and clustering of rectified views."""
    _check_images(1, reference, auxiliary)
    edges = detect_strong_edges(reference)
    disparity = jax.vmap(estimate_signed_disparity)(reference, auxiliary)
    return SeedMasks(edges, *jax.vmap(compute_seed_masks)(disparity, edges))


def compute_parallax(
    reference: FeatureMap, auxiliary: FeatureMap, transmission_seeds: FeatureMap, reflection_seeds: FeatureMap
) -> jax.Array:
    """The optional last input of the stereo method's networks, for rectified views."""
    _check_images(1, reference, auxiliary)
    disparity = jax.vmap(estimate_signed_disparity)(reference, auxiliary)
    return jax.vmap(compute_parallax_inputs)(reference, auxiliary, disparity, (transmission_seeds, reflection_seeds))


def _apply_clearnet(module: ClearNet, blended: FeatureMap) -> jax.Array:
    _check_images(SIZE_MULTIPLE, blended)
    return module(blended).apply_gate(module.caution).compute_transmission(blended)


def _apply_rmnet(module: RmNet, blended: FeatureMap) -> jax.Array:
    _check_images(2 ** len(module.widths), blended)
    return module(blended, ("transmission",))["transmission"]


def _apply_synnet(module: SynNet, transmission: FeatureMap, reflection: FeatureMap) -> jax.Array:
    _check_images(1, transmission, reflection)
    return blend(transmission, reflection, module(transmission, reflection))


def _apply_generator(module: EdgeGenerator, blended: FeatureMap, edges: FeatureMap, *inputs: FeatureMap) -> jax.Array:
    _check_images(2 ** len(module.widths), blended)
    transmission_seeds, reflection_seeds, *parallax = inputs
    return module(blended, edges, (transmission_seeds, reflection_seeds), *parallax)[1]


def _apply_reconstructor(module: Reconstructor, blended: FeatureMap, *inputs: FeatureMap) -> jax.Array:
    _check_images(2 ** len(module.widths), blended)
    return module(blended, *inputs)


def _check_images(size_multiple: int, *batches: FeatureMap) -> None:
    for images in batches:
        if images.ndim != 4 or images.shape[3] != 3 or not jnp.issubdtype(images.dtype, jnp.floating):
            raise ValueError(f"images must be float (n, h, w, 3) in [0, 1], not {images.dtype} {images.shape}")
        if images.shape[1] % size_multiple or images.shape[2] % size_multiple:
            raise ValueError(f"height and width must be multiples of {size_multiple}, not {images.shape[1:3]}")


_MODELS: dict[str, tuple[str, Callable[..., jax.Array]]] = {
    "clearnet": ("clearnet", _apply_clearnet),
    "rmnet": ("rmnet", _apply_rmnet),
    "synnet": ("rmnet", _apply_synnet),
    "generator": ("wgan", _apply_generator),
    "reconstructor": ("wgan", _apply_reconstructor),
}
