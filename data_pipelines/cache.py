"""The cache of prepared datasets."""

import contextlib
import io
import json
import logging
import shutil
from pathlib import Path
from typing import Any

import filelock
import grain
import platformdirs
import tensorflow_datasets as tfds
from etils import epath

from data_pipelines.builders import DirectoryBuilder
from data_pipelines.splits import select_validation_indices
from reflect_jax.storage.atomic import atomic_write

logger = logging.getLogger(__name__)

_SPLIT_FILE_NAME = "validation_indices.json"


class DatasetCache:
    """A local directory. A `location` such as `gs://bucket/data` is mirrored there, because reads are random access."""

    def __init__(self, location: str) -> None:
        self._remote_directory = epath.Path(location) if "://" in location else None
        is_default = not location or self._remote_directory is not None
        default_directory = platformdirs.user_cache_path("reflect-jax") / "data"
        self.directory = default_directory if is_default else Path(location).expanduser()

    def open_dataset(self, builder: DirectoryBuilder) -> tuple[grain.MapDataset[Any], list[int]]:
        """Prepares the dataset unless it is cached. Returns its records, and the indices of those for validation."""
        self.directory.mkdir(parents=True, exist_ok=True)
        tfds.disable_progress_bar()
        local_path = Path(builder.data_dir)
        remote_path = self._remote_directory and self._remote_directory / local_path.relative_to(self.directory)
        # Of the processes that share the directory, only the first prepares the dataset.
        with filelock.FileLock(self.directory / f"{builder.builder_config.name}.lock"):
            is_uploaded = remote_path is not None and (remote_path / _SPLIT_FILE_NAME).exists()
            if remote_path is not None and is_uploaded and not builder.is_prepared():
                _download_dataset(remote_path, local_path)
            if not builder.is_prepared():
                logger.info("Preparing %s.", builder.source_directory)
                with contextlib.redirect_stdout(io.StringIO()):
                    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
            records = tfds.builder_from_directory(builder.data_dir).as_data_source("train")
            split_path = local_path / _SPLIT_FILE_NAME
            if not split_path.exists():
                indices = select_validation_indices(len(records), lambda index: records[index]["pictures"][0])
                with atomic_write(split_path, overwrite=True) as file:
                    file.write(json.dumps(indices).encode())
            if remote_path is not None and not is_uploaded:
                # The split file is uploaded last, and so marks a complete dataset.
                for path in sorted(local_path.iterdir(), key=lambda path: path == split_path):
                    _copy_file(epath.Path(path), remote_path / path.name)
        return grain.MapDataset.source(records), json.loads(split_path.read_text())


def _download_dataset(remote_path: epath.Path, local_path: Path) -> None:
    partial_path = local_path.with_name(f"partial_{local_path.name}")
    partial_path.mkdir(parents=True, exist_ok=True)
    for path in remote_path.iterdir():
        _copy_file(path, epath.Path(partial_path / path.name))
    partial_path.rename(local_path)


def _copy_file(source: epath.Path, target: epath.Path) -> None:
    with source.open("rb") as source_file, target.open("wb") as target_file:
        shutil.copyfileobj(source_file, target_file)
