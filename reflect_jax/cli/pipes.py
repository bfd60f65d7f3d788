"""`-` as the photo or the output of `remove`: standard input and standard output."""

import sys
from pathlib import Path

from reflect_jax.cli.output_paths import Job, Schedule
from reflect_jax.errors import attribute_errors_to
from reflect_jax.media.formats import FORMATS, SIGNATURE_SIZE, detect_format, get_output_format, list_output_suffixes
from reflect_jax.result import Layer
from reflect_jax.storage.atomic import check_path_is_unused

STANDARD_STREAM = Path("-")


def schedule_pipe_job(photos: list[Path], output: str | None, layers: list[Layer], *, overwrite: bool) -> Schedule:
    """The single job of a command that has `-` as its photo or its output. Without `output`, it writes to `-`."""
    if len(photos) > 1 or photos[0].is_dir() or len(layers) > 1:
        raise ValueError("- takes one photo and writes one image, so no --reflection or --compare")
    path = Path(output or STANDARD_STREAM)
    if path != STANDARD_STREAM:
        get_output_format(path)
        if not overwrite:
            check_path_is_unused(path)
    elif sys.stdout.isatty():
        raise ValueError("standard output is a terminal; redirect it, or give -o FILE")
    return Schedule([Job(photos[0], {"transmission": path})])


def read_source(path: Path) -> Path | bytes:
    """The content of standard input for `-`, and otherwise `path`."""
    return sys.stdin.buffer.read() if path == STANDARD_STREAM else path


def select_stream_suffix(source: Path | bytes) -> str:
    """The suffix of the format for standard output, which is the default for a file from `source`."""
    if isinstance(source, Path):
        return list_output_suffixes(source)[0]
    with attribute_errors_to(STANDARD_STREAM):
        format_name = detect_format(source[:SIGNATURE_SIZE], STANDARD_STREAM)
    return next((suffix for suffix, name in FORMATS.items() if name == format_name), ".dng")
