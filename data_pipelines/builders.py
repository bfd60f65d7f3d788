"""One tensorflow-datasets builder for each kind of source directory. None needs TensorFlow."""

import abc
import hashlib
import itertools
import logging
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tensorflow_datasets as tfds

from data_pipelines import light_fields
from reflect_jax.imaging.alignment import estimate_alignment
from reflect_jax.imaging.resizing import downsample_to_uint8_rgb, resize
from reflect_jax.media.listing import list_photos, match_by_stem
from reflect_jax.media.reading import load_photo

logger = logging.getLogger(__name__)

MIN_IMAGE_SIZE = 32
# Close to lossless, and several times faster to decode than PNG.
_JPEG_OPTIONS = [cv2.IMWRITE_JPEG_QUALITY, 98]
_JPEG_OPTIONS += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]


class DirectoryBuilder(tfds.core.GeneratorBasedBuilder):
    """Converts a directory into one record per scene: a `name`, JPEG images of one size in `pictures`, and a `shift`.

    The builder's config is named by a hash of the inputs' contents, so changed inputs get a new dataset.
    """

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, directory: Path, *, data_dir: Path, shorter_edge: int, mosaic: str = "") -> None:
        self.source_directory, self.shorter_edge, self.mosaic = directory, shorter_edge, mosaic
        self.scenes = self.find_scenes()
        digest = hashlib.sha256(repr((shorter_edge, mosaic)).encode())
        for path in itertools.chain.from_iterable(self.scenes.values()):
            digest.update(os.fsencode(path.relative_to(directory)) + _hash_content(path))
        config = tfds.core.BuilderConfig(name=digest.hexdigest()[:24])
        super().__init__(data_dir=data_dir, config=config, file_format="array_record")

    @abc.abstractmethod
    def find_scenes(self) -> dict[str, list[Path]]:
        """Returns each scene's files, by scene name."""

    def read_scene(self, paths: list[Path]) -> list[np.ndarray]:
        """Returns a scene's images at full resolution."""
        return [load_photo(path).pixels for path in paths]

    def measure_shift(self, images: list[np.ndarray]) -> float:
        """Returns the median horizontal flow from the first view to the last, in pixels."""
        return 0.0

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "name": tfds.features.Text(),
            "pictures": tfds.features.Sequence(tfds.features.Tensor(shape=(), dtype=np.bytes_)),
            "shift": np.float32,
        }
        return tfds.core.DatasetInfo(
            builder=self, description=self.__doc__, features=tfds.features.FeaturesDict(features)
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        return {"train": self._generate_examples()}

    def _generate_examples(self) -> Iterator[tuple[str, dict[str, Any]]]:
        names, record_count = list(self.scenes), 0
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as executor:
            # Chunks bound the number of finished records that wait in memory for the writer.
            for first in range(0, len(names), 64):
                for record in filter(None, executor.map(self._build_record, names[first : first + 64])):
                    record_count += 1
                    yield record["name"], record
        if not record_count:
            raise ValueError(f"{self.source_directory}: holds nothing usable for {self.name}")

    def _build_record(self, name: str) -> dict[str, Any] | None:
        try:
            images = self.read_scene(self.scenes[name])
            sizes = {image.shape[:2] for image in images}
            if len(sizes) > 1:
                raise ValueError(f"its images differ in size: {sorted(sizes)}")
            if min(sizes.pop()) < MIN_IMAGE_SIZE:
                raise ValueError(f"its shorter edge is under {MIN_IMAGE_SIZE} pixels")
        except (ValueError, OSError) as error:
            logger.warning("Skipped %r in %s: %s", name, self.source_directory, error)
            return None
        images = [downsample_to_uint8_rgb(image, self.shorter_edge) for image in images]
        return {
            "name": ascii(name)[1:-1],
            "pictures": [cv2.imencode(".jpg", image[..., ::-1], _JPEG_OPTIONS)[1].tobytes() for image in images],
            "shift": self.measure_shift(images),
        }

    def _match_files(self, *required: str, optional: str = "") -> dict[str, list[Path]]:
        scenes = {}
        for stem, files in match_by_stem(self.source_directory, *required, optional=optional).items():
            if missing := set(required) - set(files):
                logger.warning("Skipped %s: it has no matching file in %s/", next(iter(files.values())), min(missing))
            else:
                scenes[stem] = list(files.values())
        return scenes


class Photos(DirectoryBuilder):
    """Photos in a directory and its subdirectories. Each record holds one image."""

    def find_scenes(self) -> dict[str, list[Path]]:
        photos = list_photos(self.source_directory, recursive=True)
        return {path.relative_to(self.source_directory).as_posix(): [path] for path in photos}


class CapturedPairs(DirectoryBuilder):
    """Real pairs. Each record holds the transmission, the blended image and optionally a second view."""

    def find_scenes(self) -> dict[str, list[Path]]:
        return self._match_files("transmission", "blended", optional="second")


class StereoPairs(DirectoryBuilder):
    """Rectified views in left/ and right/. Each record holds the two."""

    def find_scenes(self) -> dict[str, list[Path]]:
        return self._match_files("left", "right")

    def measure_shift(self, images: list[np.ndarray]) -> float:
        first, last = (resize(image, (256, 384)) for image in (images[0], images[-1]))
        return float(np.median(estimate_alignment(first, last).flow[..., 0])) * images[0].shape[1] / 384


class LightFields(StereoPairs):
    """Light fields, each a subdirectory of views or one mosaic. Each record holds the middle row of views."""

    def find_scenes(self) -> dict[str, list[Path]]:
        scenes = {path.name: [path] for path in list_photos(self.source_directory)}
        if scenes:
            light_fields.parse_mosaic(self.mosaic)
        for path in sorted(self.source_directory.iterdir()):
            if path.is_dir() and not path.name.startswith("."):
                scenes[path.name] = light_fields.select_middle_row(list_photos(path))
        return scenes

    def read_scene(self, paths: list[Path]) -> list[np.ndarray]:
        images = super().read_scene(paths)
        if paths and paths[0].parent == self.source_directory:
            return light_fields.split_mosaic(images[0], self.mosaic)
        if len(images) < 2:
            raise ValueError("a light field needs at least two numbered views")
        return images


def _hash_content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return b"unreadable"  # `_build_record` reports and skips the file.
