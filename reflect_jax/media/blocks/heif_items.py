"""The items of a HEIF container, which is a HEIC or AVIF file: reading them, and writing them to a new file."""

import io
import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from reflect_jax.media.blocks.boxes import iterate_boxes, pack_box, read_boxes
from reflect_jax.media.blocks.jpeg_stream import FileData

XMP_CONTENT_TYPE = b"application/rdf+xml\0"


class Property(NamedTuple):
    """A box that describes an item. A reader that does not know an essential one must reject the item."""

    type: bytes
    payload: bytes
    is_essential: bool = False


@dataclass
class Item:
    """A coded image, an image derived from others, or a metadata block."""

    type: bytes
    extents: list[bytes | memoryview] = field(default_factory=list)
    properties: list[Property] = field(default_factory=list)
    references: dict[bytes, list[int]] = field(default_factory=dict)
    """The IDs of other items, by reference type."""
    content_type: bytes = b""
    is_hidden: bool = False

    def read_data(self) -> bytes:
        """The concatenated extents."""
        return b"".join(self.extents)

    def select_properties(self, *types: bytes) -> list[Property]:
        """The properties of any of `types`, in stored order."""
        return [entry for entry in self.properties if entry.type in types]


@dataclass
class Container:
    """A file's items by ID."""

    file_type: bytes
    """The payload of the `ftyp` box."""
    primary_id: int
    items: dict[int, Item]
    alternative_ids: tuple[int, ...] = ()
    """Items of which a reader shows the first that it supports. Written, but not read."""

    def add_item(self, item: Item) -> int:
        """Returns the item's new ID."""
        item_id = max(self.items) + 1
        self.items[item_id] = item
        return item_id

    def find_referrers(self, reference_type: bytes, item_id: int) -> dict[int, Item]:
        """The items that refer to `item_id`."""
        return {key: item for key, item in self.items.items() if item_id in item.references.get(reference_type, ())}

    def read_xmp(self, item_id: int) -> bytes:
        """The XMP packet that describes an image, or b""."""
        items = self.find_referrers(b"cdsc", item_id).values()
        return next((item.read_data() for item in items if item.content_type.startswith(XMP_CONTENT_TYPE[:-1])), b"")

    def add_xmp(self, item_id: int, packet: bytes) -> None:
        """Adds a packet that describes an image."""
        self.add_item(Item(b"mime", [packet], references={b"cdsc": [item_id]}, content_type=XMP_CONTENT_TYPE))


class _FieldReader(io.BytesIO):
    """Reads the big-endian fields of a payload that starts with a version and flags."""

    def __init__(self, payload: bytes) -> None:
        super().__init__(payload)
        self.version, self.flags = self.read_integer(1), self.read_integer(3)

    def read_integer(self, size: int) -> int:
        value = self.read(size)
        if len(value) < size:
            raise EOFError("the item tables are incomplete")
        return int.from_bytes(value)


def parse_container(data: FileData) -> Container:
    """Reads the item tables; item data is not copied. Raises `EOFError` or `LookupError` for a damaged file."""
    top_level = {kind: bytes(data[start:end]) for kind, start, end in iterate_boxes(data) if kind in (b"ftyp", b"meta")}
    boxes = dict(read_boxes(top_level.get(b"meta", b""), 4))
    if not boxes.keys() >= {b"iinf", b"iloc", b"pitm", b"iprp"}:
        raise EOFError("no item tables")
    items = _read_item_info(boxes[b"iinf"])
    _read_locations(boxes[b"iloc"], items, [memoryview(data), memoryview(boxes.get(b"idat", b""))])
    _read_properties(boxes[b"iprp"], items)
    references = boxes.get(b"iref", b"")
    id_code = "I" if any(references[:1]) else "H"
    for reference_type, payload in read_boxes(references, 4):
        source_id, count = struct.unpack_from(f">{id_code}H", payload)
        target_ids = struct.unpack_from(f">{count}{id_code}", payload, struct.calcsize(f">{id_code}H"))
        if source_id in items:
            items[source_id].references.setdefault(reference_type, []).extend(target_ids)
    return Container(top_level[b"ftyp"], int.from_bytes(boxes[b"pitm"][4:]), items)


def serialize_container(container: Container) -> bytes:
    """A complete file, with all item data in one `mdat` box."""
    items = dict(sorted(container.items.items()))
    properties = list(dict.fromkeys(entry[:2] for item in items.values() for entry in item.properties))
    entries, associations, references = [], [], []
    for item_id, item in items.items():
        entry = struct.pack(">B2x?HH4sx", 2, item.is_hidden, item_id, 0, item.type) + item.content_type
        entries.append(pack_box(b"infe", entry))
        if indices := [properties.index(entry[:2]) + 1 | entry.is_essential << 15 for entry in item.properties]:
            associations.append(struct.pack(f">HB{len(indices)}H", item_id, len(indices), *indices))
        for kind, targets in item.references.items():
            references.append(pack_box(kind, struct.pack(f">{len(targets) + 2}H", item_id, len(targets), *targets)))
    property_boxes = pack_box(b"ipco", b"".join(pack_box(*entry) for entry in properties))
    property_boxes += pack_box(b"ipma", struct.pack(">II", 1, len(associations)) + b"".join(associations))
    tables = [
        pack_box(b"hdlr", bytes(8) + b"pict" + bytes(13)),
        pack_box(b"pitm", struct.pack(">4xH", container.primary_id)),
        pack_box(b"iinf", struct.pack(">4xH", len(entries)) + b"".join(entries)),
        pack_box(b"iref", bytes(4) + b"".join(references)) if references else b"",
        pack_box(b"iprp", property_boxes),
    ]
    if ids := container.alternative_ids:
        group = struct.pack(f">4x{len(ids) + 2}I", max(items) + 1, len(ids), *ids)
        tables.append(pack_box(b"grpl", pack_box(b"altr", group)))

    def pack_header(offset: int) -> bytes:
        locations = struct.pack(">4xBxH", 0x44, len(items))  # Offsets and lengths take 4 bytes.
        for item_id, item in items.items():
            size = sum(map(len, item.extents))
            locations += struct.pack(">HHHII", item_id, 0, 1, offset, size)
            offset += size
        meta = bytes(4) + b"".join([*tables[:2], pack_box(b"iloc", locations), *tables[2:]])
        return pack_box(b"ftyp", container.file_type) + pack_box(b"meta", meta)

    media_data = pack_box(b"mdat", b"".join(extent for item in items.values() for extent in item.extents))
    return pack_header(len(pack_header(0)) + 8) + media_data


def _read_item_info(payload: bytes) -> dict[int, Item]:
    items = {}
    for _, entry in read_boxes(payload, 8 if any(payload[:1]) else 6):
        reader = _FieldReader(entry)
        item_id, _ = reader.read_integer(4 if reader.version == 3 else 2), reader.read_integer(2)
        item_type, (_, _, content_type) = reader.read(4), reader.read().partition(b"\0")
        items[item_id] = Item(item_type, content_type=content_type, is_hidden=bool(reader.flags & 1))
    return items


def _read_locations(payload: bytes, items: dict[int, Item], sources: list[memoryview]) -> None:
    """`sources` holds the data that each construction method refers to: the file, and the `idat` box."""
    reader = _FieldReader(payload)
    read_integer, version = reader.read_integer, reader.version
    (offset_size, length_size), (base_size, index_size) = divmod(read_integer(1), 16), divmod(read_integer(1), 16)
    id_size, remaining_size = 4 if version == 2 else 2, 4 * len(sources[0])
    for _ in range(read_integer(id_size)):
        item_id = read_integer(id_size)
        construction_method = read_integer(2) & 0xF if version else 0
        is_external, base, extent_count = read_integer(2), read_integer(base_size), read_integer(2)
        for _ in range(extent_count if length_size else min(extent_count, 1)):
            read_integer(index_size if version else 0)
            start, length = base + read_integer(offset_size), read_integer(length_size)
            if construction_method < len(sources) and not is_external and item_id in items:
                source = sources[construction_method]
                if start + length > len(source):
                    raise EOFError("the image data extends past the end of the file")
                items[item_id].extents.append(source[start : start + length if length else None])
                remaining_size -= len(items[item_id].extents[-1])
                if remaining_size < 0:
                    raise EOFError("the items overlap")


def _read_properties(payload: bytes, items: dict[int, Item]) -> None:
    boxes = read_boxes(payload)
    properties = read_boxes(dict(boxes).get(b"ipco", b""))
    for reader in (_FieldReader(content) for box_type, content in boxes if box_type == b"ipma"):
        index_size = 2 if reader.flags & 1 else 1
        for _ in range(reader.read_integer(4)):
            item_id = reader.read_integer(4 if reader.version else 2)
            for _ in range(reader.read_integer(1)):
                is_essential, index = divmod(reader.read_integer(index_size), 1 << 8 * index_size - 1)
                if index and item_id in items:
                    items[item_id].properties.append(Property(*properties[index - 1], bool(is_essential)))
