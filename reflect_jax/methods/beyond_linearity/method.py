"""RmNet at inference."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import numpy as np

from reflect_jax.imaging.correction import Correction
from reflect_jax.methods.beyond_linearity.rmnet import RmNet
from reflect_jax.methods.interface import View
from reflect_jax.nn.compilation import CONVOLUTION_OPTIONS
from reflect_jax.storage.weights import Network


class RmNetMethod:
    """See `methods.interface.Method`."""

    network_names: ClassVar[tuple[str, ...]] = ("rmnet",)
    view_counts: ClassVar[range] = range(1, 2)

    def __init__(self, networks: dict[str, Network]) -> None:
        self._model = RmNet(**networks["rmnet"].module_kwargs)
        self._variables = jax.device_put(networks["rmnet"].variables)
        # The shorter edge of a 4:3 image then equals the training size.
        self.inference_pixel_count = self._model.side**2 * 4 // 3
        self.size_multiple = 2 ** len(self._model.widths)

    def predict_correction(self, blended: np.ndarray, auxiliary_views: Sequence[View]) -> Correction:
        return Correction.from_prediction(self._predict_layers(blended, "transmission")["transmission"], blended)

    def compute_stages(self, blended: np.ndarray, auxiliary_views: Sequence[View]) -> dict[str, np.ndarray]:
        return self._predict_layers(blended, "reflection", "mask")

    def _predict_layers(self, blended: np.ndarray, *names: str) -> dict[str, np.ndarray]:
        outputs = predict_layers(self._model, self._variables, blended[None], names)
        return {name: np.asarray(outputs[name])[0] for name in names}


@functools.partial(jax.jit, static_argnums=(0, 3), compiler_options=CONVOLUTION_OPTIONS)
def predict_layers(model: RmNet, variables: Any, blended: jax.Array, output_names: tuple[str, ...]) -> Any:
    return model.apply(variables, blended, output_names)
