"""Transfer of the detail above the inference resolution from the auxiliary views to the reference view."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from reflect_jax.imaging.correction import DETAIL_SCALE, Correction, DetailSource
from reflect_jax.imaging.flow import create_pixel_grid
from reflect_jax.imaging.pixels import get_dtype_max, to_rgb
from reflect_jax.imaging.resizing import resize

TILE_SIZE = 256
# A view with less than this fraction of the photo's resolution would blur the result.
MIN_RELATIVE_RESOLUTION = 0.7
# A smaller weight becomes zero, so that tiles can skip the view.
MIN_WEIGHT = 0.02
# The largest height or width that `cv2.remap` accepts.
MAX_REMAP_SIZE = 2**15 - 2


class _Layer(NamedTuple):
    """A `DetailSource`, with its maps combined for upsampling, and padded by `_pad_map`."""

    pixels: np.ndarray
    coordinates: Sequence[np.ndarray]
    """The x and the y in `pixels` of each point. OpenCV warps two planes ten times faster than two channels."""
    factors: np.ndarray
    """The multiplier of `pixels` in the detail."""


def render_detail(correction: Correction, blended: np.ndarray, shape: tuple[int, int]) -> Correction:
    """Replaces `correction.detail_sources` by `correction.detail` for a photo of `shape`.

    The reference view's own detail is attenuated by the sources' total weight. The result on `blended`, which is
    the photo at the inference resolution, does not change.
    """
    min_pixel_count = MIN_RELATIVE_RESOLUTION**2 * shape[0] * shape[1]
    sources = [
        source._replace(weight=source.weight * (source.weight >= MIN_WEIGHT))
        for source in correction.detail_sources
        if source.pixels.shape[0] * source.pixels.shape[1] >= min_pixel_count
        and max(source.pixels.shape) <= MAX_REMAP_SIZE
        and source.weight.max() >= MIN_WEIGHT
    ]
    if not sources or shape[0] <= len(blended) or shape[1] <= blended.shape[1]:
        return correction._replace(detail_sources=())
    detail = np.empty((*shape, 3), np.int16)
    layers = [_create_layer(source) for source in sources]
    baseline = _pad_map(np.sum([source.weight * source.contrast * source.aligned for source in sources], 0))

    def render_tile(origin: tuple[int, int]) -> None:
        _render_tile(detail[origin[0] :, origin[1] :][:TILE_SIZE, :TILE_SIZE], origin, shape, layers, baseline)

    with ThreadPoolExecutor(max(min(cv2.getNumThreads(), 8), 1)) as executor:
        list(executor.map(render_tile, product(*(range(0, size, TILE_SIZE) for size in shape))))
    gain_reduction = (1 + correction.gain) * sum(source.weight for source in sources)
    offset = correction.offset + gain_reduction * blended - resize(detail, blended.shape[:2]) / np.float32(DETAIL_SCALE)
    return correction._replace(gain=correction.gain - gain_reduction, offset=offset, detail=detail, detail_sources=())


def _create_layer(source: DetailSource) -> _Layer:
    flow, zoom = _pad_map(source.flow), np.divide(source.pixels.shape[1::-1], source.flow.shape[1::-1])
    points = (create_pixel_grid(flow) - 0.5 + flow) * zoom - 0.5
    factors = source.weight * source.contrast / get_dtype_max(source.pixels.dtype)
    return _Layer(source.pixels, cv2.split(points.astype(np.float32)), _pad_map(factors))


def _pad_map(values: np.ndarray) -> np.ndarray:
    """Replicates a border of one pixel, so that upsampling never extrapolates."""
    return np.pad(values, ((1, 1), (1, 1), (0, 0)), "edge")


def _render_tile(
    tile: np.ndarray, origin: tuple[int, int], shape: tuple[int, int], layers: Sequence[_Layer], baseline: np.ndarray
) -> None:
    """Writes the weighted sum of the aligned `layers`, minus `baseline`, into `tile` at the (y, x) `origin`."""
    scale = (np.array(baseline.shape[1::-1]) - 2) / shape[::-1]
    to_small = np.column_stack([np.diag(scale), (np.array(origin[::-1]) + 0.5) * scale + 0.5])

    def upsample_map(values: np.ndarray) -> np.ndarray:
        return cv2.warpAffine(values, to_small, tile.shape[1::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)

    total = np.zeros(tile.shape, np.float32)
    for layer in layers:
        if (factors := upsample_map(layer.factors)).max() > 0:
            x, y = map(upsample_map, layer.coordinates)
            warped = cv2.remap(layer.pixels, x, y, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)
            cv2.accumulateProduct(to_rgb(warped).astype(np.float32), factors, total)
    tile[:] = cv2.addWeighted(total, DETAIL_SCALE, upsample_map(baseline), -DETAIL_SCALE, 0, dtype=cv2.CV_16S)
