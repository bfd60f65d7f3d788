"""Synthesizes blended images from pairs of reflection-free images."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from reflect_jax.imaging.filters import ImageBatch
from reflect_jax.methods.beyond_linearity.blending import REFLECTION_TYPES, apply_kernels, blend
from reflect_jax.methods.beyond_linearity.synnet import SynNet
from reflect_jax.storage.weights import Network

LINEAR_WEIGHT_RANGE = (0.6, 0.8)
"""The range of the transmission's weight in a linear blend."""


def get_reflection_type_weights(reflection_type: str | None = None) -> Array:
    """Returns sampling weights that select only `reflection_type` or, for None, the paper's distribution."""
    if reflection_type not in (None, *REFLECTION_TYPES):
        raise ValueError(f"unknown reflection kind {reflection_type!r}; choose from {', '.join(REFLECTION_TYPES)}")
    return jnp.array([weight if reflection_type in (None, name) else 0.0 for name, weight in REFLECTION_TYPES.items()])


class Synthesizer:
    """Blends with the masks of `synnet` or, if that is None, with one scalar weight for each image."""

    def __init__(
        self, synnet: Network | None, reflection_type: str | None = None, dtype: DTypeLike = jnp.float32
    ) -> None:
        self._model = SynNet(**synnet.module_kwargs, dtype=dtype) if synnet else None
        self._variables = jax.device_put(synnet.variables) if synnet else None
        self._type_weights = get_reflection_type_weights(reflection_type)

    def __call__(self, transmission: ImageBatch, reflection: ImageBatch, keys: Array) -> dict[str, Array]:
        """Returns `blended`, `transmission`, the filtered `reflection`, `mask`, and the type index as `kind`."""
        return _synthesize(self._model, self._variables, self._type_weights, transmission, reflection, keys)


@functools.partial(jax.jit, static_argnums=0)
def _synthesize(
    model: Any, variables: Any, type_weights: Array, transmission: ImageBatch, reflection: ImageBatch, keys: Array
) -> dict[str, Array]:
    reflection, type_indices = apply_kernels(reflection, keys, type_weights)
    if model is None:
        weights = jax.vmap(lambda key: jax.random.uniform(key, (1, 1, 1), float, *LINEAR_WEIGHT_RANGE))(keys)
        mask = jnp.broadcast_to(weights, transmission.shape)
    else:
        mask = model.apply(variables, transmission, reflection)
    layers = {"transmission": transmission, "reflection": reflection, "mask": mask}
    return {"blended": blend(**layers), "kind": type_indices} | layers
