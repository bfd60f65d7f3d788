"""Gain maps in a HEIC or AVIF file: an ISO 21496-1 `tmap` item, Apple's auxiliary image, or both for one image."""

import struct
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from reflect_jax.media.blocks import gain_parameters
from reflect_jax.media.blocks.gain_parameters import APPLE_URN
from reflect_jax.media.blocks.heif_items import Container, Item, Property, parse_container, serialize_container
from reflect_jax.media.codecs.common import DECODER_ERRORS
from reflect_jax.media.color import PQ, UNSPECIFIED, get_cicp
from reflect_jax.media.gain_map import GainMap
from reflect_jax.media.metadata import Metadata

_ORIENTATION_TYPES = (b"irot", b"imir")


def read_gain_map(container: Container, base: np.ndarray, decode: Callable[[bytes], np.ndarray]) -> GainMap | None:
    """The primary image's map, or None if it has none that can be read. `decode` returns a file's primary image."""
    map_id, parameters, apple_xmp, alternate_color = None, None, None, Metadata()
    for item in container.find_referrers(b"dimg", container.primary_id).values():
        data = item.read_data()
        if item.type == b"tmap" and data[:1] == b"\0" and (parameters := gain_parameters.parse_iso(data[1:])):
            map_id, alternate_color = item.references[b"dimg"][-1], _read_color(item)
            break
    for item_id, item in container.find_referrers(b"auxl", container.primary_id).items():
        if map_id in (None, item_id) and any(APPLE_URN in entry.payload for entry in item.select_properties(b"auxC")):
            map_id, apple_xmp = item_id, container.read_xmp(item_id)
    if map_id is None:
        return None
    try:
        levels = decode(_extract_image(container, map_id))
    except (ValueError, *DECODER_ERRORS):
        return None
    return GainMap(levels, base, parameters, apple_xmp, alternate_color)


def add_gain_map(container: Container, gain_map: GainMap, encoded_levels: bytes, metadata: Metadata) -> None:
    """Adds the primary image of the file `encoded_levels`, which holds `gain_map.levels`, as the gain map."""
    primary_id, levels, id_offset = container.primary_id, parse_container(encoded_levels), max(container.items)
    for item_id, item in levels.items.items():
        item.references = {kind: [target + id_offset for target in ids] for kind, ids in item.references.items()}
        item.properties = [_clear_color(entry) for entry in item.properties]
        container.items[item_id + id_offset] = replace(item, is_hidden=True)
    map_id = levels.primary_id + id_offset
    if gain_map.apple_xmp is not None:
        container.items[map_id].properties.append(Property(b"auxC", bytes(4) + APPLE_URN + b"\0", is_essential=True))
        container.items[map_id].references[b"auxl"] = [primary_id]
        if gain_map.apple_xmp:
            container.add_xmp(map_id, gain_map.apple_xmp)
    if gain_map.parameters:
        alternate = gain_map.alternate_color
        cicp = alternate.cicp or ((get_cicp(metadata) or (UNSPECIFIED,))[0], PQ)
        color = (
            b"prof" + alternate.icc_profile if alternate.icc_profile else struct.pack(">4s3HB", b"nclx", *cicp, 6, 128)
        )
        properties = [*container.items[primary_id].select_properties(b"ispe"), Property(b"colr", color)]
        properties.append(Property(b"pixi", bytes([0, 0, 0, 0, 3, 10, 10, 10])))
        data = b"\0" + gain_parameters.pack_iso(gain_map.parameters)
        derived_id = container.add_item(Item(b"tmap", [data], properties, {b"dimg": [primary_id, map_id]}))
        container.alternative_ids = (derived_id, primary_id)
        container.file_type += b"tmap"


def _extract_image(container: Container, item_id: int) -> bytes:
    """A file whose primary image is the item, with the orientation of the container's primary image."""
    item = container.items[item_id]
    tile_ids = item.references.get(b"dimg", [])
    properties = [entry for entry in item.properties if entry.type not in (b"auxC", *_ORIENTATION_TYPES)]
    properties += container.items[container.primary_id].select_properties(*_ORIENTATION_TYPES)
    image = replace(item, properties=properties, references={b"dimg": tile_ids} if tile_ids else {}, is_hidden=False)
    items = {tile_id: container.items[tile_id] for tile_id in tile_ids} | {item_id: image}
    return serialize_container(Container(container.file_type.replace(b"tmap", b"mif1"), item_id, items))


def _read_color(item: Item) -> Metadata:
    colors = {entry.payload[:4]: entry.payload[4:] for entry in item.select_properties(b"colr")}
    cicp = struct.unpack_from(">2H", colors[b"nclx"]) if b"nclx" in colors else None
    return Metadata(icc_profile=colors.get(b"prof"), cicp=cicp)


def _clear_color(entry: Property) -> Property:
    """Levels are not colors, so ISO 21496-1 requires unspecified primaries and transfer."""
    if entry.type != b"colr" or not entry.payload.startswith(b"nclx"):
        return entry
    return entry._replace(payload=struct.pack(">4s2H", b"nclx", UNSPECIFIED, UNSPECIFIED) + entry.payload[8:])
