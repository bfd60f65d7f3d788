"""Image formation: combines the two layers, and adds the camera's noise and exposure differences."""

import jax
import jax.numpy as jnp

from reflect_jax.imaging.pixels import GAMMA
from reflect_jax.imaging.sampling import OptionalUniform, RandomSampler
from reflect_jax.methods.clearnet.synthesis.color import Views, apply_gamma

TRANSMITTANCE_RANGE = (0.92, 1.0)
TRANSMITTANCE_CHANNEL_DEVIATION = 0.015

TONE_CURVE_PROBABILITY = 0.65
TONE_CURVE_GAMMA_RANGE = (1.5, 2.4)
TONE_CURVE_SHOULDER = OptionalUniform(probability=0.6, low=0, high=0.8)
REFLECTANCE_RANGE = (0.05, 1.2)

MAX_ENCODED_REFLECTION = 1.2
ADDITIVE_PROBABILITY = 0.65  # Conditional on no tone curve.
ADDITIVE_REFLECTION_WEIGHT_RANGE = (0.12, 0.65)
ADDITIVE_TRANSMISSION_WEIGHT_RANGE = (0.88, 1.0)
SCREEN_BLEND_PROBABILITY = 0.6

GLARE_THRESHOLD_RANGE = (0.1, 0.5)
GLARE_GAIN_RANGE = (0.4, 1.1)

NOISE_STD = OptionalUniform(probability=0.5, low=0, high=0.012)
NOISE_ROW_SHIFT = 13
EXPOSURE_JITTER_PROBABILITY = 0.4
EXPOSURE_JITTER_STD = 0.025
WHITE_BALANCE_DEVIATION = 0.01


def blend_layers(sampler: RandomSampler, transmission: Views, linear_reflection: Views) -> Views:
    """Blends by one of three models: linear under a tone curve, additive in sRGB, or glare from the highlights."""
    transmittance = sampler.uniform(*TRANSMITTANCE_RANGE)
    transmittance *= sampler.sample_channel_gains(TRANSMITTANCE_CHANNEL_DEVIATION)
    transmission *= transmittance.clip(0, 1)
    reflection = apply_gamma(linear_reflection, 1 / GAMMA)
    tone_mapped = _blend_under_tone_curve(sampler, transmission, reflection)
    reflection = reflection.clip(0, MAX_ENCODED_REFLECTION)
    additive = _blend_additively(sampler, transmission, reflection)
    glare = jax.nn.relu(reflection - sampler.uniform(*GLARE_THRESHOLD_RANGE)) * sampler.uniform(*GLARE_GAIN_RANGE)
    srgb_blend = sampler.select_with_probability(ADDITIVE_PROBABILITY, additive, transmission + glare)
    return sampler.select_with_probability(TONE_CURVE_PROBABILITY, tone_mapped, srgb_blend).clip(0, 1)


def sample_sensor_noise(sampler: RandomSampler, view_count: int, size: int) -> Views:
    """Returns Gaussian noise. The views get shifted copies of one draw, which is faster than a draw for each."""
    noise = sampler.sample_optional(NOISE_STD) * sampler.normal(size, size, 3)
    return jnp.stack([jnp.roll(noise, NOISE_ROW_SHIFT * index, 0) for index in range(view_count)])


def jitter_exposure(sampler: RandomSampler, views: Views) -> Views:
    """Varies the exposure of each view, and the white balance of all of them."""
    exposure_std = sampler.select_with_probability(EXPOSURE_JITTER_PROBABILITY, EXPOSURE_JITTER_STD, 0)
    exposures = 1 + exposure_std * sampler.normal(len(views), 1, 1, 1)
    return views * exposures * sampler.sample_channel_gains(WHITE_BALANCE_DEVIATION)


def _blend_under_tone_curve(sampler: RandomSampler, transmission: Views, reflection: Views) -> Views:
    """Inverts a random tone curve, adds the reflection in linear space, and applies the curve again."""
    gamma, shoulder = sampler.uniform(*TONE_CURVE_GAMMA_RANGE), sampler.sample_optional(TONE_CURVE_SHOULDER)
    linear = apply_gamma(transmission, gamma)
    linear = linear / (1 - shoulder * linear) + sampler.log_uniform(*REFLECTANCE_RANGE) * apply_gamma(reflection, gamma)
    return apply_gamma(linear / (1 + shoulder * linear), 1 / gamma)


def _blend_additively(sampler: RandomSampler, transmission: Views, reflection: Views) -> Views:
    reflection = sampler.uniform(*ADDITIVE_REFLECTION_WEIGHT_RANGE) * reflection
    attenuated = transmission * sampler.uniform(*ADDITIVE_TRANSMISSION_WEIGHT_RANGE)
    return attenuated + reflection * (1 - sampler.select_with_probability(SCREEN_BLEND_PROBABILITY, transmission, 0))
