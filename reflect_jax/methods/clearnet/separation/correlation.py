"""Coarse search for one layer's flow: a correlation volume over tiles, with semi-global aggregation."""

import cv2
import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from reflect_jax.imaging.flow import compute_gradients, dot_channels, gaussian_blur

# Both in pixels at half resolution.
TILE_SIZE = 20
SEARCH_RADIUS = 30
# Gradients well above this magnitude are normalized to 1, so a faint layer scores as high as a strong one.
GRADIENT_EPSILON = 0.005
# The score penalty per pixel of difference between the shifts of adjacent tiles.
SMOOTHNESS_PENALTY = 0.2


def correlate_tiles(source: np.ndarray, target: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    """Correlates the normalized gradients of each tile of `source` with those of `target`, inside `valid_mask`.

    Returns (rows, columns, dy, dx) scores, with the zero shift at the center. A perfect match scores 1.
    """
    valid_mask = cv2.erode(valid_mask[::2, ::2].astype(np.uint8), np.ones((5, 5), np.uint8))[..., None]

    def compute_spectra(image: np.ndarray, margin: int) -> np.ndarray:
        dx, dy = compute_gradients(cv2.pyrDown(image))
        magnitude = np.sqrt(gaussian_blur(dot_channels(dx, dx) + dot_channels(dy, dy), 1) + GRADIENT_EPSILON**2)
        directions = ((dx + 1j * dy) * (valid_mask / magnitude)).transpose(2, 0, 1)
        padded = np.pad(directions, [(0, 0), *((margin, margin + -size % TILE_SIZE) for size in valid_mask.shape[:2])])
        tiles = sliding_window_view(padded, (TILE_SIZE + 2 * margin,) * 2, (1, 2))[:, ::TILE_SIZE, ::TILE_SIZE]
        return scipy.fft.fft2(tiles, (TILE_SIZE + 2 * SEARCH_RADIUS,) * 2)

    sums = scipy.fft.ifft2((compute_spectra(source, 0).conj() * compute_spectra(target, SEARCH_RADIUS)).sum(0)).real
    return sums[..., : 2 * SEARCH_RADIUS + 1, : 2 * SEARCH_RADIUS + 1] / TILE_SIZE**2


def suppress_zero_shift(scores: np.ndarray) -> np.ndarray:
    """Clips the scores around the zero shift to 0, in place. Residue of the aligned layer would score there."""
    center = scores[..., SEARCH_RADIUS - 1 : SEARCH_RADIUS + 2, SEARCH_RADIUS - 1 : SEARCH_RADIUS + 2]
    np.minimum(center, 0, out=center)
    return scores


def select_flow(scores: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, float]:
    """Returns the smooth flow that maximizes `scores`, for an image of `shape`, and the sum of its scores."""
    aggregated = _aggregate_rows(_aggregate_rows(scores).swapaxes(0, 1)).swapaxes(0, 1)
    dy, dx = np.divmod(aggregated.reshape(*scores.shape[:2], -1).argmax(-1), 2 * SEARCH_RADIUS + 1)
    shifts = cv2.merge([cv2.medianBlur(2 * (index.astype(np.float32) - SEARCH_RADIUS), 3) for index in (dx, dy)])
    flow = cv2.resize(shifts, None, fx=2 * TILE_SIZE, fy=2 * TILE_SIZE)[: shape[0], : shape[1]]
    return flow, float(scores[*np.indices(dy.shape), dy, dx].sum())


def _aggregate_rows(scores: np.ndarray) -> np.ndarray:
    """Adds the max-sum messages from the tiles above and below to each shift's score."""
    total = scores.copy()
    for rows in (range(len(scores)), reversed(range(len(scores)))):
        message = np.zeros_like(scores[0])
        for row in rows:
            total[row] += message
            message = message + scores[row]
            for _ in range(2):
                dilated = np.stack([cv2.dilate(tile, np.ones((3, 3), np.uint8)) for tile in message])
                message = np.maximum(message, dilated - SMOOTHNESS_PENALTY)
    return total
