from unittest import mock

import jax
import numpy as np
import pytest

from reflect_jax.nn.compilation import load_program


@pytest.fixture
def cache_directory(tmp_path):
    with mock.patch.object(type(jax.config), "jax_compilation_cache_dir", str(tmp_path / "cache")):
        yield tmp_path / "cache"


@pytest.fixture
def count_traces(cache_directory, tmp_path):
    """Runs a cached program, checks its result, and returns how often it was traced."""
    source = tmp_path / "model.py"
    source.write_text("first")

    def run_program(key="key", size=3):
        create_function, values = mock.Mock(return_value=lambda x: 2 * x), np.arange(size, dtype=np.float32)
        np.testing.assert_array_equal(load_program(create_function, (values,), key, [source])(values), 2 * values)
        return create_function.call_count

    return run_program


def test_program_is_traced_again_only_for_new_key_shape_or_source(count_traces, tmp_path):
    assert [count_traces(), count_traces(), count_traces(key="new"), count_traces(size=4)] == [1, 0, 1, 1]
    (tmp_path / "model.py").write_text("second")
    assert [count_traces(), count_traces()] == [1, 0]


@pytest.mark.parametrize("length", [0, 20, -1])
def test_truncated_entry_is_replaced(count_traces, cache_directory, length):
    count_traces()
    [path] = cache_directory.glob("*.program")
    path.write_bytes(path.read_bytes()[:length])
    assert [count_traces(), count_traces()] == [1, 0]


def test_unwritable_cache_does_not_fail(count_traces, cache_directory):
    cache_directory.touch()
    assert [count_traces(), count_traces()] == [1, 1]
