"""Writes a run's metrics to `metrics.jsonl`, TensorBoard and a progress bar, on the first host only."""

import contextlib
import itertools
import json
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Self

import jax
import numpy as np
from etils import epath
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from tensorboardX import SummaryWriter

from reflect_jax.training.paths import is_remote, replace_file

METRICS_FILE_NAME = "metrics.jsonl"
MAX_IMAGE_COUNT = 8
_MAXRSS_UNITS_PER_GIB = 2**30 if sys.platform == "darwin" else 2**20


class MetricsWriter(contextlib.ExitStack):
    """A context manager that records the steps after `start_step`.

    Objects in a bucket cannot be appended to, so for a remote `workdir` the files grow in a temporary directory.
    """

    def __init__(self, workdir: epath.Path, start_step: int, step_count: int, batch_size: int) -> None:
        super().__init__()
        self._workdir, self._step_count, self._batch_size = workdir, step_count, batch_size
        self._is_first_host = jax.process_index() == 0
        self._last_step, self._last_time, self._data_wait_seconds = start_step, time.perf_counter(), 0.0

    def __enter__(self) -> Self:
        if not self._is_first_host:
            return self
        start_step = self._last_step
        if is_remote(self._workdir):
            self._local_directory = Path(self.enter_context(tempfile.TemporaryDirectory()))
            self.callback(self.upload_files)
        else:
            self._local_directory = Path(self._workdir)
        path = self._local_directory / METRICS_FILE_NAME
        replace_file(epath.Path(path), _read_metrics_up_to(self._workdir / METRICS_FILE_NAME, start_step))
        self._file = self.enter_context(path.open("a", buffering=1))
        self._summary_writer = self.enter_context(
            SummaryWriter(str(self._local_directory / "tensorboard"), purge_step=start_step + 1)
        )
        columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), "{task.description}"
        console = Console(stderr=True, markup=False, soft_wrap=True)
        self._bar = self.enter_context(Progress(*columns, console=console, disable=not console.is_terminal))
        self._task = self._bar.add_task("compiling", total=self._step_count, completed=start_step)
        return self

    def count_step(self, data_wait_seconds: float) -> None:
        """Counts one step, which waited `data_wait_seconds` for its batch."""
        self._data_wait_seconds += data_wait_seconds
        if self._is_first_host:
            self._bar.advance(self._task)

    def write_step(self, step: int, metrics: dict[str, float], images: np.ndarray | None = None) -> None:
        """Records `metrics` for `step`, with the throughput since the previous record."""
        if not self._is_first_host:
            return
        seconds = time.perf_counter() - self._last_time
        throughput = (step - self._last_step) * self._batch_size / seconds
        metrics = metrics | {"images_per_second": throughput, "data_wait_share": self._data_wait_seconds / seconds}
        metrics["peak_memory_gib"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _MAXRSS_UNITS_PER_GIB
        self._file.write(json.dumps({"step": step} | metrics) + "\n")
        for name, value in metrics.items():
            self._summary_writer.add_scalar(name, value, step)
        if images is not None:
            montage = np.concatenate(images[:MAX_IMAGE_COUNT].astype(np.float32)).clip(0, 1)
            self._summary_writer.add_image("validation", montage, step, dataformats="HWC")
        self._summary_writer.flush()
        summary = f"loss {metrics['loss']:.4f}, {throughput:.1f} images/s"
        self._bar.update(self._task, description=summary)
        if self._bar.disable:
            self._bar.console.print(f"step {step}/{self._step_count}: {summary}")
        self._last_step, self._last_time, self._data_wait_seconds = step, time.perf_counter(), 0.0

    def upload_files(self) -> None:
        """Copies the files to a remote workdir. Does nothing for a local one."""
        if self._is_first_host and is_remote(self._workdir):
            for path in filter(Path.is_file, self._local_directory.rglob("*")):
                replace_file(self._workdir / path.relative_to(self._local_directory), path.read_bytes())


def _read_metrics_up_to(path: epath.Path, step: int) -> bytes:
    """Returns the lines before the first one that is after `step`, or that a crash left incomplete."""

    def is_retained(line: bytes) -> bool:
        try:
            return line.endswith(b"\n") and json.loads(line)["step"] <= step
        except ValueError:
            return False

    lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    retained_lines = itertools.takewhile(is_retained, lines)
    return b"".join(retained_lines)
