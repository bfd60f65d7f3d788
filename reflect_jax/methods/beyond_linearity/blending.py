"""The three reflection kernels, and the blend of equation 2. Images are square, in [0, 1]."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from reflect_jax.imaging.filters import ImageBatch, blur
from reflect_jax.imaging.sampling import RandomSampler

REFLECTION_TYPES = {"focused": 2.34, "defocused": 5.13, "ghosting": 1.0}
"""The relative frequency of each reflection type in the paper."""
# The ranges are in pixels at this image size, and scale with the image.
REFERENCE_SIZE = 512
DEFOCUS_SIGMA_RANGE = (5, 10)
GHOST_SHIFT_RANGE = (20, 40)
GHOST_PRIMARY_WEIGHT_RANGE = (0.5, 1)


def blend(transmission: Array, reflection: Array, mask: Array) -> Array:
    """`mask` is the weight of the transmission in each pixel and channel."""
    return mask * transmission + (1 - mask) * reflection


def apply_defocus(reflection: Float[Array, "size size 3"], sigma: Array) -> Float[Array, "size size 3"]:
    """Applies a Gaussian kernel of width 2 * ceil(2 * sigma) + 1."""
    return blur(reflection, sigma, truncation_radius=jnp.ceil(2 * sigma))


def apply_ghosting(
    reflection: Float[Array, "size size 3"], primary_weight: Array, shift: Float[Array, " 2"]
) -> Float[Array, "size size 3"]:
    """Blends `reflection` with a copy shifted by `shift` (dy, dx), and resizes their overlap to the full frame."""
    scale = len(reflection) / (len(reflection) - shift)
    primary, ghost = (
        jax.image.scale_and_translate(reflection, reflection.shape, (0, 1), scale, -scale * origin, "linear")
        for origin in (shift, jnp.zeros(2))
    )
    return primary_weight * primary + (1 - primary_weight) * ghost


@jax.jit
def apply_kernels(
    reflections: ImageBatch, keys: Array, type_weights: Float[Array, " 3"]
) -> tuple[ImageBatch, Int[Array, " n"]]:
    """Samples a reflection type and its kernel for each image. Returns the filtered images and the type indices."""

    def apply_kernel(reflection: Array, key: Array) -> tuple[Array, Array]:
        sampler, scale = RandomSampler(key), len(reflection) / REFERENCE_SIZE
        type_index = jnp.argmax(sampler.uniform() * type_weights.sum() < jnp.cumsum(type_weights))
        shift = scale * jnp.floor(sampler.sample_vector(2, *GHOST_SHIFT_RANGE))
        defocused = apply_defocus(reflection, scale * sampler.uniform(*DEFOCUS_SIGMA_RANGE))
        ghosted = apply_ghosting(reflection, sampler.uniform(*GHOST_PRIMARY_WEIGHT_RANGE), shift)
        return jnp.stack([reflection, defocused, ghosted])[type_index], type_index

    return jax.vmap(apply_kernel)(reflections, keys)
