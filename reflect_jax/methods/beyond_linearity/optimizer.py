"""The optimizer of SynNet, its discriminator and RmNet."""

import optax
from ml_collections import ConfigDict

from reflect_jax.training.schedules import apply_schedule


def create_optimizer(config: ConfigDict) -> optax.GradientTransformation:
    return apply_schedule(optax.adam(learning_rate=config.optimiser.rate, b1=config.optimiser.momentum), config)
