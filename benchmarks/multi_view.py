"""Quality, time and memory with several views: `python benchmarks/multi_view.py [quality|memory]`.

`time BASELINE` alternates with the release whose source is in the directory BASELINE.
`no_glass VIDEOS` scores frames of the videos in the directory VIDEOS, which show no glass, against themselves.
"""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import cv2
import multi_view_scenes as scenes
import numpy as np
from timing import get_data_directory, print_table, run_command

from reflect_jax.imaging.metrics import psnr, tone_matched_psnr
from reflect_jax.imaging.resizing import resize
from reflect_jax.media.photo import Photo
from reflect_jax.media.reading import load_photo
from reflect_jax.methods.registry import load_method
from reflect_jax.removal import remove_reflections
from reflect_jax.views import read_views

NO_GLASS_TIMES = 0.3, 1.6
TIMING_CLIP = "clips/train/li0.mp4"
# Runs one removal for each line of input, and prints its wall-clock and CPU seconds. It uses only the public API.
TIMING_WORKER = """
import sys, time, reflect_jax
for _ in sys.stdin:
    start = time.perf_counter(), time.process_time()
    reflect_jax.remove(sys.argv[1], sys.argv[2:])
    print(time.perf_counter() - start[0], time.process_time() - start[1], flush=True)
"""


def remove_from_views(views: list[np.ndarray]) -> np.ndarray:
    return remove_reflections(load_method("clearnet"), Photo(views[0]), [*map(Photo, views[1:])]).transmission


def print_scores(title: str, test_scenes: Iterable[scenes.Scene], *, with_sold: bool = False) -> None:
    """Prints the tone-matched PSNR of each scene, and the mean."""
    scores = {}
    for name, views, target in test_scenes:
        images = [views[0], remove_from_views(views[:1]), remove_from_views(views)]
        if with_sold:
            images.append(load_photo(get_data_directory() / "clips" / "test" / name / "sold.jpg").pixels)
        scores[name] = [tone_matched_psnr(resize(image, target.shape[:2]), target) for image in images]
    scores["Mean"] = np.mean([*scores.values()], 0).tolist()
    header = [title, "Input", "One view", "All views", *["SOLD"] * with_sold]
    print_table(header, ([name, *(f"{score:.2f}" for score in row)] for name, row in scores.items()))
    print()


def measure_quality() -> None:
    print_scores("Against ground truth", scenes.load_test_clips("truth.jpg"), with_sold=True)
    print_scores("Against Xue et al.", scenes.load_test_clips("xue.jpg"), with_sold=True)
    print_scores("Middlebury mixtures", scenes.mix_stereo_pairs(scenes.TEST_STEREO_SCENES))
    print_scores("Paintings", map(scenes.mix_painting, range(100, 103)))
    without_glass = {
        "Middlebury": [*map(scenes.load_stereo_pair, scenes.TEST_STEREO_SCENES)],
        "Light fields": [scene.views for scene in scenes.load_light_fields()],
    }
    scores = {name: [psnr(remove_from_views(x), x[0]) for x in bursts] for name, bursts in without_glass.items()}
    rows = ([name, len(values), f"{np.mean(values):.1f}", f"{min(values):.1f}"] for name, values in scores.items())
    print_table(["No glass", "Scenes", "Mean PSNR", "Worst PSNR"], rows)


def measure_videos_without_glass(directory: Path) -> None:
    scores = []
    for path, time in itertools.product(sorted(directory.glob("*.mp4")), NO_GLASS_TIMES):
        photo, auxiliary_views = read_views(path, None, time=time)
        views = [photo.pixels, *(view.pixels for view in auxiliary_views)]
        scores.append([psnr(remove_from_views(x), photo.pixels) for x in (views[:1], views)])
    rows = (
        [name, len(values), f"{np.median(values):.1f}", (values < 50).sum(), (values < 35).sum(), f"{values.min():.1f}"]
        for name, values in zip(("One view", "All views"), np.transpose(scores), strict=True)
    )
    print_table(["No glass", "Frames", "Median PSNR", "Under 50 dB", "Under 35 dB", "Worst"], rows)


def write_burst(directory: Path, megapixels: float) -> list[Path]:
    """Writes the frames of `TIMING_CLIP` as JPEG files of `megapixels` each."""
    frames = scenes.read_clip(get_data_directory() / TIMING_CLIP)
    scale, paths = (3e6 * megapixels / frames[0].size) ** 0.5, [directory / f"{i}.jpg" for i in range(len(frames))]
    for path, frame in zip(paths, frames, strict=True):
        cv2.imwrite(str(path), cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)[..., ::-1])
    return paths


def measure_time(directory: Path, baseline: str, repeat_count: int = 3) -> None:
    rows = []
    for megapixels in (0.8, 12):
        command = [sys.executable, "-P", "-c", TIMING_WORKER, *map(str, write_burst(directory, megapixels))]
        environments = os.environ | {"PYTHONPATH": baseline}, os.environ
        workers = [
            subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=x) for x in environments
        ]
        runs = [[_time_worker(worker) for worker in workers] for _ in range(repeat_count + 1)][1:]
        for worker in workers:
            worker.communicate()
        for index, clock in enumerate(("wall", "CPU")):
            before, after = (statistics.median(run[release][index] for run in runs) for release in (0, 1))
            rows.append([f"{megapixels} MP, {clock}", f"{before:.1f}", f"{after:.1f}", f"{after / before:.2f}"])
    print_table(["Five views, seconds", "Baseline", "This release", "Ratio"], rows)


def _time_worker(worker: subprocess.Popen[bytes]) -> list[float]:
    assert worker.stdin and worker.stdout
    worker.stdin.write(b"\n")
    return [*map(float, worker.stdout.readline().split())]


def measure_memory(directory: Path) -> None:
    arguments = "remove", "--burst", *write_burst(directory, 48), "-o", directory / "clean.jpg"
    _, peak = run_command(*arguments, cache=directory / "cache")
    print(f"Five 48 MP views, with a cold compilation cache: {peak:.2f} GiB at the peak")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        match sys.argv[1:]:
            case [] | ["quality"]:
                measure_quality()
            case ["time", baseline_directory]:
                measure_time(Path(temporary_directory), baseline_directory)
            case ["no_glass", video_directory]:
                measure_videos_without_glass(Path(video_directory))
            case ["memory"]:
                measure_memory(Path(temporary_directory))
            case _:
                sys.exit(__doc__)
