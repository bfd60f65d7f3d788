"""Runs a method on a photo at the inference resolution, and applies its correction at full resolution."""

import os
import threading
import warnings
from collections.abc import Sequence
from functools import partial

import numpy as np

from reflect_jax.errors import SkippedViewWarning
from reflect_jax.imaging.detail import render_detail
from reflect_jax.imaging.resizing import resize_to_float_rgb, select_resolution_bucket
from reflect_jax.media.masks import Mask, read_mask
from reflect_jax.media.photo import Photo
from reflect_jax.media.reading import Source
from reflect_jax.methods.interface import DeviceMethod, Method, View
from reflect_jax.methods.registry import DEFAULT_METHOD, load_method
from reflect_jax.result import Result, check_strength
from reflect_jax.video.clips import ClipViews
from reflect_jax.views import align_views, read_views

# One forward pass saturates the device. Concurrent passes would compile twice and multiply the peak memory.
INFERENCE_LOCK = threading.Lock()


def remove(
    photo: Source,
    second: Source | Sequence[Source] | None = None,
    strength: float = 1.0,
    method: str = DEFAULT_METHOD,
    weights: str | os.PathLike[str] | None = None,
    *,
    side_by_side: bool = False,
    mask: Source | None = None,
    swap_layers: bool = False,
    time: float | None = None,
) -> Result:
    """Removes the glass reflection from a photo.

    Args:
        photo: a path, bytes, a binary file, a PIL image, or an RGB, RGBA or grayscale array (uint8, uint16 or float).
            A stereo MPO or spatial HEIC file includes its second view, and a Live Photo or motion photo its clip.
            From a video, a sharp frame is the photo and other frames are its views.
        second: the same scene from a laterally shifted camera, a list of any number of such frames, or a video.
            An unusable view is skipped with a `SkippedViewWarning`.
        strength: scales the correction, in [0, 2]. 0 returns the input, and 1 the method's prediction.
        method: a key of `reflect_jax.methods.registry.METHOD_REGISTRY`.
        weights: a weight file or a training workdir, instead of the bundled weights.
        side_by_side: the left and right halves of `photo` are two views. The result is for the left one.
        mask: an image with the aspect ratio of `photo`, which scales `strength` from 0 (black) to 1 (white).
        swap_layers: with several views, keep the layer that would otherwise be removed.
        time: for a video, the time in seconds of the frame to process.

    Raises:
        ValueError: an input is unreadable, too large or out of range. The message names it.
    """
    check_strength(strength)
    views = read_views(photo, second, side_by_side=side_by_side, time=time)
    loaded_mask = None if mask is None else read_mask(mask)
    result = remove_reflections(
        load_method(method, weights), *views, strength=strength, mask=loaded_mask, swap_layers=swap_layers
    )
    if result.note:
        warnings.warn(result.note, SkippedViewWarning, stacklevel=2)
    return result


def remove_reflections(
    method: Method,
    photo: Photo,
    auxiliary_views: Sequence[Photo] = (),
    *,
    strength: float = 1.0,
    mask: Mask | None = None,
    swap_layers: bool = False,
) -> Result:
    """`remove` for a loaded method and decoded photos. Skipped views are reported in `Result.note`, with no warning."""
    # An empty clip needs a note, and `swap_layers` an error. `align_views` gives both.
    needs_host = auxiliary_views or isinstance(auxiliary_views, ClipViews) or swap_layers or mask is not None
    if not needs_host and (result := _remove_on_device(method, photo, strength)):
        return result
    resized_mask = None if mask is None else mask.resize_to_photo(photo)
    height, width = photo.pixels.shape[:2]
    shape = select_resolution_bucket(height, width, method.inference_pixel_count, method.size_multiple)
    blended = resize_to_float_rgb(photo.srgb_pixels, shape)
    views, note = align_views(blended, auxiliary_views, method.view_counts, swap_layers)
    with INFERENCE_LOCK:
        correction = method.predict_correction(blended, views)
    correction = render_detail(correction, blended, (height, width))
    note = "; ".join(filter(None, (note, correction.note))) or None
    # `compute_stages` outlives this call, and does not need the full-resolution views.
    compute_stages = partial(_compute_stages, method, blended, [view._replace(full_pixels=None) for view in views])
    return Result(photo, correction, strength, resized_mask, 1 + len(views), note, blended, compute_stages)


def _remove_on_device(method: Method, photo: Photo, strength: float) -> Result | None:
    """Returns None if `method` cannot process `photo` wholly on an accelerator."""
    output = method.correct_on_device(photo.srgb_pixels, strength) if isinstance(method, DeviceMethod) else None
    if output is None:
        return None
    compute_stages = partial(_compute_stages, method, output.blended, [])
    return Result(photo, output.correction, strength, None, 1, None, output.blended, compute_stages, output.corrected)


def _compute_stages(method: Method, blended: np.ndarray, views: Sequence[View]) -> dict[str, np.ndarray]:
    with INFERENCE_LOCK:
        return {"photo": blended} | method.compute_stages(blended, views)
