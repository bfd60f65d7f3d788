"""The stereo method at inference: edge detection, disparity, seed masks, edge regeneration and reconstruction."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import cv2
import jax
import numpy as np

from reflect_jax.imaging.correction import Correction
from reflect_jax.methods.interface import View
from reflect_jax.methods.stereo_wgan.clustering import compute_seed_masks
from reflect_jax.methods.stereo_wgan.edges import compute_gradient_magnitude, detect_strong_edges
from reflect_jax.methods.stereo_wgan.histogram import match_histogram
from reflect_jax.methods.stereo_wgan.networks import EdgeGenerator, Reconstructor
from reflect_jax.methods.stereo_wgan.parallax import compute_parallax_inputs
from reflect_jax.methods.stereo_wgan.rectification import DisparityMap, estimate_disparity
from reflect_jax.nn.compilation import CONVOLUTION_OPTIONS
from reflect_jax.storage.weights import Network

# The nearer layer is the transmission unless the farther layer's total edge magnitude is this many times larger.
NEAR_LAYER_BIAS = 10.0


class PipelineOutputs(NamedTuple):
    """The output of each stage. Masks are (height, width, 1), and images are (height, width, 3)."""

    edges: np.ndarray
    disparity: np.ndarray
    seeds: tuple[np.ndarray, np.ndarray]
    """The transmission's and the reflection's seed masks."""
    edge_image: np.ndarray
    transmission: np.ndarray


class StereoWganMethod:
    """Implements `methods.interface.Method`. The keyword arguments switch stages on and off for ablations."""

    network_names: ClassVar[tuple[str, ...]] = ("generator", "reconstructor")
    view_counts: ClassVar[range] = range(2, 3)
    inference_pixel_count = 256 * 256

    def __init__(
        self, networks: dict[str, Network], *, regenerate_edges: bool = True, match_histograms: bool = False
    ) -> None:
        generator, reconstructor = (networks[name] for name in self.network_names)
        self._generator = EdgeGenerator(**generator.module_kwargs), jax.device_put(generator.variables)
        self._reconstructor = Reconstructor(**reconstructor.module_kwargs), jax.device_put(reconstructor.variables)
        self._regenerate_edges, self._match_histograms = regenerate_edges, match_histograms
        self.size_multiple = 2 ** max(len(network.module_kwargs["widths"]) for network in (generator, reconstructor))

    def predict_correction(self, blended: np.ndarray, auxiliary_views: Sequence[View]) -> Correction:
        transmission = self._run_pipeline(blended, auxiliary_views[0]).transmission
        if self._match_histograms:
            transmission = np.asarray(_match_histogram_jit(transmission, blended))
        return Correction.from_prediction(transmission, blended)

    def compute_stages(self, blended: np.ndarray, auxiliary_views: Sequence[View]) -> dict[str, np.ndarray]:
        outputs = self._run_pipeline(blended, auxiliary_views[0])
        return {
            "edges": blended * outputs.edges,
            "disparity": _colorize_disparity(outputs.disparity, outputs.edges),
            "transmission_seeds": blended * outputs.seeds[0],
            "reflection_seeds": blended * outputs.seeds[1],
            "regenerated_edges": outputs.edge_image,
            "reconstructed": outputs.transmission,
            "histogram_matched": np.asarray(_match_histogram_jit(outputs.transmission, blended)),
        }

    def _run_pipeline(self, blended: np.ndarray, view: View) -> PipelineOutputs:
        disparity_map = estimate_disparity(blended, view)
        edges, magnitude, high_seeds, low_seeds = jax.device_get(_find_seeds(blended, disparity_map.disparity))
        keep_high = is_transmission_high_disparity(disparity_map, magnitude, high_seeds, low_seeds) != view.swap_layers
        seeds = (high_seeds, low_seeds) if keep_high else (low_seeds, high_seeds)
        parallax = None
        if any(module.uses_parallax for module, _ in (self._generator, self._reconstructor)):
            auxiliary, direction = disparity_map.auxiliary, disparity_map.direction
            parallax = _compute_parallax_inputs_jit(blended, auxiliary, disparity_map.disparity, seeds, direction)
        if self._regenerate_edges:
            edge_image, transmission_edges = _apply_unbatched(*self._generator, blended, edges, seeds, parallax)
            reflection_edges = edges - transmission_edges
        else:
            transmission_edges, reflection_edges = (seed.astype(np.float32) for seed in seeds)
            edge_image = blended * transmission_edges
        transmission = _apply_unbatched(*self._reconstructor, blended, transmission_edges, reflection_edges, parallax)
        return PipelineOutputs(edges, disparity_map.disparity, seeds, np.asarray(edge_image), np.asarray(transmission))


def is_transmission_high_disparity(
    disparity_map: DisparityMap, magnitude: np.ndarray, high_seeds: np.ndarray, low_seeds: np.ndarray
) -> bool:
    """Returns whether `high_seeds` belong to the transmission.

    The paper selects the nearer layer. Depth order is observable only if both absolute disparities have the same
    sign, which also gives the order of the views. Otherwise the layer with the larger total edge `magnitude` wins.
    """
    if not low_seeds.any() or not high_seeds.any():
        return bool(high_seeds.any())
    disparity, dominant_disparity = disparity_map.disparity, disparity_map.dominant_disparity
    bias = 1.0
    if dominant_disparity is not None:
        low, high = (np.median(disparity[mask]) + dominant_disparity for mask in (low_seeds, high_seeds))
        bias = NEAR_LAYER_BIAS if low >= 0 else 1 / NEAR_LAYER_BIAS if high <= 0 else 1.0
    return bool(bias * magnitude[high_seeds].sum() >= magnitude[low_seeds].sum())


@jax.jit
def _find_seeds(blended: jax.Array, disparity: jax.Array) -> tuple[jax.Array, ...]:
    """Returns the edge mask, the gradient magnitude, and the high-disparity and low-disparity seed masks."""
    edges = detect_strong_edges(blended)
    return edges, compute_gradient_magnitude(blended), *compute_seed_masks(disparity, edges)


@functools.partial(jax.jit, static_argnums=0, compiler_options=CONVOLUTION_OPTIONS)
def _apply_unbatched(model: Any, variables: Any, *inputs: Any) -> Any:
    outputs = model.apply(variables, *jax.tree.map(lambda x: x[None], inputs))
    return jax.tree.map(lambda x: x[0], outputs)


_match_histogram_jit = jax.jit(match_histogram)
_compute_parallax_inputs_jit = jax.jit(compute_parallax_inputs)


def _colorize_disparity(disparity: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Maps the disparity of the edges to the Turbo colormap, from blue for the lowest to red for the highest."""
    low, high = np.percentile(disparity[edges], (5, 95)) if edges.any() else (0, 0)
    levels = (255 * ((disparity - low + 1) / (high - low + 2)).clip(0, 1)).astype(np.uint8)
    return cv2.applyColorMap(levels, cv2.COLORMAP_TURBO)[..., ::-1] * edges / np.float32(255)
