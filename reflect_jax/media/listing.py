"""Listing the photos in directories, and printing their names."""

import unicodedata
from collections.abc import Iterator
from pathlib import Path

from reflect_jax.media.formats import FORMATS, INPUT_SUFFIXES, get_unsupported_reason


def escape_control_characters(text: str) -> str:
    """Escapes the control characters and undecodable bytes in a file name. Unicode spaces are left as they are."""
    return "".join(
        character if character.isprintable() or unicodedata.category(character) == "Zs" else ascii(character)[1:-1]
        for character in text
    )


def list_photos(directory: Path, *, recursive: bool = False, with_raw: bool = False) -> list[Path]:
    """The files with a supported suffix, sorted. Hidden files and directories are excluded."""
    suffixes = INPUT_SUFFIXES if with_raw else FORMATS
    paths = _walk_files(directory, recursive)
    return [path for path in paths if path.suffix.lower() in suffixes and not get_unsupported_reason(path)]


def list_unsupported_files(directory: Path, *, recursive: bool = False) -> dict[Path, str]:
    """The images and videos that `list_photos` excludes, each with the reason. Sidecar files are ignored."""
    return {path: reason for path in _walk_files(directory, recursive) if (reason := get_unsupported_reason(path))}


def match_by_stem(directory: Path, *required: str, optional: str = "") -> dict[str, dict[str, Path]]:
    """Groups the photos in the subdirectories of `directory` by file stem: {stem: {subdirectory: path}}.

    A group may lack a required subdirectory's file; the caller decides whether that is an error.
    """
    groups: dict[str, dict[str, Path]] = {}
    for name in (*required, *([optional] if optional and (directory / optional).is_dir() else [])):
        if not (directory / name).is_dir():
            expected = " and ".join(f"{subdirectory}/" for subdirectory in required)
            raise ValueError(f"{directory}: has no {name}/ directory; it must contain {expected}")
        for path in list_photos(directory / name):
            existing = groups.setdefault(path.stem, {}).setdefault(name, path)
            if existing != path:
                raise ValueError(f"{existing} and {path.name} share a stem, so the matching file is ambiguous")
    return dict(sorted(groups.items()))


def _walk_files(directory: Path, recursive: bool) -> Iterator[Path]:
    for path in sorted(directory.iterdir()):
        if path.name.startswith("."):
            continue
        if not path.is_dir():
            yield path
        elif recursive and not path.is_symlink():
            yield from _walk_files(path, recursive)
