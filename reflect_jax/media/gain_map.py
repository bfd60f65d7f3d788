"""An HDR gain map, and deriving it again after its SDR image was edited."""

import math
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from reflect_jax.imaging.pixels import convert_dtype, to_float
from reflect_jax.imaging.resizing import resize_to_float_rgb
from reflect_jax.media.blocks.gain_parameters import Channel, GainParameters, read_apple_headroom
from reflect_jax.media.metadata import Metadata
from reflect_jax.media.transfer import bt709_to_linear, compute_highlight_retention, srgb_to_linear

_CURVE_BIN_COUNT = 64
_CURVE_SIGMA = 1.5  # In bins.
_MIN_CURVE_WEIGHT = 1e-3


@dataclass(frozen=True, eq=False)
class GainMap:
    """The per-pixel ratio of a photo's HDR rendition to its SDR image, under ISO's convention, Apple's, or both."""

    levels: np.ndarray
    """uint8 or uint16, gray or RGB, of any size."""
    base: np.ndarray
    """The SDR pixels that the levels multiply."""
    parameters: GainParameters | None
    apple_xmp: bytes | None = None
    """The XMP packet of a map that Apple's convention describes."""
    alternate_color: Metadata = field(default_factory=Metadata)
    """The color description of the HDR rendition."""

    def apply_edit(self, edited: np.ndarray) -> "GainMap":
        """The map of the corrected HDR rendition, given the corrected SDR image. Unedited pixels keep their level.

        The HDR rendition is modeled as a global tone curve of the SDR image times a local gain. The corrected
        rendition is that curve of `edited`. It keeps its local gain where that belongs to the scene. Where a
        reflection dominated, such as a lamp that SDR clips, the local gain is interpolated from the surroundings.
        """
        shape = (len(self.levels), self.levels.shape[1])
        before, after = (resize_to_float_rgb(pixels, shape).mean(axis=2) for pixels in (self.base, edited))
        retention = compute_highlight_retention(srgb_to_linear(before), srgb_to_linear(after))
        levels = np.atleast_3d(to_float(self.levels))
        for channel in np.moveaxis(levels, 2, 0):
            curve = _fit_curve(before, channel, retention + _MIN_CURVE_WEIGHT)
            local_gain = _inpaint(channel - _evaluate_curve(curve, before), retention)
            channel[...] = _evaluate_curve(curve, after) + local_gain
        return replace(self, levels=convert_dtype(levels, self.levels.dtype).reshape(self.levels.shape), base=edited)

    def convert_to_iso(self) -> "GainMap | None":
        """The same map under ISO's convention alone. None if Apple's headroom is unknown, or the range is invalid."""
        if self.parameters:
            is_valid = all(channel.minimum <= channel.maximum for channel in self.parameters.channels)
            return replace(self, apple_xmp=None) if is_valid else None
        if not (headroom := read_apple_headroom(self.apple_xmp or b"")):
            return None
        stops = math.log2(headroom)
        log_gain = np.log2(1 + (headroom - 1) * bt709_to_linear(to_float(self.levels)))
        parameters = GainParameters((Channel(0, stops, 1, 0, 0),), 0, stops)
        return GainMap(convert_dtype(log_gain / stops, self.levels.dtype), self.base, parameters)


def _fit_curve(brightness: np.ndarray, levels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean level at each of `_CURVE_BIN_COUNT` brightnesses, smoothed."""
    bins = np.rint(brightness.ravel() * (_CURVE_BIN_COUNT - 1)).astype(np.intp)
    sums, counts = (np.bincount(bins, values.ravel(), _CURVE_BIN_COUNT) for values in (levels * weights, weights))
    indices = np.arange(_CURVE_BIN_COUNT)
    # The constant gives an empty range of brightness the overall mean.
    kernel = np.exp(-0.5 * ((indices[:, None] - indices) / _CURVE_SIGMA) ** 2) + 1e-12
    return kernel @ sums / (kernel @ counts)


def _evaluate_curve(curve: np.ndarray, brightness: np.ndarray) -> np.ndarray:
    return np.interp(brightness, np.linspace(0, 1, len(curve)), curve).astype(np.float32)


def _inpaint(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Push-pull interpolation: blends each value, by 1 minus its weight, with the weighted mean around it."""
    if values.size == 1:
        return values * weights
    coarse_weights = cv2.pyrDown(weights)
    coarse_values = cv2.pyrDown(values * weights) / np.maximum(coarse_weights, 1e-6)
    surroundings = cv2.resize(_inpaint(coarse_values, coarse_weights), values.shape[::-1])
    return weights * values + (1 - weights) * surroundings
