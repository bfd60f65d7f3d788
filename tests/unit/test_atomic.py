import errno
import os
import stat
from pathlib import Path

import pytest

from reflect_jax.storage.atomic import atomic_write


def write_bytes(path, content, *, overwrite):
    with atomic_write(path, overwrite=overwrite) as file:
        file.write(content)


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_atomic_write_replaces_only_with_overwrite(tmp_path):
    path = tmp_path / "new" / "file"
    write_bytes(path, b"first", overwrite=False)
    with pytest.raises(FileExistsError, match="--overwrite"):
        write_bytes(path, b"second", overwrite=False)
    assert read_directory(path.parent) == {"file": b"first"}
    write_bytes(path, b"second", overwrite=True)
    assert read_directory(path.parent) == {"file": b"second"}


@pytest.mark.parametrize("error_type", [ValueError, OSError, KeyboardInterrupt])
def test_atomic_write_keeps_existing_file_on_exception(tmp_path, error_type):
    (tmp_path / "file").write_bytes(b"original")
    with pytest.raises(error_type, match=r"^injected$"), atomic_write(tmp_path / "file", overwrite=True) as file:
        file.write(b"incomplete")
        raise error_type("injected")
    assert read_directory(tmp_path) == {"file": b"original"}


def test_atomic_write_keeps_concurrent_writers_file(tmp_path):
    with pytest.raises(FileExistsError), atomic_write(tmp_path / "file", overwrite=False):
        (tmp_path / "file").write_bytes(b"concurrent")
    assert read_directory(tmp_path) == {"file": b"concurrent"}


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_atomic_write_preserves_mode(tmp_path, mode):
    path = tmp_path / "file"
    path.touch()
    path.chmod(mode)
    with atomic_write(path, overwrite=True) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == mode
        file.write(b"private")
    assert (stat.S_IMODE(path.stat().st_mode), path.read_bytes()) == (mode, b"private")


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(("operation", "code"), [("open", errno.EACCES), ("replace", errno.EIO)])
def test_atomic_write_failure_names_target_and_leaves_no_file(tmp_path, monkeypatch, operation, code, overwrite):
    def raise_error(self, *_):
        raise OSError(code, os.strerror(code), str(self))

    with monkeypatch.context() as patch, pytest.raises(OSError) as raised:
        patch.setattr(Path, operation, raise_error)
        write_bytes(tmp_path / "file", b"content", overwrite=overwrite)
    assert (raised.value.errno, raised.value.filename) == (code, str(tmp_path / "file"))
    assert read_directory(tmp_path) == {}


def test_atomic_write_full_disk_error_names_target(tmp_path):
    with pytest.raises(OSError, match=r"No space.*file'"), atomic_write(tmp_path / "file", overwrite=False):
        raise OSError(errno.ENOSPC, "No space left on device")
