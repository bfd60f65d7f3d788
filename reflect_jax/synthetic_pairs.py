"""Writes a directory of synthetic pairs from reflection-free photos."""

import json
import os
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from reflect_jax.errors import FileError, SkippedFileWarning
from reflect_jax.imaging.pixels import convert_dtype
from reflect_jax.imaging.resizing import resize_to_float_rgb
from reflect_jax.media.listing import list_photos
from reflect_jax.media.reading import load_photo
from reflect_jax.methods.registry import load_networks
from reflect_jax.storage.atomic import atomic_write, check_path_is_unused

FORMAT_VERSION = 1
LAYERS = ("blended", "transmission", "reflection", "mask")
SIZE_RANGE = range(32, 4097)
MAX_PAIR_COUNT = 10**6
_BATCH_PIXEL_COUNT = 2**21


def synthesize(
    photos: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    count: int = 100,
    size: int = 512,
    seed: int = 0,
    blend: str = "synnet",
    kind: str | None = None,
    weights: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    on_progress: Callable[[int], object] = lambda completed_count: None,
) -> None:
    """Writes blended/, transmission/, reflection/, mask/ and pairs.json, which `evaluate` and training read.

    Args:
        photos: a directory of at least two photos. An unreadable one is skipped with a `SkippedFileWarning`.
        output: the output directory.
        count: the number of pairs. A pair depends only on the photos, `seed` and its index.
        size: the height and width of the images.
        seed: seeds the sampling of photos, crops, kernels and blend weights.
        blend: "synnet" for SynNet's masks, or "linear" for one scalar weight per image.
        kind: the reflection type: "focused", "defocused" or "ghosting". By default, the paper's mixture.
        weights: a weight file or a workdir that contains a SynNet, instead of the bundled one.
        overwrite: replace existing files, and delete an earlier run's pairs from index `count` on.
        on_progress: called with the number of pairs written so far.
    """
    from reflect_jax.methods.beyond_linearity.blending import REFLECTION_TYPES
    from reflect_jax.methods.beyond_linearity.synthesis import Synthesizer

    _check_arguments(count, size, seed, blend, weights)
    output_directory = Path(output)
    manifest_path, sampler = output_directory / "pairs.json", _CropSampler(Path(photos), output_directory, size)
    if not overwrite:
        check_path_is_unused(manifest_path)
        for index in range(count):
            for path in _get_pair_paths(output_directory, index).values():
                check_path_is_unused(path)
    synnet = load_networks("rmnet", weights, ("synnet",))["synnet"] if blend == "synnet" else None
    synthesizer = Synthesizer(synnet, kind)
    batch_size = min(max(_BATCH_PIXEL_COUNT // size**2, 1), 8)
    records: list[dict[str, str]] = []

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as executor:
        for start in range(0, count, batch_size):
            # The last batch has the full size too, which avoids a second compilation.
            generators = [np.random.default_rng([seed, index]) for index in range(start, start + batch_size)]
            keys: Any = np.stack([rng.integers(0, 2**32, 2, np.uint32) for rng in generators])
            source_names, crops = zip(*executor.map(sampler.sample_layers, generators), strict=True)
            layers: Any = np.stack(crops, axis=1)
            batch = {name: np.asarray(array) for name, array in synthesizer(layers[0], layers[1], keys).items()}
            writes = []
            for offset, index in enumerate(range(start, min(start + batch_size, count))):
                for layer, path in _get_pair_paths(output_directory, index).items():
                    writes.append(executor.submit(_write_png, batch[layer][offset], path, overwrite))
                reflection_type = list(REFLECTION_TYPES)[batch["kind"][offset]]
                records.append({"name": f"{index:06}", "kind": reflection_type} | source_names[offset])
            for write in writes:
                write.result()
            on_progress(len(records))
    for error_message in sorted(sampler.error_messages.values()):
        warnings.warn(f"skipped {error_message}", SkippedFileWarning, stacklevel=2)
    if overwrite:
        _delete_stale_pairs(output_directory, count)
    with atomic_write(manifest_path, overwrite=overwrite) as file:
        manifest = {"reflect_jax_pairs": FORMAT_VERSION, "seed": seed, "blend": blend, "pairs": records}
        file.write(json.dumps(manifest, indent=1).encode())


def _check_arguments(count: int, size: int, seed: int, blend: str, weights: object) -> None:
    if not 1 <= count <= MAX_PAIR_COUNT:
        raise ValueError(f"count must be from 1 to {MAX_PAIR_COUNT}, not {count}")
    if seed < 0:
        raise ValueError(f"seed must be at least 0, not {seed}")
    if size not in SIZE_RANGE:
        raise ValueError(f"size must be from {SIZE_RANGE[0]} to {SIZE_RANGE[-1]}, not {size}")
    if blend not in ("synnet", "linear"):
        raise ValueError(f"unknown blend {blend!r}; choose synnet or linear")
    if blend == "linear" and weights is not None:
        raise ValueError("weights cannot be combined with blend 'linear', which uses no network")


def _get_pair_paths(directory: Path, index: int) -> dict[str, Path]:
    return {layer: directory / layer / f"{index:06}.png" for layer in LAYERS}


def _write_png(image: np.ndarray, path: Path, overwrite: bool) -> None:
    with atomic_write(path, overwrite=overwrite) as file:
        file.write(cv2.imencode(".png", convert_dtype(image, np.uint8)[..., ::-1])[1].tobytes())


def _delete_stale_pairs(directory: Path, count: int) -> None:
    """Deletes the synthetic pairs with an index of at least `count`. A real pair has no mask, so it is kept."""
    for mask_path in sorted((directory / "mask").glob("[0-9]" * 6 + ".png")):
        if (index := int(mask_path.stem)) >= count:
            for path in _get_pair_paths(directory, index).values():
                path.unlink(missing_ok=True)


class _CropSampler:
    """Samples maximal square crops from the photos in a directory, resized to `size`."""

    def __init__(self, directory: Path, output_directory: Path, size: int) -> None:
        excluded = {(output_directory / layer).resolve() for layer in LAYERS}
        self._paths = [path for path in list_photos(directory, recursive=True) if path.parent.resolve() not in excluded]
        self._directory, self._size = directory, size
        self.error_messages: dict[Path, str] = {}

    def sample_layers(self, rng: np.random.Generator) -> tuple[dict[str, str], np.ndarray]:
        """Returns the relative paths of two distinct photos by layer, and their crops as (2, size, size, 3)."""
        crops: dict[Path, np.ndarray] = {}
        while len(crops) < 2:
            if len(self._paths) - len(self.error_messages) < 2:
                reason = "; ".join(["needs two readable photos", *self.error_messages.values()][:2])
                raise FileError(self._directory, reason)
            path, offset_fraction = self._paths[rng.integers(len(self._paths))], rng.random()
            if path not in crops and path not in self.error_messages:
                try:
                    crops[path] = self._crop_square(load_photo(path).srgb_pixels, offset_fraction)
                except (ValueError, OSError) as error:
                    self.error_messages[path] = str(error)
        names = (path.relative_to(self._directory).as_posix() for path in crops)
        return dict(zip(("transmission", "reflection"), names, strict=True)), np.stack(list(crops.values()))

    def _crop_square(self, pixels: np.ndarray, offset_fraction: float) -> np.ndarray:
        crop_size = min(pixels.shape[:2])
        top, left = (round(offset_fraction * (length - crop_size)) for length in pixels.shape[:2])
        return resize_to_float_rgb(pixels[top : top + crop_size, left : left + crop_size], (self._size, self._size))
