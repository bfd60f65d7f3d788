"""Time of every method and of the other commands, on small and large inputs: `python benchmarks/commands.py`."""

import functools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from timing import get_data_directory, print_table, run_command, time_interleaved, write_photo

import reflect_jax
from data_pipelines.sources import open_datasets
from reflect_jax import samples
from reflect_jax.methods.settings import base_config


def measure_api_rows(directory: Path) -> Iterator[list[str]]:
    for megapixels in (0.3, 12):
        photo = write_photo(directory / "photo.jpg", megapixels)
        second = write_photo(directory / "second.jpg", megapixels, samples.SAMPLE_SECOND)
        cases = [
            ("clearnet", None),
            ("clearnet", second),
            ("clearnet", [second] * 4),
            ("rmnet", None),
            ("wgan", second),
        ]
        calls = {
            str(index): functools.partial(reflect_jax.remove, photo, views, method=method)
            for index, (method, views) in enumerate(cases)
        }
        yield [f"{megapixels} MP", *(f"{seconds:.3f} s" for seconds in time_interleaved(calls, 5).values())]


def measure_command_rows(directory: Path) -> Iterator[list[str]]:
    data, output_options = get_data_directory(), ["-o", directory / "synthetic", "--overwrite"]
    commands = {
        "evaluate, 20 pairs": ["evaluate", data / "pairs" / "real20"],
        "evaluate --report, 2 large pairs": [
            "evaluate",
            data / "pairs" / "large",
            "--report",
            directory / "report.html",
        ],
        "synthesize, 8 pairs of 512x512": ["synthesize", data / "photos", *output_options, "--count", 8],
        "synthesize, 200 pairs of 512x512": ["synthesize", data / "photos", *output_options, "--count", 200],
        "align, 2 large pairs": ["align", data / "pairs" / "large", "-o", directory / "few"],
        "align, 81 pairs": ["align", data / "pairs" / "train", "-o", directory / "many"],
    }
    for name, arguments in commands.items():
        seconds, peak = run_command(*arguments, cache=directory / "cache")
        yield [name, f"{seconds:.1f} s", f"{peak:.2f} GiB"]


def measure_preparation_rows(directory: Path) -> Iterator[list[str]]:
    (directory / "large").mkdir()
    large = write_photo(directory / "photo.jpg", 12).read_bytes()
    for index in range(40):
        (directory / "large" / f"{index}.jpg").write_bytes(large)
    for name, photos in (("1,801 small photos", get_data_directory() / "photos"), ("40 of 12 MP", directory / "large")):
        data, seconds = base_config("").data, []
        data.photos, data.cache = str(photos), str(directory / "prepared")
        for _ in range(2):
            start_time = time.perf_counter()
            open_datasets(data)
            seconds.append(time.perf_counter() - start_time)
        yield [name, *(f"{duration:.1f} s" for duration in seconds)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        print_table(
            ["Warm remove(path)", "clearnet", "Two views", "Five views", "rmnet", "wgan"],
            measure_api_rows(Path(temporary_directory)),
        )
        print()
        print_table(["Command", "Time", "Peak memory"], measure_command_rows(Path(temporary_directory)))
        print()
        print_table(["Preparing data", "First run", "Later runs"], measure_preparation_rows(Path(temporary_directory)))
