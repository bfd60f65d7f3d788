"""Clusters the disparities of an image's edges into two seed masks (the paper's equation 3)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from reflect_jax.methods.stereo_wgan.block_matching import match_features
from reflect_jax.methods.stereo_wgan.edges import Mask, compute_gradient_magnitude, detect_strong_edges

MAX_DISPARITY = 32
"""The search range is [-MAX_DISPARITY, MAX_DISPARITY], so the views may come in either order."""
BLOCK_SIZE = 7
CLUSTER_COUNT = 3
# A seed's maximum distance inward from an outer centroid, as a fraction of the distance between the two.
SEED_MARGIN = 0.2
# The fraction of all edge pixels that is subtracted from each histogram bin as false matches.
FALSE_MATCH_FRACTION = 0.015
_GRADIENT_SCALE = 64  # Quantization levels per unit of gradient magnitude.
_ITERATION_COUNT = 12

Disparity = Int[Array, "h w 1"]


def estimate_signed_disparity(reference: Float[Array, "h w 3"], auxiliary: Float[Array, "h w 3"]) -> Disparity:
    """Returns d, such that `reference[y, x]` matches `auxiliary[y, x - d]` in its strong gradients."""
    magnitudes = (compute_gradient_magnitude(view) * detect_strong_edges(view) for view in (reference, auxiliary))
    left, right = ((magnitude * _GRADIENT_SCALE).clip(max=255).astype(jnp.uint8)[..., 0] for magnitude in magnitudes)
    left, right = jnp.pad(left, ((0, 0), (MAX_DISPARITY, 0))), jnp.pad(right, ((0, 0), (0, MAX_DISPARITY)))
    return match_features(left, right, 2 * MAX_DISPARITY + 1, BLOCK_SIZE)[:, MAX_DISPARITY:, None] - MAX_DISPARITY


def fit_k_means(values: Float[Array, " n"], weights: Float[Array, " n"], cluster_count: int) -> Float[Array, " k"]:
    """Returns the sorted centroids of sorted, weighted `values`. An empty cluster keeps its centroid."""
    cumulative_weights = jnp.cumsum(weights)
    quantiles = jnp.linspace(0.03, 0.97, cluster_count)
    initial_centroids = values[jnp.argmax(cumulative_weights >= quantiles[:, None] * cumulative_weights[-1], axis=1)]

    def update_centroids(_: int, centroids: Array) -> Array:
        members = jax.nn.one_hot(jnp.abs(values[:, None] - centroids).argmin(1), cluster_count, axis=0) * weights
        total = members.sum(1)
        return jnp.where(total > 0, (members * values).sum(1) / jnp.where(total > 0, total, 1), centroids)

    return jnp.sort(jax.lax.fori_loop(0, _ITERATION_COUNT, update_centroids, initial_centroids))


def find_outer_centroids(disparity: Disparity, edges: Mask) -> tuple[Array, Array]:
    """Returns the lowest and the highest centroid of the edges' disparities."""
    counts = jnp.bincount(
        disparity.ravel() + MAX_DISPARITY, edges.ravel().astype(jnp.float32), length=2 * MAX_DISPARITY + 1
    )
    # False matches are roughly uniform over the range and would attract the outer centroids. Layers form peaks.
    peaks = jax.nn.relu(counts - FALSE_MATCH_FRACTION * counts.sum())
    centroids = fit_k_means(jnp.arange(-MAX_DISPARITY, MAX_DISPARITY + 1.0), peaks, CLUSTER_COUNT)
    return centroids[0], centroids[-1]


def compute_seed_masks(disparity: Disparity, edges: Mask) -> tuple[Mask, Mask]:
    """Returns the masks of the high-disparity and low-disparity edges. With a single disparity, all are high."""
    edges &= jnp.abs(disparity) < MAX_DISPARITY  # A match at the range limit is a tie or out of range.
    low, high = find_outer_centroids(disparity, edges)
    margin = SEED_MARGIN * (high - low)
    is_single_layer = high - low < 1
    is_high, is_low = disparity > high - margin, disparity < low + margin
    return edges & (is_single_layer | is_high), edges & ~is_single_layer & is_low
