"""The gain map of a JPEG file, which is a second JPEG stream: Ultra HDR, ISO 21496-1 or Apple's."""

import io
import struct

import numpy as np

from reflect_jax.imaging.pixels import convert_dtype
from reflect_jax.media.blocks import gain_parameters, xmp
from reflect_jax.media.blocks.ifd import LONG, UNDEFINED
from reflect_jax.media.blocks.jpeg_stream import Segment, pack_segment
from reflect_jax.media.codecs.common import DEFAULT_QUALITY, create_pillow_image
from reflect_jax.media.codecs.jpeg_metadata import APP1, APP2, MP_ENTRY_TAG, MPF_PREFIX, XMP_PREFIX, select_payloads
from reflect_jax.media.color import select_icc_profile
from reflect_jax.media.gain_map import GainMap

_ISO_PREFIX = b"urn:iso:std:iso:ts:21496:-1\0"
_MP_VERSION_TAG, _MP_COUNT_TAG, _MP_PRIMARY_TYPE = 0xB000, 0xB001, 0x030000
# Apple's HEIC identifies the map by an item property, and its JPEG by this XMP property.
_APPLE_TYPE_ELEMENT = f"<apdi:AuxiliaryImageType>{gain_parameters.APPLE_URN.decode()}</apdi:AuxiliaryImageType>"


def read_description(segments: list[Segment]) -> tuple[gain_parameters.GainParameters | None, bytes | None]:
    """A stream's gain parameters, and its XMP packet if it is Apple's map. Both are None for any other stream."""
    packet = next(select_payloads(segments, APP1, XMP_PREFIX), b"")
    parameters = gain_parameters.parse_iso(next(select_payloads(segments, APP2, _ISO_PREFIX), b""))
    return parameters or gain_parameters.parse_xmp(packet), packet if gain_parameters.APPLE_URN in packet else None


def encode_stream(gain_map: GainMap, packet: bytes) -> tuple[bytes, bytes]:
    """Returns the map's JPEG stream, and the primary image's XMP `packet` with any declaration of it."""
    parameters, stream = gain_map.parameters, io.BytesIO()
    needs_profile = parameters is not None and not parameters.uses_base_primaries
    create_pillow_image(np.atleast_3d(convert_dtype(gain_map.levels, np.uint8))).save(
        stream,
        "JPEG",
        quality=DEFAULT_QUALITY,
        subsampling=0,
        icc_profile=select_icc_profile(gain_map.alternate_color, is_gray=False) if needs_profile else None,
    )
    own_packet, is_ultra_hdr = gain_map.apple_xmp, False
    if own_packet is not None and gain_parameters.APPLE_URN not in own_packet:
        namespace = 'xmlns:apdi="http://ns.apple.com/pixeldatainfo/1.0/"'
        own_packet = xmp.add_description(own_packet, namespace, _APPLE_TYPE_ELEMENT)
    elif own_packet is None and parameters and parameters.is_expressible_as_xmp:
        own_packet, is_ultra_hdr = gain_parameters.pack_xmp(parameters), True
    segments = pack_segment(APP1, XMP_PREFIX + own_packet) if own_packet else b""
    segments += pack_segment(APP2, _ISO_PREFIX + gain_parameters.pack_iso(parameters)) if parameters else b""
    encoded = stream.getvalue()
    jfif_end = 4 + int.from_bytes(encoded[4:6])
    encoded = encoded[:jfif_end] + segments + encoded[jfif_end:]
    return encoded, gain_parameters.declare_gain_map(packet, len(encoded)) if is_ultra_hdr else packet


def pack_index(gain_map: GainMap, head_size: int, tail_size: int, stream_size: int) -> bytes:
    """The segments that locate the map's stream after a primary image with the given sizes before and after them."""
    version = pack_segment(APP2, _ISO_PREFIX + bytes(4)) if gain_map.parameters else b""

    def pack_segments(primary_size: int) -> bytes:
        origin = head_size + len(version) + 4 + len(MPF_PREFIX)
        table = struct.pack(
            ">3I4x3I4x", _MP_PRIMARY_TYPE, primary_size, 0, 0, stream_size, max(primary_size - origin, 0)
        )
        # Some readers expect the IFD directly after the header, and the table directly after the IFD.
        index = struct.pack(">4sIH", b"MM\0*", 8, 3) + struct.pack(">HHI4s", _MP_VERSION_TAG, UNDEFINED, 4, b"0100")
        index += struct.pack(">HHIIHHII4x", _MP_COUNT_TAG, LONG, 1, 2, MP_ENTRY_TAG, UNDEFINED, len(table), 50)
        return version + pack_segment(APP2, MPF_PREFIX + index + table)

    return pack_segments(head_size + len(pack_segments(0)) + tail_size)
