"""Camera motion between the reference view and the auxiliary views. Distances are in pixels."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from reflect_jax.imaging.filters import displace
from reflect_jax.imaging.sampling import RandomSampler
from reflect_jax.methods.clearnet.synthesis.color import Image, Views
from reflect_jax.methods.interface import MAX_VIEWS

Flows = Float[Array, "auxiliary_views size size 2"]
"""(dy, dx) for each pixel."""

HORIZONTAL_MOTION_PROBABILITY = 0.6
DIRECTION_STD_RANGE = (0, 0.4)
# Camera positions of the auxiliary views, in baselines, if the reference view is the first or the middle frame.
ONE_SIDED_POSITIONS = (1, 0.5, 1.5, 2)
TWO_SIDED_POSITIONS = (1, -1, 0.5, -0.5)
SQRT_BASELINE_RANGE = (1.5, 6)
ZERO_BASELINE_PROBABILITY = 0.04
CAMERA_JITTER_PROBABILITY = 0.5
CAMERA_JITTER_STD = 3.5

PLANAR_TRANSMISSION_PROBABILITY = 0.4  # A framed print, or a distant scene.
TRANSMISSION_DISPARITY_STD_RANGE = (0, 0.2)
REFLECTION_DISPARITY_STD_RANGE = (0, 0.12)
MAX_TRANSMISSION_SHIFT = 8  # Per baseline. It keeps the transmission inside the crop.

FINE_DISPARITY_WEIGHT = 0.4
DISCONTINUITY_PROBABILITY = 0.6
DISCONTINUITY_THRESHOLD = 0.5
DISCONTINUITY_HEIGHT = 2.0


def sample_layer_flows(sampler: RandomSampler, size: int) -> tuple[Flows, Flows]:
    """Returns the flows of the transmission and the reflection, which share the jitter and differ by the parallax."""
    positions = _sample_camera_positions(sampler)
    baseline = sampler.uniform(*SQRT_BASELINE_RANGE) ** 2
    parallax = positions * sampler.select_with_probability(ZERO_BASELINE_PROBABILITY, 0, baseline)
    jitter_std = sampler.select_with_probability(CAMERA_JITTER_PROBABILITY, CAMERA_JITTER_STD, 0)
    jitter = jitter_std * sampler.normal(*positions.shape)
    transmission_disparity = _sample_disparity(sampler, size) * sampler.select_with_probability(
        PLANAR_TRANSMISSION_PROBABILITY, 0, sampler.uniform(*TRANSMISSION_DISPARITY_STD_RANGE)
    )
    reflection_disparity = _sample_disparity(sampler, size) * sampler.uniform(*REFLECTION_DISPARITY_STD_RANGE)
    # At offset 0 the transmission is static, and at offset 1 the reflection.
    offset = sampler.uniform() * jnp.minimum(MAX_TRANSMISSION_SHIFT / baseline, 1)
    return (
        jitter + parallax * (offset + transmission_disparity),
        jitter + parallax * (offset - 1 + reflection_disparity),
    )


def warp_views(image: Image, flows: Flows) -> Views:
    """Returns `image`, followed by its warp by each of `flows`."""
    return jnp.concatenate([image[None], jax.vmap(displace, (None, 0, 0))(image, flows[..., 0], flows[..., 1])])


def _sample_camera_positions(sampler: RandomSampler) -> Float[Array, "auxiliary_views 1 1 2"]:
    """Returns positions near a line through the reference camera, in baselines."""
    horizontal_angle, free_angle = jnp.pi * sampler.sample_bernoulli(0.5), sampler.uniform(0, 2 * jnp.pi)
    angle = sampler.select_with_probability(HORIZONTAL_MOTION_PROBABILITY, horizontal_angle, free_angle)
    deviations = sampler.uniform(*DIRECTION_STD_RANGE) * sampler.normal(MAX_VIEWS - 1, 1, 1, 2)
    distances = sampler.select_with_probability(0.5, jnp.array(ONE_SIDED_POSITIONS), jnp.array(TWO_SIDED_POSITIONS))
    return distances[:, None, None, None] * (jnp.stack([jnp.sin(angle), jnp.cos(angle)]) + deviations)


def _sample_disparity(sampler: RandomSampler, size: int) -> Float[Array, "size size 1"]:
    """Returns a smooth field of about unit variance, which may have depth discontinuities."""
    is_foreground = sampler.sample_smooth_noise(size, grid_size=6) > DISCONTINUITY_THRESHOLD
    steps = sampler.select_with_probability(DISCONTINUITY_PROBABILITY, DISCONTINUITY_HEIGHT * is_foreground, 0)
    coarse, fine = sampler.sample_smooth_noise(size, grid_size=2), sampler.sample_smooth_noise(size, grid_size=5)
    return coarse + FINE_DISPARITY_WEIGHT * fine + steps
