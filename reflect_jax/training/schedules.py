"""The learning rate schedule of all recipes."""

import jax.numpy as jnp
import optax
from ml_collections import ConfigDict


def create_learning_rate_schedule(config: ConfigDict) -> optax.Schedule:
    """Returns a warmup-stable-decay multiplier in [0, 1].

    It rises linearly over `optimiser.warmup_steps`, and falls linearly to zero over the last fraction
    `optimiser.decay_share` of `steps`. Where the two phases overlap, the lower value applies.
    """
    warmup_steps = max(config.optimiser.warmup_steps, 1)
    decay_steps = config.optimiser.decay_share * config.steps
    warmup = optax.linear_schedule(1 / warmup_steps, 1.0, warmup_steps - 1)
    decay = optax.linear_schedule(1.0, 0.0, decay_steps, transition_begin=config.steps - decay_steps)
    return lambda step: jnp.minimum(warmup(step), decay(step))


def apply_schedule(optimizer: optax.GradientTransformation, config: ConfigDict) -> optax.GradientTransformation:
    """Scales the updates of `optimizer` by the schedule of `config`."""
    return optax.chain(optimizer, optax.scale_by_schedule(create_learning_rate_schedule(config)))
