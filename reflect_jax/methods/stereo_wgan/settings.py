"""The config values that the two stages share. Users' copied configs import this module."""

from ml_collections import ConfigDict

from reflect_jax.methods.settings import ON_CPU, ON_SAMPLES, base_config

SMALL = ON_CPU | {"batch_size": 8, "data.size": 128, "data.short_sides": (128, 288), "data.stereo_share": 0.3}
SMALL |= {"model.widths": (8, 16, 32, 48), "model.middle": 128, "model.up_widths": (32, 16, 8, 8), "model.guided": True}
SMALL |= {"optimiser.rate": 2e-3, "optimiser.decay_share": 0.6}
TINY = SMALL | ON_SAMPLES | {"data.size": 32, "model.widths": (4,), "model.middle": 8, "model.up_widths": (4,)}


def stage_config(recipe: str) -> ConfigDict:
    """Returns the paper's hyperparameters for the recipe with this registry name."""
    config = base_config(recipe)
    config.steps, config.batch_size = 200_000, 8
    config.data.short_sides, config.data.stereo_share = (256, 320), 1.0
    config.reflection_weights = (0.3, 0.5)
    config.model = {"widths": (64, 64, 128, 256, 512), "middle": 4000, "up_widths": (256, 128, 128, 64, 64)}
    config.model.guided, config.model.uses_parallax = False, False
    config.optimiser = {"warmup_steps": 0, "decay_share": 0.0}
    return config
