"""Samples examples from the prepared records, and batches them for one host."""

import os
from collections.abc import Iterable
from typing import Any

import grain
import numpy as np
from ml_collections import ConfigDict

from data_pipelines.crops import sample_crops
from data_pipelines.sources import open_datasets

Example = dict[str, np.ndarray]
# grain's shuffle slows as a dataset shrinks, to 5 ms per sample of four records. So a small dataset is repeated.
MIN_EPOCH_LENGTH = 32


class Loader:
    """Batches whose examples depend only on the seed and their index in the run.

    An example holds three uint8 arrays of shape (2 views, size, size, 3), and two flags:

    - `transmission`: the layer behind the glass.
    - `reflection`: another image, the source of a synthetic reflection.
    - `blended`: the real photo through the glass where `captured` is set, and zeros elsewhere.
    - `stereo`: whether the second views are real. Otherwise they repeat the first.

    With `data.reflections` it also holds `unpaired`, one (size, size, 3) crop of a real photo through glass.
    """

    def __init__(
        self, config: ConfigDict, batch_size: int, seed: int, host_index: int = 0, host_count: int = 1
    ) -> None:
        self._config, self._batch_size, self._seed = config, batch_size, seed
        self._host_index, self._host_count = host_index, host_count
        self._splits = open_datasets(config)
        self.fingerprint = self._splits.fingerprint

    def training(self, start: int, stop: int) -> Iterable[Example]:
        """Returns this host's shard of the global batches numbered from `start` up to `stop`."""
        datasets = {
            kind: dataset.repeat(-(-MIN_EPOCH_LENGTH // len(dataset)))
            for kind, dataset in self._splits.training.items()
        }
        return self._create_batches(datasets, self._seed, start, stop)

    def validation(self, count: int) -> Iterable[Example]:
        """Returns `count` batches of validation records, which do not depend on the seed."""
        return self._create_batches(self._splits.validation, 0, 0, count)

    def _create_batches(
        self, datasets: dict[str, grain.MapDataset[Any]], seed: int, start: int, stop: int
    ) -> Iterable[Example]:
        shard_size = self._batch_size // self._host_count
        # The transmission (role 0) and the reflection (role 1) each have their own shuffle, renewed every epoch.
        streams = {
            (kind, role): dataset.shuffle(seed=(2 * seed + role) % 2**32).repeat()
            for kind, dataset in datasets.items()
            for role in (0, 1)
        }

        def load_example(local_index: int) -> Example:
            batch_index, shard_offset = divmod(local_index, shard_size)
            index = batch_index * self._batch_size + self._host_index * shard_size + shard_offset
            return self._sample_example(streams, index, np.random.default_rng([seed, index, 1]))

        thread_count = self._config.threads or os.cpu_count() or 1
        options = grain.ReadOptions(num_threads=thread_count, prefetch_buffer_size=max(2 * shard_size, thread_count))
        return (
            grain.MapDataset.range(start * shard_size, stop * shard_size)
            .map(load_example)
            .to_iter_dataset(options)
            .batch(shard_size)
        )

    def _sample_example(
        self, streams: dict[tuple[str, int], grain.MapDataset[Any]], index: int, rng: np.random.Generator
    ) -> Example:
        config, kinds = self._config, list(self._splits.training)
        single_view_kind = next(kind for kind in ("photos", "stereo", "pairs") if kind in kinds)
        stereo_draw, is_real = rng.random(), "pairs" in kinds and rng.random() < config.captured_share
        is_stereo = not is_real and "stereo" in kinds and stereo_draw < config.stereo_share

        def crop_images(jpegs: list[bytes], shift: float = 0) -> np.ndarray:
            return sample_crops(rng, jpegs, config.size, config.short_sides, shift)

        def sample_layer(role: int) -> np.ndarray:
            record = streams["stereo" if is_stereo else single_view_kind, role][index]
            jpegs = record["pictures"]
            if not is_stereo:
                return crop_images(jpegs[:1])[[0, 0]]
            first, second = rng.choice(len(jpegs), 2, replace=False)
            return crop_images([jpegs[first], jpegs[second]], record["shift"] * (second - first) / (len(jpegs) - 1))

        reflection = sample_layer(1)
        if is_real:
            crops = crop_images(streams["pairs", 0][index]["pictures"])
            transmission, blended, is_stereo = crops[[0, 0]], crops[[1, -1]], len(crops) == 3
        else:
            transmission, blended = sample_layer(0), np.zeros_like(reflection)
        layers = {"transmission": transmission, "reflection": reflection, "blended": blended}
        if "reflections" in kinds:
            layers["unpaired"] = crop_images(streams["reflections", 0][index]["pictures"])[0]
        return layers | {"captured": np.array(is_real), "stereo": np.array(is_stereo)}
