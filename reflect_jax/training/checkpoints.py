"""A workdir's orbax checkpoints. They hold host arrays, so a run may resume on any number of devices."""

import logging
import time
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from jax.experimental import multihost_utils

from reflect_jax.errors import FileError
from reflect_jax.storage.migrations import migrate_checkpoint
from reflect_jax.training.recipe import State

logger = logging.getLogger(__name__)

MAX_CHECKPOINT_COUNT = 2
Arrays = dict[str, np.ndarray]
Progress = dict[str, Any]
"""The keys `step`, `seed`, `next_batch` and `data`, which is the fingerprint of the dataset."""


class CheckpointStore:
    """One subdirectory of `directory` for each step. Every host must make the same calls."""

    def __init__(self, directory: epath.Path) -> None:
        self.directory = directory

    def list_steps(self) -> list[int]:
        """Returns the steps of the committed checkpoints, in ascending order."""
        return sorted(ocp.utils.checkpoint_steps(self.directory)) if self.directory.exists() else []

    def save(self, arrays: Arrays, progress: Progress) -> None:
        """Writes the checkpoint of `progress["step"]`, and then deletes older and uncommitted ones."""
        items = ocp.args.Composite(state=ocp.args.StandardSave(arrays), progress=ocp.args.JsonSave(progress))
        _create_checkpointer().save(self.directory / str(progress["step"]), args=items, force=True)
        if jax.process_index() == 0:
            retained_names = [str(step) for step in self.list_steps()[-MAX_CHECKPOINT_COUNT:]]
            for path in self.directory.iterdir():
                step_name = path.name.partition(".orbax-checkpoint-tmp")[0]
                if step_name.isdigit() and path.name not in retained_names:
                    path.rmtree()

    def restore_latest(self) -> tuple[Arrays, Progress] | None:
        """Reads the latest readable checkpoint, and moves later ones to `damaged_checkpoints` beside `directory`."""
        damaged_paths: list[epath.Path] = []
        for step in reversed(self.list_steps()):
            path = self.directory / str(step)
            try:
                checkpoint = _read_checkpoint(path)
            except MemoryError:
                raise
            except Exception as error:  # Orbax and tensorstore raise many types, including bare `Exception`.
                logger.warning("The checkpoint %s is damaged: %s", path, str(error).partition("\n")[0][:200])
                damaged_paths.append(path)
            else:
                self._quarantine(damaged_paths, step)
                return checkpoint
        if damaged_paths:
            raise FileError(self.directory, "no checkpoint is readable; restore a backup, or choose a new --workdir")
        return None

    def _quarantine(self, paths: list[epath.Path], fallback_step: int) -> None:
        multihost_utils.sync_global_devices("checkpoint restored")
        if paths and jax.process_index() == 0:
            target = self.directory.parent / "damaged_checkpoints"
            target.mkdir(exist_ok=True)
            for path in paths:
                path.rename(target / f"{path.name}_{time.time_ns()}")
            logger.warning("Falling back to step %d. The damaged checkpoint is now in %s.", fallback_step, target)


def flatten_state(state: State) -> dict[str, Any]:
    """Returns the leaves by key path, so that a checkpoint does not depend on the classes of the state."""
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator="-"): leaf for path, leaf in leaves}


def unflatten_state(arrays: Mapping[str, np.ndarray], template: State) -> State:
    """Migrates `arrays` to the structure of `template`. Raises `ValueError` if a key or a shape differs."""
    leaves = flatten_state(template)
    arrays = migrate_checkpoint(arrays, leaves)
    for key in sorted(leaves.keys() | arrays.keys()):
        actual, expected = (np.shape(tree[key]) if key in tree else "absent" for tree in (arrays, leaves))
        if actual != expected:
            raise ValueError(f"{key} is {actual} in the checkpoint, but {expected} under this config")
    values = [np.asarray(arrays[key], leaf.dtype) for key, leaf in leaves.items()]
    return jax.tree.unflatten(jax.tree.structure(template), values)


def _create_checkpointer() -> ocp.Checkpointer:
    return ocp.Checkpointer(ocp.CompositeCheckpointHandler())


def _read_checkpoint(path: epath.Path) -> tuple[Arrays, Progress]:
    metadata = ocp.StandardCheckpointHandler().metadata(path / "state").tree
    template = {key: np.empty(array.shape, array.dtype) for key, array in metadata.items()}
    items = ocp.args.Composite(state=ocp.args.StandardRestore(template), progress=ocp.args.JsonRestore())
    restored = _create_checkpointer().restore(path, args=items)
    return restored.state, restored.progress
