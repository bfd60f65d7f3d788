"""Raw and HDR files: fidelity at strength 0, the improvement on raw mixtures, and time and memory against LibRaw.

python benchmarks/raw.py [fidelity | mixtures | speed | memory]...
"""

import itertools
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from raw_files import (
    decode_hdr_rendition,
    develop_with_darktable,
    develop_with_libraw,
    develop_with_rawtherapee,
    write_bayer_dng,
)
from timing import get_data_directory, print_table, run_command, time_interleaved

import reflect_jax
from reflect_jax import samples
from reflect_jax.imaging.metrics import psnr
from reflect_jax.imaging.pixels import convert_dtype, to_float
from reflect_jax.imaging.resizing import resize
from reflect_jax.media.reading import load_photo
from reflect_jax.media.transfer import srgb_to_linear
from reflect_jax.result import write_layer

RAW_NAMES = ("EOS_30D.CR2", "canon_eos_6d.dng", "sample_1mp_rotated.dng")
HDR_NAMES = ("camera/pixel-8a.jpg", "formats/apple_gainmap_new.jpg")
MIXTURE_SHAPE = (480, 640)


def remove_to_file(source: Path, output: Path, strength: float = 1.0) -> Path:
    """Runs the whole pipeline in this process."""
    output.unlink(missing_ok=True)
    write_layer(reflect_jax.remove(source, strength=strength), "transmission", output)
    return output


def compare_renderings(expected: np.ndarray, actual: np.ndarray) -> float:
    """PSNR at the best offset, because a developer may apply the camera's crop to only one of the files."""
    small, large = sorted((expected, actual), key=np.size)
    height, width = small.shape[:2]
    offsets = itertools.product(range(len(large) - height + 1), range(large.shape[1] - width + 1))
    crops = (large[top : top + height, left : left + width] for top, left in offsets)
    return psnr(small, max(crops, key=lambda crop: psnr(small[::32, ::32], crop[::32, ::32])))


def measure_fidelity(directory: Path) -> Iterator[tuple[str, ...]]:
    """An independent program's rendering of the result at strength 0, against its rendering of the source."""
    developers: dict[str, Callable[[Path], np.ndarray]] = {"LibRaw": develop_with_libraw}
    optional = {"darktable": develop_with_darktable, "RawTherapee": develop_with_rawtherapee}
    developers |= {name: develop for name, develop in optional.items() if shutil.which(f"{name.lower()}-cli")}
    for name in RAW_NAMES:
        source = get_data_directory() / "camera" / name
        output = remove_to_file(source, directory / "output.dng", strength=0)
        for developer, develop in developers.items():
            actual = develop(output)
            try:
                yield name, developer, f"{compare_renderings(develop(source), actual):.1f}"
            except subprocess.CalledProcessError:
                yield name, developer, "opens the result, but not the source"
    for name in HDR_NAMES:
        source = get_data_directory() / name
        output = remove_to_file(source, directory / "output.jpg", strength=0)
        yield source.name, "libultrahdr, in PQ", f"{psnr(*map(decode_hdr_rendition, (source, output))):.1f}"


def measure_mixtures(directory: Path) -> Iterator[tuple[str, ...]]:
    """Adds each ordered pair of raw photos in linear space, and scores LibRaw's rendering of each result."""
    paths = [get_data_directory() / "camera" / name for name in RAW_NAMES]
    layers = [resize(to_float(develop_with_libraw(path, gamma=(1, 1))), MIXTURE_SHAPE) for path in paths]
    layers = [0.6 * layer / np.percentile(layer, 99) for layer in layers]
    improvements = defaultdict(list)
    for fraction, (transmission, reflection) in itertools.product((0.15, 0.4), itertools.permutations(layers, 2)):
        intensity, jpeg_path = transmission + fraction * reflection, directory / "blended.jpg"
        raw_path = write_bayer_dng(directory / "blended.dng", intensity)
        paths = [write_bayer_dng(directory / "target.dng", transmission), raw_path]
        paths.append(remove_to_file(raw_path, directory / "output.dng"))
        sensor = load_photo(raw_path).sensor
        assert sensor is not None
        exposures = {
            "That of reflect-jax": sensor.rendering_matrix[0].sum(),
            "LibRaw's automatic": 1 / np.percentile(intensity, 99, axis=(0, 1)).max(),
            "As shot": 1,
        }
        for name, exposure in exposures.items():
            # By default, LibRaw would scale each of the three files by its own maximum.
            target, blended, raw = (develop_with_libraw(path, bright=exposure, adjust_maximum_thr=0) for path in paths)
            Image.fromarray(convert_dtype(blended, np.uint8)).save(jpeg_path, quality=95)
            jpeg = load_photo(remove_to_file(jpeg_path, directory / "output.jpg")).pixels
            improvements[name].append([psnr(output, target) - psnr(blended, target) for output in (raw, jpeg)])
    for name, rows in improvements.items():
        raw, jpeg = np.transpose(rows)
        yield name, f"{raw.mean():+.2f}", f"{jpeg.mean():+.2f}", f"{sum(raw >= jpeg)} of {len(raw)}"


def write_large_raw(directory: Path, megapixels: float) -> Path:
    """The sample photo as an uncompressed 3:2 Bayer DNG with sensor noise."""
    height = round((megapixels * 1e6 / 1.5) ** 0.5 / 4) * 4
    intensity = resize(0.7 * srgb_to_linear(to_float(load_photo(samples.SAMPLE).pixels)), (height, height * 3 // 2))
    intensity += 0.004 * np.random.default_rng(0).random((*intensity.shape[:2], 1), np.float32)
    return write_bayer_dng(directory / f"{megapixels:g}_megapixels.dng", intensity, orientation=6)


def record_cpu_time(call: Callable[[], object], seconds: list[float]) -> None:
    """Appends the call's CPU time over all threads, which other processes affect less than its wall time."""
    start_time = time.process_time()
    call()
    seconds.append(time.process_time() - start_time)


def measure_speed(directory: Path) -> Iterator[tuple[str, ...]]:
    """Raw to DNG with a loaded model, against LibRaw's development of the same file into memory."""
    for source in (get_data_directory() / "camera" / RAW_NAMES[0], write_large_raw(directory, 20)):
        calls: dict[str, Callable[[], object]] = {
            "libraw": partial(develop_with_libraw, source),
            "removal": partial(remove_to_file, source, directory / "output.dng"),
        }
        cpu_seconds: dict[str, list[float]] = {name: [] for name in calls}
        recorded_calls = {name: partial(record_cpu_time, call, cpu_seconds[name]) for name, call in calls.items()}
        wall_times = time_interleaved(recorded_calls, repeat_count=3).values()
        cpu_times = [statistics.median(seconds[1:]) for seconds in cpu_seconds.values()]
        for clock, (libraw, removal) in (("wall", wall_times), ("CPU", cpu_times)):
            yield source.name, clock, f"{libraw:.2f}", f"{removal:.2f}", f"{removal / libraw:.2f}"


def measure_memory(directory: Path) -> Iterator[tuple[str, ...]]:
    """The whole command, with a cold compilation cache."""
    source = write_large_raw(directory, 60)
    seconds, peak = run_command("remove", source, cache=directory / "cache")
    yield source.name, f"{seconds:.1f}", f"{peak:.2f}"


TABLES = {
    "fidelity": (measure_fidelity, ("File", "Rendered by", "PSNR, dB")),
    "mixtures": (measure_mixtures, ("Exposure of the JPEG", "Raw, dB", "JPEG, dB", "Raw at least as good")),
    "speed": (measure_speed, ("File", "Clock", "LibRaw, s", "Raw to DNG, s", "Ratio")),
    "memory": (measure_memory, ("File", "Seconds", "Peak GiB")),
}

if __name__ == "__main__":
    for table_name in sys.argv[1:] or TABLES:
        measure, header = TABLES[table_name]
        with tempfile.TemporaryDirectory() as temporary_directory:
            print_table(header, measure(Path(temporary_directory)))
        print()
