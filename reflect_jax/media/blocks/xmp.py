"""XMP packets. A packet is serialized again only if a property changes."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from html import escape
from typing import cast
from xml.dom import XMLNS_NAMESPACE, minidom
from xml.parsers.expat import ExpatError

GAIN_MAP, DEPTH_MAP, VIDEO = "HDR gain map", "depth map", "embedded video"

type _Property = minidom.Attr | minidom.Element

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_NOTE = "http://ns.adobe.com/xmp/note/"
_DUBLIN_CORE = "http://purl.org/dc/elements/1.1/"
_REGIONS = "http://www.metadataworkinggroup.com/schemas/regions/"
_TEXT = "urn:reflect-jax:text/"
_EMPTY_PACKET = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{_RDF}"/></x:xmpmeta>'.encode()
_ORIENTATION = re.compile(rb"""(tiff:Orientation\s*(?:=\s*["']|>)\s*)([1-8])""")
_NUMBER = re.compile(r"\s*-?\d+\.?\d*\s*")
_DUBLIN_CORE_NAMES = {"Title": "title", "Author": "creator", "Description": "description", "Copyright": "rights"}

# Properties, as namespace URI + name, that describe or hold data that a result lacks, and how to report each.
# A declaration of data outside the packet is not reported here: the codec reports the data if it is present.
_STALE_PROPERTIES = {
    r"ns\.adobe\.com/hdr-gain-map/|ns\.apple\.com/(HDRGainMap|pixeldatainfo)/": None,
    r"ns\.google\.com/photos/(1\.0/container|dd/1\.0)/|MotionPhoto|MicroVideo|ns\.oplus\.com/.*(Video|LivePhoto)": None,
    r"ns\.adobe\.com/xap/1\.0/Thumbnails|HasExtendedXMP": None,
    r"ns\.google\.com/photos/1\.0/depthmap/": DEPTH_MAP,
    r"ns\.google\.com/photos/1\.0/image/": "embedded image",
}
_BASE64_JPEG_PREFIX = "/9j/"


def read_orientation(packet: bytes) -> int:
    """The tiff:Orientation property, or 0 if it is absent."""
    match = _ORIENTATION.search(packet)
    return int(match[2]) if match else 0


def set_orientation(packet: bytes, orientation: int) -> bytes:
    """Changes the tiff:Orientation property, if it is present."""
    return _ORIENTATION.sub(rb"\g<1>%d" % orientation, packet)


def prepare_packet(packet: bytes, extension: bytes, orientation: int) -> tuple[bytes, list[str]]:
    """Merges a JPEG's extended XMP, applies the pixels' `orientation`, and removes previews and stale declarations.

    Returns the packet and the names of the data that was dropped.
    """
    packet = set_orientation(packet, 1)
    document = _parse_packet(packet)
    if document is None:
        is_stale = any(re.search(pattern.encode(), packet) for pattern in (*_STALE_PROPERTIES, _BASE64_JPEG_PREFIX))
        return (b"", ["malformed XMP"]) if is_stale else (packet, [])
    dropped, is_changed = [], False
    if extension and not _append_descriptions(document, extension):
        dropped.append("malformed extended XMP")
    if 2 <= orientation <= 8:
        is_changed = _orient_regions(document, orientation)
    for description, node in list(_iterate_properties(document)):
        uri = f"{node.namespaceURI}{node.localName}"
        reports = [report for pattern, report in _STALE_PROPERTIES.items() if re.search(pattern, uri)]
        if not reports and _get_text(node).lstrip().startswith(_BASE64_JPEG_PREFIX):
            reports = ["embedded image"]
        if reports:
            _remove_property(description, node)
            dropped += filter(None, reports)
            is_changed = True
    return _serialize(document) if is_changed or extension else packet, dropped


def add_text(packet: bytes, entries: Iterable[tuple[str, str]]) -> bytes | None:
    """Adds PNG-style (keyword, text) entries as properties. Returns None if `packet` is malformed."""
    document = _parse_packet(packet or _EMPTY_PACKET)
    if document is None:
        return None
    existing = {node.localName for _, node in _iterate_properties(document) if node.namespaceURI == _DUBLIN_CORE}
    texts: dict[str, list[str]] = {}
    for keyword, text in entries:
        texts.setdefault(re.sub(r"^(?![A-Za-z])|[^A-Za-z0-9]", "_", keyword), []).append(text)
    elements = []
    for keyword, values in texts.items():
        text = escape(re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", " ", "\n".join(values)), quote=False)
        name = _DUBLIN_CORE_NAMES.get(keyword)
        if name is None or name in existing:
            elements.append(f"<text:{keyword}>{text}</text:{keyword}>")
        else:
            array, language = ("Seq", "") if name == "creator" else ("Alt", ' xml:lang="x-default"')
            elements.append(f"<dc:{name}><rdf:{array}><rdf:li{language}>{text}</rdf:li></rdf:{array}></dc:{name}>")
    _append_description(document, f'xmlns:dc="{_DUBLIN_CORE}" xmlns:text="{_TEXT}"', "".join(elements))
    return _serialize(document)


def add_description(packet: bytes, attributes: str, content: str) -> bytes:
    """Adds properties, given as XML. A malformed `packet` is returned unchanged."""
    document = _parse_packet(packet or _EMPTY_PACKET)
    if document is None:
        return packet
    _append_description(document, attributes, content)
    return _serialize(document)


def read_properties(packet: bytes, namespace: str) -> dict[str, list[str]]:
    """The top-level properties in `namespace`, each as the items of its array, or as its one value."""
    document, properties = _parse_packet(packet), {}
    for _, node in _iterate_properties(document) if document else ():
        if node.namespaceURI == namespace:
            items = node.getElementsByTagNameNS(_RDF, "li") if isinstance(node, minidom.Element) else []
            properties[str(node.localName)] = [_get_text(item) for item in items] or [_get_text(node)]
    return properties


def split_packet(packet: bytes, max_size: int) -> tuple[bytes, bytes]:
    """Moves the largest properties into an extension until the packet fits `max_size` bytes.

    Returns the packet and the extension. Both are empty if the packet is too large and cannot be split.
    """
    if len(packet) <= max_size:
        return packet, b""
    standard, extended = _parse_packet(packet), _parse_packet(packet)
    if standard is None or extended is None:
        return b"", b""
    excess = len(_serialize(standard)) - max_size
    if excess <= 0:
        return _serialize(standard), b""
    excess += 512  # Room for the description that links to the extension.
    pairs = zip(list(_iterate_properties(standard)), list(_iterate_properties(extended)), strict=True)
    for (description, node), duplicate in sorted(pairs, key=lambda pair: -_measure_size(pair[0][1])):
        if excess > 0:
            excess -= _measure_size(node)
            _remove_property(description, node)
        else:
            _remove_property(*duplicate)
    extension = _serialize(extended, with_wrapper=False)
    _append_description(standard, f'xmlns:xmpNote="{_NOTE}" xmpNote:HasExtendedXMP="{compute_guid(extension)}"', "")
    packet = _serialize(standard)
    return (packet, extension) if len(packet) <= max_size else (b"", b"")


def compute_guid(extension: bytes) -> str:
    """The identifier that links a packet to its extension."""
    return hashlib.md5(extension, usedforsecurity=False).hexdigest().upper()


def _parse_packet(packet: bytes) -> minidom.Document | None:
    if b"<!DOCTYPE" in packet:  # XMP forbids it, and its entities can expand without bound.
        return None
    try:
        document = minidom.parseString(packet.strip(b"\0 \t\r\n"))
        return document if document.getElementsByTagNameNS(_RDF, "RDF") else None
    except (ExpatError, ValueError, LookupError, RecursionError):
        return None


def _serialize(document: minidom.Document, *, with_wrapper: bool = True) -> bytes:
    nodes = [node for node in document.childNodes if with_wrapper or isinstance(node, minidom.Element)]
    return "\n".join(node.toxml() for node in nodes).encode()


def _get_descriptions(document: minidom.Document) -> list[minidom.Element]:
    root = document.getElementsByTagNameNS(_RDF, "RDF")[0]
    return [node for node in root.childNodes if isinstance(node, minidom.Element)]


def _iterate_properties(document: minidom.Document) -> Iterator[tuple[minidom.Element, _Property]]:
    """Yields each top-level property, in attribute or element form, with the description that holds it."""
    for description in _get_descriptions(document):
        for node in (*description.attributes.values(), *description.childNodes):
            is_property = node.namespaceURI not in (None, _RDF, XMLNS_NAMESPACE)
            if is_property and isinstance(node, minidom.Attr | minidom.Element):
                yield description, node


def _remove_property(description: minidom.Element, node: _Property) -> None:
    """Also removes the declaration of its namespace once that is unused, since some readers search for the URI."""
    uri = node.namespaceURI
    if isinstance(node, minidom.Attr):
        description.removeAttributeNode(node)
    else:
        description.removeChild(node)
    declaration = f"xmlns:{node.prefix}"
    is_stale = description.hasAttribute(declaration) and re.search("|".join(_STALE_PROPERTIES), uri or "")
    if is_stale and not re.search(rf"[<\s]{re.escape(str(node.prefix))}:", description.toxml()):
        description.removeAttribute(declaration)


def _orient_regions(document: minidom.Document, orientation: int) -> bool:
    """Transforms face and focus regions, whose coordinates refer to the stored image. Returns whether there are any."""
    mirrored = {2: "x", 3: "xy", 4: "y", 6: "x", 7: "xy", 8: "y"}.get(orientation, "")
    renames = dict(zip("xywh", "yxhw" if orientation >= 5 else "xywh", strict=True))
    structures = [
        structure
        for name in ("Area", "AppliedToDimensions")
        for structure in document.getElementsByTagNameNS(_REGIONS, name)
    ]
    for structure in structures:
        elements = [structure, *structure.getElementsByTagName("*")]
        nodes = [node for element in elements for node in (element, *element.attributes.values())]
        fields = {str(node.localName): cast(_Property, node) for node in nodes if node.localName in renames}
        texts = {renames[name]: _get_text(node) for name, node in fields.items()}
        if texts.keys() != fields.keys() or not all(_NUMBER.fullmatch(text) for text in texts.values()):
            continue
        for name, text in texts.items():
            _set_text(fields[name], f"{1 - float(text):.6f}" if name in mirrored else text)
    return bool(structures)


def _get_text(node: _Property) -> str:
    if isinstance(node, minidom.Attr):
        return node.value
    return "".join(child.data for child in node.childNodes if isinstance(child, minidom.Text))


def _set_text(node: _Property, text: str) -> None:
    if isinstance(node, minidom.Attr):
        node.value = text
    else:
        next(child for child in node.childNodes if isinstance(child, minidom.Text)).replaceWholeText(text)


def _measure_size(node: _Property) -> int:
    return len((node.name + node.value if isinstance(node, minidom.Attr) else node.toxml()).encode())


def _append_description(document: minidom.Document, attributes: str, content: str) -> None:
    description = f'<rdf:Description rdf:about="" {attributes}>{content}</rdf:Description>'
    _append_descriptions(document, f'<rdf:RDF xmlns:rdf="{_RDF}">{description}</rdf:RDF>'.encode())


def _append_descriptions(document: minidom.Document, packet: bytes) -> bool:
    """Copies the descriptions of `packet` into `document`. Returns False if `packet` is malformed."""
    source = _parse_packet(packet)
    if source is None:
        return False
    root = document.getElementsByTagNameNS(_RDF, "RDF")[0]
    for description in _get_descriptions(source):
        copy = cast(minidom.Element, document.importNode(description, deep=True))
        ancestor = description.parentNode
        while isinstance(ancestor, minidom.Element):
            for name, uri in ancestor.attributes.items():
                if name.startswith("xmlns:") and not copy.hasAttribute(name):
                    copy.setAttributeNS(XMLNS_NAMESPACE, name, uri)
            ancestor = ancestor.parentNode
        root.appendChild(copy)
    return True
