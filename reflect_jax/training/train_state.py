"""The training state of one network. A GAN's state holds several."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from flax import struct

from reflect_jax.training.recipe import DEVICE_AXIS


class EmaState(struct.PyTreeNode):
    """An exponential moving average of the parameters, and the number of its updates."""

    params: Any
    count: jax.Array


class TrainState(NamedTuple):
    """The field names are part of the checkpoint keys, so a rename needs an entry in `storage.migrations`."""

    variables: dict[str, Any]
    opt_state: optax.OptState
    ema: Any = None
    """An `EmaState` if the recipe averages the parameters."""

    @classmethod
    def create(cls, variables: Any, optimizer: optax.GradientTransformation) -> Self:
        return cls(variables, optimizer.init(variables["params"]))

    @property
    def params(self) -> Any:
        return self.variables["params"]

    def with_variables(self, **collections: Any) -> Self:
        """Returns a copy with the given Flax collections, such as `params` or `batch_stats`, replaced."""
        return self._replace(variables=self.variables | collections)

    def apply_gradients(self, optimizer: optax.GradientTransformation, grads: Any) -> Self:
        """Averages `grads` across devices, and applies one optimizer update."""
        updates, opt_state = optimizer.update(jax.lax.pmean(grads, DEVICE_AXIS), self.opt_state, self.params)
        return self.with_variables(params=optax.apply_updates(self.params, updates))._replace(opt_state=opt_state)

    def reset_ema(self) -> Self:
        """Starts the moving average at the current parameters."""
        return self._replace(ema=EmaState(self.params, jnp.zeros((), jnp.int32)))

    def update_ema(self, decay: float) -> Self:
        """Updates the moving average. The decay warms up to `decay`, so a short run is not biased to its start."""
        step_size = jnp.maximum(1 - decay, 9 / (10 + self.ema.count))
        params = optax.incremental_update(self.params, self.ema.params, step_size)
        return self._replace(ema=EmaState(params, self.ema.count + 1))
