"""The full-resolution steps on an accelerator. On a CPU, `resizing` and `correction` are faster and compile nothing."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from reflect_jax.imaging.pixels import get_dtype_max

MAX_PIXEL_COUNT = 51_000_000
"""A larger photo is processed on the host, because its float32 copies would take gigabytes of device memory."""


def has_accelerator() -> bool:
    """Whether JAX's default device is a GPU or a TPU."""
    return jax.default_backend() != "cpu"


def is_supported(pixels: np.ndarray, shape: tuple[int, int]) -> bool:
    """Whether `pixels` is integer RGB within the size limit, and at least as large as the (height, width) `shape`."""
    is_integer_rgb = pixels.dtype.kind == "u" and pixels.shape[2:] == (3,)
    return is_integer_rgb and pixels.size <= 3 * MAX_PIXEL_COUNT and bool(np.all(pixels.shape[:2] >= np.array(shape)))


@functools.partial(jax.jit, static_argnums=1)
def downsample_to_float(pixels: jax.Array, shape: tuple[int, int]) -> jax.Array:
    """Averages the area under each pixel of the (height, width) `shape`. The result is float32 in [0, 1]."""

    def create_weights(output_size: int, input_size: int) -> jax.Array:
        scale = input_size / output_size
        covered = (scale * jnp.arange(output_size + 1)[:, None] - jnp.arange(input_size)).clip(0, 1)
        return jnp.diff(covered, axis=0) / scale

    row_weights, column_weights = map(create_weights, shape, pixels.shape)
    image = pixels.astype(jnp.float32) / get_dtype_max(pixels.dtype)
    return jnp.einsum("ay,yxc,bx->abc", row_weights, image, column_weights, precision="highest")


@jax.jit
def apply_maps(pixels: jax.Array, gain: jax.Array, offset: jax.Array, strength: float) -> jax.Array:
    """Gives the result of `correction.apply_correction`, to within one level."""
    white = get_dtype_max(pixels.dtype)
    gain, offset = (jax.image.resize(strength * x, pixels.shape, "linear") for x in (gain, white * offset))
    return jnp.rint(pixels * (1 + gain) + offset).clip(0, white).astype(pixels.dtype)
