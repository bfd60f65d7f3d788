"""Halo suppression, in JAX. Images and maps are (..., height, width, 3) at the inference resolution."""

import jax
import jax.numpy as jnp

# Regularizes the regression. It is the high-pass energy of about one 8-bit gray level.
DETAIL_EPSILON = 3e-5


@jax.jit
def suppress_halos(blended: jax.Array, gain: jax.Array, offset: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns a gain and an offset with the same result on `blended`, and fewer halo artifacts after upsampling.

    An upsampled offset is too smooth to cancel a sharp edge. Where the correction cancels the high-pass band of
    `blended`, this moves the cancellation into the gain, which also attenuates the higher frequencies.
    """
    detail = _apply_high_pass(blended)
    canceled_detail = gain * detail - _apply_high_pass(gain * blended + offset)
    canceled_fraction = _sum_locally(detail * canceled_detail) / (_sum_locally(detail * detail) + DETAIL_EPSILON)
    gain_reduction = jnp.minimum(canceled_fraction, 1 + gain).clip(0)
    return gain - gain_reduction, offset + gain_reduction * blended


def _apply_high_pass(images: jax.Array) -> jax.Array:
    return images - _apply_binomial_filter(images, (1, 2, 1))


def _sum_locally(images: jax.Array) -> jax.Array:
    """Sums over the channels and a 5x5 window."""
    return _apply_binomial_filter(images.sum(-1, keepdims=True), (1, 4, 6, 4, 1))


def _apply_binomial_filter(images: jax.Array, taps: tuple[int, ...]) -> jax.Array:
    (height, width), radius = images.shape[-3:-1], len(taps) // 2
    padded = jnp.pad(images, [(0, 0)] * (images.ndim - 3) + [(radius, radius)] * 2 + [(0, 0)], "reflect")
    rows = jnp.asarray(sum(tap * padded[..., i : i + height, :, :] for i, tap in enumerate(taps)))
    return jnp.asarray(sum(tap * rows[..., i : i + width, :] for i, tap in enumerate(taps))) / sum(taps) ** 2
