"""Poisson reconstruction of an image from its gradients."""

import jax
import jax.numpy as jnp
import numpy as np

from reflect_jax.nn.layers import FeatureMap

# The screening term. It decays the solution over about 100 pixels, so that gradient errors do not accumulate.
DAMPING = 1e-4


def integrate_gradients(images: jax.Array, weights: jax.Array) -> FeatureMap:
    """Solves the screened Poisson equation for `weights` times the gradients of `images`, in the DCT basis.

    With an axis before the batch axis, the weighted gradients are summed along it.
    """
    dy = jnp.diff(images, axis=-3) * (weights[..., 1:, :, :] + weights[..., :-1, :, :]) / 2
    dx = jnp.diff(images, axis=-2) * (weights[..., 1:, :] + weights[..., :-1, :]) / 2
    dy, dx = (gradients.reshape(-1, *gradients.shape[-4:]).sum(0) for gradients in (dy, dx))
    negative_divergence = -jnp.diff(dy, axis=1, prepend=0, append=0) - jnp.diff(dx, axis=2, prepend=0, append=0)
    row_basis, row_eigenvalues = _compute_dct_basis(images.shape[-3])
    column_basis, column_eigenvalues = _compute_dct_basis(images.shape[-2])
    spectrum = jnp.einsum("ay,nyxc,bx->nabc", row_basis, negative_divergence, column_basis, precision="highest")
    spectrum /= row_eigenvalues[:, None, None] + column_eigenvalues[:, None] + DAMPING
    return jnp.einsum("ay,nabc,bx->nyxc", row_basis, spectrum, column_basis, precision="highest")


def _compute_dct_basis(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the orthonormal eigenvectors and the eigenvalues of the 1D Laplacian with Neumann boundaries."""
    angles = np.pi * np.arange(size) / size
    basis = np.cos(angles[:, None] * (np.arange(size) + 0.5))
    return basis / np.linalg.norm(basis, axis=1, keepdims=True), 2 - 2 * np.cos(angles)
