"""PNG. libpng codes the pixels, and the ancillary chunks are handled here."""

import struct
import zlib
from collections.abc import Iterator
from itertools import takewhile
from typing import BinaryIO

import imagecodecs
import numpy as np

from reflect_jax.media.blocks import iptc, xmp
from reflect_jax.media.blocks.exif import ExifEditor, normalize_block
from reflect_jax.media.blocks.jpeg_stream import FileData
from reflect_jax.media.codecs.common import CONTENT_CREDENTIALS, MULTIPLE_FRAMES_REASON, Frame, create_damage_error
from reflect_jax.media.color import get_cicp, select_icc_profile
from reflect_jax.media.metadata import Metadata
from reflect_jax.media.photo import check_size
from reflect_jax.media.text import (
    COMMENT_KEYWORD,
    MAX_CHUNK_SIZE,
    create_text_chunk,
    decompress_chunk,
    get_comments,
    parse_text_chunk,
)

_SIGNATURE = b"\x89PNG\r\n\x1a\n"

type _Chunk = tuple[bytes, bytes]

_HEADER_SIZE = 33  # The signature and the IHDR chunk.
_METERS_PER_INCH = 0.0254
_FIXED_POINT_SCALE = 100_000
_PIXEL_TYPES = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_COLOR_TYPES = (b"cICP", b"gAMA", b"cHRM", b"sRGB", b"mDCV", b"cLLI")
_TEXT_TYPES = (b"tEXt", b"zTXt", b"iTXt")
# Chunks that `Metadata` holds, or that only describe the source's encoding.
_KNOWN_TYPES = {
    *(*_PIXEL_TYPES, *_COLOR_TYPES, *_TEXT_TYPES, b"iCCP", b"eXIf", b"pHYs"),
    *(b"sBIT", b"bKGD", b"hIST", b"sPLT", b"tIME", b"iDOT", b"acTL", b"fcTL"),
}
_CHUNK_NAMES = {b"caBX": CONTENT_CREDENTIALS, b"gmAP": xmp.GAIN_MAP, b"gdAT": xmp.GAIN_MAP}
_XMP_KEYWORD = "XML:com.adobe.xmp"
_RAW_PROFILE = "Raw profile type "  # The convention of ImageMagick and ExifTool for binary blocks.
_RAW_PROFILE_NAMES = {"exif": "exif", "app1": "exif", "xmp": "xmp", "iptc": "iptc", "8bim": "8bim", "icc": "icc"}


def decode(data: bytes, with_second_view: bool) -> list[Frame]:
    """Palettes and transparent colors are expanded."""
    width, height = struct.unpack_from(">II", data, 16)
    check_size(height, width)
    chunks = list(_iterate_chunks(data))
    if any(chunk_type == b"fdAT" for chunk_type, _, _ in chunks):
        raise ValueError(MULTIPLE_FRAMES_REASON)
    view = memoryview(data)
    pixel_chunks = [view[start - 8 : end + 4] for chunk_type, start, end in chunks if chunk_type in _PIXEL_TYPES]
    pixels = imagecodecs.png_decode(b"".join([_SIGNATURE, *pixel_chunks]))
    ancillary = [(chunk_type, data[start:end]) for chunk_type, start, end in chunks if chunk_type not in _PIXEL_TYPES]
    return [Frame(pixels, _read_metadata(ancillary))]


def read_exif(data: FileData) -> bytes:
    """Looks only before the pixels, where `encode` puts the block."""
    chunks = takewhile(lambda chunk: chunk[0] != b"IDAT", _iterate_chunks(data))
    return next((bytes(data[start:end]) for chunk_type, start, end in chunks if chunk_type == b"eXIf"), b"")


def encode(file: BinaryIO, pixels: np.ndarray, metadata: Metadata, exif: ExifEditor) -> list[str]:
    """A PNG source keeps its own color chunks. Another source gets a profile, and cICP if it has the codes."""
    chunks = list(metadata.png_color_chunks)
    if not chunks and (cicp := get_cicp(metadata)):
        chunks.append((b"cICP", bytes([*cicp, 0, 1])))
    needs_profile = metadata.icc_profile or not metadata.png_color_chunks
    if needs_profile and (profile := select_icc_profile(metadata, is_gray=pixels.shape[2] < 3)):
        chunks.append((b"iCCP", b"ICC Profile\0\0" + zlib.compress(profile)))
    if metadata.dpi and max(metadata.dpi) < 2**31 * _METERS_PER_INCH:
        chunks.append((b"pHYs", struct.pack(">IIB", *(round(dpi / _METERS_PER_INCH) for dpi in metadata.dpi), 1)))
    if block := exif.serialize():
        chunks.append((b"eXIf", block))
    if metadata.xmp:
        chunks.append(create_text_chunk(_XMP_KEYWORD, metadata.xmp))
    if resources := metadata.photoshop_resources:
        text = f"\nIPTC profile\n{len(resources):8}\n{resources.hex('\n', -36)}\n"
        chunks.append((b"zTXt", f"{_RAW_PROFILE}iptc\0\0".encode() + zlib.compress(text.encode())))
    chunks += metadata.png_text_chunks
    chunks += [create_text_chunk(COMMENT_KEYWORD, comment.encode()) for comment in get_comments(metadata)]
    encoded = memoryview(
        imagecodecs.png_encode(np.ascontiguousarray(pixels), level=2, filter=imagecodecs.PNG.FILTER.UP)
    )
    file.write(encoded[:_HEADER_SIZE])
    file.writelines(pack_chunk(*chunk) for chunk in chunks)
    file.write(encoded[_HEADER_SIZE:])
    return []


def pack_chunk(chunk_type: bytes, payload: bytes) -> bytes:
    """A chunk with its length and checksum."""
    return len(payload).to_bytes(4) + chunk_type + payload + zlib.crc32(chunk_type + payload).to_bytes(4)


def _iterate_chunks(data: FileData) -> Iterator[tuple[bytes, int, int]]:
    """Yields each chunk's type, and the start and end of its payload."""
    position, chunk_type = len(_SIGNATURE), b""
    while position + 8 <= len(data) and chunk_type != b"IEND":
        size, chunk_type = struct.unpack_from(">I4s", data, position)
        if position + 12 + size > len(data):
            raise create_damage_error("a chunk extends past the end of the file")
        yield chunk_type, position + 8, position + 8 + size
        position += 12 + size


def _read_metadata(chunks: list[_Chunk]) -> Metadata:
    payloads = dict(reversed(chunks))
    blocks, text_chunks, dropped = _read_text_chunks(chunks)
    unknown_types = [chunk_type for chunk_type, _ in chunks if chunk_type not in _KNOWN_TYPES]
    dropped += [_CHUNK_NAMES.get(name, f"PNG chunk {ascii(name)[2:-1]}") for name in unknown_types]
    if b"iCCP" in payloads:
        try:
            blocks["icc"] = decompress_chunk(payloads[b"iCCP"].partition(b"\0")[2][1:])
        except zlib.error:
            dropped.append("damaged ICC profile")

    def unpack_payload(chunk_type: bytes, layout: str) -> tuple[int, ...]:
        payload = payloads.get(chunk_type, b"")
        return struct.unpack(layout, payload) if len(payload) == struct.calcsize(layout) else ()

    cicp, density = unpack_payload(b"cICP", "4B"), unpack_payload(b"pHYs", ">IIB")
    is_srgb = b"sRGB" in payloads  # Takes precedence over gAMA and cHRM.
    gamma, chromaticities = ((), ()) if is_srgb else (unpack_payload(b"gAMA", ">I"), unpack_payload(b"cHRM", ">8I"))
    resources, records = blocks.get("8bim", b""), blocks.get("iptc", b"")
    if records.startswith(b"8BIM"):
        resources, records = resources or records, iptc.read_records(records)
    return Metadata(
        exif=normalize_block(payloads.get(b"eXIf") or blocks.get("exif", b"")),
        xmp=blocks.get("xmp", b""),
        photoshop_resources=iptc.merge_resources(resources, records),
        png_text_chunks=tuple(text_chunks),
        dpi=(density[0] * _METERS_PER_INCH, density[1] * _METERS_PER_INCH) if density[2:] == (1,) else None,
        icc_profile=blocks.get("icc") or None,
        cicp=(cicp[0], cicp[1]) if cicp else None,
        gamma=_FIXED_POINT_SCALE / gamma[0] if any(gamma) else None,
        chromaticities=tuple(value / _FIXED_POINT_SCALE for value in chromaticities) or None,
        png_color_chunks=tuple(chunk for chunk in chunks if chunk[0] in _COLOR_TYPES),
        is_lossless=True,
        dropped=tuple(dropped),
    )


def _read_text_chunks(chunks: list[_Chunk]) -> tuple[dict[str, bytes], list[_Chunk], list[str]]:
    """Returns the metadata blocks stored as text, by name; the other text chunks; and what was dropped."""
    blocks, text_chunks, dropped, remaining_size = {}, [], [], MAX_CHUNK_SIZE
    for chunk in (chunk for chunk in chunks if chunk[0] in _TEXT_TYPES):
        try:
            keyword, text = parse_text_chunk(*chunk, remaining_size)
        except zlib.error:
            dropped.append("damaged PNG text")
            continue
        remaining_size = max(remaining_size - len(text), 0)
        if keyword == _XMP_KEYWORD:
            blocks["xmp"] = text
        elif keyword.startswith(_RAW_PROFILE) and (name := _RAW_PROFILE_NAMES.get(keyword.split()[-1].lower())):
            try:
                blocks[name] = bytes.fromhex(text.split(b"\n", 3)[-1].decode())
            except ValueError:
                dropped.append("damaged PNG text")
        elif not keyword.startswith(("exif:thumbnail:", "exif:Orientation")):  # ImageMagick's copies of stale tags.
            text_chunks.append(chunk)
    return blocks, text_chunks, dropped
