"""The metadata segments of a JPEG file, and the data that follows its image."""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import takewhile

import numpy as np
from PIL import JpegImagePlugin

from reflect_jax.media.blocks import exif as exif_block
from reflect_jax.media.blocks import xmp
from reflect_jax.media.blocks.ifd import IfdReader
from reflect_jax.media.blocks.jpeg_stream import (
    Segment,
    find_streams,
    pack_segment,
)
from reflect_jax.media.codecs.common import (
    CONTENT_CREDENTIALS,
    SECOND_VIEW,
)
from reflect_jax.media.formats import contains_video
from reflect_jax.media.metadata import JFIF_MARKER, Metadata
from reflect_jax.media.text import COMMENT_MARKER, move_text_to_xmp

APP1, APP2, _APP11, _APP12, _APP13, _DQT = 0xE1, 0xE2, 0xEB, 0xEC, 0xED, 0xDB
_MAX_PAYLOAD_SIZE = 65533
_ZIGZAG_ORDER = np.argsort(JpegImagePlugin.zigzag_index)

_JFIF, _ICC, MPF_PREFIX, _PHOTOSHOP = b"JFIF\0", b"ICC_PROFILE\0", b"MPF\0", b"Photoshop 3.0\0"
XMP_PREFIX, _EXTENDED_XMP = b"http://ns.adobe.com/xap/1.0/\0", b"http://ns.adobe.com/xmp/extension/\0"
_ISO_GAIN_MAP = b"urn:iso:std:iso:ts:21496"
_GAIN_MAP_SIGNATURES = (b"hdr-gain-map", b"HDRGainMap", _ISO_GAIN_MAP, b"aux:hdrgainmap")
# Segments that `Metadata` holds, or that only describe the encoding, a thumbnail or data after the image.
_KNOWN_PREFIXES = (
    *(exif_block.PREFIX[:5], _JFIF, _ICC, _PHOTOSHOP, XMP_PREFIX, _EXTENDED_XMP),
    *(MPF_PREFIX, _ISO_GAIN_MAP, b"JFXX\0", b"Adobe"),
)
MP_ENTRY_TAG, _MP_DISPARITY_TYPE, _MP_THUMBNAIL_CLASS = 0xB002, 0x020002, 0x01


def read_metadata(segments: list[Segment]) -> Metadata:
    """The metadata that the segments hold."""
    jfif = next((payload for payload in select_payloads(segments, JFIF_MARKER, _JFIF) if len(payload) >= 7), None)
    kept = [(marker, payload) for marker, _, payload in segments if marker in (_APP12, COMMENT_MARKER)]
    dpi = None
    if jfif:
        kept.insert(0, (JFIF_MARKER, _JFIF + jfif[:7] + bytes(2)))  # With a thumbnail size of 0x0.
        unit, *density = struct.unpack_from(">BHH", jfif, 2)
        if scale := {1: 1, 2: 2.54}.get(unit):
            dpi = (density[0] * scale, density[1] * scale)
    return Metadata(
        exif=join_exif(segments),
        xmp=next(select_payloads(segments, APP1, XMP_PREFIX), b""),
        photoshop_resources=b"".join(select_payloads(segments, _APP13, _PHOTOSHOP)),
        icc_profile=b"".join(chunk[2:] for chunk in sorted(select_payloads(segments, APP2, _ICC))) or None,
        jpeg_segments=tuple(kept),
        dpi=dpi,
        dropped=tuple(_name_dropped_segments(segments)),
        jpeg_tables=read_quantization_tables(segments),
    )


def read_pillow_metadata(image: JpegImagePlugin.JpegImageFile) -> Metadata:
    """The metadata of a JPEG that Pillow opened. EXIF and XMP come from `info`, which a caller may have changed."""
    segments = [
        Segment(COMMENT_MARKER if name == "COM" else JFIF_MARKER + int(name.removeprefix("APP")), 0, payload)
        for name, payload in image.applist
    ]
    return replace(
        read_metadata(segments),
        exif=exif_block.normalize_block(image.info.get("exif") or b""),
        xmp=image.info.get("xmp") or b"",
        jpeg_tables=tuple(tuple(np.take(table, _ZIGZAG_ORDER).tolist()) for table in image.quantization.values()),
        jpeg_subsampled=JpegImagePlugin.get_sampling(image) == 2,
    )


def inspect_trailer(metadata: Metadata, segments: list[Segment], trailer: bytes, gain_map_size: int) -> Metadata:
    """Records the data after the primary image as dropped, and unlinks any preview in it from the maker note."""
    block = bytearray(metadata.exif)
    if trailer and not contains_video(trailer):
        exif_block.clear_preview_lengths(block, map(len, find_streams(trailer)))
    names = _name_trailer_contents(trailer, _read_mpf_index(segments), gain_map_size)
    return replace(metadata, exif=bytes(block), dropped=(*metadata.dropped, *names))


def find_second_view(segments: list[Segment]) -> int | None:
    """The file offset of the last image that the MPF index declares as a disparity image."""
    offsets = [offset for image_type, offset, _ in _read_mpf_index(segments) if image_type == _MP_DISPARITY_TYPE]
    return offsets[-1] if offsets else None


def pack_metadata(metadata: Metadata, exif: bytes, default_jfif: Segment) -> tuple[bytes, list[str]]:
    """The segments that follow SOI, apart from the ICC profile, and the names of what they cannot hold."""
    metadata, dropped = move_text_to_xmp(metadata, keep_comments=True)
    packet, extension = xmp.split_packet(metadata.xmp, _MAX_PAYLOAD_SIZE - len(XMP_PREFIX))
    if metadata.xmp and not packet:
        dropped.append("XMP")
    # A JPEG source keeps its own JFIF header, or its lack of one.
    own_segments = metadata.jpeg_segments if metadata.jpeg_tables else ((JFIF_MARKER, default_jfif.payload),)
    segments = [
        *(segment for segment in own_segments if segment[0] == JFIF_MARKER),
        *_split_payload(APP1, exif_block.PREFIX, exif),
        *_split_payload(APP1, XMP_PREFIX, packet),
        *_split_extended_xmp(extension),
        *_split_payload(_APP13, _PHOTOSHOP, metadata.photoshop_resources),
        *(segment for segment in metadata.jpeg_segments if segment[0] != JFIF_MARKER),
    ]
    return b"".join(pack_segment(*segment) for segment in segments), dropped


def join_exif(segments: Iterable[Segment]) -> bytes:
    """The EXIF block. One that exceeds a segment continues in the next."""
    # Some writers put another byte in place of the prefix's second NUL.
    parts = [payload[1:] for payload in select_payloads(segments, APP1, exif_block.PREFIX[:5])]
    continuations = takewhile(lambda part: not exif_block.normalize_block(part), parts[1:])
    return exif_block.normalize_block(b"".join([*parts[:1], *continuations]))


def join_extended_xmp(segments: list[Segment], packet: bytes) -> bytes:
    """The extension that `packet` links to. Each chunk starts with a 32-byte GUID, the total size and its offset."""
    chunks = [chunk for chunk in select_payloads(segments, APP1, _EXTENDED_XMP) if chunk[:32] in packet]
    return b"".join(chunk[40:] for chunk in sorted(chunks))


def read_quantization_tables(segments: Iterable[Segment]) -> tuple[tuple[int, ...], ...]:
    """The tables in the order of their indices, each in zigzag order."""
    tables = {}
    for payload in select_payloads(segments, _DQT, b""):
        while payload:
            layout = struct.Struct(">64H" if payload[0] >> 4 else "64B")
            tables[payload[0] & 0xF] = layout.unpack_from(payload, 1)
            payload = payload[1 + layout.size :]
    return tuple(tables[index] for index in sorted(tables))


def select_payloads(segments: Iterable[Segment], marker: int, prefix: bytes) -> Iterator[bytes]:
    for segment in segments:
        if segment.marker == marker and segment.payload.startswith(prefix):
            yield segment.payload[len(prefix) :]


def _read_mpf_index(segments: list[Segment]) -> list[tuple[int, int, int]]:
    """The type, file offset and size of each image after the first."""
    for marker, offset, payload in segments:
        if marker == APP2 and payload.startswith(MPF_PREFIX):
            index = payload[len(MPF_PREFIX) :]
            table = exif_block.read_value(index, MP_ENTRY_TAG)
            entries = struct.iter_unpack(f"{IfdReader(index).byte_order}3I4x", table[16 : len(table) // 16 * 16])
            return [(flags & 0xFFFFFF, offset + 4 + len(MPF_PREFIX) + start, size) for flags, size, start in entries]
    return []


def _name_dropped_segments(segments: list[Segment]) -> Iterator[str]:
    for marker, _, payload in segments:
        is_application_data = JFIF_MARKER <= marker < JFIF_MARKER + 16 and len(payload.strip(b"\0")) > 4
        if is_application_data and marker != _APP12 and not payload.startswith(_KNOWN_PREFIXES):
            is_manifest = marker == _APP11 and payload.startswith(b"JP")
            yield CONTENT_CREDENTIALS if is_manifest else f"APP{marker - JFIF_MARKER} segment"


def _name_trailer_contents(trailer: bytes, images: list[tuple[int, int, int]], gain_map_size: int) -> list[str]:
    """Names what follows the primary image, apart from previews."""
    matches = {
        xmp.GAIN_MAP: any(signature in trailer for signature in _GAIN_MAP_SIGNATURES),
        xmp.VIDEO: contains_video(trailer),
        SECOND_VIEW: bool(trailer) and any(image_type == _MP_DISPARITY_TYPE for image_type, _, _ in images),
    }
    names = [name for name, is_present in matches.items() if is_present]
    preview_size = sum(size for image_type, _, size in images if image_type >> 16 == _MP_THUMBNAIL_CLASS)
    has_other_data = len(trailer.strip(b"\0\xff")) > preview_size + gain_map_size
    is_unnamed = names == [xmp.GAIN_MAP] * bool(gain_map_size)
    return names + ["data after the image"] * (has_other_data and is_unnamed)


def _split_payload(marker: int, prefix: bytes, content: bytes) -> list[tuple[int, bytes]]:
    step = _MAX_PAYLOAD_SIZE - len(prefix)
    return [(marker, prefix + content[start : start + step]) for start in range(0, len(content), step)]


def _split_extended_xmp(extension: bytes) -> list[tuple[int, bytes]]:
    prefix = _EXTENDED_XMP + xmp.compute_guid(extension).encode() + len(extension).to_bytes(4)
    step = _MAX_PAYLOAD_SIZE - len(prefix) - 4
    return [
        (APP1, prefix + start.to_bytes(4) + extension[start : start + step]) for start in range(0, len(extension), step)
    ]
