"""The sources of the transmissions that are scored: a method, or a directory of another method's outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image

from reflect_jax.errors import FileError
from reflect_jax.evaluation.layouts import Pair
from reflect_jax.imaging.pixels import convert_dtype, to_rgb
from reflect_jax.media.listing import list_photos
from reflect_jax.media.photo import Photo
from reflect_jax.media.reading import load_photo
from reflect_jax.methods.interface import Method
from reflect_jax.removal import remove_reflections
from reflect_jax.views import read_auxiliary_views


class Prediction(NamedTuple):
    transmission: Photo
    view_count: int


class Predictor(Protocol):
    def __call__(self, pair: Pair, blended: Photo, longer_edge: int | None) -> Prediction:
        """`blended` is the pair's input, already limited to `longer_edge`."""


@dataclass(frozen=True)
class MethodPredictor:
    """Runs a method on the pair's views, without access to the ground truth."""

    method: Method

    def __call__(self, pair: Pair, blended: Photo, longer_edge: int | None) -> Prediction:
        views = [limit_longer_edge(view, longer_edge) for view in read_auxiliary_views(pair.auxiliary_views)]
        result = remove_reflections(self.method, blended, views)
        return Prediction(result.get_layer("transmission"), result.views)


class DirectoryPredictor:
    """Reads NAME or NAME_clean for each pair. A missing or ambiguous file is an error on construction."""

    def __init__(self, directory: Path, pairs: Sequence[Pair]) -> None:
        paths_by_stem: dict[str, list[Path]] = {}
        for path in list_photos(directory):
            paths_by_stem.setdefault(path.stem, []).append(path)
        self._paths = {}
        for pair in pairs:
            match paths_by_stem.get(pair.name) or paths_by_stem.get(f"{pair.name}_clean"):
                case [path]:
                    self._paths[pair.name] = path
                case [first, second, *_]:
                    raise FileError(first, f"and {second.name} are both predictions for {pair.name}")
                case _:
                    raise FileError(directory, f"has no prediction named {pair.name} or {pair.name}_clean")

    def __call__(self, pair: Pair, blended: Photo, longer_edge: int | None) -> Prediction:
        path = self._paths[pair.name]
        transmission = limit_longer_edge(load_photo(path), longer_edge)
        actual, expected = ("{1}x{0}".format(*photo.pixels.shape) for photo in (transmission, blended))
        if actual != expected:
            raise FileError(path, f"is {actual}, but the input is {expected}; --resize scales both")
        return Prediction(transmission, 1)


def limit_longer_edge(photo: Photo, longer_edge: int | None) -> Photo:
    """Downsamples as the literature's test scripts do: as 8-bit RGB, with Pillow's bicubic filter."""
    height, width = photo.pixels.shape[:2]
    if longer_edge is None or max(height, width) <= longer_edge:
        return photo
    scale = longer_edge / max(height, width)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    image = Image.fromarray(convert_dtype(to_rgb(photo.srgb_pixels), np.uint8))
    return Photo(np.asarray(image.resize(size, Image.Resampling.BICUBIC)))
