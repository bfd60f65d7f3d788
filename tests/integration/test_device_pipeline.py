"""The accelerator's path for one view, run on JAX's CPU device."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import reflect_jax
from reflect_jax import samples
from reflect_jax.imaging import device
from reflect_jax.imaging.correction import Correction, apply_correction
from reflect_jax.imaging.resizing import resize_to_float_rgb
from reflect_jax.media.reading import load_photo
from reflect_jax.methods.batching import DynamicBatcher
from reflect_jax.methods.clearnet.device_pipeline import DevicePipeline
from reflect_jax.methods.interface import ACCELERATOR_BATCH_SIZE


@given(st.integers(0, 2**32 - 1), st.sampled_from([np.uint8, np.uint16]), st.floats(0, 2))
def test_device_steps_equal_host_steps(seed, dtype, strength):
    rng = np.random.default_rng(seed)
    pixels = rng.integers(0, np.iinfo(dtype).max, (37, 51, 3), dtype, endpoint=True)
    gain, offset = rng.normal(0, 0.2, (2, 12, 16, 3)).astype(np.float32)
    expected = apply_correction(pixels, Correction(gain, offset), strength)
    np.testing.assert_allclose(np.asarray(device.apply_maps(pixels, gain, offset, strength), int), expected, atol=1)
    expected = resize_to_float_rgb(pixels, (12, 16))
    np.testing.assert_allclose(device.downsample_to_float(pixels, (12, 16)), expected, atol=0.6 / 255)


def test_remove_on_device_equals_remove_on_host(monkeypatch):
    pixels = load_photo(samples.SAMPLE).pixels
    expected = reflect_jax.remove(pixels, strength=0.7)
    monkeypatch.setattr(device, "has_accelerator", lambda: True)
    with monkeypatch.context() as patch:
        patch.setattr("reflect_jax.removal.resize_to_float_rgb", None)
        patch.setattr("reflect_jax.result.apply_correction", None)
        result = reflect_jax.remove(pixels, strength=0.7)
    np.testing.assert_allclose(result.transmission.astype(int), expected.transmission, atol=2)
    assert result.transmission.flags.writeable and result.has_reflection
    np.testing.assert_array_equal(result.with_strength(0).transmission, pixels)
    assert reflect_jax.remove(np.dstack([pixels, pixels[..., 0]])).transmission.shape[2] == 4


def test_device_pipeline_pads_a_batch_and_keeps_its_order():
    class FakePredictor:
        def predict_maps(self, batch):
            assert len(batch) == ACCELERATOR_BATCH_SIZE
            return batch, -batch

    outputs = DevicePipeline(FakePredictor())._predict_batch([np.ones(2), np.full(2, 3.0)])
    np.testing.assert_array_equal(outputs, [[[1, 1], [-1, -1]], [[3, 3], [-3, -3]]])


def test_batcher_groups_waiting_calls_by_key_and_isolates_errors():
    batches, has_started, may_finish = [], threading.Event(), threading.Event()

    def process_batch(items):
        has_started.set()
        may_finish.wait(10)
        batches.append(sorted(items))
        return [10 // item for item in items]

    batcher = DynamicBatcher(process_batch, max_batch_size=2)
    with ThreadPoolExecutor(6) as executor:
        first = executor.submit(batcher.process_item, "first", 0)
        assert has_started.wait(10)
        futures = [executor.submit(batcher.process_item, item % 2, item) for item in (1, 2, 3, 4, 5)]
        while len(batcher._pending) < 6 and not may_finish.wait(0.001):
            pass
        may_finish.set()
    with pytest.raises(ZeroDivisionError):
        first.result()
    assert [future.result() for future in futures] == [10, 5, 3, 2, 2]
    assert [2, 4] in batches and sorted(map(len, batches)) == [1, 1, 2, 2]
    assert not batcher._pending
