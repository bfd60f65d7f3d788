"""Compiler options, and a disk cache of traced programs. It imports no Flax."""

import contextlib
import hashlib
import importlib.metadata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jax

from reflect_jax.storage.atomic import atomic_write

CONVOLUTION_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": ""}
"""Disables XLA's YNNPACK convolutions on a CPU. They are slightly slower forward and several times slower backward."""
_DIGEST_SIZE = hashlib.sha256().digest_size


def load_program(
    create_function: Callable[[], Callable[..., Any]], arguments: tuple[Any, ...], key: str, sources: Iterable[Path]
) -> Callable[..., Any]:
    """Returns the jitted function for the types of `arguments`, from JAX's compilation cache directory if possible.

    JAX's own cache skips compilation, but not tracing. On a hit in this one, `create_function` is not called either,
    so its imports are skipped too. The function must depend only on `key` and on the files in `sources`.
    """
    directory = jax.config.jax_compilation_cache_dir
    if not directory or "://" in directory or not jax.config.jax_enable_compilation_cache:
        return jax.jit(create_function(), compiler_options=CONVOLUTION_OPTIONS)
    path = Path(directory, f"reflect-jax-{_compute_cache_key(arguments, key, sources)}.program")
    if (content := _read_entry(path)) is None:
        content = bytes(jax.export.export(jax.jit(create_function()))(*arguments).serialize())
        # A read-only or full disk costs time, and must not fail the inference.
        with contextlib.suppress(OSError), atomic_write(path, overwrite=True) as file:
            file.write(hashlib.sha256(content).digest() + content)
    return jax.jit(jax.export.deserialize(bytearray(content)).call, compiler_options=CONVOLUTION_OPTIONS)


def _compute_cache_key(arguments: tuple[Any, ...], key: str, sources: Iterable[Path]) -> str:
    types = jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype.name), arguments)
    versions = jax.__version__, importlib.metadata.version("flax")
    tracing_options = jax.config.jax_enable_x64, jax.config.jax_default_matmul_precision
    digest = hashlib.sha256(repr((key, types, versions, tracing_options, jax.default_backend())).encode())
    for path in sorted(sources):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _read_entry(path: Path) -> bytes | None:
    """None if the entry is absent or fails its checksum."""
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    content = entry[_DIGEST_SIZE:]
    return content if hashlib.sha256(content).digest() == entry[:_DIGEST_SIZE] else None
