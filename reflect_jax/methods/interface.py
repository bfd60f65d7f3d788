"""The interface between a method and the code that calls it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol, runtime_checkable

import numpy as np

from reflect_jax.imaging.alignment import Alignment, estimate_checked_alignment
from reflect_jax.imaging.correction import Correction

if TYPE_CHECKING:
    from reflect_jax.storage.weights import Network

MAX_VIEWS = 5
"""The most views that a method receives. `views.align_views` selects them from any number."""
ACCELERATOR_BATCH_SIZE = 4


class View(NamedTuple):
    """An auxiliary view, as uint8 RGB at inference resolution, and its alignment to the reference view."""

    pixels: np.ndarray
    alignment: Alignment
    swap_layers: bool = False
    """Whether to invert the method's assignment of the layers to transmission and reflection."""
    full_pixels: np.ndarray | None = None
    """The view at its own resolution, in sRGB."""


def validate_view(reference: np.ndarray, pixels: np.ndarray, swap_layers: bool = False) -> View | str:
    """Aligns `pixels` to `reference`, both uint8 RGB of equal size. Returns the view, or the reason to reject it."""
    alignment = estimate_checked_alignment(reference, pixels)
    return alignment if isinstance(alignment, str) else View(pixels, alignment, swap_layers)


class Method(Protocol):
    """Predicts a correction at inference resolution. `METHOD_REGISTRY` lists the implementations."""

    network_names: ClassVar[tuple[str, ...]]
    """The networks that the method loads from a weight file."""
    view_counts: ClassVar[range]
    """The supported numbers of views, including the reference view."""
    inference_pixel_count: int
    size_multiple: int

    def __init__(self, networks: dict[str, "Network"]) -> None: ...

    def predict_correction(self, blended: np.ndarray, auxiliary_views: Sequence[View]) -> Correction:
        """`blended` is float32 RGB in [0, 1], with about `inference_pixel_count` pixels."""

    def compute_stages(self, blended: np.ndarray, auxiliary_views: Sequence[View]) -> dict[str, np.ndarray]:
        """Returns the intermediate images in pipeline order, as floats in about [0, 1] at inference resolution."""


class DeviceOutput(NamedTuple):
    blended: np.ndarray
    correction: Correction
    corrected: np.ndarray
    """`apply_correction` of the full-size pixels."""


@runtime_checkable
class DeviceMethod(Protocol):
    """A method that can process one view wholly on an accelerator."""

    def correct_on_device(self, pixels: np.ndarray, strength: float) -> DeviceOutput | None:
        """Returns None if there is no accelerator, or if the sRGB `pixels` need the host. It is thread-safe."""
