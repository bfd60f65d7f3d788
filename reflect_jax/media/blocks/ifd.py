"""TIFF image file directories (IFDs), the structure of both EXIF blocks and TIFF files.

Values stay in their stored bytes, so text of any encoding and tags that break their specified type survive.
"""

import struct
from collections.abc import Mapping
from typing import Literal, NamedTuple

from reflect_jax.media.blocks.jpeg_stream import FileData

BYTE, ASCII, SHORT, LONG, RATIONAL, UNDEFINED = 1, 2, 3, 4, 5, 7
SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
ENTRY_SIZE = 12

TYPE_SIZES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 13: 4, 16: 8, 18: 8, 129: 1}
_INTEGER_CODES = {SHORT: "H", LONG: "I", RATIONAL: "I", 13: "I", 16: "Q", 18: "Q"}


class Entry(NamedTuple):
    """One tag's type and value. The offsets are None for an entry that is not stored in the block yet."""

    type: int
    value: bytes | memoryview
    value_offset: int | None = None
    """None also for a value that is stored inside its entry."""
    entry_offset: int | None = None


class IfdReader:
    """Reads the IFDs of classic TIFF or BigTIFF data. Unreadable entries are skipped."""

    def __init__(self, data: FileData) -> None:
        self.data = data
        self.byte_order = "<" if data[:2] == b"II" else ">"
        is_big = b"+" in data[2:4]
        self._count_code, self._offset_code, self._offset_size = ("Q", "Q", 8) if is_big else ("H", "I", 4)
        self.root_offset = self._unpack(self._offset_code, self._offset_size) if data[:4] in SIGNATURES else 0

    def read_ifd(self, offset: int) -> dict[int, Entry]:
        """The entries of the IFD at `offset`, by tag. Empty for offset 0."""
        entries: dict[int, Entry] = {}
        view = memoryview(self.data)
        for position in self._get_entry_offsets(offset):
            if position + 4 + 2 * self._offset_size > len(view):
                break
            tag, entry_type, count, pointer = struct.unpack_from(
                f"{self.byte_order}HH2{self._offset_code}", view, position
            )
            size = count * TYPE_SIZES.get(entry_type, 0)
            is_inline = size <= self._offset_size
            start = position + 4 + self._offset_size if is_inline else pointer
            if entry_type in TYPE_SIZES and start + size <= len(view):
                value = view[start : start + size]
                entries.setdefault(tag, Entry(entry_type, value, None if is_inline else start, position))
        return entries

    def read_child_ifd(self, entries: Mapping[int, Entry], tag: int) -> dict[int, Entry]:
        """The IFD that `tag` points to. Empty if `entries` lacks the tag."""
        return self.read_ifd(self.read_integer(entries, tag))

    def read_next_offset(self, offset: int) -> int:
        """The offset of the IFD that follows the one at `offset`, or 0."""
        return self._unpack(self._offset_code, self._get_entry_offsets(offset).stop) if offset else 0

    def read_integers(self, entries: Mapping[int, Entry], tag: int) -> tuple[int, ...]:
        """The unsigned integers of `tag`; a rational gives two. Empty if the tag is absent or of another type."""
        if tag not in entries or not (code := _INTEGER_CODES.get(entries[tag].type)):
            return ()
        value = entries[tag].value
        return struct.unpack(f"{self.byte_order}{len(value) // struct.calcsize(code)}{code}", value)

    def read_integer(self, entries: Mapping[int, Entry], tag: int, default: int = 0) -> int:
        """The first integer of `tag`."""
        return (*self.read_integers(entries, tag), default)[0]

    def _get_entry_offsets(self, offset: int) -> range:
        start, step = offset + struct.calcsize(self._count_code), 4 + 2 * self._offset_size
        return range(start, start + step * (self._unpack(self._count_code, offset) if offset else 0), step)

    def _unpack(self, code: str, offset: int) -> int:
        if offset + struct.calcsize(code) > len(self.data):
            return 0
        return struct.unpack_from(self.byte_order + code, self.data, offset)[0]


class IfdWriter:
    """Adds IFDs to classic TIFF data without moving a byte of it, so offsets inside maker notes stay valid."""

    def __init__(self, data: bytes = b"", byte_order: str = "<") -> None:
        self.data = bytearray(data or (b"II*\0" if byte_order == "<" else b"MM\0*") + bytes(4))
        self.byte_order: Literal["<", ">"] = "<" if self.data[:2] == b"II" else ">"
        self.free_range = range(0)
        """Unused bytes, which `append` fills before it extends `data`."""

    def create_entry(self, entry_type: int, *values: int) -> Entry:
        """An entry of SHORT, LONG or RATIONAL values. A rational takes two."""
        return Entry(entry_type, struct.pack(f"{self.byte_order}{len(values)}{_INTEGER_CODES[entry_type]}", *values))

    def append(self, value: bytes | memoryview) -> int:
        """Stores `value` on a word boundary and returns its offset."""
        offset = self.free_range.start + self.free_range.start % 2
        if self.free_range and offset + len(value) <= self.free_range.stop:
            self.free_range = range(offset + len(value), self.free_range.stop)
        else:
            self.data += bytes(len(self.data) % 2)
            offset = len(self.data)
        self.data[offset : offset + len(value)] = value
        return offset

    def append_ifd(self, entries: Mapping[int, Entry]) -> int:
        """Stores an IFD with no successor, and those of its values that have no offset yet. Returns its offset."""
        table = b"".join(self._pack_entry(tag, entries[tag]) for tag in sorted(entries))
        return self.append(struct.pack(f"{self.byte_order}H", len(entries)) + table + bytes(4))

    def replace_entry(self, entry_offset: int, tag: int, entry: Entry) -> None:
        """Overwrites the stored entry at `entry_offset`."""
        self.data[entry_offset : entry_offset + ENTRY_SIZE] = self._pack_entry(tag, entry)

    def write_root_ifd(self, entries: Mapping[int, Entry]) -> bytes:
        """Makes `entries` IFD0, and returns the finished data."""
        self.data[4:8] = struct.pack(f"{self.byte_order}I", self.append_ifd(entries))
        return bytes(self.data)

    def _pack_entry(self, tag: int, entry: Entry) -> bytes:
        field = bytes(entry.value[:4])
        if len(entry.value) > 4:
            field = struct.pack(f"{self.byte_order}I", entry.value_offset or self.append(entry.value))
        return struct.pack(
            f"{self.byte_order}HHI4s", tag, entry.type, len(entry.value) // TYPE_SIZES[entry.type], field
        )
