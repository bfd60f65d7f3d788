"""The base config of all recipes. Users' copied configs import this module, so its names are stable."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from reflect_jax import samples
from reflect_jax.storage.migrations import migrate_recipe_name

ON_CPU: dict[str, Any] = {"log_every": 10, "checkpoint_every": 100, "validate_every": 100, "validation_examples": 64}
ON_CPU |= {"optimiser.warmup_steps": 30}
"""The overrides of all CPU variants."""
ON_SAMPLES = ON_CPU | {"steps": 100, "batch_size": 8, "data.size": 64, "data.short_sides": (64, 128)}
ON_SAMPLES |= {"checkpoint_every": 20, "validate_every": 50, "validation_examples": 16, "optimiser.warmup_steps": 5}
ON_SAMPLES |= {"data.photos": str(samples.PHOTOS), "data.pairs": str(samples.PAIRS), "data.stereo": str(samples.STEREO)}
"""The overrides of all `:tiny` variants."""


def base_config(recipe: str) -> ConfigDict:
    """Returns the keys of every config. `recipe` is a name in `RECIPE_REGISTRY`. docs/training.md explains each key."""
    data = {
        # Each source is a directory, or several joined as in PATH.
        "photos": "",
        "pairs": "",
        "stereo": "",
        "light_fields": "",
        "reflections": "",
        "mosaic": "",  # For light fields saved as one image: "9x9", or "14x14 lenslet".
        "size": 256,  # The height and width of a training crop.
        "short_sides": (256, 640),  # The shorter edge is resized into this range before cropping.
        "captured_share": 0.0,
        "stereo_share": 0.0,
        "cache": "",  # The directory of prepared datasets. By default, the user's cache directory.
        "threads": 0,  # Loader threads. By default, one for each core.
    }
    run_keys = {"recipe": migrate_recipe_name(recipe), "seed": 0, "steps": 1, "batch_size": 1, "data": data}
    run_keys["start_from"] = "random"  # Or "shipped", a weight file or a workdir.
    intervals = {"log_every": 50, "checkpoint_every": 1000, "validate_every": 1000, "validation_examples": 128}
    return ConfigDict(run_keys | intervals)


def variant_of(config: ConfigDict, variants: Mapping[str, Mapping[str, Any]], variant: str) -> ConfigDict:
    """Locks `config`, and applies the dotted overrides of `variant`. The empty string selects no overrides."""
    if variant and variant not in variants:
        raise ValueError(f"the config has no variant :{variant}; choose from :{', :'.join(variants)}")
    config.lock().update_from_flattened_dict(dict(variants.get(variant, {})))
    return config
