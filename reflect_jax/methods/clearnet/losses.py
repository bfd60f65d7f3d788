"""The training losses of ClearNet. Images have shape (n, h, w, 3), and are sRGB in [0, 1]."""

import jax
import jax.numpy as jnp

from reflect_jax.training.recipe import Metrics, compute_batch_psnr

REFLECTION_FREE_PSNR = 40
# The approximate ratio of examples with a reflection to those without. It balances the two classes of the gate.
REFLECTION_FREE_CLASS_WEIGHT = 6
GRADIENT_SCALE_COUNT = 4


def compute_loss_terms(prediction: jax.Array, gate_logits: jax.Array, blended: jax.Array, target: jax.Array) -> Metrics:
    """Returns each term under its key in `config.loss`.

    `shape` and `edges` are invariant to a brightness offset, which is often ambiguous within a crop.
    """
    error = jax.lax.optimization_barrier(prediction - target)
    return {
        "pixels": compute_rmse(error),
        "shape": compute_rmse(error - error.mean((1, 2), keepdims=True)),
        "edges": compute_multiscale_gradient_loss(error),
        "presence": compute_gate_loss(gate_logits, is_reflection_free(blended, target)),
    }


def compute_rmse(error: jax.Array) -> jax.Array:
    """Returns the mean of the per-example RMSE.

    Unlike that of the MSE, its gradient does not vanish for small errors, so reflection-free photos stay unchanged.
    """
    return jnp.sqrt(jnp.square(error).mean((1, 2, 3)) + 1e-6).mean()


def compute_multiscale_gradient_loss(error: jax.Array) -> jax.Array:
    """Returns the mean absolute finite difference of `error` over the levels of an average-pooled pyramid."""
    losses = []
    for _ in range(GRADIENT_SCALE_COUNT):
        losses += [jnp.abs(jnp.diff(error, axis=axis)).mean() for axis in (1, 2)]
        error = (error[:, ::2, ::2] + error[:, ::2, 1::2] + error[:, 1::2, ::2] + error[:, 1::2, 1::2]) / 4
    return jnp.stack(losses).mean()


def compute_gate_loss(logits: jax.Array, is_negative: jax.Array) -> jax.Array:
    """Returns the class-weighted binary cross-entropy. A positive logit predicts a reflection."""
    negative_loss = REFLECTION_FREE_CLASS_WEIGHT * jax.nn.softplus(logits)
    return jnp.where(is_negative, negative_loss, jax.nn.softplus(-logits)).mean()


def is_reflection_free(blended: jax.Array, transmission: jax.Array) -> jax.Array:
    """Returns for each example whether the PSNR of `blended` exceeds `REFLECTION_FREE_PSNR`."""
    return compute_batch_psnr(blended, transmission) > REFLECTION_FREE_PSNR
