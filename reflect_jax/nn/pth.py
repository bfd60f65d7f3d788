"""Reads a PyTorch state dict without PyTorch, and without executing code from the file."""

import collections
import io
import pickle
import struct
import zipfile
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from reflect_jax.errors import FileError

_STORAGE_DTYPES = {"FloatStorage": "<f4", "DoubleStorage": "<f8", "HalfStorage": "<f2", "LongStorage": "<i8"}
_LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
MAX_BYTES = 2**31


class _TensorSpec(NamedTuple):
    key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _RestrictedUnpickler(pickle.Unpickler):
    """Resolves only the globals of dictionaries and tensors, and rejects all others."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.dtypes: dict[str, np.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda key, offset, shape, strides, *_: _TensorSpec(key, offset, shape, strides)
        if module in ("torch", "torch.cuda") and name in _STORAGE_DTYPES:
            return _STORAGE_DTYPES[name]
        raise pickle.UnpicklingError(f"it references {module}.{name}, but only plain tensors are read")

    def persistent_load(self, reference: Any) -> str:
        _, dtype, key, _device, _size, *view = reference
        if dtype not in _STORAGE_DTYPES.values() or any(view):
            raise pickle.UnpicklingError(f"storage {key} has an unsupported type")
        self.dtypes[key] = np.dtype(dtype)
        return key


def read_state_dict(path: Path) -> dict[str, np.ndarray]:
    """Reads the tensors of a `torch.save` file, in the zip format or the legacy format of the authors' checkpoints."""
    if path.stat().st_size > MAX_BYTES:
        raise FileError(path, f"exceeds the checkpoint size limit of {MAX_BYTES >> 30} GiB")
    data = io.BytesIO(path.read_bytes())
    try:
        tensors, storages = _read_zip_format(data) if data.getbuffer()[:2] == b"PK" else _read_legacy_format(data)
        return {name: _create_view(storages[tensor.key], tensor) for name, tensor in tensors.items()}
    except Exception as error:  # A corrupt pickle can raise any exception type.
        raise FileError(path, f"not a valid PyTorch state dict ({error})") from error


def _read_zip_format(data: IO[bytes]) -> tuple[Any, dict[str, np.ndarray]]:
    with zipfile.ZipFile(data) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
            raise ValueError(f"its uncompressed size exceeds {MAX_BYTES >> 30} GiB")
        root = archive.namelist()[0].partition("/")[0]
        unpickler = _RestrictedUnpickler(io.BytesIO(archive.read(f"{root}/data.pkl")))
        tensors = unpickler.load()
        return tensors, {
            key: np.frombuffer(archive.read(f"{root}/data/{key}"), dtype) for key, dtype in unpickler.dtypes.items()
        }


def _read_legacy_format(data: IO[bytes]) -> tuple[Any, dict[str, np.ndarray]]:
    """Reads five pickles (magic number, version, system, tensors, storage keys), then length-prefixed storages."""
    if _RestrictedUnpickler(data).load() != _LEGACY_MAGIC_NUMBER:
        raise ValueError("PyTorch's magic number is missing")
    for _ in range(2):
        _RestrictedUnpickler(data).load()
    unpickler, storages = _RestrictedUnpickler(data), {}
    tensors = unpickler.load()
    for key in _RestrictedUnpickler(data).load():
        (count,), dtype = struct.unpack("<q", data.read(8)), unpickler.dtypes[key]
        storages[key] = np.frombuffer(data.read(count * dtype.itemsize), dtype, count)
    return tensors, storages


def _create_view(storage: np.ndarray, tensor: _TensorSpec) -> np.ndarray:
    """Returns the tensor as a view. NumPy checks that it lies within `storage`."""
    byte_strides = [stride * storage.itemsize for stride in tensor.strides]
    view = np.ndarray(tensor.shape, storage.dtype, storage, tensor.offset * storage.itemsize, byte_strides)
    if view.size > storage.size:
        raise ValueError(f"a tensor has {view.size} elements, but its storage has {storage.size}")
    return view
