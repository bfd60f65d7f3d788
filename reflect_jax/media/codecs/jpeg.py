"""JPEG, and stereo MPO."""

import contextlib
import functools
import io
import struct
from dataclasses import replace
from itertools import takewhile
from typing import BinaryIO

import cv2
import numpy as np
from PIL import Image

from reflect_jax.imaging.pixels import drop_alpha
from reflect_jax.media.blocks import exif as exif_block
from reflect_jax.media.blocks.jpeg_stream import (
    EOI,
    SOS,
    FileData,
    Segment,
    find_streams,
    iterate_segments,
)
from reflect_jax.media.codecs import jpeg_gain_map, jpeg_metadata
from reflect_jax.media.codecs.common import (
    DECODER_ERRORS,
    DEFAULT_QUALITY,
    Frame,
    convert_pillow_image,
    create_damage_error,
    create_pillow_image,
)
from reflect_jax.media.color import select_icc_profile
from reflect_jax.media.gain_map import GainMap
from reflect_jax.media.metadata import Metadata
from reflect_jax.media.photo import check_size

_PROGRESSIVE_SOF = 0xC2
_HUFFMAN_SOFS = (0xC0, 0xC1, _PROGRESSIVE_SOF)
_SOFS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_EOI_BYTES = b"\xff\xd9"
_LOOKAHEAD_SIZE = 8  # libjpeg reads this many bytes beyond the last one that it decodes.


def decode(data: bytes, with_second_view: bool) -> list[Frame]:
    """Only an image that the MPF index declares as a disparity image is a view."""
    segments = list(iterate_segments(data))
    frame = _decode_stream(data, segments)
    trailer = data[segments[-1].offset + 2 :] if segments[-1].marker == EOI else b""
    gain_map, gain_map_size = _read_gain_map(trailer, frame.pixels)
    metadata = jpeg_metadata.inspect_trailer(frame.metadata, segments, trailer, gain_map_size)
    frames = [frame._replace(metadata=metadata, gain_map=gain_map)]
    if with_second_view and trailer and (offset := jpeg_metadata.find_second_view(segments)):
        frames.append(_decode_stream(data[offset:], list(iterate_segments(data[offset:]))))
    return frames


def read_exif(data: FileData) -> bytes:
    """Reads only the segments before the first scan."""
    return jpeg_metadata.join_exif(takewhile(lambda segment: segment.marker != SOS, iterate_segments(data)))


def encode(
    file: BinaryIO, pixels: np.ndarray, metadata: Metadata, exif: exif_block.ExifEditor, gain_map: GainMap | None = None
) -> list[str]:
    """Pillow encodes the pixels and the profile. The other segments are inserted before them."""
    pixels = _composite_over_white(pixels)
    is_gray = pixels.shape[2] == 1
    stream = io.BytesIO()
    (create_pillow_image(pixels) if is_gray else _create_padded_image(pixels)).save(
        stream,
        "JPEG",
        quality=metadata.jpeg_quality or _select_quality(metadata.jpeg_tables),
        subsampling=2 if metadata.jpeg_subsampled else 0,
        icc_profile=select_icc_profile(metadata, is_gray, exif_is_honored=True),
        dpi=metadata.dpi if metadata.dpi and max(metadata.dpi) < 2**16 - 1 else (0, 0),
    )
    encoded = stream.getvalue()
    jfif = next(iterate_segments(encoded))
    trailer, packet = jpeg_gain_map.encode_stream(gain_map, metadata.xmp) if gain_map else (b"", metadata.xmp)
    segments, dropped = jpeg_metadata.pack_metadata(replace(metadata, xmp=packet), exif.serialize(), jfif)
    head, tail = encoded[:2] + segments, memoryview(encoded)[jfif.offset + 4 + len(jfif.payload) :]
    index = jpeg_gain_map.pack_index(gain_map, len(head), len(tail), len(trailer)) if gain_map else b""
    file.writelines([head, index, tail, trailer])
    return dropped


def _read_gain_map(trailer: bytes, base: np.ndarray) -> tuple[GainMap | None, int]:
    """The first complete gain map after the primary image, and its size in bytes. Editors leave stale MPF offsets."""
    for extent in find_streams(trailer):
        stream = trailer[extent.start : extent.stop]
        segments = list(iterate_segments(stream))
        parameters, apple_xmp = jpeg_gain_map.read_description(segments)
        if parameters or apple_xmp:
            with contextlib.suppress(ValueError, *DECODER_ERRORS):
                frame = _decode_stream(stream, segments)
                alternate_color = Metadata(icc_profile=frame.metadata.icc_profile)
                return GainMap(frame.pixels, base, parameters, apple_xmp, alternate_color), len(stream)
    return None, 0


def _decode_stream(data: bytes, segments: list[Segment]) -> Frame:
    header = next((segment for segment in segments if segment.marker in _SOFS), None)
    scans = [segment.payload for segment in segments if segment.marker == SOS]
    if header is None or not scans:
        raise create_damage_error("no scan data")
    _, height, width, component_count = struct.unpack_from(">BHHB", header.payload)
    check_size(height, width)
    _check_scan_coverage(header, scans)
    metadata = replace(jpeg_metadata.read_metadata(segments), jpeg_subsampled=header.payload[7::3] == b"\x22\x11\x11")
    body = data[: segments[-1].offset] if segments[-1].marker == EOI else data.rstrip(b"\0").removesuffix(b"\xff")

    def decode_with_ending(ending: bytes, *, silent: bool = False) -> tuple[np.ndarray, Metadata]:
        if component_count != 3 or silent:  # OpenCV is faster, but prints libjpeg's warnings.
            return convert_pillow_image(Image.open(io.BytesIO(body + ending), formats=["JPEG"]), metadata)
        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
        pixels = cv2.imdecode(np.frombuffer(body + ending, np.uint8), flags)
        if pixels is None:
            raise create_damage_error("the scan data ends before the last row")
        return pixels, metadata

    # libjpeg fills the rest of the image with gray if it meets a marker early, but fails if it runs out of input.
    # So a single scan is decoded without its EOI. Several scans need the EOI: there, the last scan is complete
    # if bytes inserted after it change no pixel.
    padding = bytes(_LOOKAHEAD_SIZE)
    if header.marker not in _HUFFMAN_SOFS:
        decoded = decode_with_ending(_EOI_BYTES if segments[-1].marker == EOI else b"")
    elif len(scans) == 1 and header.marker != _PROGRESSIVE_SOF:
        decoded = decode_with_ending(padding)
    else:
        decoded = decode_with_ending(_EOI_BYTES, silent=True)
        if not np.array_equal(decoded[0], decode_with_ending(bytes(range(255)) * 16 + _EOI_BYTES, silent=True)[0]):
            raise create_damage_error("the last scan is incomplete")
    return Frame(*decoded, extended_xmp=jpeg_metadata.join_extended_xmp(segments, metadata.xmp))


def _check_scan_coverage(header: Segment, scans: list[bytes]) -> None:
    """Raises unless every component has a scan and, in a progressive file, is refined to full precision."""
    lowest_bits: dict[tuple[int, int], int] = {}
    for scan in scans:
        first, last, bits = scan[-3:] if header.marker == _PROGRESSIVE_SOF else (0, 63, 0)
        for component in scan[1:-3:2]:
            lowest_bits |= {(component, index): bits & 0xF for index in range(first, last + 1)}
    # Encoders may omit high frequencies on purpose, but not all AC coefficients.
    has_all_components = all(
        (component, index) in lowest_bits for component in header.payload[6::3] for index in (0, 1)
    )
    if not has_all_components or any(lowest_bits.values()):
        raise create_damage_error("scans are missing")


def _create_padded_image(rgb: np.ndarray) -> Image.Image:
    """Pillow stores four bytes per pixel. OpenCV pads to that faster, and Pillow then needs no copy."""
    padded = cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA)
    return Image.frombuffer("RGBX", rgb.shape[1::-1], padded, "raw", "RGBX", 0, 1)


def _composite_over_white(pixels: np.ndarray) -> np.ndarray:
    """Flattens alpha, so that the color of transparent pixels stays invisible."""
    if pixels.shape[2] % 2:
        return pixels
    image = create_pillow_image(pixels)
    background = Image.new(image.mode[:-1], image.size, "white")
    background.paste(create_pillow_image(drop_alpha(pixels)), mask=image.getchannel("A"))
    return np.atleast_3d(np.asarray(background))


@functools.lru_cache(maxsize=64)
def _select_quality(tables: tuple[tuple[int, ...], ...]) -> int:
    """The lowest quality from `DEFAULT_QUALITY` up that quantizes no frequency more coarsely than `tables`."""
    source_tables = (*tables, *tables[-1:], *tables[-1:])
    for quality in range(DEFAULT_QUALITY, 100):
        probe = io.BytesIO()
        Image.new("RGB", (1, 1)).save(probe, "JPEG", quality=quality)
        luma, chroma = jpeg_metadata.read_quantization_tables(iterate_segments(probe.getvalue()))
        if all(np.less_equal(*pair).all() for pair in zip((luma, chroma, chroma), source_tables, strict=False)):
            return quality
    return 100
