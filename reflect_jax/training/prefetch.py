"""Transfers batches and their PRNG keys to the devices, ahead of the step that needs them."""

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from reflect_jax.training.recipe import Batch, Recipe, shard_to_local_devices

PREFETCH_DEPTH = 4


def check_batch_size(batch_size: int) -> None:
    """Raises `ValueError` if the global `batch_size` is not a multiple of the device count."""
    device_count = jax.device_count()
    if batch_size % device_count:
        raise ValueError(
            f"batch_size {batch_size} is not divisible by {device_count} devices; "
            f"try --config.batch_size={-(-batch_size // device_count) * device_count}"
        )


def create_example_keys(seed: int, step: int, batch_size: int) -> jax.Array:
    """Returns a typed key for each example of this host's shard of one step. NumPy draws their bits."""
    key_data = np.random.default_rng([seed, step]).integers(0, 2**32, (batch_size, 2), np.uint32)
    return jax.random.wrap_key_data(jnp.asarray(np.split(key_data, jax.process_count())[jax.process_index()]))


def prefetch_to_devices(
    recipe: Recipe, batches: Iterable[Batch], create_keys: Callable[[int], jax.Array], start_step: int
) -> Iterator[tuple[Batch, jax.Array]]:
    """Yields preprocessed batches and their keys from `start_step` on, with a leading axis over the local devices."""

    def load_batch(step: int, batch: Batch) -> Any:
        keys = create_keys(step)
        inputs = recipe.preprocess_batch(batch, keys), keys
        return shard_to_local_devices(
            jax.tree.map(lambda leaf: leaf.reshape(jax.local_device_count(), -1, *leaf.shape[1:]), inputs)
        )

    pending: collections.deque[Future[Any]] = collections.deque()
    with ThreadPoolExecutor(PREFETCH_DEPTH) as executor:
        for step, batch in enumerate(batches, start_step):
            pending.append(executor.submit(load_batch, step, batch))
            if step == start_step:
                pending[0].result()  # Otherwise several threads would compile `preprocess_batch` at once.
            if len(pending) > PREFETCH_DEPTH:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
