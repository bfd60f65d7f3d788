"""Pointwise color operations, and the array types of this package."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

Image = Float[Array, "size size 3"]
"""sRGB in [0, 1], unless the name says that it is linear."""
Views = Float[Array, "views size size 3"]
"""The reference view, followed by the auxiliary views."""

BLUE_RED_AXIS = np.array([-1, 0, 1])


def apply_gamma(images: Array, exponent: ArrayLike) -> Array:
    """Returns `images ** exponent`, with negative values as zero. On a CPU it is several times faster than `**`."""
    # XLA vectorizes long rows, but not a last axis of length 3. The barriers keep it from undoing the reshape.
    rows = jax.lax.optimization_barrier(jax.lax.collapse(images, images.ndim - 2))
    return jax.lax.optimization_barrier(jnp.exp(exponent * jnp.log(rows.clip(1e-8)))).reshape(images.shape)


def scale_saturation(images: Array, factor: ArrayLike) -> Array:
    """Scales each pixel's deviation from its channel mean by `factor`."""
    gray = images.mean(-1, keepdims=True)
    return gray + (images - gray) * factor


def compute_temperature_gains(shift: Array) -> Float[Array, " 3"]:
    """Returns RGB gains that are bluish for a positive `shift`, and reddish for a negative one."""
    return jnp.exp(shift * BLUE_RED_AXIS)
