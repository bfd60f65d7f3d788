"""Finding the clip that belongs to a photo: the paired file of a Live Photo, or the video in a motion photo."""

import importlib.util
import itertools
from pathlib import Path

from reflect_jax.media.blocks.boxes import iterate_boxes
from reflect_jax.media.formats import FORMATS, VIDEO_HEADER
from reflect_jax.media.video_reading import read_video_header

# Apple Photos names the clip NAME_3.mov in its library, and iCloud downloads name it NAME_HEVC.MOV.
_CLIP_NAME_ENDINGS = [
    "".join(parts) for parts in itertools.product(("", "_3", "_HEVC"), (".MOV", ".mov", ".MP4", ".mp4"))
]
_IDENTIFIER_TAG = "com.apple.quicktime.content.identifier"
_MAX_LIVE_PHOTO_SECONDS = 4


def find_paired_clip(photo: Path) -> Path | None:
    """Returns the video beside `photo` that makes it a Live Photo.

    Its content identifier must occur in the photo's maker note. Exports can strip identifiers, so a short clip with
    the photo's stem also counts. So does one that cannot be read, whose error the caller then reports.
    """
    if FORMATS.get(photo.suffix.lower()) not in ("JPEG", "HEIF"):
        return None
    for clip in filter(Path.is_file, (photo.with_name(photo.stem + ending) for ending in _CLIP_NAME_ENDINGS)):
        try:
            tags, duration = read_video_header(clip)
        except (ValueError, OSError):
            if clip.stem == photo.stem or not importlib.util.find_spec("av"):
                return clip
            continue
        if clip.stem == photo.stem and duration <= _MAX_LIVE_PHOTO_SECONDS:
            return clip
        if tags.get(_IDENTIFIER_TAG) and tags[_IDENTIFIER_TAG].encode() in photo.read_bytes():
            return clip
    return None


def extract_embedded_clip(data: bytes) -> bytes | None:
    """Returns the MP4 stream in a Google or Samsung motion photo, in JPEG or HEIC, without the vendor's trailer."""
    match = VIDEO_HEADER.search(data)
    if match is None:
        return None
    start = end = match.start() - 4
    for box_type, _, box_end in iterate_boxes(data, start):
        if not box_type.isalnum() or (box_type == b"ftyp" and end > start):
            break
        end = box_end
    return data[start:end]
