"""The stages that turn the crops of `data_pipelines` into a training example."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from reflect_jax.imaging.filters import rgb_to_gray
from reflect_jax.imaging.pixels import GAMMA
from reflect_jax.imaging.sampling import OptionalUniform, RandomSampler
from reflect_jax.methods.clearnet.synthesis import augmentation, blending, motion, reflection, structures
from reflect_jax.methods.clearnet.synthesis.color import Image, Views, apply_gamma
from reflect_jax.methods.clearnet.synthesis.config import SynthesisConfig
from reflect_jax.methods.interface import MAX_VIEWS

Example = dict[str, Array]

# To limit overfitting to the few real pairs, some transfer their reflection to another image, and some supply only
# their transmission, as the source of a synthetic example.
REFLECTION_TRANSFER_PROBABILITY = 0.42
TRANSMISSION_ONLY_PROBABILITY = 0.14
# Multiplies `reflection_free_probability` for the latter, so that a pair's camera does not predict a reflection.
TRANSMISSION_ONLY_REFLECTION_FREE_FACTOR = 3
REAL_REFLECTION_SCALE = OptionalUniform(probability=0.4, low=0.3, high=1.2, default=1)
STRONG_REFLECTION_TRANSMISSION_GAIN_RANGE = (0.5, 0.9)
TWO_VIEW_PROBABILITY = 0.4  # Conditional on more than one view.


class Sources(NamedTuple):
    """The augmented crops, and how the example uses them."""

    transmission: Views
    blended: Views
    """Zeros unless the crops are from a real pair."""
    reflection: Image
    is_real: Array
    is_stereo: Array
    is_transferred: Array
    is_transmission_only: Array


def synthesize_example(crops: Example, key: Array, config: SynthesisConfig, max_views: int = MAX_VIEWS) -> Example:
    """Synthesizes one example from one element of a `Loader` batch.

    Returns:
        uint8 `blended` and `transmission` of shape (size, size, 3), `max_views - 1` `auxiliary_views`, of which
        the first `view_count - 1` are valid, and the labels `is_real` and `is_reflection_free`.
    """
    sampler = RandomSampler(key)
    sources = _select_sources(sampler, crops, max_views)
    transmission = _create_transmission(sampler, sources, config)
    transmission, linear_reflection = _create_reflection(sampler, sources, transmission, config)
    layer_views = _create_layer_views(sampler, sources, transmission, linear_reflection, max_views)
    is_reflection_free = _sample_is_reflection_free(sampler, sources, config)
    blended_views, transmission = _render_views(sampler, *layer_views, is_reflection_free)
    images = _select_real_or_synthetic(sampler, sources, blended_views, transmission)
    labels = {
        "view_count": _sample_view_count(sampler, sources, config).clip(max=max_views),
        "is_real": sources.is_real,
        "is_reflection_free": is_reflection_free,
    }
    return labels | _finalize_images(sampler, images, is_reflection_free, config)


def synthesize_with_repeats(crops: Example, key: Array, config: SynthesisConfig) -> tuple[Example, Array]:
    """Stacks one example and `config.augmentation_repeats` single-view examples from the same crops.

    The repeats keep an accelerator busy when the host cannot decode and align fast enough.

    Returns:
        The stacked examples without `auxiliary_views`, and the auxiliary views of the first.
    """
    keys = jax.random.split(key, 1 + config.augmentation_repeats)
    first = synthesize_example(crops, keys[0], config)
    auxiliary_views = first.pop("auxiliary_views")
    examples = {name: value[None] for name, value in first.items()}
    if config.augmentation_repeats:
        repeats = jax.vmap(lambda key: synthesize_example(crops, key, config, max_views=1))(keys[1:])
        examples = {name: jnp.concatenate([values, repeats[name]]) for name, values in examples.items()}
    return examples, auxiliary_views


def _select_sources(sampler: RandomSampler, crops: Example, max_views: int) -> Sources:
    is_pair = crops["captured"]
    layers = jnp.stack([crops["transmission"], crops["reflection"]])
    transmission, reflected_views = jnp.where(~is_pair & sampler.sample_bernoulli(0.5), layers[::-1], layers)
    pair = jnp.stack([transmission, crops["blended"]])[:, :max_views] / 255
    transmission, blended = augmentation.augment_source(sampler, pair)
    reflected_image = augmentation.augment_source(sampler, reflected_views[0] / 255)
    draw = sampler.uniform()
    is_transferred = is_pair & (draw < REFLECTION_TRANSFER_PROBABILITY)
    is_split = is_pair & (draw < REFLECTION_TRANSFER_PROBABILITY + TRANSMISSION_ONLY_PROBABILITY)
    return Sources(
        transmission,
        blended,
        reflected_image,
        is_real=is_pair & ~is_split,
        is_stereo=crops["stereo"] & ~is_split,
        is_transferred=is_transferred,
        is_transmission_only=is_split & ~is_transferred,
    )


def _create_transmission(sampler: RandomSampler, sources: Sources, config: SynthesisConfig) -> Image:
    images = jnp.stack([sources.transmission[0], sources.reflection])
    image, other_image = jnp.where(sources.is_transferred, images[::-1], images)
    image = augmentation.apply_random_blur(sampler, image)
    if config.shadow_probability:
        # The vertical flip decorrelates the shadows from the reflection, which comes from the same image.
        shadowed = augmentation.add_shadows(sampler, image, occluder=other_image[::-1])
        image = sampler.select_with_probability(config.shadow_probability, shadowed, image)
    if config.darkening_probability:
        darkened = augmentation.darken_image(sampler, image)
        image = sampler.select_with_probability(config.darkening_probability, darkened, image)
    return image


def _create_reflection(
    sampler: RandomSampler, sources: Sources, transmission: Image, config: SynthesisConfig
) -> tuple[Image, Image]:
    """Returns `transmission`, which is dimmed behind a strong reflection, and the linear reflection."""
    image, is_distant = sources.reflection, jnp.array(False)
    if config.distant_reflection_probability:
        is_distant = sampler.sample_bernoulli(config.distant_reflection_probability)
        image = jnp.where(is_distant, structures.create_distant_view(sampler, image), image)
    if config.pane_probability:
        image = sampler.select_with_probability(config.pane_probability, structures.add_panes(sampler, image), image)
    if config.light_probability:
        image = sampler.select_with_probability(config.light_probability, structures.add_lights(sampler, image), image)
    linear = reflection.render_reflection(sampler, image, is_in_focus=is_distant)
    if config.strong_reflection_probability:
        # A dim room behind a bright street: the reflection is as sharp as the transmission, and may be as bright.
        is_strong = sampler.sample_bernoulli(config.strong_reflection_probability) & ~sources.is_transferred
        linear = jnp.where(is_strong, apply_gamma(sources.reflection, GAMMA), linear)
        transmission *= jnp.where(is_strong, sampler.uniform(*STRONG_REFLECTION_TRANSMISSION_GAIN_RANGE), 1)
    real_linear = reflection.extract_reflection(sources.blended[0], sources.transmission[0])
    return transmission, reflection.normalize_intensity(jnp.where(sources.is_transferred, real_linear, linear))


def _create_layer_views(
    sampler: RandomSampler, sources: Sources, transmission: Image, linear_reflection: Image, view_count: int
) -> tuple[Views, Views]:
    """Warps both layers to each view. A stereo source supplies the views of the transmission itself."""
    transmission_flows, reflection_flows = motion.sample_layer_flows(sampler, len(transmission))
    stereo_views = sources.transmission[np.minimum(np.arange(view_count), 1)]
    warped_views = motion.warp_views(transmission, transmission_flows[: view_count - 1])
    reflection_views = motion.warp_views(linear_reflection, reflection_flows[: view_count - 1])
    return jnp.where(sources.is_stereo, stereo_views, warped_views), reflection_views


def _sample_is_reflection_free(sampler: RandomSampler, sources: Sources, config: SynthesisConfig) -> Array:
    factor = jnp.where(sources.is_transmission_only, TRANSMISSION_ONLY_REFLECTION_FREE_FACTOR, 1)
    return ~sources.is_real & sampler.sample_bernoulli(factor * config.reflection_free_probability)


def _render_views(
    sampler: RandomSampler, transmission: Views, linear_reflection: Views, is_reflection_free: Array
) -> tuple[Views, Image]:
    """Returns the blended views, and the ground truth for the reference view."""
    transmission = augmentation.lift_black_level(sampler, transmission, is_reflection_free)
    blended = blending.blend_layers(sampler, transmission, linear_reflection)
    # Noise is added after blending. If it were attenuated with the transmission, its level would leak the reflection.
    noise = blending.sample_sensor_noise(sampler, *transmission.shape[:2])
    return jnp.where(is_reflection_free, transmission, blended) + noise, transmission[0] + noise[0]


def _select_real_or_synthetic(
    sampler: RandomSampler, sources: Sources, blended_views: Views, transmission: Image
) -> Example:
    """Replaces the synthetic images if the example is real. A single-view real reflection may be rescaled."""
    real_blended, real_transmission = sources.blended[0], sources.transmission[0]
    rescaled = real_transmission + sampler.sample_optional(REAL_REFLECTION_SCALE) * (real_blended - real_transmission)
    real_blended = jnp.where(sources.is_stereo, real_blended, rescaled)
    auxiliary_views = jnp.where(sources.is_real, sources.blended[-1], blended_views[1:])
    return {
        "blended": jnp.where(sources.is_real, real_blended, blended_views[0]),
        "auxiliary_views": blending.jitter_exposure(sampler, auxiliary_views),
        "transmission": jnp.where(sources.is_real, real_transmission, transmission),
    }


def _sample_view_count(sampler: RandomSampler, sources: Sources, config: SynthesisConfig) -> Array:
    burst_length = sampler.uniform(3, MAX_VIEWS + 1).astype(int)
    view_count = sampler.select_with_probability(TWO_VIEW_PROBABILITY, 2, burst_length)
    is_multi_view = ~sources.is_real & sampler.sample_bernoulli(config.multi_view_probability)
    return jnp.where(sources.is_stereo, 2, jnp.where(is_multi_view, view_count, 1))


def _finalize_images(
    sampler: RandomSampler, images: Example, is_reflection_free: Array, config: SynthesisConfig
) -> Example:
    """Applies the color transforms that all images of the example share, and quantizes to uint8."""
    images = jax.tree.map(augmentation.sample_desaturation(sampler, is_reflection_free), images)
    if config.grayscale_probability:
        is_grayscale = sampler.sample_bernoulli(config.grayscale_probability)
        images = jax.tree.map(lambda image: jnp.where(is_grayscale, rgb_to_gray(image.clip(0, 1)), image), images)
    return jax.tree.map(lambda image: jnp.round(255 * image.clip(0, 1)).astype(jnp.uint8), images)
