"""The parameters that give a gain map's levels their meaning, as ISO 21496-1 binary data and as Ultra HDR's XMP."""

import math
import struct
from typing import NamedTuple

from reflect_jax.media.blocks import xmp

APPLE_URN = b"urn:com:apple:photo:2020:aux:hdrgainmap"

_NAMESPACE = "http://ns.adobe.com/hdr-gain-map/1.0/"
_APPLE_NAMESPACE = "http://ns.apple.com/HDRGainMap/1.0/"
_CONTAINER_NAMESPACE = "http://ns.google.com/photos/1.0/container/"
_VERSION_ATTRIBUTES = f'xmlns:hdrgm="{_NAMESPACE}" hdrgm:Version="1.0"'
# The XMP name and default of each field of `Channel`.
_CHANNEL_PROPERTIES = {"GainMapMin": 0, "GainMapMax": math.nan, "Gamma": 1, "OffsetSDR": 1 / 64, "OffsetHDR": 1 / 64}
_MULTICHANNEL_FLAG, _BASE_PRIMARIES_FLAG, _COMMON_DENOMINATOR_FLAG = 0x80, 0x40, 0x08
_DENOMINATOR = 2**20
_MAX_MAGNITUDE = 2**10


class Channel(NamedTuple):
    """For a level in [0, 1], `alternate = (base + base_offset) * gain - alternate_offset` in linear intensity,
    where `log2(gain) = minimum + (maximum - minimum) * level ** (1 / gamma)`."""

    minimum: float
    maximum: float
    gamma: float
    base_offset: float
    alternate_offset: float


class GainParameters(NamedTuple):
    """One or three channels. A headroom is the log2 of a rendition's peak over SDR white."""

    channels: tuple[Channel, ...]
    base_headroom: float
    alternate_headroom: float
    uses_base_primaries: bool = True

    @property
    def is_expressible_as_xmp(self) -> bool:
        """Ultra HDR assumes an SDR base image, in whose primaries the gain applies."""
        return self.uses_base_primaries and self.base_headroom < self.alternate_headroom


def parse_iso(data: bytes) -> GainParameters | None:
    """None for an unknown version or invalid values."""
    if len(data) < 5 or any(data[:2]):
        return None
    flags, fields = data[4], list(struct.unpack_from(f">{(len(data) - 5) // 4}i", data, 5))
    if flags & _COMMON_DENOMINATOR_FLAG:  # Drafts of the standard, which early encoders follow.
        fields = [field for numerator in fields[1:] for field in (numerator, fields[0])]
    pairs = zip(fields[::2], fields[1::2], strict=False)
    values = [numerator / (denominator % 2**32 or math.nan) for numerator, denominator in pairs]
    end = 17 if flags & _MULTICHANNEL_FLAG else 7
    if len(values) < end:
        return None
    channels = tuple(Channel(*values[start : start + 5]) for start in range(2, end, 5))
    return _validate(GainParameters(channels, values[0], values[1], bool(flags & _BASE_PRIMARIES_FLAG)))


def pack_iso(parameters: GainParameters) -> bytes:
    """The inverse of `parse_iso`."""
    flags = _MULTICHANNEL_FLAG * (len(parameters.channels) == 3) | _BASE_PRIMARIES_FLAG * parameters.uses_base_primaries
    fractions = (struct.pack(">iI", round(value * _DENOMINATOR), _DENOMINATOR) for value in _list_values(parameters))
    return bytes([0, 0, 0, 0, flags]) + b"".join(fractions)


def parse_xmp(packet: bytes) -> GainParameters | None:
    """None unless the packet of a gain map image has valid parameters for an SDR base image."""
    properties = xmp.read_properties(packet, _NAMESPACE)
    if properties.get("BaseRenditionIsHDR") == ["True"]:
        return None
    defaults = _CHANNEL_PROPERTIES | {"HDRCapacityMin": 0, "HDRCapacityMax": math.nan}
    try:
        *columns, (base,), (alternate,) = (
            [float(text) for text in properties.get(name, [default])] for name, default in defaults.items()
        )
        count = 3 if max(map(len, columns)) > 1 else 1
        rows = zip(*(column * count if len(column) == 1 else column for column in columns), strict=True)
        return _validate(GainParameters(tuple(Channel(*row) for row in rows), base, alternate))
    except ValueError:
        return None


def pack_xmp(parameters: GainParameters) -> bytes:
    """The inverse of `parse_xmp`."""
    attributes = f'{_VERSION_ATTRIBUTES} hdrgm:BaseRenditionIsHDR="False"'
    attributes += f' hdrgm:HDRCapacityMin="{parameters.base_headroom:.6f}"'
    attributes += f' hdrgm:HDRCapacityMax="{parameters.alternate_headroom:.6f}"'
    content = ""
    for name, values in zip(_CHANNEL_PROPERTIES, zip(*parameters.channels, strict=True), strict=True):
        if len(set(values)) == 1:
            attributes += f' hdrgm:{name}="{values[0]:.6f}"'
        else:
            items = "".join(f"<rdf:li>{value:.6f}</rdf:li>" for value in values)
            content += f"<hdrgm:{name}><rdf:Seq>{items}</rdf:Seq></hdrgm:{name}>"
    return xmp.add_description(b"", attributes, content)


def declare_gain_map(packet: bytes, size: int) -> bytes:
    """Adds to the primary image's packet Ultra HDR's directory, for a gain map JPEG of `size` bytes."""
    items = "".join(
        f'<rdf:li rdf:parseType="Resource"><Container:Item Item:Mime="image/jpeg" {attributes}/></rdf:li>'
        for attributes in ('Item:Semantic="Primary"', f'Item:Semantic="GainMap" Item:Length="{size}"')
    )
    namespaces = f'xmlns:Container="{_CONTAINER_NAMESPACE}" xmlns:Item="{_CONTAINER_NAMESPACE}item/"'
    directory = f"<Container:Directory><rdf:Seq>{items}</rdf:Seq></Container:Directory>"
    return xmp.add_description(packet, f"{_VERSION_ATTRIBUTES} {namespaces}", directory)


def read_apple_headroom(packet: bytes) -> float | None:
    """The largest gain of Apple's map. Before iOS 17, it is only in the maker note."""
    try:
        headroom = float(xmp.read_properties(packet, _APPLE_NAMESPACE)["HDRGainMapHeadroom"][0])
    except (LookupError, ValueError):
        return None
    return headroom if 1 < headroom < _MAX_MAGNITUDE else None


def _list_values(parameters: GainParameters) -> list[float]:
    channel_values = (value for channel in parameters.channels for value in channel)
    return [parameters.base_headroom, parameters.alternate_headroom, *channel_values]


def _validate(parameters: GainParameters) -> GainParameters | None:
    is_valid = all(abs(value) < _MAX_MAGNITUDE for value in _list_values(parameters))  # False for NaN.
    return parameters if is_valid and len(parameters.channels) in (1, 3) else None
