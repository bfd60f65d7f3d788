"""The interface of a codec, and the conversions that several codecs share."""

import io
import struct
from dataclasses import replace
from typing import BinaryIO, NamedTuple, Protocol

import cv2
import numpy as np
from PIL import Image, ImageCms
from PIL.ExifTags import Base as Tag

from reflect_jax.imaging.pixels import convert_dtype, drop_alpha, get_dtype_max, to_float
from reflect_jax.media.blocks import iptc
from reflect_jax.media.blocks.exif import ExifEditor
from reflect_jax.media.blocks.heif_items import Container
from reflect_jax.media.blocks.ifd import BYTE, LONG, Entry, IfdReader
from reflect_jax.media.blocks.jpeg_stream import FileData
from reflect_jax.media.gain_map import GainMap
from reflect_jax.media.metadata import Metadata
from reflect_jax.media.sensor import SensorImage
from reflect_jax.media.transfer import split_rows

DEFAULT_QUALITY = 95
SECOND_VIEW, CONTENT_CREDENTIALS = "second stereo view", "content credentials"
MULTIPLE_FRAMES_REASON = "an animation or a stack of pages; export the one image to process"
# What the decoding libraries raise for malformed input, apart from `ValueError`.
DECODER_ERRORS = (
    *(OSError, EOFError, SyntaxError, RuntimeError, LookupError, TypeError, ArithmeticError),
    *(struct.error, cv2.error),
)

_MIN_ZERO_RUN_SIZE = 256


class Frame(NamedTuple):
    """A decoded image with its metadata as stored."""

    pixels: np.ndarray
    metadata: Metadata
    is_oriented: bool = False
    """Whether the decoder has already applied the orientation."""
    extended_xmp: bytes = b""
    sensor: SensorImage | None = None
    gain_map: GainMap | None = None


class Decoder(Protocol):
    """Reads one file format. Errors are raised without the file's name."""

    def decode(self, data: bytes, with_second_view: bool) -> list[Frame]:
        """The primary image, followed by its stereo counterpart if requested and present."""

    def read_exif(self, data: FileData) -> FileData:
        """The TIFF-structured data that holds the EXIF tags, without decoding pixels."""


class Codec(Decoder, Protocol):
    """Also writes the format."""

    def encode(self, file: BinaryIO, pixels: np.ndarray, metadata: Metadata, exif: ExifEditor) -> list[str]:
        """Writes (height, width, channels) pixels. Returns the names of the metadata that the format cannot hold."""


def create_damage_error(cause: object) -> ValueError:
    """The error for a file of a known format that cannot be decoded completely."""
    return ValueError(f"truncated or damaged ({cause})")


def convert_pillow_image(image: Image.Image, metadata: Metadata) -> tuple[np.ndarray, Metadata]:
    """Decodes `image` to gray or RGB, with any alpha. Palettes are expanded, and CMYK and Lab become sRGB."""
    image.load()
    if image.mode in ("CMYK", "LAB"):
        profile, dropped = None, (*metadata.dropped, f"{image.mode} encoding (converted to sRGB)")
        if metadata.icc_profile and image.mode == "CMYK":
            source = ImageCms.ImageCmsProfile(io.BytesIO(metadata.icc_profile))
            target = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
            image, profile = ImageCms.ImageCmsTransform(source, target, "CMYK", "RGB").apply(image), target.tobytes()
        return np.asarray(image.convert("RGB")), replace(metadata, icc_profile=profile, dropped=dropped)
    if not image.mode.startswith(("I", "F")):
        mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
        mode += "A" if image.has_transparency_data else ""
        return np.asarray(image if image.mode == mode else image.convert(mode)), metadata
    pixels = np.asarray(image)
    pixels = pixels.astype(pixels.dtype.name, copy=False)  # Native byte order.
    if pixels.dtype == np.uint16 and "transparency" in image.info:
        pixels = np.dstack([pixels, (pixels != image.info["transparency"]) * np.uint16(65535)])
    return pixels, metadata


def create_pillow_image(pixels: np.ndarray) -> Image.Image:
    """Wraps uint8 (height, width, channels) pixels."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def unpremultiply_alpha(pixels: np.ndarray) -> np.ndarray:
    """Divides the color channels by alpha, which is the last channel."""
    result = to_float(pixels)
    color, alpha = drop_alpha(result), result[..., -1:]
    np.divide(color, alpha, out=color, where=alpha > 0)
    return result if get_dtype_max(pixels.dtype) == 1 else convert_dtype(result, pixels.dtype)


def scale_to_full_range(samples: np.ndarray, bit_count: int) -> np.ndarray:
    """Scales integers of `bit_count` bits to the range of uint8 or uint16."""
    if bit_count in (8, 16):
        return samples
    dtype = np.uint8 if bit_count < 8 else np.uint16
    scaled = np.multiply(samples, get_dtype_max(dtype) / (2**bit_count - 1), dtype=np.float32)
    return np.rint(scaled, out=scaled).astype(dtype)


def check_zero_fill(container: Container) -> None:
    """Raises if image data ends in zeros, as after an interrupted download. libheif decodes that as green."""
    for item in container.items.values():
        # HEVC escapes runs of zeros, and an AV1 tile ends in a set bit.
        if item.type in (b"hvc1", b"av01") and any(
            extent and not any(extent[-_MIN_ZERO_RUN_SIZE:]) for extent in item.extents
        ):
            raise create_damage_error("part of the image data is zero-filled")


def write_with_strip(file: BinaryIO, exif: ExifEditor, ifd_offset: int, pixels: np.ndarray) -> None:
    """Writes a serialized block, followed by `pixels` as the only strip of the IFD at `ifd_offset`."""
    entry_offset = IfdReader(bytes(exif.data)).read_ifd(ifd_offset)[Tag.StripOffsets].entry_offset
    assert entry_offset is not None
    exif.data += bytes(-len(exif.data) % 8)
    exif.replace_entry(entry_offset, Tag.StripOffsets, exif.create_entry(LONG, len(exif.data)))
    file.write(exif.data)
    for rows in split_rows(len(pixels)):
        file.write(np.ascontiguousarray(pixels[rows], pixels.dtype.newbyteorder(exif.byte_order)).view(np.uint8).data)


def embed_iptc_in_exif(exif: ExifEditor, metadata: Metadata) -> None:
    """Stores IPTC in TIFF's tags for it, for the formats that have no container of their own."""
    if metadata.photoshop_resources:
        exif.root[Tag.ImageResources] = Entry(BYTE, metadata.photoshop_resources)
    if records := iptc.read_records(metadata.photoshop_resources):
        exif.root[Tag.IPTCNAA] = Entry(LONG, records + bytes(-len(records) % 4))
