"""The recipes by name. Configs and workdirs store the name, so a recipe's class may move."""

import pkgutil

from ml_collections import ConfigDict

from reflect_jax.storage.migrations import REMOVED_NETWORKS
from reflect_jax.training.recipe import Recipe

RECIPE_REGISTRY = {
    "clearnet": "reflect_jax.methods.clearnet.recipe:ClearNetRecipe",
    "edge_wgan": "reflect_jax.methods.stereo_wgan.recipes:EdgeRecipe",
    "reconstructor": "reflect_jax.methods.stereo_wgan.recipes:ReconstructorRecipe",
    "synnet": "reflect_jax.methods.beyond_linearity.synnet_recipe:SynNetRecipe",
    "rmnet": "reflect_jax.methods.beyond_linearity.rmnet_recipe:RmNetRecipe",
}


def create_recipe(config: ConfigDict) -> Recipe:
    """Instantiates `config.recipe`: a registry name, or the "module:Class" path of a recipe outside this package."""
    path = RECIPE_REGISTRY.get(config.recipe, config.recipe)
    if path in REMOVED_NETWORKS:
        raise ValueError(f"the recipe {path!r} was removed, because no method runs its network; train clearnet alone")
    if ":" not in path:
        raise ValueError(f"unknown recipe {path!r}; choose from {', '.join(RECIPE_REGISTRY)}, or give module:Class")
    return pkgutil.resolve_name(path)(config)
