"""The segment structure of a JPEG stream, which is a file's main image or a preview inside its metadata."""

import re
from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

type FileData = bytes | bytearray | mmap

SOS, EOI = 0xDA, 0xD9

_MAX_HEADER_SEGMENT_COUNT = 64
# Entropy-coded data contains 0xFF only before a stuffed zero, a restart marker or another fill byte.
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
# Minolta and Sony overwrite the first byte of their previews, so the pattern starts at the second.
_STREAM_START = re.compile(rb"\xd8\xff[\xc0\xc4\xdb\xdd\xe0-\xef\xfe]")


class Segment(NamedTuple):
    """A marker, the offset of its 0xFF byte, and its payload without the length field."""

    marker: int
    offset: int
    payload: bytes


def iterate_segments(data: FileData, start: int = 0) -> Iterator[Segment]:
    """Yields the segments of the stream at `start`, up to and including EOI if there is one."""
    position = start + 2
    while match := _MARKER.search(data, position):
        offset, marker = match.start(), data[match.start() + 1]
        if marker == EOI:
            yield Segment(EOI, offset, b"")
            return
        position = offset + 2 + int.from_bytes(data[offset + 2 : offset + 4])
        yield Segment(marker, offset, bytes(data[offset + 4 : position]))


def pack_segment(marker: int, payload: bytes) -> bytes:
    """The inverse of one step of `iterate_segments`."""
    return bytes([0xFF, marker]) + (len(payload) + 2).to_bytes(2) + payload


def find_streams(data: FileData) -> list[range]:
    """The byte ranges of the JPEG streams embedded in `data`. A truncated stream extends to the end."""
    streams, position = [], 1
    while match := _STREAM_START.search(data, position):
        start = match.start() - 1
        position = match.end()
        if _has_valid_header(data, start):
            ends = (offset + 2 for marker, offset, _ in iterate_segments(data, start) if marker == EOI)
            position = next(ends, len(data))
            streams.append(range(start, position))
    return streams


def _has_valid_header(data: FileData, start: int) -> bool:
    """Whether contiguous segments lead from `start` to a scan, which tells a stream from a chance match."""
    position = start + 2
    for _ in range(_MAX_HEADER_SEGMENT_COUNT):
        if not _MARKER.match(data, position):
            return False
        if data[position + 1] == SOS:
            return True
        position += 2 + int.from_bytes(data[position + 2 : position + 4])
    return False


def erase_streams(data: bytearray) -> list[range]:
    """Fills every embedded JPEG stream with zeros, in place, and returns their ranges."""
    streams = find_streams(data)
    for stream in streams:
        data[stream.start : stream.stop] = bytes(len(stream))
    return streams
