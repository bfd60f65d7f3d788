"""The training loop."""

import contextlib
import functools
import logging
import os
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from reflect_jax.errors import FileError
from reflect_jax.training.checkpoints import Progress
from reflect_jax.training.lock import lock_workdir
from reflect_jax.training.metrics_writer import MetricsWriter
from reflect_jax.training.paths import resolve_path
from reflect_jax.training.prefetch import check_batch_size, create_example_keys, prefetch_to_devices
from reflect_jax.training.recipe import DEVICE_AXIS, Batch, Data, Metrics, Recipe, State, shard_to_local_devices
from reflect_jax.training.workdir import Workdir

logger = logging.getLogger(__name__)

# The config keys that do not affect what a step computes, and so may change on a finished run.
BOOKKEEPING_KEYS = {"steps", "log_every", "checkpoint_every", "validate_every", "validation_examples", "data.threads"}


def train(recipe: Recipe, data: Data, config: ConfigDict, path: str | os.PathLike[str]) -> int:
    """Trains to `config.steps` in the workdir at `path`, from its latest checkpoint if it has one.

    `config` is a result of `Workdir.resolve_config`. Returns the step reached, which is lower if SIGTERM or SIGINT
    ended the run. Raises `FloatingPointError`, and saves nothing, once the loss is not finite.
    """
    check_batch_size(config.batch_size)
    with lock_workdir(resolve_path(path)):
        workdir = Workdir(path)
        state, progress = _restore_or_initialize(recipe, data, config, workdir)
        workdir.save_config(config)
        if progress["step"] >= config.steps:
            return progress["step"]
        return _run_steps(recipe, recipe.wrap_dataset(data), config, workdir, state, progress)


def _run_steps(
    recipe: Recipe, data: Data, config: ConfigDict, workdir: Workdir, state: State, progress: Progress
) -> int:
    step = progress["step"]
    create_keys = functools.partial(create_example_keys, progress["seed"], batch_size=config.batch_size)
    batches = prefetch_to_devices(recipe, data.training(progress["next_batch"], config.steps), create_keys, step)
    validator = _Validator(recipe, data, config)
    train_step = jax.pmap(functools.partial(_train_step, recipe), DEVICE_AXIS, donate_argnums=0)
    state, previous_metrics = _replicate_tree(state), None
    writer = MetricsWriter(workdir.path, step, config.steps, config.batch_size)
    with _catch_stop_signals() as stop_event, writer:
        while step < config.steps:
            wait_start = time.perf_counter()
            batch, keys = next(batches)
            writer.count_step(data_wait_seconds=time.perf_counter() - wait_start)
            state, metrics, stop_flag = train_step(state, batch, keys, np.full(len(keys), stop_event.is_set()))
            # Blocks on the previous step, not on this one, so that the devices always have work queued.
            should_stop = previous_metrics is not None and bool(_fetch_metrics(previous_metrics, step)["stop_flag"])
            step, previous_metrics = step + 1, metrics | {"stop_flag": stop_flag}
            is_last = should_stop or step == config.steps
            should_validate = step == config.steps or step % config.validate_every == 0
            if is_last or should_validate or step % config.log_every == 0:
                scores, images = validator.score_state(state) if should_validate else ({}, None)
                writer.write_step(step, _fetch_metrics(metrics, step) | scores, images)
            if is_last or step % config.checkpoint_every == 0:
                _fetch_metrics(metrics, step)
                writer.upload_files()
                host_state = _fetch_first_replica(state)
                progress = progress | {"step": step, "next_batch": step}
                workdir.save_checkpoint(host_state, progress, recipe.export(host_state))
            if should_stop:
                break
    return step


def _restore_or_initialize(recipe: Recipe, data: Data, config: ConfigDict, workdir: Workdir) -> tuple[State, Progress]:
    """Returns the state on the host, and its progress. Updates the weight file if the config changes its header."""
    key = jax.random.key(config.seed)
    if (checkpoint := workdir.restore_checkpoint(jax.eval_shape(recipe.init, key))) is None:
        state = recipe.warm_start(jax.device_get(jax.jit(recipe.init)(key)))
        return state, {"step": 0, "seed": config.seed, "next_batch": 0, "data": data.fingerprint}
    state, progress = checkpoint
    changes, has_new_data = workdir.find_changes(config), progress["data"] != data.fingerprint
    # Recipes export `config.model` as the header of the weight file.
    header_keys = {key for key in changes if key.startswith("model.")}
    if progress["step"] >= config.steps:
        # A new path to the same data only means that files were moved.
        moved_keys = set() if has_new_data else {key for key, value in changes.items() if isinstance(value, str)}
        if ineffective_keys := sorted(changes.keys() - BOOKKEEPING_KEYS - header_keys - moved_keys):
            raise FileError(
                workdir.path,
                f"the run finished at step {progress['step']}, so changing {', '.join(ineffective_keys)} has no "
                "effect; raise --config.steps, or choose a new --workdir",
            )
    logger.info("Resuming after step %d.", progress["step"])
    if changes:
        logger.info("Overriding stored values: %s.", ", ".join(f"{key}={value}" for key, value in changes.items()))
    if has_new_data:
        logger.warning("The data changed since the checkpoint. The run continues with the current data.")
    if header_keys or not workdir.weights_path.exists():
        workdir.save_weights(recipe.export(state))
    return state, progress | {"data": data.fingerprint}


def _train_step(
    recipe: Recipe, state: State, batch: Batch, keys: jax.Array, stop_flag: jax.Array
) -> tuple[State, Metrics, jax.Array]:
    """Runs one step. Averages `stop_flag` across devices, so all hosts checkpoint at the same step."""
    state, metrics = recipe.train_step(state, batch, keys)
    return state, *jax.lax.pmean((metrics, stop_flag.astype(np.float32)), DEVICE_AXIS)


class _Validator:
    """Holds a fixed set of validation batches on the devices."""

    def __init__(self, recipe: Recipe, data: Data, config: ConfigDict) -> None:
        def evaluate_batch(state: State, batch: Batch) -> tuple[Metrics, jax.Array]:
            scores, images = recipe.evaluate(state, batch)
            return jax.lax.all_gather(scores, DEVICE_AXIS), images

        create_keys = functools.partial(create_example_keys, 0, batch_size=config.batch_size)
        batch_count = -(-config.validation_examples // config.batch_size)
        batches = prefetch_to_devices(recipe, data.validation(batch_count), create_keys, 0)
        self._batches = [batch for batch, _ in batches]
        self._evaluate_batch = jax.pmap(evaluate_batch, DEVICE_AXIS)

    def score_state(self, state: State) -> tuple[dict[str, float], np.ndarray]:
        """Returns the mean scores over all hosts, and the images of this host's first device."""
        outputs = (_fetch_first_replica(self._evaluate_batch(state, batch)) for batch in self._batches)
        scores, images = zip(*outputs, strict=True)
        columns = {name: np.ravel([batch_scores[name] for batch_scores in scores]) for name in scores[0]}
        means = {
            f"validation/{name}": float(np.nanmean(column))
            for name, column in columns.items()
            if not np.isnan(column).all()
        }
        return means, np.concatenate(images)


def _fetch_metrics(metrics: Metrics, step: int) -> dict[str, float]:
    """Copies `metrics` to the host. Raises `FloatingPointError` if the loss is not finite."""
    values = {name: float(value) for name, value in _fetch_first_replica(metrics).items()}
    if not np.isfinite(values["loss"]):
        raise FloatingPointError(f"the loss is {values['loss']} at step {step}")
    return values


def _replicate_tree(tree: Any) -> Any:
    count = jax.local_device_count()
    return shard_to_local_devices(jax.tree.map(lambda leaf: np.repeat(np.asarray(leaf)[None], count, axis=0), tree))


def _fetch_first_replica(tree: Any) -> Any:
    # A copy, because on CPU a view would keep the next step from reusing the donated buffer.
    return jax.tree.map(lambda leaf: np.array(leaf.addressable_shards[0].data)[0, ...], tree)


@contextlib.contextmanager
def _catch_stop_signals() -> Iterator[threading.Event]:
    """Yields an event that SIGTERM and SIGINT set. Only the main thread can install signal handlers."""
    stop_event = threading.Event()
    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    previous_handlers = {number: signal.signal(number, lambda *_: stop_event.set()) for number in numbers}
    try:
        yield stop_event
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
