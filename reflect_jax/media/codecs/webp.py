"""WebP, through Pillow."""

import io
import struct
from typing import BinaryIO

import numpy as np
from PIL import Image

from reflect_jax.media.blocks.exif import ExifEditor, normalize_block
from reflect_jax.media.blocks.jpeg_stream import FileData
from reflect_jax.media.codecs.common import (
    DEFAULT_QUALITY,
    MULTIPLE_FRAMES_REASON,
    Frame,
    convert_pillow_image,
    create_pillow_image,
    embed_iptc_in_exif,
)
from reflect_jax.media.color import select_icc_profile
from reflect_jax.media.metadata import Metadata
from reflect_jax.media.photo import check_size
from reflect_jax.media.text import move_text_to_xmp

_LOSSLESS_EFFORT = 25  # libwebp reads `quality` as compression effort in lossless mode.


def decode(data: bytes, with_second_view: bool) -> list[Frame]:
    """An animation is rejected."""
    image = Image.open(io.BytesIO(data), formats=["WEBP"])
    check_size(image.height, image.width)
    if getattr(image, "is_animated", False):
        raise ValueError(MULTIPLE_FRAMES_REASON)
    metadata = Metadata(
        exif=read_exif(data),
        xmp=_read_chunk(data, b"XMP "),
        icc_profile=_read_chunk(data, b"ICCP") or None,
        is_lossless=bool(_read_chunk(data, b"VP8L")),
    )
    return [Frame(*convert_pillow_image(image, metadata))]


def read_exif(data: FileData) -> bytes:
    """The EXIF chunk."""
    return normalize_block(_read_chunk(data, b"EXIF"))


def encode(file: BinaryIO, pixels: np.ndarray, metadata: Metadata, exif: ExifEditor) -> list[str]:
    """Gray becomes RGB. A lossless source is encoded losslessly."""
    if pixels.shape[2] < 3:
        pixels = pixels[..., [0, 0, 0, 1][: pixels.shape[2] + 2]]
    metadata, dropped = move_text_to_xmp(metadata)
    embed_iptc_in_exif(exif, metadata)
    create_pillow_image(pixels).save(
        file,
        "WEBP",
        lossless=metadata.is_lossless,
        exact=metadata.is_lossless,
        quality=_LOSSLESS_EFFORT if metadata.is_lossless else DEFAULT_QUALITY,
        icc_profile=select_icc_profile(metadata, is_gray=False),
        exif=exif.serialize(),
        xmp=metadata.xmp,
    )
    return dropped


def _read_chunk(data: FileData, chunk_type: bytes) -> bytes:
    position = 12
    while position + 8 <= len(data):
        actual_type, size = struct.unpack_from("<4sI", data, position)
        if actual_type == chunk_type:
            return bytes(data[position + 8 : position + 8 + size])
        position += 8 + size + size % 2
    return b""
