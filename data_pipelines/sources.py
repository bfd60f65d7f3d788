"""Opens the source directories that a config names, and splits their records into training and validation."""

import logging
import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grain
from ml_collections import ConfigDict

from data_pipelines.builders import CapturedPairs, DirectoryBuilder, LightFields, Photos, StereoPairs
from data_pipelines.cache import DatasetCache

logger = logging.getLogger(__name__)

# For each config key: its builder, and the kind of dataset that its records join.
SOURCES: dict[str, tuple[type[DirectoryBuilder], str]] = {
    "photos": (Photos, "photos"),
    "pairs": (CapturedPairs, "pairs"),
    "stereo": (StereoPairs, "stereo"),
    "light_fields": (LightFields, "stereo"),
    "reflections": (Photos, "reflections"),
}


@dataclass
class DatasetSplits:
    """Records by kind: "photos", "pairs", "stereo" and "reflections". A kind with no source is absent."""

    training: dict[str, grain.MapDataset[Any]] = field(default_factory=dict)
    validation: dict[str, grain.MapDataset[Any]] = field(default_factory=dict)
    fingerprint: str = ""


def open_datasets(config: ConfigDict) -> DatasetSplits:
    """Opens the sources in `config`, which is `config.data` of a run, and prepares those that are not cached."""
    cache, splits = DatasetCache(config.cache), DatasetSplits()
    training_parts, validation_parts = defaultdict(list), defaultdict(list)
    for key, (builder_class, kind) in SOURCES.items():
        if "://" in config[key]:
            raise ValueError(f"data.{key} must be a local or mounted directory, not {config[key]}")
        for name in filter(None, config[key].split(os.pathsep)):
            directory = Path(name).expanduser()
            if not directory.is_dir():
                raise FileNotFoundError(f"data.{key}: {directory} is not a directory")
            options = {"mosaic": config.mosaic} if builder_class is LightFields else {}
            builder = builder_class(
                directory, data_dir=cache.directory, shorter_edge=max(config.short_sides), **options
            )
            records, validation_indices = cache.open_dataset(builder)
            training_indices = sorted(set(range(len(records))) - set(validation_indices))
            training_parts[kind].append(_select_records(records, training_indices))
            if validation_indices:
                validation_parts[kind].append(_select_records(records, validation_indices))
            splits.fingerprint += builder.builder_config.name
    if not training_parts.keys() - {"reflections"}:
        raise ValueError("no training data: set --config.data.photos, .pairs, .stereo or .light_fields")
    for kind, parts in training_parts.items():
        splits.training[kind] = grain.MapDataset.concatenate(parts)
        splits.validation[kind] = grain.MapDataset.concatenate(validation_parts[kind] or parts)
        count = sum(map(len, validation_parts[kind]))
        summary = f"{count} held out" if count else "too few distinct scenes to hold any out, so validation reuses them"
        logger.info("%s: %d records for training; %s.", kind.capitalize(), len(splits.training[kind]), summary)
    return splits


def _select_records(records: grain.MapDataset[Any], indices: list[int]) -> grain.MapDataset[Any]:
    return grain.MapDataset.source(indices).map(records.__getitem__)
