"""The exception and warning types that callers tell apart by class."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


class FileError(ValueError):
    """The file at `path` cannot be used. The message is `path: reason`."""

    def __init__(self, path: str | os.PathLike[str], reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = Path(path), reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


class SkippedViewWarning(UserWarning):
    """An auxiliary view was not used."""


class SkippedFileWarning(UserWarning):
    """An unreadable file in a directory was not used."""


class BundledWeightsWarning(UserWarning):
    """A bundled network ran in place of one that the user's weight file lacks."""


class DroppedMetadataWarning(UserWarning):
    """A saved file lacks metadata or auxiliary data that its source had."""


@contextlib.contextmanager
def attribute_errors_to(path: Path) -> Iterator[None]:
    """Re-raises a `ValueError` as a `FileError` for `path`, unless it already is one for any file."""
    try:
        yield
    except FileError:
        raise
    except ValueError as error:
        raise FileError(path, str(error)) from error
