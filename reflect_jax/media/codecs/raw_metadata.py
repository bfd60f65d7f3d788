"""The EXIF, XMP and IPTC of a camera raw file, which LibRaw does not expose."""

from dataclasses import replace
from itertools import takewhile

from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from reflect_jax.media.blocks import exif, iptc
from reflect_jax.media.blocks.boxes import iterate_boxes, read_boxes
from reflect_jax.media.blocks.ifd import ASCII, LONG, SHORT, SIGNATURES, UNDEFINED, Entry, IfdReader, IfdWriter
from reflect_jax.media.blocks.jpeg_stream import SOS, iterate_segments
from reflect_jax.media.codecs import jpeg_metadata
from reflect_jax.media.metadata import Metadata

# The tags of IFD0 that describe the photo. The others describe a preview or the sensor data.
_DESCRIPTIVE_TAGS = {
    *(Tag.ImageDescription, Tag.Make, Tag.Model, Tag.Orientation, Tag.Software, Tag.DateTime, Tag.DateTimeOriginal),
    *(Tag.Artist, Tag.Copyright, Tag.Rating, Tag.RatingPercent, Tag.ImageNumber, Tag.CameraSerialNumber, Tag.LensInfo),
    *(Tag.XResolution, Tag.YResolution, Tag.ResolutionUnit, IFD.Exif, IFD.GPSInfo),
    *range(Tag.XPTitle, Tag.XPSubject + 1),
}
_RAF_PREVIEW_FIELD = slice(84, 88)
_RW2_PREVIEW_TAG = 0x2E
_CR3_METADATA_UUID = bytes.fromhex("85c0b687820f11e08111f4ce462b6a48")
_XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")


def read_metadata(data: bytes) -> Metadata:
    """The metadata of a TIFF-based, RAF, RW2 or CR3 file. For another container, it is reported as dropped."""
    if data.startswith(b"FUJIFILM"):
        metadata = _read_preview_metadata(data, int.from_bytes(data[_RAF_PREVIEW_FIELD]))
    elif data.startswith(b"ftyp", 4):
        metadata = _read_cr3_metadata(data)
    else:
        # ORF and RW2 are TIFF apart from their signatures.
        tiff = data if data.startswith(SIGNATURES) else SIGNATURES[data[:2] == b"MM"] + data[4:]
        preview = exif.read_value(tiff, _RW2_PREVIEW_TAG) if data.startswith(b"IIU") else b""
        metadata = _read_preview_metadata(preview, 0) if preview else _read_tiff_metadata(tiff)
    return metadata if metadata.exif else replace(metadata, dropped=("EXIF",))


def get_camera_name(metadata: Metadata) -> bytes:
    """The make and model, in the form of DNG's UniqueCameraModel."""
    make, model = (exif.read_value(metadata.exif, tag).partition(b"\0")[0].strip() for tag in (Tag.Make, Tag.Model))
    brand = b"".join(make.split()[:1])
    return (model if model.lower().startswith(brand.lower()) else brand + b" " + model) or b"Unknown"


def _read_tiff_metadata(data: bytes) -> Metadata:
    reader = IfdReader(data)
    resources, records = (exif.read_value(data, tag) for tag in (Tag.ImageResources, Tag.IPTCNAA))
    return Metadata(
        exif=_declare_srgb(
            exif.extract_from_tiff(data, reader.read_ifd(reader.root_offset).keys() - _DESCRIPTIVE_TAGS)
        ),
        xmp=exif.read_value(data, Tag.XMLPacket),
        photoshop_resources=iptc.merge_resources(resources, records),
    )


def _read_preview_metadata(data: bytes, offset: int) -> Metadata:
    """Fujifilm and Panasonic store the complete EXIF only in the JPEG preview at `offset`."""
    segments = list(takewhile(lambda segment: segment.marker != SOS, iterate_segments(data, offset)))
    preview = jpeg_metadata.read_metadata(segments)
    return Metadata(exif=_declare_srgb(preview.exif), xmp=preview.xmp)


def _read_cr3_metadata(data: bytes) -> Metadata:
    """CR3 stores IFD0, the EXIF IFD, the maker note and the GPS IFD as four separate TIFF structures."""
    blocks, packet = {}, b""
    for box_type, start, end in iterate_boxes(data):
        if box_type == b"uuid" and data.startswith(_XMP_UUID, start):
            packet = data[start + len(_XMP_UUID) : end]
        elif box_type == b"moov":
            for _, payload in read_boxes(data[start:end]):
                if payload.startswith(_CR3_METADATA_UUID):
                    blocks = dict(read_boxes(payload, len(_CR3_METADATA_UUID)))

    def read_entries(name: bytes) -> dict[int, Entry]:
        reader = IfdReader(blocks.get(name, b""))
        entries = reader.read_ifd(reader.root_offset).items()
        return {tag: Entry(entry.type, entry.value) for tag, entry in entries if tag not in set(IFD)}

    # The maker note is the start of the block, so its offsets stay valid.
    note = exif.normalize_block(blocks.get(b"CMT3", b""))
    writer, details = IfdWriter(note), read_entries(b"CMT2")
    if note_offset := IfdReader(note).root_offset:
        details[IFD.MakerNote] = Entry(UNDEFINED, note[note_offset:], note_offset)
    root = read_entries(b"CMT1")
    for tag, entries in ((IFD.Exif, details), (IFD.GPSInfo, read_entries(b"CMT4"))):
        if entries:
            root[tag] = writer.create_entry(LONG, writer.append_ifd(entries))
    return replace(_read_tiff_metadata(writer.write_root_ifd(root)), xmp=packet)


def _declare_srgb(block: bytes) -> bytes:
    """The camera's color space setting applies to its own JPEG files. The rendering is always sRGB."""
    reader, writer = IfdReader(block), IfdWriter(block)
    details = reader.read_child_ifd(reader.read_ifd(reader.root_offset), IFD.Exif)
    if Tag.ColorSpace in details and (offset := details[Tag.ColorSpace].entry_offset):
        writer.replace_entry(offset, Tag.ColorSpace, writer.create_entry(SHORT, 1))
    index = reader.read_child_ifd(details, IFD.Interop).get(exif.INTEROP_INDEX)
    if index and index.entry_offset:
        writer.replace_entry(index.entry_offset, exif.INTEROP_INDEX, Entry(ASCII, b"R98\0"))
    return bytes(writer.data) if block else b""
