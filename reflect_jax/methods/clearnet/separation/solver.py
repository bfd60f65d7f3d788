"""Solves for the reflection, given the flows, by iteratively reweighted least squares (IRLS).

A view aligned to the transmission, minus the reference view, is `R(x + relative_flow(x)) - R(x)`: one linear equation
in the reflection R per pixel and view. Three priors determine the null space: R is near the network's prediction,
both layers have sparse gradients, and neither is negative.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, cg

from reflect_jax.imaging.flow import (
    compute_gradients,
    compute_norm,
    compute_valid_mask,
    create_pixel_grid,
    downsample_area,
    downsample_mask,
    gaussian_blur,
)
from reflect_jax.methods.clearnet.separation.mesh import create_gradient_matrix

# Layers add at a gamma of 2.2 in theory. Cameras' tone curves compress highlights, which lowers the best fit.
LINEARIZATION_GAMMA = 1.8
# The Huber threshold of a residual is NOISE_STD, in sRGB, plus the effect of a flow error of FLOW_STD pixels.
NOISE_STD = 0.01
FLOW_STD = 1.5
# The Cauchy scale of the local mean residual. Larger ones come from occlusions, moving objects and wrong flows.
# It grows with the downsampling factor, so that coarse levels do not reject a reflection that the prior lacks.
OUTLIER_SCALE = 0.04
# Shading that differs between views is fitted as a smooth offset, with this standard deviation in image heights.
SHADING_SIGMA = 0.09
PRIOR_WEIGHT = 3e-3
BOUND_WEIGHT = 2.0
# The IRLS weights of a gradient of GRADIENT_SCALE in the reflection and in the transmission.
GRADIENT_WEIGHTS = (0.065, 0.09)
GRADIENT_SCALE, MIN_GRADIENT = 0.02, 0.0035
# The weights fall with this power of the gradient. 1 is total variation; more assigns an edge wholly to one layer.
SPARSITY_EXPONENT = 1.25
# How far the transmission may exceed the median of the aligned views, in sRGB.
UPPER_BOUND_MARGIN = 0.04


class ViewConstraint(NamedTuple):
    """The equations of one auxiliary view."""

    aligned: np.ndarray
    """The view in sRGB, aligned to the reference view's transmission."""
    relative_flow: np.ndarray
    """From each pixel of `aligned` to the position of its reflection in the reference view."""
    visible_mask: np.ndarray
    """Where `aligned` shows the transmission."""
    valid_mask: np.ndarray
    """Where, in addition, the reference view shows the same reflection, and neither is clipped."""


def linearize(image: np.ndarray) -> np.ndarray:
    return cv2.pow(image.clip(1e-6), LINEARIZATION_GAMMA)


def delinearize(image: np.ndarray) -> np.ndarray:
    return cv2.pow(image.clip(1e-9), 1 / LINEARIZATION_GAMMA)


def solve_reflection(
    blended: np.ndarray,
    prediction: np.ndarray,
    constraints: Sequence[ViewConstraint],
    reflection: np.ndarray,
    schedule: Sequence[tuple[int, int]],
) -> np.ndarray:
    """Improves the linear `reflection`. `blended` and the predicted transmission are sRGB.

    Each item of `schedule` is one IRLS iteration: a downsampling factor and a number of conjugate-gradient steps.
    """
    levels = {factor: Level(blended, prediction, constraints, factor) for factor in dict(schedule)}
    for factor, step_count in schedule:
        update = levels[factor].compute_update(downsample_area(reflection, factor), step_count)
        reflection = reflection + cv2.resize(update, blended.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    return reflection


class Level:
    """The problem at one resolution. Images are linear, and residuals are weighted to count as sRGB differences."""

    def __init__(
        self, blended: np.ndarray, prediction: np.ndarray, constraints: Sequence[ViewConstraint], factor: int
    ) -> None:
        self.blended = downsample_area(linearize(blended), factor)
        self.prior = self.blended - downsample_area(linearize(prediction), factor)
        self.aligned = np.stack([downsample_area(linearize(view.aligned), factor) for view in constraints])
        flows = [downsample_area(view.relative_flow, factor) / factor for view in constraints]
        self.valid_mask = np.stack([downsample_mask(view.valid_mask, factor) for view in constraints])
        self.valid_mask &= np.stack([compute_valid_mask(flow) for flow in flows])
        self.shift_matrix = _create_shift_matrix(np.stack(flows))
        # The derivative of linear intensity with respect to sRGB.
        brightness = cv2.transform(self.blended, np.full((1, 3), 1 / 3))[..., None]
        self.slope = LINEARIZATION_GAMMA * (brightness + 0.02) ** (1 - 1 / LINEARIZATION_GAMMA)
        gradient = _compute_rms(cv2.merge(compute_gradients(self.blended))) / self.slope
        self.huber_threshold = NOISE_STD + FLOW_STD / factor * gradient
        self.outlier_scale = OUTLIER_SCALE * factor**0.5
        visible_masks = [downsample_mask(view.visible_mask, factor) for view in constraints]
        max_transmission = compute_upper_median(self.aligned, visible_masks) + UPPER_BOUND_MARGIN * self.slope
        self.min_reflection = (self.blended - max_transmission).clip(0)

    def compute_update(self, reflection: np.ndarray, step_count: int) -> np.ndarray:
        """Returns the change of `reflection` in one IRLS iteration."""
        shift, gradient = self.shift_matrix, create_gradient_matrix(*reflection.shape[:2])
        shift_adjoint, gradient_adjoint, incidence = shift.T, gradient.T, abs(gradient)
        residuals = self._compute_residuals(reflection)
        data_weights: np.ndarray = self._compute_weights(residuals).reshape(-1, 1)
        slope = self.slope.reshape(-1, 1)
        edge_slope = incidence @ slope / 2
        edges = [gradient @ layer.reshape(-1, 3) for layer in (reflection, self.blended - reflection)]
        magnitudes = (np.maximum(_compute_rms(edge) / edge_slope, MIN_GRADIENT) / GRADIENT_SCALE for edge in edges)
        reflection_weights, transmission_weights = (
            weight / (edge_slope**2 * magnitude**SPARSITY_EXPONENT)
            for weight, magnitude in zip(GRADIENT_WEIGHTS, magnitudes, strict=True)
        )
        violation = (np.minimum(np.maximum(reflection, self.min_reflection), self.blended) - reflection).reshape(-1, 3)
        prior_weights, bound_weights = PRIOR_WEIGHT / slope**2, (violation != 0) * (BOUND_WEIGHT / slope**2)
        right_hand_sides = (
            shift_adjoint @ (data_weights * residuals.reshape(-1, 3))
            + gradient_adjoint @ (transmission_weights * edges[1] - reflection_weights * edges[0])
            + bound_weights * violation
            + prior_weights * (self.prior - reflection).reshape(-1, 3)
        )
        data_weights, edge_weights = data_weights.ravel(), (reflection_weights + transmission_weights).ravel()
        # An approximate diagonal of the normal matrix, for the Jacobi preconditioner.
        diagonal = 1.5 * data_weights.reshape(len(residuals), -1).sum(0) + incidence.T @ edge_weights

        def solve_channel(right_hand_side: np.ndarray, pixel_weights: np.ndarray) -> np.ndarray:
            def apply_normal_matrix(x: np.ndarray) -> np.ndarray:
                data_term = shift_adjoint @ (data_weights * (shift @ x))
                return data_term + gradient_adjoint @ (edge_weights * (gradient @ x)) + pixel_weights * x

            system = LinearOperator((len(diagonal),) * 2, apply_normal_matrix, dtype=np.float32)
            preconditioner = scipy.sparse.diags_array(1 / (diagonal + pixel_weights))
            return cg(system, right_hand_side, maxiter=step_count, M=preconditioner)[0].reshape(reflection.shape[:2])

        return cv2.merge([*map(solve_channel, right_hand_sides.T.copy(), (prior_weights + bound_weights).T.copy())])

    def compute_errors(self, reflection: np.ndarray) -> np.ndarray:
        """Returns the (views, height, width, 1) magnitudes of the residuals, in sRGB."""
        return _compute_rms(self._compute_residuals(reflection)) / self.slope

    def _compute_residuals(self, reflection: np.ndarray) -> np.ndarray:
        """Returns each equation's residual, after fitting each view's exposure and shading."""
        residuals = self.aligned - self.blended
        residuals -= (self.shift_matrix @ reflection.reshape(-1, 3)).reshape(residuals.shape)
        cell_size = max(len(reflection) // 16, 1)

        def smooth_image(image: np.ndarray) -> np.ndarray:
            return gaussian_blur(downsample_area(image, cell_size), SHADING_SIGMA * len(image) / cell_size)

        for aligned, residual, weight in zip(self.aligned, residuals, self._compute_weights(residuals), strict=True):
            weight = cv2.merge([weight] * 3)
            weighted = weight * aligned
            gain = np.divide(cv2.sumElems(weighted * residual), np.add(cv2.sumElems(weighted * aligned), 1e-6))
            residual -= cv2.transform(aligned, np.diag(gain[:3]))
            residual -= cv2.resize(smooth_image(weight * residual) / (smooth_image(weight) + 1e-3), weight.shape[1::-1])
        return residuals

    def _compute_weights(self, residuals: np.ndarray) -> np.ndarray:
        errors = _compute_rms(residuals) / self.slope
        outlier_factors = 1 + np.stack([gaussian_blur(error, 2) / self.outlier_scale for error in errors]) ** 2
        huber_weights = NOISE_STD / self.slope**2 / np.maximum(errors, self.huber_threshold)
        return self.valid_mask * huber_weights / outlier_factors


def _compute_rms(colors: np.ndarray) -> np.ndarray:
    return compute_norm(colors) / colors.shape[-1] ** 0.5


def compute_upper_median(images: np.ndarray, masks: Sequence[np.ndarray]) -> np.ndarray:
    """Returns the upper median of the `images` inside their `masks`, and infinity where fewer than two are."""
    ranked = [np.full_like(images[0], np.inf)] * 3
    for image, mask in zip(images, masks, strict=True):
        remainder = np.where(mask, image, np.inf)
        for rank, smallest in enumerate(ranked):
            ranked[rank], remainder = np.minimum(smallest, remainder), np.maximum(smallest, remainder)
    return np.where(np.sum(masks, 0) > 3, ranked[2], ranked[1])


def _create_shift_matrix(flows: np.ndarray) -> scipy.sparse.csr_array:
    """Returns the matrix that maps a flattened image R to `R(x + flow(x)) - R(x)` for all `flows`, bilinearly."""
    view_count, height, width, _ = flows.shape
    points = (create_pixel_grid(flows[0]) + flows).reshape(-1, 2)
    x, y = points[:, 0].clip(0, width - 1.001), points[:, 1].clip(0, height - 1.001)
    corners = y.astype(np.int32) * width + x.astype(np.int32)
    x, y = x - np.floor(x), y - np.floor(y)
    own_indices = np.tile(np.arange(height * width, dtype=np.int32), view_count)
    columns = np.stack([corners, corners + 1, corners + width, corners + width + 1, own_indices], 1)
    weights = np.stack([(1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y, -np.ones_like(x)], 1)
    row_starts = np.arange(0, columns.size + 1, 5, dtype=np.int32)
    return scipy.sparse.csr_array((weights.ravel(), columns.ravel(), row_starts), (len(x), height * width))
