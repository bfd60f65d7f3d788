"""The interface between the training loop and a method."""

import abc
from collections.abc import Iterable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from reflect_jax.storage.weights import Weights

DEVICE_AXIS = "devices"
"""The name of the `pmap` axis, for averaging gradients and batch statistics."""

State = Any
Batch = dict[str, Any]
Metrics = dict[str, jax.Array]


class Data(Protocol):
    """Yields this host's shard of each global batch. A batch depends only on its index, so there is no other state."""

    fingerprint: str

    def training(self, start: int, stop: int) -> Iterable[Batch]: ...

    def validation(self, count: int) -> Iterable[Batch]: ...


class Recipe(abc.ABC):
    """Trains one network. `init`, `train_step` and `evaluate` are pure.

    Each example has its own PRNG key, which depends only on the seed, the step and the example's index in the
    global batch. A recipe with no other source of randomness gives the same result on any number of devices.
    """

    def __init__(self, config: ConfigDict) -> None:
        self.config = config
        self.dtype = select_compute_dtype()

    def check_crop_size(self, multiple: int, min_size: int = 0) -> None:
        """Raises `ValueError` unless `data.size` is a multiple of `multiple` and at least `min_size`."""
        crop_size = self.config.data.size
        if crop_size % multiple or crop_size < min_size:
            raise ValueError(
                f"data.size must be a multiple of {multiple} and at least {max(min_size, multiple)}, not {crop_size}"
            )

    @abc.abstractmethod
    def init(self, key: jax.Array) -> State:
        """Returns randomly initialized variables and their optimizer states."""

    def warm_start(self, state: State) -> State:
        """Loads pretrained variables into the result of `init`. A resumed run skips this."""
        return state

    def wrap_dataset(self, data: Data) -> Data:
        """Returns the dataset to train on. Override it to cache examples that are slow to compute."""
        return data

    def preprocess_batch(self, batch: Batch, keys: jax.Array) -> Batch:
        """Transforms this host's batch outside of `pmap`. It runs ahead of `train_step`, in a prefetch thread."""
        return batch

    @abc.abstractmethod
    def train_step(self, state: State, batch: Batch, keys: jax.Array) -> tuple[State, Metrics]:
        """Updates `state` from one device's shard of the batch. The metrics are scalars, and include `loss`."""

    @abc.abstractmethod
    def evaluate(self, state: State, batch: Batch) -> tuple[Metrics, jax.Array]:
        """Returns per-example metrics, NaN where one does not apply, and an RGB summary image of each example."""

    @abc.abstractmethod
    def export(self, state: State) -> Weights:
        """Returns the weights for inference."""


def select_compute_dtype() -> DTypeLike:
    """Returns the dtype of activations: bfloat16 on accelerators, and float32 on a CPU."""
    return jnp.float32 if jax.default_backend() == "cpu" else jnp.bfloat16


def shard_to_local_devices(tree: Any) -> Any:
    """Splits each array's first axis over this host's devices."""
    mesh = Mesh(np.array(jax.local_devices()), (DEVICE_AXIS,))
    return jax.device_put(tree, NamedSharding(mesh, PartitionSpec(DEVICE_AXIS)))


def compute_batch_psnr(predictions: jax.Array, targets: jax.Array) -> jax.Array:
    """Returns each example's PSNR, capped at 60 dB so that an exact prediction does not dominate a mean."""
    return -10 * jnp.log10(jnp.square(predictions.clip(0, 1) - targets).mean((1, 2, 3)).clip(1e-6))


def compute_weighted_loss(terms: Metrics, weights: ConfigDict) -> tuple[jax.Array, Metrics]:
    """Returns the weighted sum of `terms`, and metrics that hold each unweighted term and the sum as `loss`."""
    loss = jnp.stack([weights[name] * term for name, term in terms.items()]).sum()
    return loss, terms | {"loss": loss}
