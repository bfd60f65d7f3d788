"""One view on an accelerator: only the photo goes to the device, and nothing returns before the full-size result."""

import jax
import jax.numpy as jnp
import numpy as np

from reflect_jax.imaging import device
from reflect_jax.imaging.correction import Correction
from reflect_jax.methods.batching import DynamicBatcher
from reflect_jax.methods.clearnet.predictor import ClearNetPredictor
from reflect_jax.methods.interface import ACCELERATOR_BATCH_SIZE, DeviceOutput


class DevicePipeline:
    """It may be called from several threads, whose photos then share the network's batches."""

    def __init__(self, predictor: ClearNetPredictor) -> None:
        self._predictor = predictor
        self._batcher = DynamicBatcher(self._predict_batch, ACCELERATOR_BATCH_SIZE)

    def correct_pixels(self, pixels: np.ndarray, strength: float) -> DeviceOutput | None:
        """Returns None for `pixels` that `device.is_supported` rejects."""
        shape = self._predictor.select_shape(pixels)
        if not device.is_supported(pixels, shape):
            return None
        photo = jax.device_put(pixels)
        blended = device.downsample_to_float(photo, shape)
        gain, offset, probability = self._batcher.process_item(shape, blended)
        corrected = device.apply_maps(photo, gain, offset, float(strength))
        blended, gain, offset, probability, corrected = jax.device_get((blended, gain, offset, probability, corrected))
        correction = Correction(gain, offset, reflection_probability=float(probability))
        # JAX's own host copy is read-only.
        return DeviceOutput(blended, correction, corrected.copy())

    def _predict_batch(self, images: list[jax.Array]) -> list[tuple[jax.Array, ...]]:
        # Each batch size is a compilation, so several images are padded to the largest.
        padding = images[:1] * (ACCELERATOR_BATCH_SIZE - len(images)) if len(images) > 1 else []
        return _unstack_batches(self._predictor.predict_maps(_stack_images(images + padding)))[: len(images)]


_stack_images = jax.jit(jnp.stack)


@jax.jit
def _unstack_batches(batches: tuple[jax.Array, ...]) -> list[tuple[jax.Array, ...]]:
    return list(zip(*batches, strict=True))
