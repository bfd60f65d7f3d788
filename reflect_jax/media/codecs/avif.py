"""AVIF. imagecodecs codes the pixels, and `heif_items` reads and writes the rest of the container."""

import struct
from typing import BinaryIO

import cv2
import imagecodecs
import numpy as np

from reflect_jax.media.blocks import xmp
from reflect_jax.media.blocks.exif import ExifEditor, read_prefixed_block
from reflect_jax.media.blocks.heif_items import Container, Item, Property, parse_container, serialize_container
from reflect_jax.media.blocks.jpeg_stream import FileData
from reflect_jax.media.codecs import heif_gain_map
from reflect_jax.media.codecs.common import (
    MULTIPLE_FRAMES_REASON,
    Frame,
    check_zero_fill,
    embed_iptc_in_exif,
    scale_to_full_range,
)
from reflect_jax.media.color import BT709_PRIMARIES, SRGB, UNSPECIFIED, get_cicp, select_icc_profile
from reflect_jax.media.formats import contains_video
from reflect_jax.media.gain_map import GainMap
from reflect_jax.media.metadata import Metadata
from reflect_jax.media.orientation import apply_orientation
from reflect_jax.media.photo import check_size
from reflect_jax.media.text import move_text_to_xmp

_QUALITY, _LOSSLESS_QUALITY, _SPEED = 92, 100, 9
_IDENTITY_MATRIX, _BT601_MATRIX = 0, 6
_ROTATION_ORIENTATIONS = (1, 8, 3, 6)  # Indexed by the number of counterclockwise quarter turns.
_MIRROR_ORIENTATIONS = (4, 2)


def decode(data: bytes, with_second_view: bool) -> list[Frame]:
    """An image sequence is rejected."""
    if data.startswith(b"avis", 8):
        raise ValueError(MULTIPLE_FRAMES_REASON)
    container = parse_container(data)
    check_zero_fill(container)
    pixels, info = _decode_pixels(data), imagecodecs.avif_info(data)
    primary_id = container.primary_id
    auxiliary_types = [
        entry.payload
        for item in container.find_referrers(b"auxl", primary_id).values()
        for entry in item.select_properties(b"auxC")
    ]
    contents = {
        xmp.GAIN_MAP: any(item.type == b"tmap" for item in container.items.values()),
        "auxiliary images": any(b"alpha" not in urn for urn in auxiliary_types),
        xmp.VIDEO: contains_video(data),
        "HDR mastering metadata": container.items[primary_id].select_properties(b"clli", b"mdcv"),
    }
    metadata = Metadata(
        exif=_find_exif(container),
        xmp=container.read_xmp(primary_id),
        icc_profile=info["iccprofile"] and bytes(info["iccprofile"]),
        cicp=None if info["iccprofile"] else (int(info["primaries"]), int(info["transfer"])),
        is_lossless=info["matrix"] == _IDENTITY_MATRIX,
        dropped=tuple(name for name, is_present in contents.items() if is_present),
    )
    gain_map = heif_gain_map.read_gain_map(container, pixels, _decode_pixels)
    return [Frame(pixels, metadata, is_oriented=True, gain_map=gain_map)]


def read_exif(data: FileData) -> bytes:
    """The primary image's block."""
    return _find_exif(parse_container(data))


def encode(
    file: BinaryIO, pixels: np.ndarray, metadata: Metadata, exif: ExifEditor, gain_map: GainMap | None = None
) -> list[str]:
    """16-bit pixels are stored in 10 bits, or in 12 for a lossless source, which is encoded losslessly."""
    metadata, dropped = move_text_to_xmp(metadata)
    embed_iptc_in_exif(exif, metadata)
    container = parse_container(_encode_pixels(pixels, metadata))
    if gain_map:
        levels = _encode_pixels(np.atleast_3d(gain_map.levels), Metadata(is_lossless=metadata.is_lossless))
        heif_gain_map.add_gain_map(container, gain_map, levels, metadata)
    if block := exif.serialize():
        container.add_item(Item(b"Exif", [bytes(4) + block], references={b"cdsc": [container.primary_id]}))
    if metadata.xmp:
        container.add_xmp(container.primary_id, metadata.xmp)
    file.write(serialize_container(container))
    return dropped


def _find_exif(container: Container) -> bytes:
    items = container.find_referrers(b"cdsc", container.primary_id).values()
    return next((read_prefixed_block(item.read_data()) for item in items if item.type == b"Exif"), b"")


def _decode_pixels(data: bytes) -> np.ndarray:
    """The primary image, scaled to the range of its dtype, cropped and in display orientation."""
    container = parse_container(data)
    primary = container.items[container.primary_id]
    for entry in primary.select_properties(b"ispe"):
        check_size(*struct.unpack_from(">2I", entry.payload, 4)[::-1])
    info = imagecodecs.avif_info(data)
    if info["frames"] > 1:
        raise ValueError(MULTIPLE_FRAMES_REASON)
    pixels = scale_to_full_range(imagecodecs.avif_decode(data, numthreads=cv2.getNumThreads()), info["bitspersample"])
    for entry in primary.select_properties(b"clap", b"irot", b"imir"):
        pixels = _apply_transform(pixels, entry)
    return pixels


def _apply_transform(pixels: np.ndarray, entry: Property) -> np.ndarray:
    if entry.type != b"clap":
        orientations = _ROTATION_ORIENTATIONS if entry.type == b"irot" else _MIRROR_ORIENTATIONS
        return apply_orientation(pixels, orientations[entry.payload[0] % len(orientations)])
    # The size of the crop, and the offset of its center from the image's center.
    width, height, x_offset, y_offset = (top / bottom for top, bottom in struct.iter_unpack(">iI", entry.payload))
    left, top = round(x_offset + (pixels.shape[1] - width) / 2), round(y_offset + (len(pixels) - height) / 2)
    return np.ascontiguousarray(pixels[max(top, 0) : top + round(height), max(left, 0) : left + round(width)])


def _encode_pixels(pixels: np.ndarray, metadata: Metadata) -> bytes:
    is_gray, cicp = pixels.shape[2] < 3, get_cicp(metadata)
    profile = select_icc_profile(metadata, is_gray) if metadata.icc_profile or not cicp else None
    primaries, transfer = cicp or ((UNSPECIFIED, UNSPECIFIED) if profile else (BT709_PRIMARIES, SRGB))
    bit_count = 8 if pixels.dtype == np.uint8 else 12 if metadata.is_lossless else 10
    if bit_count > 8:
        pixels = cv2.multiply(pixels.reshape(len(pixels), -1), (2**bit_count - 1) / 65535).reshape(pixels.shape)
    encoded = imagecodecs.avif_encode(
        pixels[..., 0] if pixels.shape[2] == 1 else pixels,
        level=_LOSSLESS_QUALITY if metadata.is_lossless else _QUALITY,
        speed=_SPEED,
        bitspersample=bit_count,
        pixelformat=imagecodecs.AVIF.PIXEL_FORMAT.YUV444,
        primaries=primaries,
        transfer=transfer,
        matrix=_IDENTITY_MATRIX if metadata.is_lossless and not is_gray else _BT601_MATRIX,
        iccprofile=profile,
        numthreads=cv2.getNumThreads(),
    )
    return bytes(encoded)
