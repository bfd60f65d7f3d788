"""ClearNet's validation scenes as full images. Model selection uses these, and never a test set."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import imagecodecs
import jax
import numpy as np
from ml_collections import ConfigDict
from timing import get_data_directory

from data_pipelines.loader import Loader
from data_pipelines.sources import open_datasets
from reflect_jax.imaging.metrics import psnr
from reflect_jax.imaging.pixels import convert_dtype
from reflect_jax.media.photo import Photo
from reflect_jax.methods.clearnet.synthesis.config import SynthesisConfig
from reflect_jax.methods.clearnet.synthesis.example import synthesize_example
from reflect_jax.methods.interface import MAX_VIEWS, Method
from reflect_jax.methods.settings import base_config
from reflect_jax.methods.stereo_wgan.mixing import mix_layers
from reflect_jax.removal import remove_reflections

SCENE_COUNT = 24


class Scene(NamedTuple):
    """uint8 RGB images. The first view is the reference view."""

    views: list[np.ndarray]
    transmission: np.ndarray

    def compute_psnr(self, method: Method | None, view_count: int = 1) -> float:
        """Returns the PSNR of the result from the first `view_count` views, or of the input if `method` is None."""
        reference, *auxiliary_views = map(Photo, self.views[:view_count])
        result = remove_reflections(method, reference, auxiliary_views).transmission if method else reference.pixels
        return psnr(result, self.transmission)


def compute_mean_psnr(scenes: list[Scene], method: Method | None, view_count: int = 1) -> float:
    return float(np.mean([scene.compute_psnr(method, view_count) for scene in scenes]))


def load_validation_scenes() -> dict[str, list[Scene]]:
    """Returns real pairs, reflection-free photos, synthetic bursts, and reflection-free photos with shadows."""
    records = open_datasets(_create_data_config()).validation["photos"][:SCENE_COUNT]
    return {
        "real": load_real_scenes(),
        "reflection_free": [Scene([image], image) for (image,) in _decode_records(records)],
        "synthetic": synthesize_scenes(SCENE_COUNT, two_view_share=1, clean_share=0),
        "shadows": synthesize_scenes(SCENE_COUNT, two_view_share=0, clean_share=1, shadow_share=1, max_views=1),
    }


def load_real_scenes(*, training: bool = False) -> list[Scene]:
    """Loads the validation split of Zhang et al.'s training pairs, or with `training`, the training split."""
    splits = open_datasets(_create_data_config())
    records = (splits.training if training else splits.validation)["pairs"]
    return [Scene([blended], transmission) for transmission, blended in _decode_records(records)]


def synthesize_scenes(count: int, max_views: int = MAX_VIEWS, **shares: Any) -> list[Scene]:
    """`synthesize_example` with these `shares`, on held-out photos."""
    config = SynthesisConfig.from_config(shares)
    examples = _synthesize_batch(count, functools.partial(synthesize_example, config=config, max_views=max_views))
    bursts = zip(examples["blended"], examples["auxiliary_views"], examples["transmission"], strict=True)
    return [Scene([photo, *others], truth) for photo, others, truth in bursts]


def mix_stereo_scenes(count: int) -> list[Scene]:
    """Mixes held-out photos as the stereo paper does, with a reflection almost as strong as the transmission."""
    mixtures = _synthesize_batch(count, functools.partial(mix_layers, reflection_weights=(0.3, 0.5), converged=False))
    images = zip(*(convert_dtype(layer, np.uint8) for layer in mixtures[:3]), strict=True)
    return [Scene([blended, second], transmission) for blended, second, transmission in images]


def _synthesize_batch(count: int, synthesize: Callable[..., Any]) -> Any:
    batch = next(iter(Loader(_create_data_config(), count, seed=0).validation(1)))
    return jax.device_get(jax.jit(jax.vmap(synthesize))(batch, jax.random.split(jax.random.key(0), count)))


def _create_data_config() -> ConfigDict:
    data = base_config("").data
    data.photos, data.pairs = str(get_data_directory() / "photos"), str(get_data_directory() / "pairs" / "train")
    data.size, data.short_sides = 384, (384, 640)
    return data


def _decode_records(records: Any) -> list[list[np.ndarray]]:
    return [[imagecodecs.jpeg8_decode(data) for data in record["pictures"]] for record in records]
