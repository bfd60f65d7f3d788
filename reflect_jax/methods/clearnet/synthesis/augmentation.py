"""Augmentations that belong to the ground truth, and that the network must therefore preserve."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from reflect_jax.imaging.filters import blur
from reflect_jax.imaging.sampling import OptionalUniform, RandomSampler
from reflect_jax.methods.clearnet.synthesis.color import (
    Image,
    Views,
    apply_gamma,
    compute_temperature_gains,
    scale_saturation,
)

TRANSPOSE_PROBABILITY = 0.1
FLIP_PROBABILITY = 0.5
CHANNEL_REVERSAL_PROBABILITY = 0.06
COLOR_JITTER_PROBABILITY = 0.5
JITTER_SATURATION_RANGE = (0.6, 1.25)
JITTER_GAMMA_RANGE = (0.8, 1.4)
JITTER_CHANNEL_DEVIATION = 0.1
JITTER_BRIGHTNESS_RANGE = (0.6, 1.1)

BLUR_PROBABILITY = 0.1
BLUR_SIGMA_RANGE = (0.4, 1.2)

DARKENING_GAMMA_RANGE = (1.1, 2)
DARKENING_GAIN_RANGE = (0.7, 1)

SHADOW_NOISE_STD = 0.4
SHADOW_SHAPE_SIGMA_RANGE = (0.7, 3)
SHADOW_THRESHOLD_RANGE = (-0.6, 0.6)  # In standard deviations of the occluder's brightness.
SHADOW_THRESHOLD_SLOPE = 12
HARD_SHADOW_PROBABILITY = 0.6
HARD_SHADOW_SIGMA = 0.5
SOFT_SHADOW_SIGMA_RANGE = (0.7, 8)
SHADOW_GAIN_RANGE = (0.35, 0.85)
SHADOW_TEMPERATURE_RANGE = (-0.15, 0.15)

BLACK_LEVEL = OptionalUniform(probability=0.35, low=0, high=0.13)
BLACK_LEVEL_CHANNEL_DEVIATION = 0.2

DESATURATION_PROBABILITY = 0.35
DESATURATION_GAMMA_RANGE = (0.5, 1)
DESATURATION_FACTOR_RANGE = (-0.3, 1.5)  # Clipped to [0, 1], so that both limits are frequent.


def augment_source(sampler: RandomSampler, images: Array) -> Array:
    """Applies one random transposition, flip and color jitter to all `images`, of shape (..., size, size, 3)."""
    images = sampler.select_with_probability(TRANSPOSE_PROBABILITY, images.swapaxes(-3, -2), images)
    images = sampler.select_with_probability(FLIP_PROBABILITY, images[..., ::-1, :], images)
    images = sampler.select_with_probability(CHANNEL_REVERSAL_PROBABILITY, images[..., ::-1], images)
    jittered = scale_saturation(images, sampler.uniform(*JITTER_SATURATION_RANGE)).clip(0, 1)
    jittered = apply_gamma(jittered, sampler.log_uniform(*JITTER_GAMMA_RANGE))
    jittered *= sampler.sample_channel_gains(JITTER_CHANNEL_DEVIATION)
    jittered *= sampler.uniform(*JITTER_BRIGHTNESS_RANGE)
    return sampler.select_with_probability(COLOR_JITTER_PROBABILITY, jittered.clip(0, 1), images)


def apply_random_blur(sampler: RandomSampler, image: Image) -> Image:
    return sampler.select_with_probability(BLUR_PROBABILITY, blur(image, sampler.uniform(*BLUR_SIGMA_RANGE)), image)


def darken_image(sampler: RandomSampler, image: Image) -> Image:
    """Lowers the brightness toward that of real pairs, which are darker than published photos."""
    return apply_gamma(image, sampler.uniform(*DARKENING_GAMMA_RANGE)) * sampler.uniform(*DARKENING_GAIN_RANGE)


def add_shadows(sampler: RandomSampler, image: Image, occluder: Image) -> Image:
    """Casts the bright regions of `occluder` as shadows. A shadow is multiplicative, and a reflection additive."""
    brightness = occluder.mean(-1, keepdims=True)
    field = (brightness - brightness.mean()) / (brightness.std() + 0.01)
    field += SHADOW_NOISE_STD * sampler.sample_smooth_noise(len(image), grid_size=4)
    field = blur(field, sampler.uniform(*SHADOW_SHAPE_SIGMA_RANGE)) + sampler.uniform(*SHADOW_THRESHOLD_RANGE)
    soft_sigma = sampler.log_uniform(*SOFT_SHADOW_SIGMA_RANGE)
    penumbra_sigma = sampler.select_with_probability(HARD_SHADOW_PROBABILITY, HARD_SHADOW_SIGMA, soft_sigma)
    mask = blur(jax.nn.sigmoid(SHADOW_THRESHOLD_SLOPE * field), penumbra_sigma)
    # Ambient light has another color temperature than direct light.
    gains = sampler.uniform(*SHADOW_GAIN_RANGE) * compute_temperature_gains(sampler.uniform(*SHADOW_TEMPERATURE_RANGE))
    return image * (1 - mask * (1 - gains))


def lift_black_level(sampler: RandomSampler, views: Views, is_enabled: Array) -> Views:
    """Simulates fog, flare and film, which raise the black level of a reflection-free photo."""
    black_level = sampler.sample_optional(BLACK_LEVEL) * sampler.sample_channel_gains(BLACK_LEVEL_CHANNEL_DEVIATION)
    return (views + jnp.where(is_enabled, black_level, 0) * (1 - views)).clip(0, 1)


def sample_desaturation(sampler: RandomSampler, is_enabled: Array) -> Callable[[Array], Array]:
    """Returns a random transform that desaturates and brightens. Its results resemble veiling glare."""
    is_applied = is_enabled & sampler.sample_bernoulli(DESATURATION_PROBABILITY)
    gamma = sampler.log_uniform(*DESATURATION_GAMMA_RANGE)
    saturation = sampler.uniform(*DESATURATION_FACTOR_RANGE).clip(0, 1)
    return lambda images: jnp.where(is_applied, apply_gamma(scale_saturation(images, saturation), gamma), images)
