"""Photoshop image resources, the container of IPTC records."""

import struct
from collections.abc import Iterator

from reflect_jax.media.blocks.jpeg_stream import erase_streams

_SIGNATURE = b"8BIM"
_IPTC_ID = 0x0404
# Two kinds of thumbnail, and copies of the ICC, EXIF and XMP blocks that would contradict the updated ones.
_EXCLUDED_IDS = {0x0409, 0x040C, 0x040F, 0x0422, 0x0423, 0x0424}


def merge_resources(resources: bytes, records: bytes = b"") -> bytes:
    """Returns `resources` without previews, and with the IPTC `records` if it has none of its own."""
    kept = [stored for resource_id, _, stored in _iterate_resources(resources) if resource_id not in _EXCLUDED_IDS]
    if records and not read_records(resources):
        kept.append(struct.pack(">4sHHI", _SIGNATURE, _IPTC_ID, 0, len(records)) + records)
    merged = bytearray().join(stored + bytes(len(stored) % 2) for stored in kept)
    erase_streams(merged)
    return bytes(merged)


def read_records(resources: bytes) -> bytes:
    """The IPTC records among `resources`, or b""."""
    return next((value for resource_id, value, _ in _iterate_resources(resources) if resource_id == _IPTC_ID), b"")


def _iterate_resources(resources: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Yields each resource's ID, its value, and its stored bytes with the header."""
    start = resources.find(_SIGNATURE)
    while 0 <= start <= len(resources) - 12:
        value_start = start + 10 + (resources[start + 6] + 2) // 2 * 2  # The name is a padded Pascal string.
        end = value_start + int.from_bytes(resources[value_start - 4 : value_start])
        if end > len(resources):
            return
        yield int.from_bytes(resources[start + 4 : start + 6]), resources[value_start:end], resources[start:end]
        start = resources.find(_SIGNATURE, end)
