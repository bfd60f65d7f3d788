"""Operations on a workdir's paths, which are local or, with a prefix such as `gs://`, in a bucket."""

import os
from pathlib import Path

from etils import epath

from reflect_jax.storage.atomic import atomic_write


def resolve_path(path: str | os.PathLike[str]) -> epath.Path:
    """Returns a URL as it is, and a local path as an absolute one, which orbax requires."""
    if os.fspath(path).startswith("gs:/") and not is_remote(path):
        raise ValueError(f"{path}: pathlib.Path drops a slash of gs://; pass the URL as a string")
    return epath.Path(path if is_remote(path) else Path(path).expanduser().resolve())


def is_remote(path: str | os.PathLike[str]) -> bool:
    """Returns whether `path` is a URL."""
    return "://" in os.fspath(path)


def replace_file(path: epath.Path, content: bytes) -> None:
    """Writes `content` atomically. An object in a bucket is replaced only once its upload completes."""
    if is_remote(path):
        path.write_bytes(content)
    else:
        with atomic_write(Path(path), overwrite=True) as file:
            file.write(content)
