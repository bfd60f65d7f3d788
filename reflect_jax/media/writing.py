"""Saving a photo with as much of its bit depth, alpha and metadata as the format can hold."""

import contextlib
import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL.ExifTags import Base as Tag

from reflect_jax.errors import FileError
from reflect_jax.imaging.pixels import convert_dtype, get_dtype_max
from reflect_jax.media.blocks.exif import ExifEditor, read_value, remove_maker_note
from reflect_jax.media.blocks.ifd import ASCII, Entry
from reflect_jax.media.blocks.xmp import GAIN_MAP
from reflect_jax.media.codecs import dng
from reflect_jax.media.codecs.registry import CODECS, GAIN_MAP_ENCODERS
from reflect_jax.media.color import is_expressible_as_profile
from reflect_jax.media.formats import get_output_format
from reflect_jax.media.gain_map import GainMap
from reflect_jax.media.metadata import JFIF_MARKER, SOFTWARE_NAME, Metadata, MetadataPolicy, apply_policy
from reflect_jax.media.photo import Photo
from reflect_jax.media.reading import compute_fingerprint, is_raw_file, is_result
from reflect_jax.media.text import COMMENT_MARKER
from reflect_jax.storage.atomic import atomic_write

DNG_SOURCE_REASON = "only the full-size result of a raw file can be a DNG; use .tif or .jpg"

_MAX_EDGE_LENGTHS = {"JPEG": 65500, "WEBP": 16383, "AVIF": 32768}
_HIGH_DEPTH_FORMATS = ("PNG", "TIFF", "HEIF", "AVIF", "JXL", "DNG")
_MAX_JPEG_EXIF_SIZE = 60_000


def save_photo(
    photo: Photo,
    path: Path,
    *,
    overwrite: bool = False,
    as_result: bool = False,
    keep: MetadataPolicy = "all",
    jpeg_quality: int | None = None,
    stream: BinaryIO | None = None,
) -> str | None:
    """Writes the photo atomically, in the format that the suffix of `path` selects.

    Args:
        photo: the pixels and the metadata to write.
        path: the output file.
        overwrite: replace an existing file.
        as_result: mark the file as a result, with the fingerprint of its source.
        keep: which metadata to write.
        jpeg_quality: from 1 to 100, for a JPEG. None selects 95, or the source's quality if that is higher.
        stream: receives the complete content in place of `path`, which then only selects the format.

    Returns:
        One line that lists the source's contents that the file lacks, or None. What `keep` excludes is not listed.
    """
    format_name = get_output_format(path)
    max_length = _MAX_EDGE_LENGTHS.get(format_name, np.inf)
    if max(photo.pixels.shape[:2]) > max_length:
        raise FileError(path, f"the width and height of a {format_name} are at most {max_length}; use PNG or TIFF")
    if format_name == "DNG" and photo.sensor is None:
        raise FileError(path, DNG_SOURCE_REASON)
    check_jpeg_quality(jpeg_quality)
    if overwrite:
        check_path_is_not_raw(path, photo.metadata.source_fingerprint)
    if jpeg_quality:
        photo = replace(photo, metadata=replace(photo.metadata, jpeg_quality=jpeg_quality))
    with atomic_write(path, overwrite=overwrite) if stream is None else _write_buffered(stream) as file:
        dropped = encode_photo(photo, file, format_name, as_result=as_result, keep=keep)
    return f"dropped: {', '.join(dropped)}" if dropped else None


@contextlib.contextmanager
def _write_buffered(stream: BinaryIO) -> Iterator[BinaryIO]:
    """Yields a seekable buffer, which is copied to `stream` only on success."""
    yield (buffer := io.BytesIO())
    stream.write(buffer.getvalue())


def check_jpeg_quality(quality: int | None) -> None:
    """Raises `ValueError` unless `quality` is None or an integer from 1 to 100."""
    if quality is not None and quality not in range(1, 101):
        raise ValueError(f"the JPEG quality must be an integer from 1 to 100, not {quality}")


def check_path_is_not_raw(path: Path, source_fingerprint: str = "") -> None:
    """Raises `FileError` if `path` is a raw file, unless it is an earlier result and not the source itself."""
    if (
        path.is_file()
        and is_raw_file(path)
        and (not is_result(path) or compute_fingerprint(path) == source_fingerprint)
    ):
        raise FileError(path, "a raw source is never overwritten; choose another output path")


def encode_photo(
    photo: Photo, file: BinaryIO, format_name: str, *, as_result: bool = False, keep: MetadataPolicy = "all"
) -> list[str]:
    """`save_photo` for an open file. Returns the names of what was dropped."""
    metadata = apply_policy(photo.metadata, keep)
    if photo.sensor and format_name == "JPEG" and len(metadata.exif) > _MAX_JPEG_EXIF_SIZE:
        # Few programs read EXIF beyond one segment, and a raw file's maker note can be much larger.
        metadata = replace(metadata, exif=remove_maker_note(metadata.exif), dropped=(*metadata.dropped, "maker note"))
    pixels = np.atleast_3d(convert_dtype(photo.pixels, _select_dtype(photo, format_name)))
    exif = ExifEditor(metadata.exif, pixels.shape)
    for tag in (Tag.XMLPacket, Tag.ImageResources, Tag.IPTCNAA):  # Written from their own fields of `metadata`.
        exif.root.pop(tag, None)
    if as_result:
        value = SOFTWARE_NAME + b"\0" + metadata.source_fingerprint.encode()
        exif.root[Tag.ProcessingSoftware] = Entry(ASCII, value.rstrip(b"\0") + b"\0")
    elif read_value(metadata.exif, Tag.ProcessingSoftware).startswith(SOFTWARE_NAME):
        del exif.root[Tag.ProcessingSoftware]
    if format_name == "DNG":
        assert photo.sensor is not None
        dropped = dng.encode(file, pixels, metadata, exif, photo.sensor)
    elif gain_map := _derive_gain_map(photo, format_name, keep):
        dropped = GAIN_MAP_ENCODERS[format_name](file, pixels, metadata, exif, gain_map)
        metadata = replace(metadata, dropped=tuple(name for name in metadata.dropped if name != GAIN_MAP))
    else:
        dropped = CODECS[format_name].encode(file, pixels, metadata, exif)
    losses = _name_format_losses(photo.pixels, pixels, metadata, format_name)
    return list(dict.fromkeys([*metadata.dropped, *dropped, *losses]))


def _derive_gain_map(photo: Photo, format_name: str, keep: MetadataPolicy) -> GainMap | None:
    """The map of the photo's current pixels, or None if it has none that the file can hold."""
    if photo.gain_map is None or format_name not in GAIN_MAP_ENCODERS:
        return None
    gain_map = photo.gain_map.apply_edit(photo.pixels)
    # Apple's convention is not defined for AVIF, and depends on the maker note.
    return gain_map.convert_to_iso() if format_name == "AVIF" or keep != "all" else gain_map


def _select_dtype(photo: Photo, format_name: str) -> np.dtype:
    """A float file stays float in TIFF and JPEG XL. A float array becomes 16-bit, which more programs read."""
    dtype = photo.pixels.dtype
    if format_name in ("TIFF", "JXL") and dtype.kind == "f" and photo.metadata.transfer:
        return dtype
    return np.dtype(np.uint16 if dtype != np.uint8 and format_name in _HIGH_DEPTH_FORMATS else np.uint8)


def _name_format_losses(source: np.ndarray, stored: np.ndarray, metadata: Metadata, format_name: str) -> Iterator[str]:
    """Names what the format cannot hold, given the `source` pixels and their `stored` conversion."""
    is_from_file = bool(metadata.source_fingerprint)
    if is_from_file and source.dtype != stored.dtype:
        yield f"precision above {8 * stored.itemsize} bits"
    if is_from_file and format_name == "HEIF" and stored.dtype == np.uint16 and metadata.is_lossless:
        yield "precision above 10 bits"
    if is_from_file and format_name == "AVIF" and stored.dtype == np.uint16 and metadata.is_lossless:
        yield "precision above 12 bits"
    if source.dtype.kind == "f" and stored.dtype.kind != "f" and not 0 <= source.min() <= source.max() <= 1:
        yield "values outside [0, 1]"
    if format_name == "JPEG" and stored.shape[2] % 2 == 0 and stored[..., -1].min() < get_dtype_max(stored.dtype):
        yield "transparency"
    if format_name != "JPEG" and any(
        marker not in (JFIF_MARKER, COMMENT_MARKER) for marker, _ in metadata.jpeg_segments
    ):
        yield "APP12 segment"
    if format_name not in ("PNG", "HEIF", "AVIF") and not is_expressible_as_profile(metadata):
        yield "color description"
    has_png_light_levels = any(chunk_type in (b"mDCV", b"cLLI") for chunk_type, _ in metadata.png_color_chunks)
    if (has_png_light_levels and format_name != "PNG") or (metadata.heif_light_levels and format_name != "HEIF"):
        yield "HDR mastering metadata"
