"""Remove glass reflections from photos and videos, using one image, a stereo pair, a burst or a clip."""

import importlib
from typing import TYPE_CHECKING, Any

from reflect_jax.removal import remove
from reflect_jax.result import Result
from reflect_jax.streaming import remove_batch
from reflect_jax.synthetic_pairs import synthesize
from reflect_jax.video_removal import remove_video

if TYPE_CHECKING:
    from reflect_jax.methods.pure_functions import compute_parallax, find_seed_masks, load_model
    from reflect_jax.methods.stereo_wgan.block_matching import block_match

__all__ = [
    "Result",
    "block_match",
    "compute_parallax",
    "find_seed_masks",
    "load_model",
    "remove",
    "remove_batch",
    "remove_video",
    "synthesize",
]

_LAZY_MODULES = {
    "block_match": "stereo_wgan.block_matching",
    "compute_parallax": "pure_functions",
    "find_seed_masks": "pure_functions",
    "load_model": "pure_functions",
}


def __getattr__(name: str) -> Any:
    """Imports the functions that need JAX on first use."""
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"reflect_jax.methods.{_LAZY_MODULES[name]}"), name)
