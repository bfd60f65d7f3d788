"""ClearNet at inference: the network for one view, and the motion separation for several."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

import cv2
import numpy as np

from reflect_jax.imaging import device
from reflect_jax.imaging.correction import Correction, apply_correction
from reflect_jax.methods.clearnet.device_pipeline import DevicePipeline
from reflect_jax.methods.clearnet.predictor import ClearNetPredictor
from reflect_jax.methods.clearnet.resolution import SIZE_MULTIPLE
from reflect_jax.methods.interface import MAX_VIEWS, DeviceOutput, View
from reflect_jax.storage.weights import Network

# The motion separation benefits from a higher resolution than a small network runs at.
SEPARATION_PIXEL_COUNT = 384 * 288


class ClearNetMethod:
    """See `methods.interface.Method` and `DeviceMethod`."""

    network_names: ClassVar[tuple[str, ...]] = ("clearnet",)
    view_counts: ClassVar[range] = range(1, MAX_VIEWS + 1)
    size_multiple = SIZE_MULTIPLE

    def __init__(self, networks: dict[str, Network]) -> None:
        self.predictor = ClearNetPredictor(networks["clearnet"])
        self.inference_pixel_count = max(self.predictor.pixel_count, SEPARATION_PIXEL_COUNT)
        self._device_pipeline = DevicePipeline(self.predictor)

    def correct_on_device(self, pixels: np.ndarray, strength: float) -> DeviceOutput | None:
        return self._device_pipeline.correct_pixels(pixels, strength) if device.has_accelerator() else None

    def predict_correction(self, blended: np.ndarray, auxiliary_views: Sequence[View]) -> Correction:
        return self._run_pipeline(blended, auxiliary_views)[0]

    def compute_stages(self, blended: np.ndarray, auxiliary_views: Sequence[View]) -> dict[str, np.ndarray]:
        correction, stages = self._run_pipeline(blended, auxiliary_views)
        maps = {"gain": correction.gain, "offset": correction.offset}
        return {name: 0.5 + cv2.resize(values, blended.shape[1::-1]) for name, values in maps.items()} | stages

    def _run_pipeline(self, blended: np.ndarray, views: Sequence[View]) -> tuple[Correction, dict[str, np.ndarray]]:
        """Returns the correction, and the intermediate images of the motion separation."""
        if not views:
            return self.predictor.predict_correction(blended), {}
        # SciPy takes 0.2 s to import, which a single view does not need.
        from reflect_jax.methods.clearnet.separation import compositing, confidence, separate

        with ThreadPoolExecutor(1) as executor:
            motions = executor.submit(separate.estimate_all_motions, blended, views)
            one_view = self.predictor.predict_correction(blended)
            multi_view = self.predictor.predict_transmission(blended, views)
        predictions = separate.Predictions(apply_correction(blended, one_view), multi_view)
        separation = separate.separate_layers(
            blended, predictions, views, motions.result(), self.predictor.predict_transmission
        )
        if views[0].swap_layers:
            # The one-view result keeps the layer that the user rejected, so it is no fallback.
            weights, note = np.ones_like(blended[..., :1]), None
        else:
            weights, note = confidence.estimate_confidence(blended, predictions.one_view, separation)
        stages = {"network": multi_view, "by_motion": separation.transmission, "confidence": weights.repeat(3, 2)}
        if not weights.any():
            return one_view._replace(note=note), stages
        correction = compositing.create_correction(blended, one_view, separation, weights, views)
        return correction._replace(note=note, reflection_probability=one_view.reflection_probability), stages
