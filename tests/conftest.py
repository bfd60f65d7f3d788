import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from typer.testing import CliRunner

from reflect_jax import samples
from reflect_jax.cli.commands import app
from reflect_jax.media.reading import load_photo

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Keeps prepared data out of the user's cache, and lets all workers and subprocesses share compilations."""
    if not hasattr(config, "workerinput"):
        cache = tempfile.TemporaryDirectory()
        config.add_cleanup(cache.cleanup)
        os.environ["XDG_CACHE_HOME"] = cache.name
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(cache.name, "jax")))


def pytest_collection_modifyitems(items):
    """Starts the longest files first, so that no worker is left with one of them at the end."""
    longest_files = "test_training_runs", "test_recipes", "test_notebooks", "test_docs", "test_stored_formats"
    items.sort(key=lambda item: item.path.stem not in longest_files)


@pytest.fixture
def disable_compiler_optimizations():
    """Optimization takes most of the compile time, and tiny models do not need it."""
    import jax

    previous = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", previous)


@pytest.fixture(scope="session")
def data():
    """The external data that docs/benchmark_data.md describes."""
    directory = os.environ.get("REFLECT_JAX_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("REFLECT_JAX_DATA is not set")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def scene():
    """A small uint8 RGB photo with a reflection."""
    pixels = load_photo(samples.SAMPLE).pixels[::5, ::5].copy()
    pixels.flags.writeable = False
    return pixels


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs `reflect-jax` in an empty directory."""
    monkeypatch.chdir(tmp_path)
    return lambda *args: CliRunner().invoke(app, [str(arg) for arg in args], catch_exceptions=False)
