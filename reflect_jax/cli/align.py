"""`reflect-jax align`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from reflect_jax.cli.batch import FileRecord, Status, run_batch
from reflect_jax.errors import FileError
from reflect_jax.evaluation.layouts import Pair, list_pairs
from reflect_jax.imaging.registration import MIN_SIZE, register_pair
from reflect_jax.imaging.resizing import downsample_to_uint8_rgb, resize
from reflect_jax.media.photo import Photo
from reflect_jax.media.reading import load_photo
from reflect_jax.media.writing import save_photo


def align(
    directory: Annotated[Path, typer.Argument(metavar="PAIRS", help="A directory with blended/ and transmission/.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A new directory for the aligned pairs.")],
    size: Annotated[int, typer.Option(min=MIN_SIZE, max=2048, help="Downsample to this shorter edge first.")] = 640,
) -> None:
    """Match each ground truth to its photo in framing and exposure, for training."""
    pairs = list_pairs(directory)
    if any(pair.auxiliary_views for pair in pairs):
        raise FileError(directory, "has second views, and align takes only blended/ and transmission/")
    if output.exists() and any(output.iterdir()):
        raise FileExistsError(f"{output} is not empty; give a new directory")
    run_batch({pair.blended: partial(_align_pair, pair, size, output) for pair in pairs})


def _align_pair(pair: Pair, size: int, output_directory: Path) -> FileRecord:
    blended, transmission = (
        downsample_to_uint8_rgb(load_photo(path).srgb_pixels, size) for path in (pair.blended, pair.transmission)
    )
    images = register_pair(blended, resize(transmission, (len(blended), blended.shape[1])))
    paths = [output_directory / layer / f"{pair.name}.png" for layer in ("blended", "transmission")]
    for path, image in zip(paths, images, strict=True):
        save_photo(Photo(image), path)
    return FileRecord(pair.blended, Status.PROCESSED, paths)
