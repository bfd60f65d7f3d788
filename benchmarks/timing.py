"""Timing, test inputs and table output for the benchmarks."""

import itertools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from reflect_jax import samples
from reflect_jax.imaging.resizing import resize
from reflect_jax.media.reading import load_photo


def time_interleaved(calls: Mapping[str, Callable[[], object]], repeat_count: int = 7) -> dict[str, float]:
    """Returns each call's median seconds after a warm-up. Calls are interleaved, so drift affects all equally."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(repeat_count + 1):
        for name, call in calls.items():
            start_time = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - start_time)
    return {name: statistics.median(durations[1:]) for name, durations in seconds.items()}


def run_command(*arguments: object, cache: Path) -> tuple[float, float]:
    """Runs `reflect-jax` in a subprocess with the compilation cache `cache`. Returns seconds and peak RSS in GiB."""
    # A child inherits its parent's peak RSS, so a small intermediate process measures it.
    monitor_script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", monitor_script, sys.executable, "-m", "reflect_jax", *map(str, arguments)]
    start_time = time.perf_counter()
    peak = subprocess.check_output(command, env=os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)})
    return time.perf_counter() - start_time, int(peak) / 2 ** (30 if sys.platform == "darwin" else 20)


def write_photo(path: Path, megapixels: float, source: Path = samples.SAMPLE) -> Path:
    """Writes `source` as a 4:3 JPEG of quality 92, resized to `megapixels`, with simulated sensor noise."""
    height = round((megapixels * 1e6 * 3 / 4) ** 0.5)
    pixels = resize(load_photo(source).pixels, (height, height * 4 // 3))
    noise = np.random.default_rng(0).integers(0, 6, (*pixels.shape[:2], 1), np.uint8).repeat(3, 2)
    cv2.imwrite(str(path), cv2.add(pixels, noise)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 92])
    return path


def print_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Prints a Markdown table, flushing each row as it is computed."""
    for cells in itertools.chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def get_data_directory() -> Path:
    """Returns the root of the external data that docs/benchmark_data.md describes."""
    if "REFLECT_JAX_DATA" not in os.environ:
        sys.exit("Set REFLECT_JAX_DATA; see docs/benchmark_data.md.")
    return Path(os.environ["REFLECT_JAX_DATA"])
