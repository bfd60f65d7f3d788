"""Histogram specification."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_BIN_COUNT = 1024


def match_histogram(image: Float[Array, "h w c"], reference: Float[Array, "h w c"]) -> Float[Array, "h w c"]:
    """Maps each channel monotonically to the distribution of `reference`. Both images are in [0, 1]."""

    def compute_histogram(values: Array) -> tuple[Array, Array]:
        bin_indices = jnp.round(values.clip(0, 1) * (_BIN_COUNT - 1)).astype(jnp.int32)
        return jnp.bincount(bin_indices.ravel(), length=_BIN_COUNT) / values.size, bin_indices

    def match_channel(values: Array, reference_values: Array) -> Array:
        histogram, bin_indices = compute_histogram(values)
        reference_histogram, _ = compute_histogram(reference_values)
        lookup_table = jnp.searchsorted(jnp.cumsum(reference_histogram), jnp.cumsum(histogram) - histogram / 2)
        return lookup_table.clip(max=_BIN_COUNT - 1)[bin_indices] / (_BIN_COUNT - 1)

    return jax.vmap(match_channel, 2, 2)(image, reference)
