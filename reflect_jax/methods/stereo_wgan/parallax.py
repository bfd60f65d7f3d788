"""The optional inputs of both U-Nets: the disparity, and the difference to the second view aligned to each layer."""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from reflect_jax.imaging.filters import blur, displace
from reflect_jax.methods.stereo_wgan.clustering import Disparity
from reflect_jax.methods.stereo_wgan.edges import Mask

PARALLAX_CHANNELS = 7
# The standard deviation, in pixels, of the window that interpolates a layer's disparity between its seeds.
INTERPOLATION_SIGMA = 8
# Where the seeds' density is below this, a layer's disparity tends to its mean over the image.
MIN_SEED_DENSITY = 0.003
# In pixels: the distance from a layer's disparity over which a pixel's affinity to that layer decays.
AFFINITY_SCALE = 2


def compute_parallax_inputs(
    reference: Float[Array, "h w 3"],
    auxiliary: Float[Array, "h w 3"],
    disparity: Disparity,
    seeds: tuple[Mask, Mask],
    direction: tuple[ArrayLike, ArrayLike] = (0.0, 1.0),
) -> Float[Array, "h w 7"]:
    """Returns `reference` minus `auxiliary` aligned to the transmission, the same for the reflection, and an affinity.

    Each difference cancels one layer, also at weak edges. The affinity is from 1 at the transmission's disparity to
    -1 at the reflection's. `seeds` has the transmission's mask first, and `direction` is the (dy, dx) of a disparity
    of one pixel.
    """
    differences, affinities = [], []
    for mask in seeds:
        field = _interpolate_disparity(disparity, mask)
        aligned = displace(auxiliary, *(-field[..., 0] * component for component in direction))
        differences.append((reference - aligned) * mask.any())
        affinities.append(jnp.exp(-jnp.abs(disparity - field) / AFFINITY_SCALE) * mask.any())
    return jnp.concatenate([*differences, affinities[0] - affinities[1]], -1)


def _interpolate_disparity(disparity: Disparity, mask: Mask) -> Float[Array, "h w 1"]:
    """Fills the image from the disparities in `mask`, by normalized convolution."""
    weights = mask.astype(jnp.float32)
    mean = (weights * disparity).sum() / weights.sum().clip(1)
    total, density = (blur(values, INTERPOLATION_SIGMA) for values in (weights * (disparity - mean), weights))
    return mean + total / (density + MIN_SEED_DENSITY)
