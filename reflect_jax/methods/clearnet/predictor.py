"""ClearNet's network at inference. With a cached program, it imports no Flax and traces nothing."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from reflect_jax import nn
from reflect_jax.imaging import halos
from reflect_jax.imaging.correction import Correction, apply_correction
from reflect_jax.imaging.pixels import convert_dtype
from reflect_jax.imaging.resizing import resize, select_resolution_bucket
from reflect_jax.methods.clearnet.parallax import compute_parallax_features, merge_views
from reflect_jax.methods.clearnet.resolution import DEFAULT_PIXEL_COUNT, SIZE_MULTIPLE
from reflect_jax.methods.interface import View
from reflect_jax.nn.compilation import load_program
from reflect_jax.storage.weights import Network


class ClearNetPredictor:
    """Images are float32 sRGB in [0, 1]."""

    def __init__(self, network: Network) -> None:
        self.module_kwargs = network.module_kwargs
        self.pixel_count: int = network.module_kwargs.get("working_pixels", DEFAULT_PIXEL_COUNT)
        self._variables = jax.device_put(network.variables)
        self._programs: dict[tuple[int, ...], Callable[..., Any]] = {}

    def select_shape(self, image: np.ndarray) -> tuple[int, int]:
        """Returns the network's (height, width) for `image`."""
        return select_resolution_bucket(len(image), image.shape[1], self.pixel_count, SIZE_MULTIPLE)

    def predict_maps(self, *batches: jax.Array | np.ndarray) -> tuple[jax.Array, ...]:
        """Returns the gain, the offset and the reflection's probability, for images and optionally their composites."""
        arguments, key = (self._variables, *batches), (*batches[0].shape, len(batches))
        if key not in self._programs:
            sources = [path for file in (__file__, nn.__file__) for path in Path(file).parent.glob("*.py")]
            sources.append(Path(halos.__file__))
            self._programs[key] = load_program(self._create_function, arguments, repr(self.module_kwargs), sources)
        return self._programs[key](*arguments)

    def predict_correction(self, blended: np.ndarray, views: Sequence[View] = ()) -> Correction:
        """Returns the correction at the network's own resolution."""
        shape = self.select_shape(blended)
        resized = resize(blended, shape)
        inputs = [resized]
        if views:
            inputs.append(merge_views(convert_dtype(resized, np.uint8), [resize(view.pixels, shape) for view in views]))
        gain, offset, probability = (np.asarray(x)[0] for x in self.predict_maps(*(image[None] for image in inputs)))
        return Correction(gain, offset, reflection_probability=float(probability))

    def predict_transmission(self, blended: np.ndarray, views: Sequence[View] = ()) -> np.ndarray:
        return apply_correction(blended, self.predict_correction(blended, views))

    def _create_function(self) -> Callable[..., Any]:
        from reflect_jax.methods.clearnet.model import ClearNet

        model = ClearNet(**self.module_kwargs)

        def apply_model(
            variables: Any, blended: jax.Array, composites: jax.Array | None = None
        ) -> tuple[jax.Array, ...]:
            features = None if composites is None else compute_parallax_features(blended, composites)
            prediction: Any = model.apply(variables, blended, features)
            gain, offset, gate_logit = prediction.apply_gate(model.caution)
            return *halos.suppress_halos(blended, gain, offset), jax.nn.sigmoid(gate_logit)

        return apply_model
