"""The lock that keeps a second run out of a workdir."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator

import filelock
import jax
import numpy as np
from etils import epath
from jax.experimental import multihost_utils

from reflect_jax.training.paths import is_remote

logger = logging.getLogger(__name__)

LOCK_FILE_NAME = ".lock"
LEASE_SECONDS = 60.0


@contextlib.contextmanager
def lock_workdir(workdir: epath.Path) -> Iterator[None]:
    """Holds the lock on the first host. Every host must enter, and all raise `ValueError` if it is taken."""
    path = workdir / LOCK_FILE_NAME
    with contextlib.ExitStack() as stack:
        is_taken = False
        if jax.process_index() == 0:
            workdir.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(_hold_lease(path) if is_remote(path) else filelock.FileLock(path, blocking=False))
            except filelock.Timeout:
                is_taken = True
        if multihost_utils.broadcast_one_to_all(np.int32(is_taken)):
            hint = f"; a killed run's lock expires after {LEASE_SECONDS:.0f} s" if is_remote(path) else ""
            raise ValueError(f"{workdir} is locked by another run{hint}")
        yield


@contextlib.contextmanager
def _hold_lease(path: epath.Path) -> Iterator[None]:
    """A bucket has no file locks, so a thread keeps rewriting `path` with the time at which the lease expires."""
    if path.exists() and float(path.read_text()) > time.time():
        raise filelock.Timeout(str(path))
    is_released = threading.Event()

    def renew_lease() -> None:
        path.write_text(str(time.time() + LEASE_SECONDS))

    def renew_until_released() -> None:
        while not is_released.wait(LEASE_SECONDS / 4):
            try:
                renew_lease()
            except OSError as error:
                logger.warning("Cannot renew %s: %s", path, error)

    renew_lease()
    thread = threading.Thread(target=renew_until_released, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_released.set()
        thread.join()
        path.unlink(missing_ok=True)
