"""HEIC, through the optional pillow-heif."""

import io
import math
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from reflect_jax.media.blocks import xmp
from reflect_jax.media.blocks.exif import PREFIX, ExifEditor, normalize_block
from reflect_jax.media.blocks.heif_items import parse_container, serialize_container
from reflect_jax.media.blocks.jpeg_stream import FileData
from reflect_jax.media.codecs import heif_gain_map
from reflect_jax.media.codecs.common import (
    SECOND_VIEW,
    Frame,
    check_zero_fill,
    embed_iptc_in_exif,
    unpremultiply_alpha,
)
from reflect_jax.media.color import get_cicp, select_icc_profile
from reflect_jax.media.formats import contains_video, import_heif
from reflect_jax.media.gain_map import GainMap
from reflect_jax.media.metadata import Metadata
from reflect_jax.media.photo import check_size
from reflect_jax.media.text import move_text_to_xmp

_QUALITY, _LOSSLESS_QUALITY = 80, -1
_IDENTITY_MATRIX = 0  # RGB is coded without conversion to YCbCr, which lossless coding requires.
_TILE_SIZE, _MAX_TILE_COUNT = 512, 400  # libheif reads at most 1000 items, including the tiles of a gain map.
_MAX_UNTILED_SIZE = 2048
_NCLX_KEYS = ("color_primaries", "transfer_characteristics")
_LIGHT_LEVEL_KEYS = (
    *("content_light_level", "mastering_display_colour_volume"),
    *("ambient_viewing_environment", "nominal_diffuse_white_luminance"),
)


def decode(data: bytes, with_second_view: bool) -> list[Frame]:
    """A spatial photo may have a primary image beside its stereo pair. Viewers show the primary, so it comes first."""
    items = parse_container(data)
    check_zero_fill(items)
    container = _open_container(data)
    primary, info = container.primary_index, container.info
    groups = info.get("entity_groups", [])
    stereo: list[int] = next((group["images"] for group in groups if group["type"] == "ster"), [])
    views = [index for index in stereo if index not in (primary, None)][-1:]
    auxiliary_types = list(info.get("aux", {}))
    contents = {
        xmp.GAIN_MAP: b"tmap" in data[: int.from_bytes(data[:4])] or any("gainmap" in urn for urn in auxiliary_types),
        xmp.DEPTH_MAP: info.get("depth_images"),
        "auxiliary images": any("gainmap" not in urn for urn in auxiliary_types),
        SECOND_VIEW: views,
        "other images": len(container) > len({primary, *stereo}),
        xmp.VIDEO: contains_video(data),
        "HEIF metadata items": info.get("metadata"),
    }
    dropped = tuple(name for name, is_present in contents.items() if is_present)
    frames = []
    for index in [primary, *views] if with_second_view else [primary]:
        image = container[index]
        frames.append(Frame(_read_pixels(image), replace(read_info(image.info), dropped=dropped), is_oriented=True))
    gain_map = heif_gain_map.read_gain_map(items, frames[0].pixels, lambda file: _read_pixels(_open_container(file)))
    frames[0] = frames[0]._replace(gain_map=gain_map)
    return frames


def read_info(info: dict[Any, Any]) -> Metadata:
    """The metadata in pillow-heif's `info`. Pillow uses the same keys for EXIF, XMP and the profile."""
    nclx, packet = info.get("nclx_profile") or {}, info.get("xmp") or b""
    return Metadata(
        exif=normalize_block(info.get("exif") or b""),
        xmp=packet.encode() if isinstance(packet, str) else packet,
        icc_profile=info.get("icc_profile") or None,
        cicp=(nclx[_NCLX_KEYS[0]], nclx[_NCLX_KEYS[1]]) if nclx else None,
        heif_light_levels={key: info[key] for key in _LIGHT_LEVEL_KEYS if key in info},
        is_lossless=nclx.get("matrix_coefficients") == _IDENTITY_MATRIX,
    )


def read_exif(data: FileData) -> bytes:
    """The primary image's block."""
    return read_info(_open_container(data).info).exif


def encode(
    file: BinaryIO, pixels: np.ndarray, metadata: Metadata, exif: ExifEditor, gain_map: GainMap | None = None
) -> list[str]:
    """16-bit pixels are stored in 10 bits. A lossless source is encoded losslessly."""
    metadata, dropped = move_text_to_xmp(metadata)
    embed_iptc_in_exif(exif, metadata)
    encoded = _encode_image(pixels, metadata, exif.serialize())
    if gain_map:
        container = parse_container(encoded)
        levels = _encode_image(np.atleast_3d(gain_map.levels), Metadata(is_lossless=metadata.is_lossless), b"")
        heif_gain_map.add_gain_map(container, gain_map, levels, metadata)
        encoded = serialize_container(container)
    file.write(encoded)
    return dropped


def _open_container(data: FileData) -> Any:
    return import_heif().open_heif(io.BytesIO(data), convert_hdr_to_8bit=False)


def _read_pixels(image: Any) -> np.ndarray:
    check_size(*image.size[::-1])
    pixels = np.array(image)
    return unpremultiply_alpha(pixels) if image.premultiplied_alpha else pixels


def _encode_image(pixels: np.ndarray, metadata: Metadata, exif: bytes) -> bytes:
    height, width, channel_count = pixels.shape
    mode = ("L", "LA", "RGB", "RGBA")[channel_count - 1] + (";16" if pixels.dtype == np.uint16 else "")
    options = {"quality": _QUALITY, "enc_params": {"preset": "fast"}, **metadata.heif_light_levels}
    if metadata.is_lossless:
        options["quality"] = _LOSSLESS_QUALITY
        if channel_count >= 3:
            options |= {"chroma": 444, "matrix_coefficients": _IDENTITY_MATRIX}
    if cicp := get_cicp(metadata):
        options |= dict(zip(_NCLX_KEYS, cicp, strict=True))
    if metadata.icc_profile or not cicp:
        options["icc_profile"] = select_icc_profile(metadata, is_gray=channel_count < 3)
    options |= {"exif": PREFIX + exif if exif else None, "xmp": metadata.xmp or None}
    stream = io.BytesIO()
    import_heif().encode(
        mode, (width, height), pixels.tobytes(), stream, tile_size=_select_tile_size(height, width), **options
    )
    return stream.getvalue()


def _select_tile_size(height: int, width: int) -> int:
    """0 for a small image. Hardware decoders accept only a limited picture size, so phones write tiles."""
    size = _TILE_SIZE if max(height, width) > _MAX_UNTILED_SIZE else 0
    while size and math.ceil(height / size) * math.ceil(width / size) > _MAX_TILE_COUNT:
        size *= 2
    return size
