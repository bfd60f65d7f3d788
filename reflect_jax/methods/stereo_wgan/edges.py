"""Edge detection. An edge image is the input image multiplied by an edge mask."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from reflect_jax.imaging.filters import ImageBatch, rgb_to_gray, sobel

EDGE_THRESHOLD = 0.2
Mask = Bool[Array, "*batch h w 1"]


def compute_gradient_magnitude(images: ImageBatch) -> Float[Array, "*batch h w 1"]:
    """Applies the unnormalized 3x3 Sobel filter to the luma in [0, 1]. A step of 0.05 gives 0.2."""
    return jnp.hypot(*sobel(rgb_to_gray(images)))


def detect_strong_edges(images: ImageBatch) -> Mask:
    """Returns the mask of gradient magnitudes above the paper's threshold."""
    return compute_gradient_magnitude(images) > EDGE_THRESHOLD


def compute_target_masks(transmission: ImageBatch, reflection: ImageBatch) -> tuple[Mask, Mask]:
    """Assigns each edge of the sum to the layer with the larger gradient, if that exceeds `EDGE_THRESHOLD` too."""
    transmission_magnitude, reflection_magnitude = map(compute_gradient_magnitude, (transmission, reflection))
    edges = detect_strong_edges(transmission + reflection)
    edges &= jnp.maximum(transmission_magnitude, reflection_magnitude) > EDGE_THRESHOLD
    is_transmission = transmission_magnitude >= reflection_magnitude
    return edges & is_transmission, edges & ~is_transmission
