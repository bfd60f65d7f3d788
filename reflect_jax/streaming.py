"""Removes reflections from a stream of photos."""

import collections
import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from reflect_jax.media.reading import Source
from reflect_jax.methods.interface import ACCELERATOR_BATCH_SIZE
from reflect_jax.removal import remove
from reflect_jax.result import Result


def select_worker_count() -> int:
    """One photo decodes and one is finished while a batch is in inference. This bounds the peak memory."""
    from reflect_jax.imaging.device import has_accelerator

    return 2 + (ACCELERATOR_BATCH_SIZE if has_accelerator() else 1)


def remove_batch(photos: Iterable[Source], **options: Any) -> Iterator[Result]:
    """Yields `remove(photo, **options)` for each photo in order, decoding the next ones during inference.

    `photos` is read three items ahead, or six with an accelerator, so it may be endless. An error is raised instead
    of its photo's result, and ends the iteration.
    """
    if isinstance(photos, str | bytes):
        raise TypeError("photos must be an iterable of photos; for a single one, call remove")
    executor = ThreadPoolExecutor(worker_count := select_worker_count())
    futures = (executor.submit(remove, photo, **options) for photo in photos)
    try:
        pending = collections.deque(itertools.islice(futures, worker_count))
        while pending:
            yield pending.popleft().result()
            pending.extend(itertools.islice(futures, 1))
    finally:
        executor.shutdown(cancel_futures=True)
