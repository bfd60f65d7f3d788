"""Reading the views for one photo from a clip."""

import contextlib
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from reflect_jax.errors import FileError
from reflect_jax.imaging.pixels import convert_dtype
from reflect_jax.imaging.resizing import resize_to_float_rgb, select_resolution_bucket
from reflect_jax.media.blocks import exif, xmp
from reflect_jax.media.color import BT709_PRIMARIES, SRGB, UNSPECIFIED
from reflect_jax.media.live_photos import extract_embedded_clip, find_paired_clip
from reflect_jax.media.metadata import Metadata
from reflect_jax.media.photo import Photo
from reflect_jax.media.reading import compute_fingerprint
from reflect_jax.media.video_frames import get_planes
from reflect_jax.media.video_reading import VideoReader, open_video
from reflect_jax.video import frame_selection
from reflect_jax.video.tracking import convert_to_gray

WINDOW_SECONDS = 4.0
"""The length of the part of a clip that is searched, around its middle or the requested time."""
_TRACKING_PIXEL_COUNT = 480 * 360


class ClipViews(list[Photo]):
    """Auxiliary views that were selected from a clip."""

    def __init__(self, views: Iterable[Photo] = (), error_message: str | None = None) -> None:
        super().__init__(views)
        self.error_message = error_message
        """Why a photo's own clip could not be read."""


class _Window(NamedTuple):
    """Consecutive frames of a clip, as `tracking` takes them."""

    times: list[float]
    frames: list[np.ndarray]
    sharpness: list[float]


def read_clip(path: Path, time: float | None = None) -> tuple[Photo, ClipViews]:
    """Returns the frame shown at `time` seconds, or a sharp one near the middle, and its auxiliary views."""
    with open_video(path) as video:
        if time is not None and not 0 <= time <= (video.duration or np.inf):
            raise FileError(path, f"time must be between 0 and {video.duration:g} seconds, not {time:g}")
        window, metadata = _read_window(video, time), _create_metadata(video)
    if time is None:
        reference = frame_selection.select_reference_frame(window.sharpness)
    else:
        # Players show times rounded to milliseconds.
        reference = max(int(np.searchsorted(window.times, time + 1e-3)) - 1, 0)
    indices = frame_selection.select_auxiliary_frames(window.frames, window.sharpness, reference)
    images = _read_images(path, None, window, [reference, *indices])
    return Photo(images[0], metadata), ClipViews(map(Photo, images[1:]))


def read_clip_views(photo: Photo, path: Path, data: bytes | None = None) -> ClipViews:
    """Returns views for `photo` from the clip at `path`, or from the clip `data` that is embedded in that file."""
    with open_video(path, data) as video:
        window = _read_window(video, None)
    still = convert_to_gray(resize_to_float_rgb(photo.srgb_pixels, window.frames[0].shape))
    anchor = frame_selection.find_matching_frame(window.frames, still)
    indices = frame_selection.select_auxiliary_frames(window.frames, window.sharpness, anchor)
    return ClipViews(map(Photo, _read_images(path, data, window, indices or [anchor])))


def read_live_photo_views(photo: Photo, path: Path) -> list[Photo]:
    """Returns the views in the clip of the Live Photo or motion photo at `path`. An ordinary photo has none."""
    data = extract_embedded_clip(path.read_bytes()) if xmp.VIDEO in photo.metadata.dropped else None
    clip = path if data else find_paired_clip(path)
    if clip is None:
        return []
    try:
        return read_clip_views(photo, clip, data)
    except FileError as error:
        return ClipViews(error_message=f"{'its clip' if data else clip.name} cannot be read ({error.reason})")


def _read_window(video: VideoReader, time: float | None) -> _Window:
    center = video.duration / 2 if time is None else time
    shape = select_resolution_bucket(*video.format.display_shape, _TRACKING_PIXEL_COUNT, 4)
    window = _Window([], [], [])
    for frame_time, frame in video.iterate_frames(center - WINDOW_SECONDS / 2, center + WINDOW_SECONDS / 2):
        gray = convert_to_gray(video.format.convert_to_srgb(get_planes(frame), shape))
        window.times.append(frame_time)
        window.frames.append(gray)
        window.sharpness.append(frame_selection.compute_sharpness(gray))
    if not window.frames:
        raise FileError(video.path, f"contains no frame near {center:g} seconds")
    return window


def _read_images(path: Path, data: bytes | None, window: _Window, indices: list[int]) -> list[np.ndarray]:
    """Decodes the clip again, and returns the frames at `indices` of `window` as upright sRGB at full resolution."""
    times, images = [window.times[index] for index in indices], {}
    with open_video(path, data) as video:
        dtype = np.uint8 if video.format.bit_depth == 8 else np.uint16
        for time, frame in video.iterate_frames(window.times[0], max(times)):
            if time in times:
                image = video.format.convert_to_srgb(get_planes(frame), video.format.display_shape)
                images[time] = convert_dtype(image, dtype)
    return [images[time] for time in times]


def _create_metadata(video: VideoReader) -> Metadata:
    """Translates the clip's primaries, date and camera to a photo's metadata."""
    tags, exif_tags = video.container.metadata, Image.Exif()
    for name, tag in (("make", ExifTags.Base.Make), ("model", ExifTags.Base.Model)):
        if value := tags.get(f"com.apple.quicktime.{name}") or tags.get(f"com.android.{name}"):
            exif_tags[tag] = value
    with contextlib.suppress(ValueError):
        date = datetime.fromisoformat(tags.get("com.apple.quicktime.creationdate") or tags.get("creation_time", ""))
        exif_tags[ExifTags.IFD.Exif] = {
            ExifTags.Base.DateTimeOriginal: f"{date:%Y:%m:%d %H:%M:%S}",
            ExifTags.Base.OffsetTimeOriginal: f"{date:%:z}",
        }
    is_srgb = video.format.is_hdr or video.format.primaries in (BT709_PRIMARIES, UNSPECIFIED)
    return Metadata(
        exif=exif.normalize_block(exif_tags.tobytes()) if exif_tags else b"",
        cicp=None if is_srgb else (video.format.primaries, SRGB),
        dropped=("location",) if any("location" in key.lower() for key in tags) else (),
        source_fingerprint=compute_fingerprint(video.path),
    )
