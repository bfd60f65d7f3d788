"""The config values that SynNet and RmNet share. Users' copied configs import this module."""

from ml_collections import ConfigDict

from reflect_jax.methods.settings import base_config


def paper_config(recipe: str) -> ConfigDict:
    """Returns the paper's schedule, 130 epochs over 4,000 photos, for the recipe with this registry name."""
    config = base_config(recipe)
    config.steps, config.batch_size = 52_000, 10
    config.data.size, config.data.short_sides = 512, (512, 512)
    config.optimiser = {"rate": 2e-4, "momentum": 0.5, "warmup_steps": 0, "decay_share": 30 / 130}
    return config
