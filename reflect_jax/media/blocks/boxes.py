"""The boxes of the ISO base media file format, the container of HEIC, AVIF, JPEG XL and Canon's CR3."""

from collections.abc import Iterator

from reflect_jax.media.blocks.jpeg_stream import FileData


def iterate_boxes(data: FileData, start: int = 0, end: int | None = None) -> Iterator[tuple[bytes, int, int]]:
    """Yields each box's type, and the start and end of its payload. A truncated box ends beyond `data`."""
    end = len(data) if end is None else end
    while start + 8 <= min(end, len(data)):
        size, header_size = int.from_bytes(data[start : start + 4]), 8
        if size == 1:
            size, header_size = int.from_bytes(data[start + 8 : start + 16]), 16
        box_end = start + max(size, header_size) if size else end
        yield bytes(data[start + 4 : start + 8]), start + header_size, box_end
        start = box_end


def read_boxes(data: bytes, start: int = 0) -> list[tuple[bytes, bytes]]:
    """The type and payload of each box from `start`."""
    return [(box_type, data[begin:end]) for box_type, begin, end in iterate_boxes(data, start)]


def pack_box(box_type: bytes, payload: bytes) -> bytes:
    """The inverse of one step of `read_boxes`."""
    return (len(payload) + 8).to_bytes(4) + box_type + payload
