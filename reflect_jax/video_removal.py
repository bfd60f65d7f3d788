"""Removes reflections from a video, streaming it from the decoder to the encoder."""

import contextlib
import os
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from reflect_jax.errors import DroppedMetadataWarning, FileError
from reflect_jax.imaging.correction import Correction
from reflect_jax.imaging.pixels import to_float
from reflect_jax.imaging.resizing import resize, select_resolution_bucket
from reflect_jax.media.formats import import_av
from reflect_jax.media.masks import Mask, read_mask
from reflect_jax.media.orientation import apply_orientation, revert_orientation
from reflect_jax.media.reading import Source, compute_fingerprint
from reflect_jax.media.video_frames import FrameFormat, Planes, get_planes
from reflect_jax.media.video_reading import open_video
from reflect_jax.media.video_writing import create_video
from reflect_jax.methods.interface import Method
from reflect_jax.methods.registry import DEFAULT_METHOD, load_method
from reflect_jax.removal import INFERENCE_LOCK
from reflect_jax.result import Layer, check_strength, select_metadata_policy
from reflect_jax.video.propagation import propagate_corrections, select_keyframe_interval

type ProgressCallback = Callable[[int, int], object]
"""Receives the number of frames written and an estimate of their total."""

COMPARISON_SHORTER_EDGE = 1080


def remove_video(
    video: str | os.PathLike[str],
    output: str | os.PathLike[str],
    strength: float = 1.0,
    method: str = DEFAULT_METHOD,
    weights: str | os.PathLike[str] | None = None,
    *,
    mask: Source | None = None,
    comparison: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    strip_metadata: bool = False,
    on_progress: ProgressCallback | None = None,
) -> None:
    """Writes `video` without its glass reflection to `output`, an .mp4, .mov, .m4v or .mkv file.

    The audio, timestamps, rotation, color tags, bit depth and container tags are kept. A track that is not kept is
    named in a `DroppedMetadataWarning`. `strength`, `method`, `weights` and `mask` are as in `remove`.

    Args:
        comparison: a path for a second video, which shows the source and the result side by side.
        overwrite: replace existing files.
        strip_metadata: keep no location, date or other container tag.
        on_progress: called after each frame with the number written and an estimate of the total.

    Raises:
        ValueError: the video is unreadable or above a limit, or an argument is out of range. No file is written.
    """
    check_strength(strength)
    outputs: dict[Layer, Path] = {"transmission": Path(output)}
    if comparison is not None:
        outputs["comparison"] = Path(comparison)
        if outputs["comparison"].resolve() == outputs["transmission"].resolve():
            raise FileError(comparison, "output and comparison must be different files")
    dropped = write_video_layers(
        load_method(method, weights),
        Path(video),
        outputs,
        strength=strength,
        mask=None if mask is None else read_mask(mask),
        overwrite=overwrite,
        strip_metadata=strip_metadata,
        on_progress=on_progress,
    )
    if dropped:
        warnings.warn(f"{output}: {dropped}", DroppedMetadataWarning, stacklevel=2)


def write_video_layers(
    method: Method,
    source: Path,
    outputs: Mapping[Layer, Path],
    *,
    strength: float = 1.0,
    mask: Mask | None = None,
    overwrite: bool = False,
    strip_metadata: bool = False,
    on_progress: ProgressCallback | None = None,
) -> str | None:
    """`remove_video` for a loaded method. Returns the line on dropped tracks instead of issuing a warning."""
    if 1 not in method.view_counts:
        raise ValueError("this method needs two views, so it cannot write a video; clearnet works from one")
    with contextlib.ExitStack() as output_stack, open_video(source) as video:
        frame_format, fingerprint = video.format, compute_fingerprint(source)
        weights = None if mask is None else _convert_mask_to_weights(mask, frame_format)
        comparison_format = _get_comparison_format(frame_format)
        writers = {}
        for layer, path in outputs.items():
            layer_format = comparison_format if layer == "comparison" else frame_format
            keep = select_metadata_policy(layer, strip_metadata)
            writers[layer] = output_stack.enter_context(
                create_video(path, video, layer_format, fingerprint=fingerprint, keep=keep, overwrite=overwrite)
            )
        shape = select_resolution_bucket(
            *frame_format.display_shape, method.inference_pixel_count, method.size_multiple
        )
        pending_frames: deque[Any] = deque()

        def decode_images() -> Iterator[np.ndarray]:
            item: Any
            for item in video.iterate_items():
                if isinstance(item, import_av().VideoFrame):
                    pending_frames.append(item)
                    yield frame_format.convert_to_srgb(get_planes(item), shape)
                else:
                    for writer in writers.values():
                        writer.copy_packet(item)

        def predict_correction(blended: np.ndarray) -> Correction:
            with INFERENCE_LOCK:
                return method.predict_correction(blended, [])

        corrections = propagate_corrections(
            decode_images(), predict_correction, select_keyframe_interval(video.frame_rate)
        )
        for frame_count, (blended, correction) in enumerate(corrections, start=1):
            frame = pending_frames.popleft()
            before = get_planes(frame)
            scaled = Correction(strength * correction.gain, strength * correction.offset)
            after = frame_format.apply_correction(before, blended, scaled, weights)
            for layer, writer in writers.items():
                if layer == "comparison":
                    writer.write_frame(_join_planes(before, after, frame_format, comparison_format), frame)
                else:
                    writer.write_frame(
                        after if layer == "transmission" else frame_format.subtract_planes(before, after), frame
                    )
            if on_progress:
                on_progress(frame_count, max(video.frame_count, frame_count))
    dropped = dict.fromkeys(next(iter(writers.values())).dropped_tracks)
    return f"dropped: {', '.join(dropped)}" if dropped else None


def _convert_mask_to_weights(mask: Mask, frame_format: FrameFormat) -> np.ndarray:
    levels = revert_orientation(mask.resize_to_shape(frame_format.display_shape, "video"), frame_format.orientation)
    return to_float(resize(levels, (frame_format.height, frame_format.width)))


def _get_comparison_format(frame_format: FrameFormat) -> FrameFormat:
    """Two upright frames side by side, each with a shorter edge of at most `COMPARISON_SHORTER_EDGE`."""
    scale = min(COMPARISON_SHORTER_EDGE / min(frame_format.display_shape), 1)
    height, width = (2 * round(length * scale / 2) for length in frame_format.display_shape)
    pixel_format = frame_format.pixel_format.replace("422", "420").replace("444", "420")
    return replace(
        frame_format, width=2 * width, height=height, pixel_format=pixel_format, orientation=1, sample_aspect_ratio=1
    )


def _join_planes(before: Planes, after: Planes, source: FrameFormat, target: FrameFormat) -> Planes:
    joined = []
    for subsampling, *pair in zip((1, 2, 2), before, after, strict=True):
        shape = target.height // subsampling, target.width // 2 // subsampling
        halves = [resize(apply_orientation(plane, source.orientation), shape) for plane in pair]
        joined.append(np.hstack(halves).clip(max=2**target.bit_depth - 1))
    return joined
