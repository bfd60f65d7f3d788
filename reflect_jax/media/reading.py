"""Loading files, PIL images and arrays as photos, in display orientation and at their own bit depth."""

import contextlib
import hashlib
import io
import mmap
import os
import struct
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, TypeGuard

import numpy as np
from PIL import Image, JpegImagePlugin
from PIL.ExifTags import Base as Tag

from reflect_jax.errors import FileError
from reflect_jax.media.blocks import exif, iptc, xmp
from reflect_jax.media.codecs import heif, jpeg_metadata, tiff
from reflect_jax.media.codecs.common import DECODER_ERRORS, Decoder, Frame, convert_pillow_image, create_damage_error
from reflect_jax.media.codecs.registry import DECODERS
from reflect_jax.media.color import detect_transfer
from reflect_jax.media.formats import SIGNATURE_SIZE, contains_video, detect_format, is_video
from reflect_jax.media.metadata import SOFTWARE_NAME, Metadata
from reflect_jax.media.orientation import apply_orientation
from reflect_jax.media.photo import MAX_PIXELS, Photo
from reflect_jax.media.video_reading import FINGERPRINT_TAG, read_video_header

EncodedSource = str | os.PathLike[str] | bytes | bytearray | BinaryIO
Source = EncodedSource | Image.Image | np.ndarray | Photo

_FINGERPRINT_LENGTH = 32
_MAX_FLOAT_MEDIAN = 2


def load_photo(source: Source) -> Photo:
    """Reads a file, a PIL image or an array. Raises `FileError` for a file that cannot be decoded completely."""
    if isinstance(source, Photo):
        return source
    if isinstance(source, Image.Image):
        return _create_photo(_read_pillow_image(source))
    if is_encoded(source):
        return read_file(source)[0]
    if not hasattr(source, "__array__"):
        raise TypeError(
            f"a photo is a path, bytes, a binary file, a PIL image or an array, not {type(source).__name__}"
        )
    return _wrap_array(np.asarray(source))


def is_encoded(source: Source) -> TypeGuard[EncodedSource]:
    """Whether `source` is a path, the content of a file, or a file object."""
    return isinstance(source, str | os.PathLike | bytes | bytearray) or hasattr(source, "read")


def read_file(source: EncodedSource, *, with_second_view: bool = False) -> list[Photo]:
    """The file's primary image, followed by its second stereo view if that is requested and present."""
    with _open_file(source) as (file, codec):
        data = file.read()
        fingerprint = hashlib.sha256(data).hexdigest()[:_FINGERPRINT_LENGTH]
        return [_create_photo(frame, fingerprint) for frame in codec.decode(data, with_second_view)]


def check_format(path: Path) -> None:
    """Raises `FileError` unless the file starts with the signature of a supported format."""
    with _open_file(path):
        pass


def compute_fingerprint(path: Path) -> str:
    """A digest of the file's bytes, equal to `Metadata.source_fingerprint` of the photo in it."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_FINGERPRINT_LENGTH]


def read_source_fingerprint(path: Path) -> str | None:
    """The fingerprint of a result's source: "" if it records none, and None if the file is not a result."""
    if is_video(path):
        with contextlib.suppress(ValueError, OSError):
            return read_video_header(path)[0].get(FINGERPRINT_TAG)
    with contextlib.suppress(ValueError, OSError), _open_file(path) as (file, codec):
        # Mapped, so that only the header is read from disk. The mapping is closed with its last reference.
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        software, _, fingerprint = exif.read_value(codec.read_exif(data), Tag.ProcessingSoftware).partition(b"\0")
        return fingerprint.rstrip(b"\0").decode("latin-1") if software == SOFTWARE_NAME else None
    return None


def is_result(path: Path) -> bool:
    """Whether the file was saved as a result."""
    return read_source_fingerprint(path) is not None


def is_raw_file(path: Path) -> bool:
    """Whether the file holds sensor data, whatever its suffix."""
    with contextlib.suppress(ValueError), _open_file(path) as (file, codec):
        return codec is DECODERS["RAW"] or (codec is tiff and tiff.is_raw(file))
    return False


def has_embedded_video(path: Path) -> bool:
    """Whether the file is a motion photo, with a video after its image data."""
    return contains_video(path.read_bytes())


@contextlib.contextmanager
def _open_file(source: EncodedSource) -> Iterator[tuple[BinaryIO, Decoder]]:
    """Selects the codec by the file's content. Any failure to decode within the block becomes a `FileError`."""
    stream: BinaryIO
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        stream = path.open("rb")
    else:
        path = Path(str(getattr(source, "name", "<bytes>")))
        stream = io.BytesIO(source if isinstance(source, bytes | bytearray) else source.read())
    with stream as file:
        try:
            codec = DECODERS[detect_format(file.read(SIGNATURE_SIZE), path)]
            file.seek(0)
            yield file, codec
        except (Image.DecompressionBombError, Image.DecompressionBombWarning):
            raise FileError(path, f"above the limit of {MAX_PIXELS // 10**6} megapixels") from None
        except Image.UnidentifiedImageError:
            raise FileError(path, "damaged, or an unsupported variant of its format") from None
        except ValueError as error:
            raise FileError(path, " ".join(str(error).split())) from error
        except DECODER_ERRORS as error:
            raise FileError(path, str(create_damage_error(" ".join(str(error).split())))) from error


def _wrap_array(pixels: np.ndarray) -> Photo:
    """Floats above 1 are HDR highlights in extended sRGB, unless they look like levels from 0 to 255."""
    if pixels.dtype.kind != "f" or pixels.ndim < 2 or not pixels.size or not pixels.max() > 1:
        return Photo(pixels)
    samples = pixels[:: len(pixels) // 256 + 1, :: pixels.shape[1] // 256 + 1]
    if pixels.min() < 0 or np.median(samples) > _MAX_FLOAT_MEDIAN or (samples == np.rint(samples)).all():
        raise ValueError(
            f"float pixels must lie in [0, 1], apart from highlights above 1, but these span {pixels.min():g} to "
            f"{pixels.max():g}; divide them by the level of white"
        )
    return Photo(pixels, Metadata(transfer="extended_srgb"))


def _read_pillow_image(image: Image.Image) -> Frame:
    """Pillow keeps only part of a file's metadata. Its own view of the orientation decides, as callers may edit it."""
    image.load()
    info, tags = image.info, image.getexif()
    metadata = heif.read_info(info)
    if not metadata.exif and tags:
        with contextlib.suppress(struct.error, TypeError, ValueError, AttributeError):  # A tag of the wrong type.
            metadata = replace(metadata, exif=exif.extract_from_tiff(exif.normalize_block(tags.tobytes())))
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        metadata = jpeg_metadata.read_pillow_metadata(image)
    is_unoriented = image.format not in ("HEIF", "TIFF")  # Pillow applies the orientation of these itself.
    is_srgb, dpi = "srgb" in info, info.get("dpi")
    metadata = replace(
        metadata,
        icc_profile=info.get("icc_profile") or None,
        dpi=(float(dpi[0]), float(dpi[1])) if dpi else None,
        gamma=1 / info["gamma"] if info.get("gamma") and not is_srgb else None,
        chromaticities=None if is_srgb else info.get("chromaticity"),
        is_lossless=metadata.is_lossless or image.format == "PNG",
    )
    pixels, metadata = convert_pillow_image(image, metadata)
    orientation = tags.get(Tag.Orientation) or (xmp.read_orientation(metadata.xmp) if is_unoriented else 1)
    return Frame(apply_orientation(pixels, orientation), metadata, is_oriented=True)


def _create_photo(frame: Frame, fingerprint: str = "") -> Photo:
    """Applies the orientation, and removes from the metadata what would be wrong for a result."""
    pixels, metadata, gain_map = frame.pixels, frame.metadata, frame.gain_map
    packet = metadata.xmp or exif.read_value(metadata.exif, Tag.XMLPacket)
    orientation = exif.read_orientation(metadata.exif) or xmp.read_orientation(packet)
    if not frame.is_oriented:
        pixels = apply_orientation(pixels, orientation)
        if gain_map:
            gain_map = replace(gain_map, levels=apply_orientation(gain_map.levels, orientation), base=pixels)
    packet, dropped = xmp.prepare_packet(packet, frame.extended_xmp, orientation) if packet else (b"", [])
    resources = metadata.photoshop_resources or exif.read_value(metadata.exif, Tag.ImageResources)
    candidates = (metadata.dpi, exif.read_dpi(metadata.exif))
    metadata = replace(
        metadata,
        xmp=packet,
        photoshop_resources=iptc.merge_resources(resources, exif.read_value(metadata.exif, Tag.IPTCNAA)),
        dpi=next((dpi for dpi in candidates if dpi and min(dpi) > 1), None),
        transfer=detect_transfer(metadata) or metadata.transfer,
        dropped=(*metadata.dropped, *dropped),
        source_fingerprint=fingerprint,
    )
    # A map is derived again from an SDR image, so one that tone-maps a linear or PQ image is dropped.
    return Photo(pixels, metadata, frame.sensor, None if metadata.transfer else gain_map)
