"""Decides, before any work starts, which photos are processed and where each output goes."""

import importlib.util
import os
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from reflect_jax.cli.batch import FileRecord, Status
from reflect_jax.errors import FileError
from reflect_jax.media.formats import (
    INPUT_SUFFIXES,
    VIDEO_EXTRA_REASON,
    get_output_format,
    get_result_name,
    get_video_muxer,
    get_video_result_name,
    is_video,
)
from reflect_jax.media.listing import list_photos, list_unsupported_files
from reflect_jax.media.live_photos import find_paired_clip
from reflect_jax.media.reading import check_format, compute_fingerprint, is_raw_file, is_result, read_source_fingerprint
from reflect_jax.media.video_reading import read_video_header
from reflect_jax.media.writing import DNG_SOURCE_REASON
from reflect_jax.result import Layer, check_path_is_replaceable
from reflect_jax.storage.atomic import check_path_is_unused

_STEM_SUFFIXES: dict[Layer, str] = {"transmission": "", "reflection": "_reflection", "comparison": "_compare"}


@dataclass(frozen=True)
class Job:
    """One photo or video, and the files to write from it."""

    source: Path
    outputs: dict[Layer, Path]

    @property
    def writes_video(self) -> bool:
        return any(map(is_video, self.outputs.values()))


@dataclass
class Schedule:
    """The jobs to run, and a record for each input file that has none."""

    jobs: list[Job] = field(default_factory=list)
    records: list[FileRecord] = field(default_factory=list)

    def skip_file(self, source: Path, reason: str) -> None:
        self.records.append(FileRecord(source, Status.SKIPPED, reason=reason))


@dataclass(frozen=True)
class _Input:
    source: Path
    root_directory: Path | None
    """The directory argument in which `source` was found. None if `source` is itself an argument."""


def schedule_jobs(
    arguments: list[Path],
    output: str | None,
    layers: list[Layer],
    *,
    overwrite: bool,
    recursive: bool,
    as_photos: bool = False,
) -> Schedule:
    """No two jobs share an output, and none replaces another input or, without `overwrite`, any file.

    A video's result is a video, unless `output` names a photo or `as_photos` is set.
    """
    output_file, output_directory = _parse_output_option(arguments, output)
    schedule = Schedule()
    inputs = _collect_inputs(arguments, recursive, schedule)
    sources = {_normalize_path(item.source): item.source for item in inputs}
    writers: dict[str, Path] = {}
    for item in inputs:
        source, result_path = item.source, output_file or _get_result_path(item, output_directory, as_photos)
        outputs = {layer: _get_layer_path(result_path, layer) for layer in layers}
        try:
            # A missing or unreadable file fails here, before it reserves an output that another input needs.
            (read_video_header if is_video(source) else check_format)(source)
            if result_path.suffix.lower() == ".dng" and output_file and not is_raw_file(source):
                raise FileError(result_path, DNG_SOURCE_REASON)
            for path in outputs.values():
                if (writer := writers.get(_normalize_path(path))) is not None:
                    raise FileError(source, f"{path} is also the output of {writer}; choose another output with -o")
                if sources.get(_normalize_path(path), source) != source:
                    raise FileError(source, f"its output would replace {path}, an input of this batch")
                if overwrite:
                    check_path_is_replaceable(path)
            missing_outputs = outputs if overwrite else _select_missing_outputs(item, outputs)
        except (ValueError, OSError) as error:
            schedule.records.append(FileRecord.from_error(source, error))
            continue
        writers.update((_normalize_path(path), source) for path in outputs.values())
        if missing_outputs:
            schedule.jobs.append(Job(source, missing_outputs))
        else:
            schedule.skip_file(source, "already processed")
    return schedule


def _parse_output_option(arguments: list[Path], output: str | None) -> tuple[Path | None, Path | None]:
    """Returns `--output` as (file, None) or (None, directory)."""
    if output is None:
        return None, None
    path = Path(output)
    if path.is_dir() or output.endswith(("/", os.sep)) or not path.suffix:
        return None, path
    if len(arguments) == 1 and not arguments[0].is_dir():
        (get_video_muxer if is_video(arguments[0]) and is_video(path) else get_output_format)(path)
        return path, None
    if path.suffix.lower() in INPUT_SUFFIXES or is_video(path):
        raise FileError(path, "names one file; for a directory or several photos, give a directory")
    return None, path


def _collect_inputs(arguments: list[Path], recursive: bool, schedule: Schedule) -> list[_Input]:
    """Expands directories and removes duplicates. The excluded files of directories are recorded in `schedule`.

    In a directory, a Live Photo is one input: its clip is neither processed nor recorded.
    """
    inputs: dict[str, _Input] = {}
    excluded: dict[str, tuple[Path, str]] = {}
    for argument in arguments:
        try:
            if not argument.is_dir():
                inputs.setdefault(os.path.realpath(argument), _Input(argument, None))
                continue
            skip_reasons = list_unsupported_files(argument, recursive=recursive)
            photos = list_photos(argument, recursive=recursive, with_raw=True)
            videos = [path for path in skip_reasons if is_video(path)]
            skip_reasons = {path: reason for path, reason in skip_reasons.items() if not is_video(path)}
            paired_clips = set()
            for path in (*photos, *videos):
                if is_result(path):
                    skip_reasons[path] = "an output of reflect-jax; to process it, name the file"
                elif _normalize_path(path) in paired_clips:
                    continue
                elif is_video(path) and not importlib.util.find_spec("av"):
                    skip_reasons[path] = VIDEO_EXTRA_REASON
                else:
                    inputs.setdefault(os.path.realpath(path), _Input(path, argument))
                    if videos and (clip := find_paired_clip(path)):
                        paired_clips.add(_normalize_path(clip))
            excluded |= {os.path.realpath(path): (path, reason) for path, reason in skip_reasons.items()}
            if not photos and not videos:
                hint = "" if recursive else " (--recursive includes subdirectories)"
                raise FileError(argument, f"contains no JPEG, PNG, WebP, TIFF, HEIC, AVIF, JPEG XL or raw files{hint}")
        except (ValueError, OSError) as error:
            schedule.records.append(FileRecord.from_error(argument, error))
    for real_path, (path, reason) in excluded.items():
        if real_path not in inputs:
            schedule.skip_file(path, reason)
    return list(inputs.values())


def _get_result_path(item: _Input, output_directory: Path | None, as_photo: bool) -> Path:
    """Next to the source, or in `output_directory`, which mirrors the subdirectories of a directory argument."""
    directory = item.source.parent
    if output_directory is not None:
        directory = output_directory / directory.relative_to(item.root_directory or directory)
    return directory / (get_video_result_name if is_video(item.source) and not as_photo else get_result_name)(
        item.source
    )


def _get_layer_path(result_path: Path, layer: Layer) -> Path:
    """The reflection and the comparison are for viewing, so beside a DNG they are JPEG files."""
    path = result_path.with_stem(result_path.stem + _STEM_SUFFIXES[layer])
    return path.with_suffix(".jpg") if layer != "transmission" and path.suffix.lower() == ".dng" else path


def _select_missing_outputs(item: _Input, outputs: dict[Layer, Path]) -> dict[Layer, Path]:
    """Excludes the outputs that an earlier run wrote from the same source. Any other existing file is an error.

    Only a photo found in a directory can be complete: a user who names a photo again expects a new result.
    """
    missing_outputs, fingerprint = {}, None
    for layer, path in outputs.items():
        recorded_fingerprint = read_source_fingerprint(path)
        if recorded_fingerprint is not None:
            fingerprint = fingerprint or compute_fingerprint(item.source)
            if recorded_fingerprint != fingerprint:
                origin = "a different or since modified photo" if recorded_fingerprint else "an unrecorded source"
                raise FileError(item.source, f"{path} is the result of {origin}; move it, or choose another -o")
        if recorded_fingerprint is None or item.root_directory is None:
            check_path_is_unused(path)
            missing_outputs[layer] = path
    return missing_outputs


def _normalize_path(path: Path) -> str:
    """A key that is equal for any two paths that some file system resolves to one file."""
    return unicodedata.normalize("NFC", os.path.realpath(path)).casefold()
