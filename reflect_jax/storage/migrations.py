"""All migrations of stored files: weight files, workdir configs and checkpoints."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

REMOVED_NETWORKS = frozenset({"fusion"})
"""Networks that old weight files hold, and that no method runs."""
_RECIPE_NAMES = {
    "reflect_jax.methods.clearnet.recipe:ClearNetRecipe": "clearnet",
    "reflect_jax.methods.clearnet.fusion.recipe:FusionRecipe": "fusion",
    "reflect_jax.methods.stereo_wgan.recipes:EdgeRecipe": "edge_wgan",
    "reflect_jax.methods.stereo_wgan.recipes:ReconstructorRecipe": "reconstructor",
    "reflect_jax.methods.beyond_linearity.synnet_recipe:SynNetRecipe": "synnet",
    "reflect_jax.methods.beyond_linearity.rmnet_recipe:RmNetRecipe": "rmnet",
    # Copied configs pass these to `stage_config` and `paper_config`.
    "EdgeRecipe": "edge_wgan",
    "ReconstructorRecipe": "reconstructor",
    "synnet_recipe:SynNetRecipe": "synnet",
    "rmnet_recipe:RmNetRecipe": "rmnet",
}
_CHECKPOINT_KEY_SUBSTITUTIONS = {
    r"(^|-)optimiser-": r"\1opt_state-",
    # ClearNet.
    r"^params-": "variables-params-",
    r"^average-": "ema-params-",
    r"^step$": "ema-count",
    # SynNet.
    r"^critic-": "discriminator-",
    r"^pool-pictures$": "history_buffer-images",
    r"^pool-seen$": "history_buffer-count",
}
# ClearNet's layers for bursts and for the gate. Zeros in them leave the output of a version 1 network unchanged.
_LAYERS_ADDED_IN_VERSION_2 = ("darkest", "trust", "presence")
# The value that a run had before the key existed. A key that is not listed takes the current config's value.
_MIGRATION_DEFAULTS = {
    "model.caution": 0.0,
    "model.context_blocks": 0,
    "model.uses_parallax": False,
    "model.working_pixels": 384 * 288,
    "synthesis.echoes": 0,
    **{f"synthesis.{name}_share": 0.0 for name in ("shadow", "rival", "dark", "distant")},
    **{f"synthesis.{name}_probability": 0.0 for name in ("grayscale", "pane", "light")},
}


def migrate_recipe_name(recipe: str) -> str:
    """Returns the registry name for a class path in a config or workdir of 0.11.0 or earlier, and else `recipe`."""
    return _RECIPE_NAMES.get(recipe, recipe)


def migrate_checkpoint_key(key: str) -> str:
    """Returns the current name of an array in a checkpoint of workdir format 1 or 2."""
    for pattern, replacement in _CHECKPOINT_KEY_SUBSTITUTIONS.items():
        key = re.sub(pattern, replacement, key)
    return key


def migrate_config(stored: Mapping[str, Any], current_keys: Collection[str]) -> dict[str, Any]:
    """Returns the values of a workdir's flattened config for `current_keys`, where it stores or implies one."""
    values = {**_MIGRATION_DEFAULTS, **stored, "recipe": migrate_recipe_name(stored["recipe"])}
    return {key: value for key, value in values.items() if key in current_keys}


def migrate_checkpoint(arrays: Mapping[str, np.ndarray], template: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Renames the `arrays` whose keys `template` lacks, and adds zeros for the layers that format 1 lacks."""
    migrated = {key if key in template else migrate_checkpoint_key(key): array for key, array in arrays.items()}
    for key, leaf in template.items():
        if key not in migrated and set(key.split("-")) & set(_LAYERS_ADDED_IN_VERSION_2):
            migrated[key] = np.zeros(leaf.shape, leaf.dtype)
    return migrated


def migrate_tensors(
    tensors: dict[str, np.ndarray], module_kwargs: Mapping[str, Mapping[str, Any]], version: int
) -> dict[str, np.ndarray]:
    """Adds the tensors that a weight file of format `version` lacks. `module_kwargs` is keyed by network name."""
    if version > 1 or "clearnet" not in module_kwargs:
        return tensors
    widths = module_kwargs["clearnet"]["widths"]
    kernel_shapes = (32, widths[0]), (widths[0], 4), (widths[-1], 1)
    return tensors | {
        f"clearnet/params/{layer}/{name}": np.zeros(shape, np.float32)
        for layer, kernel_shape in zip(_LAYERS_ADDED_IN_VERSION_2, kernel_shapes, strict=True)
        for name, shape in (("kernel", kernel_shape), ("bias", kernel_shape[1:]))
    }
