"""Loads the pretrained weights that a config names, such as its `start_from`."""

from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict

from reflect_jax.methods.registry import load_networks
from reflect_jax.storage.weights import Network


def load_trained_network(method: str, name: str, source: str) -> Network:
    """Loads one network. `source` is "shipped" for the bundled weights, or a weight file or a workdir."""
    return load_networks(method, None if source == "shipped" else source, (name,))[name]


def load_initial_variables(source: str, method: str, name: str, random_variables: Any) -> Any:
    """Returns the variables that `start_from=source` selects, which must have the shapes of `random_variables`."""
    if source == "random":
        return random_variables
    variables = load_trained_network(method, name, source).variables
    check_initial_shapes(source, variables, random_variables)
    return variables


def check_initial_shapes(source: str, variables: Any, expected_variables: Any) -> None:
    """Raises `ValueError` for the first parameter that is missing, is unexpected or has another shape."""
    actual, expected = (
        {name: np.shape(leaf) for name, leaf in flatten_dict(tree, sep="/").items()}
        for tree in (variables, expected_variables)
    )
    for name in expected | actual:
        if name not in actual:
            raise ValueError(f"start_from={source}: parameter {name} is missing, but config.model requires it")
        if name not in expected:
            raise ValueError(f"start_from={source}: parameter {name} does not exist in config.model")
        if actual[name] != expected[name]:
            raise ValueError(
                f"start_from={source}: parameter {name} has shape {actual[name]}, "
                f"but config.model requires {expected[name]}"
            )
