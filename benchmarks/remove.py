"""Time and memory of `remove`, through the API and the command: `python benchmarks/remove.py`."""

import tempfile
from pathlib import Path

import cv2
import numpy as np
from timing import print_table, run_command, time_interleaved, write_photo

import reflect_jax


def time_api(photo: Path) -> dict[str, float]:
    data = np.fromfile(photo, np.uint8)
    pixels = reflect_jax.remove(photo).photo.pixels

    def run_codec() -> None:
        decoded = cv2.imdecode(data, cv2.IMREAD_COLOR)
        assert decoded is not None
        cv2.imencode(".jpg", decoded)

    calls = {
        "codec": run_codec,
        "array": lambda: reflect_jax.remove(pixels),
        "file": lambda: reflect_jax.remove(photo).save(photo.with_name("out.jpg"), overwrite=True),
    }
    return time_interleaved(calls, repeat_count=9 if pixels.size < 1e8 else 3)


def measure_size_row(photo: Path, megapixels: float, cache: Path) -> list[object]:
    warm_seconds = time_api(write_photo(photo, megapixels))
    seconds, peak = run_command("remove", photo, "--overwrite", cache=cache)
    cells = [
        f"{warm_seconds[key]:.3f} s ({warm_seconds[key] / warm_seconds['codec']:.1f}x)" for key in ("array", "file")
    ]
    return [megapixels, f"{warm_seconds['codec']:.3f} s", *cells, f"{seconds:.1f} s", f"{peak:.2f} GiB"]


def main(directory: Path) -> None:
    cache = directory / "cache"
    photo = write_photo(directory / "photo.jpg", 12)
    for start in ("Cold", "Second"):
        seconds, peak = run_command("remove", photo, "--overwrite", cache=cache)
        print(f"{start} start of the command, 12 MP: {seconds:.1f} s, {peak:.2f} GiB")
    header = ["Megapixels", "JPEG decode + encode", "Array to array", "File to file", "Command", "Its peak memory"]
    print_table(header, (measure_size_row(photo, megapixels, cache) for megapixels in (0.3, 12, 48, 120)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
