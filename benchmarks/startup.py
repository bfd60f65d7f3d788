"""The command's start and its overhead on a directory, against their lower bounds: `python benchmarks/startup.py`."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
from timing import print_table, run_command, time_interleaved, write_photo

import reflect_jax
from reflect_jax.imaging.resizing import resize_to_float_rgb
from reflect_jax.methods.registry import load_method

PHOTO_COUNT = 50


def measure_start_row(photo: Path, cache: Path) -> list[object]:
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)}

    def run_python(*arguments: str) -> None:
        subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)

    seconds = time_interleaved(
        {
            "command": lambda: run_python("-m", "reflect_jax", "remove", str(photo), "--overwrite"),
            "import": lambda: run_python("-c", "import jax"),
            "warm": lambda: reflect_jax.remove(photo).save(photo.with_name("out.jpg"), overwrite=True),
        },
        repeat_count=5,
    )
    return format_row("A second start, against `import jax` plus a warm call", *seconds.values())


def measure_directory_row(photo: Path, cache: Path) -> list[object]:
    """Compares CPU time, which includes the command's start."""
    (directory := photo.with_name("batch")).mkdir()
    for index in range(PHOTO_COUNT):
        shutil.copy(photo, directory / f"{index}.jpg")
    children_before = sum(os.times()[2:4])
    run_command("remove", directory, cache=cache)
    command_seconds = sum(os.times()[2:4]) - children_before
    method, blended = load_method("clearnet"), resize_to_float_rgb(reflect_jax.remove(photo).photo.pixels, (288, 384))
    start_time = time.process_time()
    for _ in range(PHOTO_COUNT):
        pixels = cv2.imread(str(photo))
        assert pixels is not None
        method.predict_correction(blended, [])
        cv2.imencode(".jpg", pixels)
    name = f"CPU time of {PHOTO_COUNT} photos, against decoding, the network and encoding"
    return format_row(name, command_seconds, time.process_time() - start_time)


def format_row(name: str, seconds: float, *bound_seconds: float) -> list[object]:
    bound = " + ".join(f"{part:.2f}" for part in bound_seconds)
    return [name, f"{seconds:.2f} s", f"{bound} s", f"{seconds / sum(bound_seconds):.2f}x"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        paths = write_photo(Path(temporary_directory, "photo.jpg"), 12), Path(temporary_directory, "cache")
        rows = (measure_row(*paths) for measure_row in (measure_start_row, measure_directory_row))
        print_table(["12 MP JPEG", "Command", "Bound", "Ratio"], rows)
