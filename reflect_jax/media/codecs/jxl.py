"""JPEG XL. imagecodecs codes the pixels and their color description. Other metadata is in the container's boxes."""

from typing import Any, BinaryIO

import cv2
import imagecodecs
import numpy as np

from reflect_jax.media.blocks import xmp
from reflect_jax.media.blocks.boxes import iterate_boxes, pack_box
from reflect_jax.media.blocks.exif import ExifEditor, read_prefixed_block
from reflect_jax.media.blocks.jpeg_stream import FileData
from reflect_jax.media.blocks.jxl_header import has_premultiplied_alpha
from reflect_jax.media.codecs.common import (
    CONTENT_CREDENTIALS,
    DEFAULT_QUALITY,
    MULTIPLE_FRAMES_REASON,
    Frame,
    embed_iptc_in_exif,
    scale_to_full_range,
    unpremultiply_alpha,
)
from reflect_jax.media.color import BT709_PRIMARIES, HLG, LINEAR, PQ, SRGB, get_cicp, select_icc_profile
from reflect_jax.media.metadata import Metadata
from reflect_jax.media.photo import check_size
from reflect_jax.media.text import move_text_to_xmp

_CONTAINER_SIGNATURE = pack_box(b"JXL ", b"\r\n\x87\n")
_MAX_METADATA_SIZE = 2**26
_EFFORT = 4
_D65 = 1
# The H.273 code of each of libjxl's primaries under D65. Its transfer functions use the H.273 codes themselves.
_PRIMARIES_CODES = {1: BT709_PRIMARIES, 9: 9, 11: 12}
_TRANSFER_CODES = (1, LINEAR, SRGB, PQ, HLG)


def decode(data: bytes, with_second_view: bool) -> list[Frame]:
    """An animation is rejected. Of the extra channels, only alpha is kept."""
    info, boxes = imagecodecs.jpegxl_info(data), _read_boxes(data)
    if info["frames"] > 1:
        raise ValueError(MULTIPLE_FRAMES_REASON)
    extra_channels = info["extrachannels"]
    if imagecodecs.JPEGXL.CHANNEL.BLACK in extra_channels:
        raise ValueError("a CMYK JPEG XL is not supported; convert it to RGB")
    check_size(*info["shape"][:2])
    pixels = np.atleast_3d(imagecodecs.jpegxl_decode(data, numthreads=cv2.getNumThreads()))
    color_count = pixels.shape[2] - len(extra_channels)
    alpha_indices = [
        index for index, channel in enumerate(extra_channels) if channel == imagecodecs.JPEGXL.CHANNEL.ALPHA
    ][:1]
    if len(extra_channels) > len(alpha_indices):
        pixels = pixels[..., [*range(color_count), *(color_count + index for index in alpha_indices)]]
    is_float = pixels.dtype.kind == "f"
    if not is_float:
        pixels = scale_to_full_range(pixels, info["bitspersample"])
    if has_premultiplied_alpha(data):
        pixels = unpremultiply_alpha(pixels)
    contents = {
        xmp.GAIN_MAP: b"jhgm" in boxes,
        CONTENT_CREDENTIALS: b"jumb" in boxes,
        "extra channels": len(extra_channels) > len(alpha_indices),
    }
    cicp = _read_cicp(info, is_gray=color_count == 1)
    metadata = Metadata(
        exif=read_prefixed_block(boxes.get(b"Exif", b"")),
        xmp=boxes.get(b"xml ", b""),
        icc_profile=None if cicp else bytes(info["iccprofile"] or b"") or None,
        cicp=cicp,
        transfer="extended_srgb" if is_float else None,
        is_lossless=not info["xyb"] and b"jbrd" not in boxes,  # That box marks a recompressed JPEG.
        dropped=tuple(name for name, is_present in contents.items() if is_present),
    )
    return [Frame(np.ascontiguousarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), metadata, is_oriented=True)]


def read_exif(data: FileData) -> bytes:
    """The Exif box."""
    return read_prefixed_block(_read_boxes(data).get(b"Exif", b""))


def encode(file: BinaryIO, pixels: np.ndarray, metadata: Metadata, exif: ExifEditor) -> list[str]:
    """A lossless source is encoded losslessly."""
    metadata, dropped = move_text_to_xmp(metadata)
    embed_iptc_in_exif(exif, metadata)
    is_gray = pixels.shape[2] < 3
    encoded = imagecodecs.jpegxl_encode(
        pixels.astype(np.float32) if pixels.dtype == np.float64 else pixels,
        level=None if metadata.is_lossless else DEFAULT_QUALITY,
        effort=_EFFORT,
        hasalpha=pixels.shape[2] % 2 == 0,
        usecontainer=True,
        numthreads=cv2.getNumThreads(),
        **_select_color_options(metadata, is_gray),
    )
    encoded, block = bytes(encoded), exif.serialize()
    boxes = {b"Exif": block and bytes(4) + block, b"xml ": metadata.xmp}
    # Before the codestream, whose box may extend to the end of the file.
    position = next(start - 8 for box_type, start, _ in iterate_boxes(encoded) if box_type in (b"jxlc", b"jxlp"))
    file.write(encoded[:position] + b"".join(pack_box(*box) for box in boxes.items() if box[1]))
    file.write(memoryview(encoded)[position:])
    return dropped


def _read_boxes(data: FileData) -> dict[bytes, bytes]:
    """The boxes by type. Only EXIF and XMP have their payload, decompressed."""
    boxes: dict[bytes, bytes] = {}
    if data[: len(_CONTAINER_SIGNATURE)] != _CONTAINER_SIGNATURE:
        return boxes
    for box_type, start, end in iterate_boxes(data):
        is_compressed = box_type == b"brob"
        content_type = bytes(data[start : start + 4]) if is_compressed else box_type
        if content_type in boxes or content_type not in (b"Exif", b"xml "):
            boxes.setdefault(content_type, b"")
        elif is_compressed:
            boxes[content_type] = bytes(imagecodecs.brotli_decode(data[start + 4 : end], out=_MAX_METADATA_SIZE))
        else:
            boxes[content_type] = bytes(data[start:end])
    return boxes


def _read_cicp(info: Any, is_gray: bool) -> tuple[int, int] | None:
    """None if only the ICC profile describes the color."""
    primaries = BT709_PRIMARIES if is_gray else _PRIMARIES_CODES.get(info["primaries"])
    is_enumerated = info["whitepoint"] == _D65 and info["transfer"] in _TRANSFER_CODES
    return (primaries, int(info["transfer"])) if primaries and is_enumerated else None


def _select_color_options(metadata: Metadata, is_gray: bool) -> dict[str, Any]:
    """libjxl tone-maps PQ and HLG only if they are enumerated, so the codes take precedence over a profile."""
    cicp, profile = get_cicp(metadata), select_icc_profile(metadata, is_gray)
    primaries = next((own for own, code in _PRIMARIES_CODES.items() if cicp and code == cicp[0]), None)
    if cicp and primaries and cicp[1] in _TRANSFER_CODES:
        return {"primaries": primaries, "transfer": cicp[1]}
    return {"iccprofile": profile} if profile else {"transfer": SRGB}
