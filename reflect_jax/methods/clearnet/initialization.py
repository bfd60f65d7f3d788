"""The parameters that a ClearNet run starts from."""

from typing import Any

from ml_collections import ConfigDict

from reflect_jax.methods.clearnet.pretrained import download_encoders
from reflect_jax.methods.initialization import check_initial_shapes, load_initial_variables


def load_initial_params(config: ConfigDict, random_params: dict[str, Any]) -> dict[str, Any]:
    """Returns the parameters that `config.start_from` selects. "imagenet" replaces only the two encoders."""
    source = config.start_from
    if source != "imagenet":
        return load_initial_variables(source, "clearnet", "clearnet", {"params": random_params})["params"]
    params = random_params | download_encoders(config.model.context_blocks)
    check_initial_shapes(source, params, random_params)
    return params
