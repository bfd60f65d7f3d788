"""The optimizer of ClearNet. The group labels and the order of the chain are part of the checkpoint keys."""

from typing import Any

import jax
import optax
from ml_collections import ConfigDict

from reflect_jax.training.schedules import create_learning_rate_schedule

ENCODER_LAYERS = ("backbone", "context")
INPUT_OUTPUT_LAYERS = ("stem", "darkest", "head", "trust", "presence")
MAX_GRADIENT_NORM = 1.0
ADAM_BETA2 = 0.99


def create_optimizer(config: ConfigDict) -> optax.GradientTransformation:
    """Uses Muon for the hidden kernels, and Adam for the rest, with a separate learning rate for the encoders."""
    optimizers = {
        "muon": optax.contrib.muon(config.optimiser.muon_rate, weight_decay=config.optimiser.weight_decay),
        "adam": optax.adam(config.optimiser.adam_rate, b2=ADAM_BETA2),
        "encoder": optax.adam(config.optimiser.encoder_rate, b2=ADAM_BETA2),
    }
    optimizer = optax.chain(
        optax.clip_by_global_norm(MAX_GRADIENT_NORM),
        optax.partition(optimizers, label_params),
        optax.scale_by_schedule(create_learning_rate_schedule(config)),
    )
    return _wrap_with_flat_kernels(optimizer)


def label_params(params: Any) -> Any:
    """Returns the optimizer group of each parameter."""

    def label_param(path: tuple[Any, ...], param: jax.Array) -> str:
        if path[0].key in ENCODER_LAYERS:
            return "encoder"
        return "muon" if param.ndim > 1 and path[0].key not in INPUT_OUTPUT_LAYERS else "adam"

    return jax.tree.map_with_path(label_param, params)


def freeze_encoders(params: dict[str, Any]) -> dict[str, Any]:
    """Stops the gradients of the encoders, which removes their backward pass."""
    return params | {name: jax.lax.stop_gradient(params[name]) for name in ENCODER_LAYERS if name in params}


def _wrap_with_flat_kernels(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """Runs `optimizer` on kernels reshaped to (fan_in, fan_out), because Muon orthogonalizes matrices."""

    def flatten_kernels(tree: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf.reshape(-1, leaf.shape[-1]) if leaf.ndim > 1 else leaf, tree)

    def update(grads: Any, state: optax.OptState, params: Any = None) -> tuple[Any, optax.OptState]:
        updates, state = optimizer.update(flatten_kernels(grads), state, flatten_kernels(params))
        return jax.tree.map(lambda leaf, grad: leaf.reshape(grad.shape), updates, grads), state

    return optax.GradientTransformation(lambda params: optimizer.init(flatten_kernels(params)), update)
