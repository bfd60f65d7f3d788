"""ClearNet's quality metrics that `evaluate` does not cover: `python benchmarks/quality.py [WEIGHTS]`.

It measures degradation of reflection-free photos, the benefit of more views, and the loss from upsampling.
"""

import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from stereo_scenes import split_scenes, write_test_sets
from timing import get_data_directory, print_table
from validation_scenes import Scene, compute_mean_psnr, load_validation_scenes

from reflect_jax.evaluation.layouts import list_pairs
from reflect_jax.imaging.correction import Correction, apply_correction
from reflect_jax.imaging.metrics import psnr
from reflect_jax.imaging.pixels import GAMMA
from reflect_jax.imaging.resizing import limit_size, resize, resize_to_float_rgb
from reflect_jax.media.listing import list_photos
from reflect_jax.media.reading import load_photo
from reflect_jax.methods.interface import Method
from reflect_jax.methods.registry import load_method


def print_degradation(method: Method, shadow_scenes: list[Scene]) -> None:
    def load_scenes(scenes: Iterable[Sequence[Path]]) -> Iterator[Scene]:
        images = ([load_photo(path).pixels for path in paths] for paths in scenes)
        return (Scene(views, views[0]) for views in images)

    def print_summary(title: str, scenes: Iterable[Scene]) -> None:
        scores = [scene.compute_psnr(method, len(scene.views)) for scene in scenes]
        summary = f"mean {np.mean(scores):.2f} dB, median {np.median(scores):.2f}, worst {min(scores):.2f}"
        print(f"{title} against themselves: {summary}; {sum(s < 35 for s in scores)} of {len(scores)} under 35")

    data = get_data_directory()
    print_summary("Kodak photos", load_scenes(zip(list_photos(data / "clean"))))
    print_summary("Everyday photos", load_scenes(zip(list_photos(data / "photos", recursive=True)[::10])))
    print_summary("Held-out photos with synthetic shadows", shadow_scenes)
    print_summary("Light fields' first views", load_scenes(zip(sorted((data / "light_fields").glob("*/0.jpg")))))
    view_paths = (list_photos(data / "stereo" / "middlebury" / name) for name in ("left", "right"))
    print_summary("Reflection-free stereo pairs", load_scenes(zip(*view_paths, strict=True)))


def read_scenes(directory: Path, *, burst: bool = False) -> list[Scene]:
    """With `burst`, the auxiliary views are the photos whose names differ only in the last character."""
    pairs, scenes = list_pairs(directory), []
    for pair in pairs:
        frames = [
            other_pair.blended
            for other_pair in pairs
            if other_pair != pair and other_pair.blended.stem[:-1] == pair.blended.stem[:-1]
        ]
        views = [load_photo(path).pixels for path in (pair.blended, *(frames if burst else pair.auxiliary_views))]
        scenes.append(Scene(views, load_photo(pair.transmission).pixels))
    return scenes


def measure_view_rows(method: Method, synthetic: list[Scene], temporary_directory: Path) -> Iterator[list[str]]:
    def format_row(name: str, pairs: list[Scene], bursts: list[Scene]) -> list[str]:
        scores = [compute_mean_psnr(pairs, None), compute_mean_psnr(pairs, method), compute_mean_psnr(pairs, method, 2)]
        burst_cell = f"{compute_mean_psnr(bursts, method, 5):.2f}" if bursts else ""
        return [name, *(f"{score:.2f}" for score in scores), burst_cell]

    real = get_data_directory() / "pairs" / "two_view"
    yield format_row("Xue et al.", read_scenes(real), read_scenes(real, burst=True))
    yield format_row("Synthetic, from held-out photos", synthetic, synthetic)
    test_sets = write_test_sets(split_scenes(temporary_directory / "scenes"), temporary_directory / "pairs")
    for name, directory in test_sets.items():
        yield format_row(f"Mixed stereo scenes, {name}", read_scenes(directory), [])


def print_halo_suppression() -> None:
    """Measures the upsampling error of a correction that is exact at quarter resolution. No network runs."""
    photos = [
        resize_to_float_rgb(load_photo(path).pixels, (512, 768)) for path in list_photos(get_data_directory() / "clean")
    ]
    scores = []
    for transmission, reflection in zip(photos, photos[::-1], strict=True):
        blended = (transmission**GAMMA + 0.25 * reflection**4).clip(0, 1) ** (1 / GAMMA)
        downsampled = resize(blended, (128, 192))
        exact = Correction.from_prediction(resize(transmission, (128, 192)), downsampled)
        corrections = exact, exact.suppress_halos(downsampled)
        scores.append([psnr(apply_correction(blended, correction), transmission) for correction in corrections])
    print("Upsampled exact correction: {:.2f} dB, with halo suppression {:.2f} dB".format(*np.mean(scores, 0)))


def print_resolution_comparison(method: Method) -> None:
    for title, size in (("a shorter edge of 384", 384), ("full size", 10**6)):
        improvements = []
        for pair in list_pairs(get_data_directory() / "pairs" / "large"):
            blended, transmission = (
                limit_size(load_photo(path).pixels, size) for path in (pair.blended, pair.transmission)
            )
            scene = Scene([blended], transmission)
            improvements.append(scene.compute_psnr(method) - scene.compute_psnr(None))
        print(f"PSNR improvement on the large pairs at {title}: {np.mean(improvements):.2f} dB")


if __name__ == "__main__":
    clearnet = load_method("clearnet", *sys.argv[1:2])
    validation_scenes = load_validation_scenes()
    print_degradation(clearnet, validation_scenes["shadows"])
    print_resolution_comparison(clearnet)
    print_halo_suppression()
    with tempfile.TemporaryDirectory() as directory:
        rows = measure_view_rows(clearnet, validation_scenes["synthetic"], Path(directory))
        print_table(["PSNR in dB", "Input", "One view", "Two views", "Five views"], rows)
