"""Converts an sRGB image to the linear intensity that glass reflects."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array

from reflect_jax.imaging.filters import blur
from reflect_jax.imaging.pixels import GAMMA
from reflect_jax.imaging.sampling import OptionalUniform, RandomSampler
from reflect_jax.methods.clearnet.synthesis.color import Image, apply_gamma, compute_temperature_gains

DECODING_GAMMA = OptionalUniform(probability=0.4, low=GAMMA, high=4.5, default=GAMMA)
HIGHLIGHT_THRESHOLD = 0.85
HIGHLIGHT_BOOST = OptionalUniform(probability=0.3, low=0, high=8)
SILHOUETTE_PROBABILITY = 0.25
SILHOUETTE_SLOPE_RANGE = (8, 30)
SILHOUETTE_THRESHOLD = 0.05  # Relative to the mean brightness.

PARTIAL_COVERAGE_PROBABILITY = 0.45
COVERAGE_THRESHOLD_RANGE = (-0.8, 0.8)
COVERAGE_SLOPE_RANGE = (1.5, 30)
LOG_ILLUMINATION_STD_RANGE = (0, 0.5)

CHANNEL_DEVIATION = 0.12
TEMPERATURE_SHIFT = OptionalUniform(probability=0.5, low=-0.35, high=0.7)  # From incandescent light to a blue sky.
VEILING_GLARE = OptionalUniform(probability=0.25, low=0, high=0.15)

IN_FOCUS_PROBABILITY = 0.25
IN_FOCUS_SIGMA_RANGE = (0.25, 0.7)
DEFOCUS_SIGMA_RANGE = (0.7, 11)
KERNEL_EXPONENT_RANGE = (1.6, 6)  # 2 is a Gaussian, and higher values have a flat top.
GHOST_WEIGHT = OptionalUniform(probability=0.3, low=0.3, high=1)
GHOST_SHIFT_RANGE = (-8, 8)

GLASS_TRANSMITTANCE = 0.9
PEAK_EPSILON = 0.05
TARGET_RMS = 0.35
RMS_EPSILON = 0.03


def render_reflection(sampler: RandomSampler, image: Image, is_in_focus: Array) -> Image:
    """Returns the linear reflection of `image`, with a peak of about one."""
    linear = _expand_dynamic_range(sampler, image) * _sample_coverage(sampler, len(image))
    gains = sampler.sample_channel_gains(CHANNEL_DEVIATION)
    gains *= compute_temperature_gains(sampler.sample_optional(TEMPERATURE_SHIFT))
    return (_apply_point_spread(sampler, linear, is_in_focus) + sampler.sample_optional(VEILING_GLARE)) * gains


def extract_reflection(blended: Image, transmission: Image) -> Image:
    """Returns the linear reflection of a real pair, with a peak of about one."""
    linear = jax.nn.relu(apply_gamma(blended, GAMMA) - GLASS_TRANSMITTANCE * apply_gamma(transmission, GAMMA))
    return linear / (linear.max() + PEAK_EPSILON)


def normalize_intensity(linear_reflection: Image) -> Image:
    """Moves the RMS halfway to `TARGET_RMS` on a log scale. Otherwise sparse reflections are too faint to train on."""
    rms = jnp.sqrt(jnp.square(linear_reflection).mean())
    return linear_reflection * jnp.sqrt(TARGET_RMS / (rms + RMS_EPSILON))


def _expand_dynamic_range(sampler: RandomSampler, image: Image) -> Image:
    """Linearizes `image`, boosts its clipped highlights, and may darken the rest to silhouettes."""
    linear = apply_gamma(image, sampler.sample_optional(DECODING_GAMMA))
    highlights = jax.nn.relu(image.min(-1, keepdims=True) - HIGHLIGHT_THRESHOLD) / (1 - HIGHLIGHT_THRESHOLD)
    linear *= 1 + sampler.sample_optional(HIGHLIGHT_BOOST) * highlights
    brightness = image.mean(-1, keepdims=True)
    contrast = brightness - brightness.mean() - SILHOUETTE_THRESHOLD
    bright_mask = jax.nn.sigmoid(sampler.uniform(*SILHOUETTE_SLOPE_RANGE) * contrast)
    return linear * sampler.select_with_probability(SILHOUETTE_PROBABILITY, bright_mask, 1)


def _sample_coverage(sampler: RandomSampler, size: int) -> Array:
    """Returns a (size, size, 1) gain: smooth illumination, which may be limited to a part of the frame."""
    field = sampler.sample_smooth_noise(size, grid_size=3) + sampler.uniform(*COVERAGE_THRESHOLD_RANGE)
    mask = jax.nn.sigmoid(field * sampler.log_uniform(*COVERAGE_SLOPE_RANGE))
    mask = sampler.select_with_probability(PARTIAL_COVERAGE_PROBABILITY, mask, 1)
    return mask * jnp.exp(sampler.sample_smooth_noise(size, grid_size=2) * sampler.uniform(*LOG_ILLUMINATION_STD_RANGE))


def _apply_point_spread(sampler: RandomSampler, linear: Image, is_in_focus: Array) -> Image:
    """Applies defocus blur, and may add the shifted ghost image from the second surface of thick glass."""
    in_focus_sigma, defocus_sigma = sampler.uniform(*IN_FOCUS_SIGMA_RANGE), sampler.log_uniform(*DEFOCUS_SIGMA_RANGE)
    sigma = jnp.where(sampler.sample_bernoulli(IN_FOCUS_PROBABILITY) | is_in_focus, in_focus_sigma, defocus_sigma)
    blur_with_shift = functools.partial(blur, linear, sigma, exponent=sampler.log_uniform(*KERNEL_EXPONENT_RANGE))
    ghost_weight = sampler.sample_optional(GHOST_WEIGHT)
    ghost = blur_with_shift(*sampler.sample_vector(2, *GHOST_SHIFT_RANGE))
    return (blur_with_shift() + ghost_weight * ghost) / (1 + ghost_weight)
