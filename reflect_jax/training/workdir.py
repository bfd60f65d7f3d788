"""A run's directory: its stored config, its checkpoints and its latest weights."""

import copy
import json
import logging
import os
import re
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from ml_collections import ConfigDict

from reflect_jax import samples
from reflect_jax.errors import FileError
from reflect_jax.storage.migrations import migrate_config, migrate_recipe_name
from reflect_jax.storage.weights import WEIGHTS_FILE_NAME, Weights, serialize_weights
from reflect_jax.training.checkpoints import CheckpointStore, Progress, flatten_state, unflatten_state
from reflect_jax.training.config import ConfigSource, flatten_config, get_config_source, set_config_source
from reflect_jax.training.metrics_writer import METRICS_FILE_NAME
from reflect_jax.training.paths import replace_file, resolve_path
from reflect_jax.training.recipe import State

logger = logging.getLogger(__name__)

FORMAT_VERSION = 3
_VERSION_KEY = "reflect_jax_workdir"
# An absolute path into the bundled samples of any installation.
_SAMPLES_PREFIX = re.compile(r"[^:]*/reflect_jax/samples(?=/)")


class Workdir:
    """Reads `config.json` on construction. Raises `ValueError` if `path` holds files that a run would overwrite."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = resolve_path(path)
        self.weights_path, self._record_path = self.path / WEIGHTS_FILE_NAME, self.path / "config.json"
        self._checkpoints = CheckpointStore(self.path / "checkpoints")
        record = self._read_record()
        # A run that saved nothing does not bind the workdir to its config.
        has_results = bool(record) and (self.weights_path.exists() or bool(self._checkpoints.list_steps()))
        self._record = record if has_results else {}

    def resolve_config(self, config: ConfigDict) -> ConfigDict:
        """Returns the stored config with the explicit values of `config` on top, or `config` for a new run.

        A value is explicit if it is an override, or was assigned after `load_config`.
        """
        if not self._record:
            return config
        source, values = get_config_source(config), flatten_config(config)
        stored = self._get_stored_values(config)
        defaults = {key: value for key, value in source.defaults.items() if values.get(key) == value}
        self._check_unchanged("recipe", stored.pop("recipe"), migrate_recipe_name(config.recipe))
        if source.name and (stored_name := self._record.get("config_name")):
            self._check_unchanged("--config", stored_name, source.name)
        if "seed" not in defaults:
            self._check_unchanged("seed", stored["seed"], config.seed)
        # Unlike a changed width, a changed flag can pass the check of the checkpoint's shapes.
        for key, value in stored.items():
            if key.startswith("model.") and isinstance(value, bool) and key not in defaults:
                self._check_unchanged(key, value, values[key])
        restored = {key: value for key, value in stored.items() if key in defaults and value != values[key]}
        if restored:
            summary = ", ".join(f"{key}={value}" for key, value in restored.items())
            logger.warning("Using stored values in place of the config file's: %s.", summary)
        resolved = copy.deepcopy(config)
        with resolved.ignore_type():
            resolved.update_from_flattened_dict(restored)
        set_config_source(resolved, ConfigSource(source.name, {}))
        return resolved

    def find_changes(self, config: ConfigDict) -> dict[str, Any]:
        """Returns the values of `config` that differ from the stored ones, by dotted key."""
        values, stored = flatten_config(config), self._get_stored_values(config) if self._record else {}
        return {key: values[key] for key in stored if key != "recipe" and _freeze_value(values[key]) != stored[key]}

    def save_config(self, config: ConfigDict) -> None:
        """Writes `config.json`. Every host must call this."""
        multihost_utils.sync_global_devices("workdir read")
        if jax.process_index() == 0:
            name = self._record.get("config_name", "") if self._record else get_config_source(config).name
            record = {_VERSION_KEY: FORMAT_VERSION, "config_name": name, "config": flatten_config(config)}
            replace_file(self._record_path, json.dumps(record, indent=2).encode())

    def restore_checkpoint(self, template: State) -> tuple[State, Progress] | None:
        """Returns the latest readable state, shaped like `template`, and its progress, or None for a new run."""
        if (checkpoint := self._checkpoints.restore_latest()) is None:
            if self.weights_path.exists():
                raise FileError(
                    self.path,
                    f"holds {WEIGHTS_FILE_NAME} but no checkpoint, and a restart would replace it; "
                    "choose a new --workdir, with --config.start_from set to this one to continue from its weights",
                )
            return None
        arrays, progress = checkpoint
        try:
            return unflatten_state(arrays, template), progress
        except ValueError as error:
            raise FileError(self.path, f"{error}; choose a new --workdir") from error

    def save_checkpoint(self, state: State, progress: Progress, weights: Weights) -> None:
        """Every host must call this. Raises `FloatingPointError` if `state` is not finite."""
        arrays = flatten_state(state)
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise FloatingPointError(f"the weights are not finite after step {progress['step']}")
        # A kill between the two writes must leave neither stale weights beside the final checkpoint,
        # nor weights without any checkpoint. Missing weights are exported when the run resumes.
        has_weights = self.weights_path.exists()
        if has_weights:
            self.save_weights(weights)
        self._checkpoints.save(arrays, progress)
        if not has_weights:
            self.save_weights(weights)

    def save_weights(self, weights: Weights) -> None:
        """Replaces the weight file, on the first host only."""
        if jax.process_index() == 0:
            replace_file(self.weights_path, serialize_weights(weights))

    def _read_record(self) -> dict[str, Any]:
        try:
            record = json.loads(self._record_path.read_bytes()) if self._record_path.exists() else {}
        except ValueError as error:
            raise FileError(self._record_path, "not valid JSON; restore it, or choose a new --workdir") from error
        if not isinstance(record, dict) or _VERSION_KEY not in record:
            for name in (self._record_path.name, WEIGHTS_FILE_NAME, METRICS_FILE_NAME, "checkpoints"):
                if (self.path / name).exists():
                    raise FileError(self.path, f"holds {name}, but is not a reflect-jax workdir; choose another")
            return {}
        version, values = record[_VERSION_KEY], record.get("config")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise FileError(self.path, "written by a newer release; upgrade reflect-jax")
        if not isinstance(values, dict) or not {"recipe", "seed"} <= values.keys():
            raise FileError(self._record_path, "has no complete `config`; restore it, or choose a new --workdir")
        return record

    def _get_stored_values(self, config: ConfigDict) -> dict[str, Any]:
        stored = migrate_config(self._record["config"], flatten_config(config))
        return {key: _relocate_samples(_freeze_value(value)) for key, value in stored.items()}

    def _check_unchanged(self, key: str, stored: Any, requested: Any) -> None:
        if stored != requested:
            raise FileError(
                self.path,
                f"belongs to another run ({key} was {stored!r}, is now {requested!r}); choose a new --workdir",
            )


def _freeze_value(value: Any) -> Any:
    """Converts lists to tuples, which JSON does not distinguish."""
    return tuple(map(_freeze_value, value)) if isinstance(value, list | tuple) else value


def _relocate_samples(value: Any) -> Any:
    return _SAMPLES_PREFIX.sub(lambda _: str(samples.DIRECTORY), value) if isinstance(value, str) else value
