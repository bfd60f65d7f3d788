"""Synthesizes one stereo pair with a reflection from two scenes, on the device. Disparities are in pixels."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from reflect_jax.imaging.filters import displace
from reflect_jax.imaging.sampling import RandomSampler

DISPARITY_GAP_RANGE = (3, 14)
# The method requires disjoint disparity ranges, and a real stereo scene spans a range of its own.
STEREO_DISPARITY_MARGIN = 10
BACKGROUND_DISPARITY_RANGE = (0, 4)
SYNTHETIC_DISPARITY_STD_RANGE = (0, 1.2)


class Mixture(NamedTuple):
    """`blended` is the left view: the sum of the two layers, quantized to 8 bits (the paper's equation 1)."""

    blended: Float[Array, "size size 3"]
    second: Float[Array, "size size 3"]
    transmission: Float[Array, "size size 3"]
    reflection: Float[Array, "size size 3"]


def mix_layers(
    crops: dict[str, Array], key: Array, reflection_weights: tuple[float, float], converged: bool = True
) -> Mixture:
    """Adds the two scenes of one element of a `Loader` batch. The transmission is the nearer layer.

    Args:
        reflection_weights: the range of the reflection's weight. The two weights sum to one.
        converged: whether zero disparity lies between the layers, as after rectification, or behind both.
    """
    sampler = RandomSampler(key)

    def shift_second_view(views: Array, disparity: Array) -> Array:
        # A single photo has no disparity of its own, so it gets a smooth random field.
        field = sampler.sample_smooth_noise(views.shape[1], grid_size=3)[..., 0]
        field = jnp.where(crops["stereo"], 0, field * sampler.uniform(*SYNTHETIC_DISPARITY_STD_RANGE))
        return jnp.stack([views[0], displace(views[1], 0, disparity + field)])

    weight = sampler.uniform(*reflection_weights)
    disparity_gap = sampler.uniform(*DISPARITY_GAP_RANGE) + STEREO_DISPARITY_MARGIN * crops["stereo"]
    if converged:
        reflection_disparity = -disparity_gap * sampler.uniform()
    else:
        reflection_disparity = sampler.uniform(*BACKGROUND_DISPARITY_RANGE) + STEREO_DISPARITY_MARGIN
    transmission = (1 - weight) * shift_second_view(crops["transmission"] / 255, reflection_disparity + disparity_gap)
    reflection = weight * shift_second_view(crops["reflection"] / 255, reflection_disparity)
    blended, second = jnp.round(255 * (transmission + reflection)) / 255
    return Mixture(blended, second, transmission[0], reflection[0])
