"""Atomic file writes."""

import contextlib
import os
import stat
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def atomic_write(path: Path, *, overwrite: bool) -> Iterator[BinaryIO]:
    """Yields a temporary file that is renamed to `path` on success, and deleted on any exception.

    An existing file is replaced only if `overwrite` is set, and keeps its permissions.
    An `OSError` from writing names `path`, not the temporary file.
    """
    if not overwrite:
        check_path_is_unused(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with contextlib.ExitStack() as rollback:
            with temporary_path.open("x+b") as file:
                rollback.callback(temporary_path.unlink, missing_ok=True)
                if path.exists():
                    _copy_permissions(path, temporary_path)
                yield file
                file.flush()
                os.fsync(file.fileno())
            if not overwrite:
                # Reserves the name against a concurrent writer. A hard link would too, but FAT has none.
                path.touch(exist_ok=False)
                rollback.callback(path.unlink)
            temporary_path.replace(path)
            rollback.pop_all()
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(temporary_path)):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error


def check_path_is_unused(path: Path) -> None:
    """Raises `FileExistsError` if a file, directory or symbolic link exists at `path`."""
    if os.path.lexists(path):
        raise FileExistsError(f"{path} exists; to replace it, use --overwrite (overwrite=True in Python)")


def _copy_permissions(source: Path, target: Path) -> None:
    """Copies the mode, and the group and owner where the process may set them."""
    status = source.stat()
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.chown(target, -1, status.st_gid)
            os.chown(target, status.st_uid, -1)
    # Some network and FAT mounts reject every chmod, and give all files one mode.
    if target.stat().st_mode != status.st_mode:
        target.chmod(stat.S_IMODE(status.st_mode))
