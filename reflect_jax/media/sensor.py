"""The linear samples of a raw file: rendering them, and subtracting from them what was removed from the rendering."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import cv2
import numpy as np

from reflect_jax.imaging.pixels import convert_dtype
from reflect_jax.media.transfer import compute_highlight_retention, get_decoding_table, linear_to_srgb, split_rows

WHITE_LEVEL = 65535
XYZ_TO_SRGB = np.array([[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]])

_EXPOSURE_PERCENTILE = 99
_MAX_EXPOSURE = 8
_BAND_ROW_COUNT = 16
_EXPOSURE_SAMPLE_COUNT = 100_000
# The fractions of `WHITE_LEVEL` between which a sample becomes clipped. Demosaicing blurs the sensor's limit.
_CLIPPING_RANGE = (0.94, 0.99)

type DngTags = Mapping[int, tuple[int, bytes]]
"""Each tag's TIFF type and its value in little-endian order."""


@dataclass(frozen=True, eq=False)
class SensorImage:
    """A demosaiced raw image in display orientation, with its rendering and the tags that a DNG of it needs."""

    samples: np.ndarray
    """uint16 (height, width, 3) linear camera RGB, before white balance, from black at 0 to `WHITE_LEVEL`."""
    rendering: np.ndarray
    """uint16 sRGB, from `render_samples`."""
    white_balance: np.ndarray
    """The multiplier of each channel. The smallest is 1."""
    rendering_matrix: np.ndarray
    """Maps white-balanced camera RGB to the rendering's linear sRGB. It includes the exposure."""
    orientation: int
    """The EXIF orientation that was applied to the sensor's rows and columns."""
    color_tags: DngTags
    geometry_tags: DngTags

    def apply_edit(self, edited: np.ndarray) -> np.ndarray:
        """Returns `samples` minus the linear intensity by which `edited` is darker than `rendering`.

        A pixel that the edit left unchanged is copied exactly. Colors outside sRGB are not clipped.
        """
        table = get_decoding_table(np.uint16)
        to_samples = WHITE_LEVEL * np.linalg.inv(self.rendering_matrix) / self.white_balance[:, None]
        result = np.empty_like(self.samples)

        def edit_band(rows: slice) -> None:
            original, target = cv2.LUT(self.rendering[rows], table), cv2.LUT(edited[rows], table)
            change = cv2.transform(cv2.subtract(target, original), to_samples)
            cv2.add(self.samples[rows], change, dst=result[rows], dtype=cv2.CV_16U)
            is_highlight = cv2.inRange(self.rendering[rows], (0, 0, 0), (WHITE_LEVEL - 1,) * 3) == 0
            if len(indices := np.flatnonzero(is_highlight)):
                pixels = (image.reshape(-1, 3).take(indices, 0) for image in (self.samples[rows], original, target))
                # NumPy reduces and broadcasts over channels several times faster when they are the first axis.
                planes = (np.array(values.T, np.float32, order="C") for values in pixels)
                result[rows].reshape(-1, 3)[indices] = self._edit_highlights(to_samples.astype(np.float32), *planes).T

        _process_bands(edit_band, len(result))
        return result

    def _edit_highlights(self, to_samples: np.ndarray, *values: np.ndarray) -> np.ndarray:
        """Edits pixels above the rendering's white. `values` are their samples, and their intensity before and after.

        All arrays are (3, pixel_count).
        The intensity above white stays if it belongs to the scene, and is removed if it belongs to the reflection.
        """
        samples, original, target = values
        retention = compute_highlight_retention(original.sum(axis=0), target.sum(axis=0))
        # A developer recognizes a clipped sample by its level, and renders it magenta once it is below that level.
        # So it either keeps its level, or is limited to neutral white before it is reduced.
        start, end = _CLIPPING_RANGE
        clipping = ((samples.max(axis=0) / WHITE_LEVEL - start) / (end - start)).clip(0, 1)
        retained = samples + (1 - clipping) * (to_samples @ (target - original))
        neutral = np.minimum(retained, (WHITE_LEVEL / self.white_balance[:, None]).astype(np.float32))
        retained += clipping * (retention < 1) * (neutral - retained)
        return np.rint(retention * retained + (1 - retention) * (to_samples @ target)).clip(0, WHITE_LEVEL)


def select_exposure(samples: np.ndarray, white_balance: np.ndarray, camera_to_srgb: np.ndarray) -> float:
    """The factor, from 1 to `_MAX_EXPOSURE`, that brings the brightest 1% of the pixels to white."""
    step = max(round((samples.size / 3 / _EXPOSURE_SAMPLE_COUNT) ** 0.5), 1)
    intensity = _convert_colors(np.ascontiguousarray(samples[::step, ::step]), white_balance, camera_to_srgb)
    level = np.percentile(intensity.max(axis=2), _EXPOSURE_PERCENTILE)
    return WHITE_LEVEL / max(float(level), WHITE_LEVEL / _MAX_EXPOSURE)


def render_samples(samples: np.ndarray, white_balance: np.ndarray, rendering_matrix: np.ndarray) -> np.ndarray:
    """uint16 sRGB with no tone curve but sRGB's, so that a reflection adds as in the networks' training data."""
    table = convert_dtype(linear_to_srgb(np.linspace(0, 1, WHITE_LEVEL + 1)), np.uint16)
    rendering = np.empty_like(samples)

    def render_band(rows: slice) -> None:
        cv2.LUT(_convert_colors(samples[rows], white_balance, rendering_matrix), table, dst=rendering[rows])

    _process_bands(render_band, len(samples))
    return rendering


def _process_bands(process: Callable[[slice], None], height: int) -> None:
    """Calls `process` in parallel on bands of rows that are small enough to stay in the CPU cache."""
    with ThreadPoolExecutor(max(min(cv2.getNumThreads(), 8), 1)) as executor:
        list(executor.map(process, split_rows(height, _BAND_ROW_COUNT)))


def _convert_colors(samples: np.ndarray, white_balance: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Both steps saturate at `WHITE_LEVEL`. The first thereby makes clipped highlights neutral."""
    return cv2.transform(cv2.transform(samples, np.diag(white_balance)), matrix)
