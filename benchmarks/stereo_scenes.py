"""Splits the stereo scenes into training and test sets, and synthesizes test pairs."""

from pathlib import Path

import jax
import numpy as np
from timing import get_data_directory

from data_pipelines.loader import Loader
from reflect_jax.imaging.pixels import convert_dtype
from reflect_jax.media.listing import match_by_stem
from reflect_jax.media.photo import Photo
from reflect_jax.media.writing import save_photo
from reflect_jax.methods.settings import base_config
from reflect_jax.methods.stereo_wgan.mixing import mix_layers
from reflect_jax.training.recipe import Batch

TEST_LIGHT_FIELDS = {"bedroom": "test", "lytro": "test"}
TEST_MIDDLEBURY = {0: "test_a", 4: "test_b"}  # Keyed by the index in sorted order, modulo 8.
PAIRS_PER_ORDER = 32


def split_scenes(directory: Path) -> Path:
    """Links the scenes into train/ and the test groups."""
    data = get_data_directory().resolve()
    links = {
        directory / TEST_LIGHT_FIELDS.get(scene.name, "train") / "light_fields" / scene.name: scene
        for scene in (data / "light_fields").iterdir()
    }
    for index, views in enumerate(match_by_stem(data / "stereo" / "middlebury", "left", "right").values()):
        group = directory / TEST_MIDDLEBURY.get(index % 8, "train") / "stereo"
        links |= {group / side / path.name: path for side, path in views.items()}
    for link, target in links.items():
        if not link.is_symlink():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)
    return directory


def write_test_sets(scenes: Path, directory: Path) -> dict[str, Path]:
    """Writes sets of 256x256 pairs with second views, mixed as in the paper, and returns their directories.

    `narrow` mixes light fields with flat Kodak photos, so the layers lie at different depths, as the paper
    assumes. `wide` mixes Middlebury scenes, whose disparity ranges overlap.
    """
    narrow = (
        _load_batch("light_fields", scenes / "test" / "light_fields"),
        _load_batch("photos", get_data_directory() / "clean"),
    )
    wide = _load_batch("stereo", scenes / "test_a" / "stereo"), _load_batch("stereo", scenes / "test_b" / "stereo")
    return {name: _write_pairs(batches, directory / name) for name, batches in (("narrow", narrow), ("wide", wide))}


def _load_batch(source_key: str, directory: Path) -> Batch:
    """Each directory is too small for a held-out split, so validation samples all scenes deterministically."""
    data = base_config("").data
    data[source_key], data.stereo_share, data.short_sides = str(directory), 1.0, (256, 320)
    return next(iter(Loader(data, PAIRS_PER_ORDER, seed=0).validation(1)))


def _write_pairs(batches: tuple[Batch, Batch], directory: Path) -> Path:
    """Each pair takes one layer from each batch, so no scene is mixed with itself."""
    for order, (transmission_batch, reflection_batch) in enumerate((batches, batches[::-1])):
        keys = jax.random.split(jax.random.key(order), PAIRS_PER_ORDER)
        mixtures = jax.vmap(mix_layers, (0, 0, None, None))(
            transmission_batch | {"reflection": reflection_batch["reflection"]}, keys, (0.3, 0.5), False
        )
        layers = {"blended": mixtures.blended, "second": mixtures.second, "transmission": mixtures.transmission}
        for name, images in layers.items():
            for index, image in enumerate(convert_dtype(np.asarray(images), np.uint8)):
                save_photo(Photo(image), directory / name / f"{order}_{index:02}.png", overwrite=True)
    return directory
