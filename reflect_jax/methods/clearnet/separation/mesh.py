"""Subpixel refinement of one layer's flow on a coarse mesh, with the other layer treated as noise."""

import functools

import cv2
import numpy as np
import scipy.linalg
import scipy.sparse

from reflect_jax.imaging.flow import (
    compute_gradients,
    compute_norm,
    compute_valid_mask,
    dot_channels,
    downsample_area,
    gaussian_blur,
    warp_replicate_border,
)

CELL_SIZE = 16
BAND_COUNT = 4
NOISE_STD = 0.004
SMOOTHNESS_WEIGHT = 60
# The Huber threshold, in pixels between adjacent cells. A larger difference may be a depth edge.
SMOOTHNESS_THRESHOLD = 0.3
MAX_STEP = 3


def refine_flow(
    source: np.ndarray, target: np.ndarray, flow: np.ndarray, base_flow: np.ndarray, step_count: int = 4
) -> np.ndarray:
    """Returns `base_flow` plus a smooth mesh, after Gauss-Newton steps from `flow`.

    Each band of a Laplacian pyramid is weighted by its inverse local residual, so a blurred layer can be tracked
    through a sharp one, and vice versa.
    """
    row_count, column_count = len(source) // CELL_SIZE, source.shape[1] // CELL_SIZE
    differences = create_gradient_matrix(row_count, column_count)
    jacobians = [compute_gradients(band) for band in _build_laplacian_pyramid(source)]
    tensors = [cv2.merge([dot_channels(x, x), dot_channels(x, y), dot_channels(y, y)]) for x, y in jacobians]
    mesh = downsample_area(flow - base_flow, CELL_SIZE).reshape(-1, 2)
    for _ in range(step_count):
        valid_mask = cv2.erode(compute_valid_mask(flow).astype(np.float32), np.ones((5, 5), np.uint8))[..., None]
        sums = np.zeros((len(mesh), 5))
        for level, residual in enumerate(_build_laplacian_pyramid(warp_replicate_border(target, flow) - source)):
            scale = 2**level
            variance = gaussian_blur(dot_channels(residual, residual), 1.5) + NOISE_STD**2
            weights = valid_mask[::scale, ::scale] / variance * (CELL_SIZE / scale) ** 2
            products = [weights * dot_channels(jacobian, residual) / scale for jacobian in jacobians[level]]
            terms = [tensors[level] * cv2.merge([weights / scale**2] * 3), *products]
            sums += np.dstack([downsample_area(term, CELL_SIZE // scale) for term in terms]).reshape(-1, 5)
        irls_weights = SMOOTHNESS_THRESHOLD / np.maximum(compute_norm(differences @ mesh), SMOOTHNESS_THRESHOLD)
        laplacian = differences.T @ (differences * (SMOOTHNESS_WEIGHT * irls_weights))
        step = _solve_banded(laplacian, sums[:, :3], -(sums[:, 3:] + laplacian @ mesh), column_count)
        mesh = (mesh + step.clip(-MAX_STEP, MAX_STEP)).astype(np.float32)
        flow = base_flow + cv2.resize(mesh.reshape(row_count, column_count, 2), flow.shape[1::-1])
    return flow


@functools.lru_cache(maxsize=8)
def create_gradient_matrix(height: int, width: int) -> scipy.sparse.csr_array:
    """Returns the matrix that maps a flattened image to its vertical and then its horizontal forward differences."""
    dy, dx = (scipy.sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(size - 1, size)) for size in (height, width))
    blocks = scipy.sparse.kron(dy, scipy.sparse.eye_array(width)), scipy.sparse.kron(scipy.sparse.eye_array(height), dx)
    matrix = scipy.sparse.vstack(blocks, "csr", np.float32)
    matrix.eliminate_zeros()
    return matrix


def _solve_banded(
    laplacian: scipy.sparse.sparray, tensors: np.ndarray, right_hand_side: np.ndarray, column_count: int
) -> np.ndarray:
    """Solves the normal equations for (cells, 2) steps. With dx and dy interleaved, the matrix is banded."""
    bands = np.zeros((2 * column_count + 1, 2 * len(tensors)))
    for offset in {0, 1, column_count}:
        diagonal = laplacian.diagonal(offset).repeat(2)
        bands[2 * offset, : len(diagonal)] = diagonal
    bands[0] += tensors[:, ::2].ravel() * 1.001 + 1e-2
    bands[1, ::2] = tensors[:, 1]
    return scipy.linalg.solveh_banded(bands, right_hand_side.ravel(), lower=True).reshape(-1, 2)


def _build_laplacian_pyramid(image: np.ndarray) -> list[np.ndarray]:
    """Returns `BAND_COUNT` bands, finest first."""
    bands = []
    for _ in range(BAND_COUNT):
        coarse = cv2.pyrDown(image)
        bands.append(image - cv2.pyrUp(coarse))
        image = coarse
    return bands
