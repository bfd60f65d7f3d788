"""The uploaded files and the pending downloads, in the app's temporary directory."""

import itertools
import re
import secrets
import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple


class StoredFile(NamedTuple):
    """A file in a directory of its own. `name` is what the user sees; only its suffix is part of `path`."""

    id: str
    name: str
    path: Path


class FileStore:
    """Files by unguessable ID. There is no listing, so other users of the computer cannot request them."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._files: dict[str, StoredFile] = {}

    def create_entry(self, name: str) -> StoredFile:
        """Creates the directory of a file that the caller then writes."""
        # No path separator or drive letter may reach an archive.
        name = re.sub(r"[/\\\x00-\x1f]|(?<=^.):", "_", name)
        file_id = secrets.token_hex(16)
        suffix = re.sub(r"[^\w.]", "", PurePosixPath(name).suffix)[:16]
        path = self._directory / file_id / f"file{suffix}"
        path.parent.mkdir(parents=True)
        self._files[file_id] = StoredFile(file_id, name, path)
        return self._files[file_id]

    def get(self, file_id: str) -> StoredFile:
        if file_id not in self._files:
            raise ValueError("the app no longer has this file; add it again")
        return self._files[file_id]

    def get_id(self, path: Path) -> str | None:
        """The ID of the stored file at `path`, if there is one."""
        return path.parent.name if path.parent.name in self._files else None

    def delete(self, file_id: str) -> None:
        """Deletes the file, and everything else in its directory."""
        if file := self._files.pop(file_id, None):
            shutil.rmtree(file.path.parent, ignore_errors=True)

    def move_to_archive(self, file_ids: Sequence[str], archive_name: str) -> StoredFile:
        """Replaces the files with one ZIP file. Names that collide, ignoring case, are numbered."""
        archive, used_names = self.create_entry(archive_name), set()
        with zipfile.ZipFile(archive.path, "w") as zip_file:
            for file in map(self.get, file_ids):
                original = PurePosixPath(file.name)
                numbered = (f"{original.stem} ({number}){original.suffix}" for number in itertools.count(2))
                name = next(n for n in itertools.chain([file.name], numbered) if n.casefold() not in used_names)
                used_names.add(name.casefold())
                zip_file.write(file.path, name)
                self.delete(file.id)
        return archive
