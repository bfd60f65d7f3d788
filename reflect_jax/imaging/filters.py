"""Traceable JAX filters for images of shape (..., height, width, channels)."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

ImageBatch = Float[Array, "*batch h w c"]


def rgb_to_gray(images: ImageBatch) -> Float[Array, "*batch h w 1"]:
    """Returns the Rec. 601 luma."""
    return 0.299 * images[..., :1] + 0.587 * images[..., 1:2] + 0.114 * images[..., 2:3]


def sobel(images: ImageBatch, border: str | None = "edge") -> tuple[ImageBatch, ImageBatch]:
    """Returns the unnormalized 3x3 Sobel gradients along x and y. `border` is a `jnp.pad` mode, or None to crop."""
    padded = jnp.pad(images, [(0, 0)] * (images.ndim - 3) + [(1, 1), (1, 1), (0, 0)], border) if border else images
    dx, dy = padded[..., 2:, :] - padded[..., :-2, :], padded[..., 2:, :, :] - padded[..., :-2, :, :]
    return (
        dx[..., :-2, :, :] + 2 * dx[..., 1:-1, :, :] + dx[..., 2:, :, :],
        dy[..., :-2, :] + 2 * dy[..., 1:-1, :] + dy[..., 2:, :],
    )


def blur(
    images: ImageBatch,
    sigma: ArrayLike,
    dy: ArrayLike = 0.0,
    dx: ArrayLike = 0.0,
    truncation_radius: ArrayLike = jnp.inf,
    exponent: ArrayLike = 2,
) -> ImageBatch:
    """Applies a separable generalized Gaussian kernel, centered `dy` and `dx` pixels from each output pixel.

    The filter is two matrix products, so every parameter may be traced. An `exponent` of 2 gives a Gaussian.
    Larger values approach a box, like a defocus kernel.
    """

    def build_filter_matrix(size: int, shift: ArrayLike) -> Array:
        distances = jnp.arange(size)[:, None] + shift - jnp.arange(size)
        logits = -0.5 * jnp.abs(distances / sigma) ** exponent
        return jax.nn.softmax(logits, where=jnp.abs(distances) <= truncation_radius)

    height, width = images.shape[-3:-1]
    return jnp.einsum("ay,...yxc,bx->...abc", build_filter_matrix(height, dy), images, build_filter_matrix(width, dx))


def displace(image: Float[Array, "h w c"], dy: ArrayLike, dx: ArrayLike) -> Float[Array, "h w c"]:
    """Samples `image` bilinearly at (y + dy, x + dx), with a mirrored border."""
    rows, columns = jnp.mgrid[: image.shape[0], : image.shape[1]]
    coordinates = [rows + dy, columns + dx]
    return jax.vmap(lambda channel: jax.scipy.ndimage.map_coordinates(channel, coordinates, 1, "mirror"), 2, 2)(image)
