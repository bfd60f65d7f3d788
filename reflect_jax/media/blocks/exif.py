"""EXIF blocks, without the `Exif\\0\\0` prefix. They are patched in place: maker notes hold absolute offsets."""

import re
import struct
from collections.abc import Callable, Collection, Iterable, Mapping

from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from reflect_jax.media.blocks.ifd import (
    ASCII,
    BYTE,
    ENTRY_SIZE,
    LONG,
    SHORT,
    SIGNATURES,
    TYPE_SIZES,
    UNDEFINED,
    Entry,
    IfdReader,
    IfdWriter,
)
from reflect_jax.media.blocks.jpeg_stream import FileData, erase_streams

PREFIX = b"Exif\0\0"
PHOTOSHOP_LAYERS_TAG = 37724

# The tags of a TIFF file that describe its pixel storage, or hold a metadata block that `Metadata` keeps separately.
STORAGE_TAGS = {
    *(*range(254, 267), 273, *range(277, 282), 284, *range(288, 294), 297, 317, *range(320, 348), *range(512, 533)),
    *(Tag.XMLPacket, Tag.InterColorProfile, Tag.ImageResources, Tag.IPTCNAA, PHOTOSHOP_LAYERS_TAG),
}

_CHILD_TAGS = {0: (IFD.Exif, IFD.GPSInfo), IFD.Exif: (IFD.Interop,)}
INTEROP_INDEX = 1
_COLOR_TAGS = {
    *(Tag.TransferFunction, Tag.WhitePoint, Tag.PrimaryChromaticities, Tag.ColorSpace, Tag.Gamma, Tag.ExifVersion),
    *(Tag.XResolution, Tag.YResolution, Tag.ResolutionUnit, IFD.Exif, IFD.Interop),
}
_CAMERA_TAGS = {
    *(Tag.Make, Tag.Model, Tag.LensMake, Tag.LensModel, Tag.Software, Tag.Artist, Tag.Copyright),
    *(Tag.DateTime, Tag.DateTimeOriginal, Tag.DateTimeDigitized),
}
_MAX_MAKER_NOTE_HEADER_SIZE = 20
_MAX_PREVIEW_PADDING = 32


def normalize_block(block: bytes) -> bytes:
    """Removes any prefix. Returns b"" for data that is not EXIF."""
    while block.startswith(PREFIX):
        block = block.removeprefix(PREFIX)
    return block if block[:4] in SIGNATURES[:2] and len(block) >= 8 else b""


def read_prefixed_block(data: bytes) -> bytes:
    """The block in a HEIF item or a JPEG XL box, which starts with the offset of the TIFF header."""
    return normalize_block(data[4 + int.from_bytes(data[:4]) :])


def read_value(block: FileData, tag: int) -> bytes:
    """The stored bytes of a tag of IFD0, or b""."""
    reader = IfdReader(block)
    entry = reader.read_ifd(reader.root_offset).get(tag)
    return bytes(entry.value) if entry else b""


def read_orientation(block: bytes) -> int:
    """The Orientation tag, or 0 if it is absent."""
    reader = IfdReader(block)
    return reader.read_integer(reader.read_ifd(reader.root_offset), Tag.Orientation)


def read_dpi(block: bytes) -> tuple[float, float] | None:
    """The horizontal and vertical resolution in pixels per inch."""
    reader = IfdReader(block)
    root = reader.read_ifd(reader.root_offset)
    scale = {2: 1, 3: 2.54}.get(reader.read_integer(root, Tag.ResolutionUnit, 2))
    values = reader.read_integers(root, Tag.XResolution) + reader.read_integers(root, Tag.YResolution)
    if scale is None or len(values) != 4 or not all(values):
        return None
    return scale * values[0] / values[1], scale * values[2] / values[3]


def declares_adobe_rgb(block: bytes) -> bool:
    """Whether the block marks a DCF option file, which is how cameras declare Adobe RGB without a profile."""
    reader = IfdReader(block)
    details = reader.read_child_ifd(reader.read_ifd(reader.root_offset), IFD.Exif)
    index = reader.read_child_ifd(details, IFD.Interop).get(INTEROP_INDEX)
    return index is not None and index.value[:3] == b"R03"


def extract_from_tiff(data: bytes, excluded_tags: Iterable[int] = ()) -> bytes:
    """Copies the descriptive tags of a TIFF file into an EXIF block."""
    excluded = {*STORAGE_TAGS, *excluded_tags}
    return _copy_tags(data, lambda parent, tag, entry: parent != 0 or tag not in excluded)


def keep_color_tags(block: bytes) -> bytes:
    """A new block with only the color description and the resolution."""
    return _copy_tags(block, lambda parent, tag, entry: parent == IFD.Interop or tag in _COLOR_TAGS)


def remove_maker_note(block: bytes) -> bytes:
    """A new block with every other tag."""
    return _copy_tags(block, lambda parent, tag, entry: tag != IFD.MakerNote)


def keep_camera_tags(block: bytes) -> bytes:
    """A new block without GPS, the maker note and free text, any of which can hold a location."""

    def is_kept(parent: int, tag: int, entry: Entry) -> bool:
        is_exposure_setting = parent == IFD.Exif and entry.type not in (BYTE, ASCII, UNDEFINED) and tag != IFD.MakerNote
        return is_exposure_setting or parent == IFD.Interop or tag in _COLOR_TAGS or tag in _CAMERA_TAGS

    return _copy_tags(block, is_kept)


def clear_preview_lengths(block: bytearray, lengths: Iterable[int]) -> None:
    """Sets to 0 the maker note's length tag of each removed preview, so that no reader follows its offset.

    Every maker numbers this tag differently, so it is found by its value: a single LONG equal to the length.
    """
    order = IfdReader(block).byte_order
    pattern = re.compile(re.escape(struct.pack(f"{order}HI", LONG, 1)) + b"(?=(....))", re.DOTALL)
    protected = _get_standard_entry_offsets(bytes(block))
    padded_lengths = {length + padding for length in lengths for padding in range(_MAX_PREVIEW_PADDING)}
    for match in pattern.finditer(bytes(block)):
        if struct.unpack(f"{order}I", match[1])[0] in padded_lengths and match.start() - 2 not in protected:
            block[match.end() : match.end() + 4] = bytes(4)


class ExifEditor(IfdWriter):
    """The source's block, adapted to an image of `shape` in display orientation and cleared of previews.

    Change IFD0 through `root`, then call `serialize`.
    """

    def __init__(self, block: bytes, shape: tuple[int, ...]) -> None:
        super().__init__(block)
        self._erase_previews(IfdReader(block))
        reader = IfdReader(bytes(self.data))
        self.root = reader.read_ifd(reader.root_offset)
        self._update_integers(reader, self.root, {Tag.Orientation: 1})
        self.set_size(shape)

    def set_size(self, shape: tuple[int, ...]) -> None:
        """Updates the tags that state the stored image's height and width."""
        reader, (height, width) = IfdReader(bytes(self.data)), shape[:2]
        self._update_integers(reader, self.root, {Tag.ImageWidth: width, Tag.ImageLength: height})
        details = reader.read_child_ifd(self.root, IFD.Exif)
        self._update_integers(reader, details, {Tag.ExifImageWidth: width, Tag.ExifImageHeight: height})

    def serialize(self) -> bytes:
        """The block with a new IFD0, which no longer links to the thumbnail's IFD. Empty if it has no tags."""
        return self.write_root_ifd(self.root) if self.root else b""

    def _update_integers(self, reader: IfdReader, entries: dict[int, Entry], values: Mapping[int, int]) -> None:
        for tag, value in values.items():
            if tag in entries and reader.read_integer(entries, tag) != value:
                entry_offset = entries[tag].entry_offset
                assert entry_offset is not None
                entries[tag] = self.create_entry(SHORT if value < 2**16 else LONG, value)
                self.replace_entry(entry_offset, tag, entries[tag])

    def _erase_previews(self, reader: IfdReader) -> None:
        streams = erase_streams(self.data)
        clear_preview_lengths(self.data, map(len, streams))
        next_offset = reader.read_next_offset(reader.root_offset)
        thumbnail = reader.read_ifd(next_offset) if next_offset != reader.root_offset else {}
        offsets, sizes = (reader.read_integers(thumbnail, tag) for tag in (Tag.StripOffsets, Tag.StripByteCounts))
        budget = len(self.data)
        for offset, size in zip(offsets, sizes, strict=False):  # An uncompressed thumbnail.
            size = max(min(size, len(self.data) - offset, budget), 0) if offset > next_offset else 0
            self.data[offset : offset + size] = bytes(size)
            budget -= size
        # Reusing the thumbnail's bytes keeps a full block within one JPEG segment.
        thumbnail_offset = reader.read_integer(thumbnail, Tag.JpegIFOffset)
        self.free_range = next((stream for stream in streams if stream.start == thumbnail_offset), range(0))
        if self.free_range.stop == len(self.data):
            del self.data[self.free_range.start :]
            self.free_range = range(0)


def _get_standard_entry_offsets(block: bytes) -> Collection[int | None]:
    reader = IfdReader(block)
    root = reader.read_ifd(reader.root_offset)
    details = reader.read_child_ifd(root, IFD.Exif)
    return {entry.entry_offset for entry in (*root.values(), *details.values())}


def _copy_tags(data: bytes, is_kept: Callable[[int, int, Entry], bool]) -> bytes:
    """Builds a block from the entries that `is_kept(parent tag, tag, entry)` accepts. IFD0's parent tag is 0."""
    reader = IfdReader(data)
    writer = IfdWriter(byte_order=reader.byte_order)

    def copy_ifd(entries: dict[int, Entry], parent: int) -> dict[int, Entry]:
        copies = {}
        for tag, entry in entries.items():
            if not is_kept(parent, tag, entry):
                continue
            if tag in _CHILD_TAGS.get(parent, ()):
                if children := copy_ifd(reader.read_child_ifd(entries, tag), tag):
                    copies[tag] = writer.create_entry(LONG, writer.append_ifd(children))
            elif len(entry.value) > 4:
                if len(writer.data) + len(entry.value) > 2 * len(data):
                    raise ValueError("truncated or damaged (EXIF values overlap)")
                offset = writer.append(entry.value)
                copies[tag] = Entry(entry.type, entry.value, offset)
                if tag == IFD.MakerNote and entry.value_offset:
                    note = _relocate_maker_note(bytes(entry.value), entry.value_offset, offset, reader.byte_order)
                    writer.data[offset : offset + len(note)] = note
            else:
                copies[tag] = Entry(entry.type, entry.value)
        return copies

    root = copy_ifd(reader.read_ifd(reader.root_offset), 0)
    return writer.write_root_ifd(root) if root else b""


def _relocate_maker_note(note: bytes, old_offset: int, new_offset: int, order: str) -> bytes:
    """Shifts the value offsets of a maker note whose IFD counts from the TIFF header. Other notes need no change."""
    for header_size in range(0, min(_MAX_MAKER_NOTE_HEADER_SIZE + 1, len(note) - 2), 2):
        (count,) = struct.unpack_from(f"{order}H", note, header_size)
        table_end = header_size + 2 + count * ENTRY_SIZE
        if table_end > len(note):
            continue
        fields = {}
        for position in range(header_size + 2, table_end, ENTRY_SIZE):
            _, entry_type, value_count, pointer = struct.unpack_from(f"{order}HHII", note, position)
            if value_count * TYPE_SIZES.get(entry_type, 0) > 4:
                fields[position + 8] = pointer - old_offset
        if fields and all(table_end <= relative < len(note) for relative in fields.values()):
            relocated = bytearray(note)
            if note[-8:] == SIGNATURES[order == ">"] + struct.pack(f"{order}I", old_offset):
                fields[len(note) - 4] = 0  # Canon's footer records the note's own offset.
            for position, relative in fields.items():
                struct.pack_into(f"{order}I", relocated, position, new_offset + relative)
            return bytes(relocated)
    return note
