"""Writing a linear DNG, and collecting the tags that it inherits from a raw file."""

import io
import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag
from tifffile import COMPRESSION, DATATYPE, PHOTOMETRIC, SAMPLEFORMAT

from reflect_jax.imaging.resizing import downsample_to_uint8_rgb
from reflect_jax.media.blocks import exif as exif_block
from reflect_jax.media.blocks import xmp
from reflect_jax.media.blocks.ifd import ASCII, BYTE, LONG, RATIONAL, SHORT, TYPE_SIZES, UNDEFINED, Entry, IfdReader
from reflect_jax.media.codecs.common import embed_iptc_in_exif, write_with_strip
from reflect_jax.media.metadata import Metadata
from reflect_jax.media.orientation import invert_orientation, revert_orientation
from reflect_jax.media.sensor import WHITE_LEVEL, XYZ_TO_SRGB, DngTags, SensorImage

CFA_PATTERN_TAG = 33422  # Pillow's `CFAPattern` is the EXIF tag of that name.

_PREVIEW_SHORTER_EDGE, _PREVIEW_QUALITY = 1024, 90
_DENOMINATOR = 1_000_000
_D65, _SRGB_PREVIEW = 21, 2

# The tags of IFD0 that describe the camera's color response and the default rendering.
_COLOR_TAGS = {
    *(Tag.UniqueCameraModel, Tag.LocalizedCameraModel, *range(Tag.ColorMatrix1, Tag.BaselineSharpness + 1)),
    *(Tag.LinearResponseLimit, Tag.ShadowScale, Tag.CalibrationIlluminant1, Tag.CalibrationIlluminant2),
    *(Tag.ColorimetricReference, Tag.CameraCalibrationSignature, Tag.ProfileCalibrationSignature),
    *(*range(Tag.ProfileName, Tag.ProfileCopyright + 1), Tag.ForwardMatrix1, Tag.ForwardMatrix2),
    *(Tag.ProfileLookTableDims, Tag.ProfileLookTableData),
    *range(51107, 51111),  # ProfileHueSatMapEncoding to DefaultBlackRender.
    *(52529, *range(52530, 52536), 52537, 52538, 52544, 52551),  # The third illuminant, and DNG 1.7's profile tags.
}
_DEFAULT_USER_CROP, _PROFILE_GAIN_TABLE_MAP, _EXTRA_CAMERA_PROFILES = 51125, 52525, 50933
# The tags of the raw IFD that stay valid after demosaicing.
_GEOMETRY_TAGS = {
    *(Tag.DefaultCropOrigin, Tag.DefaultCropSize, _DEFAULT_USER_CROP),
    *(Tag.OpcodeList3, Tag.NoiseProfile, _PROFILE_GAIN_TABLE_MAP),
}
_MAP_POLYNOMIAL, _GAIN_MAP = 8, 9  # Opcodes. LibRaw applies the first, which linearizes a lossy DNG.
_OPCODE_HEADER = struct.Struct(">4I")
_REDUCED_IMAGE_TYPES = (1, 0x10001)


def is_dng(data: bytes) -> bool:
    """Whether `data` is a TIFF structure with a DNG version."""
    return bool(exif_block.read_value(data, Tag.DNGVersion))


def read_tags(data: bytes) -> tuple[DngTags, DngTags, list[str]]:
    """A DNG's color tags, its geometry tags, and the names of its contents that a result lacks."""
    reader = IfdReader(data)
    root = reader.read_ifd(reader.root_offset)
    images = [root, *map(reader.read_ifd, reader.read_integers(root, Tag.SubIFDs))]
    image_types = [reader.read_integer(image, Tag.NewSubfileType) for image in images]
    raw = images[image_types.index(0)] if 0 in image_types else root

    def copy_tags(entries: dict[int, Entry], tags: set[int]) -> dict[int, tuple[int, bytes]]:
        return {
            tag: (entry.type, _convert_byte_order(entry.type, bytes(entry.value), reader.byte_order))
            for tag, entry in entries.items()
            if tag in tags
        }

    color_tags, geometry_tags = copy_tags(root, _COLOR_TAGS), copy_tags(raw, _GEOMETRY_TAGS)
    if Tag.ColorMatrix1 not in color_tags:  # A monochrome sensor, whose result has three equal channels.
        color_tags |= create_color_tags(XYZ_TO_SRGB, np.ones(3), exif_block.read_value(data, Tag.UniqueCameraModel))
    opcodes = list(_iterate_opcodes(raw.get(Tag.OpcodeList2)))
    pattern = bytes(raw[CFA_PATTERN_TAG].value) if CFA_PATTERN_TAG in raw else b""
    if shading := _convert_shading_opcodes([stored for opcode, stored in opcodes if opcode == _GAIN_MAP], pattern):
        geometry_tags[Tag.OpcodeList2] = (UNDEFINED, shading)
    contents = {
        "DNG opcodes": any(_iterate_opcodes(raw.get(Tag.OpcodeList1)))
        or any(opcode not in (_MAP_POLYNOMIAL, _GAIN_MAP) for opcode, _ in opcodes),
        "auxiliary images": any(image_type not in (0, *_REDUCED_IMAGE_TYPES) for image_type in image_types),
        "floating-point precision": reader.read_integer(raw, Tag.SampleFormat) == SAMPLEFORMAT.IEEEFP,
        "maker note": Tag.DNGPrivateData in root,
        "extra camera profiles": _EXTRA_CAMERA_PROFILES in root,
        "embedded original": Tag.OriginalRawFileData in root,
    }
    return color_tags, geometry_tags, [name for name, is_present in contents.items() if is_present]


def create_color_tags(xyz_to_camera: np.ndarray, white_balance: np.ndarray, camera_name: bytes) -> DngTags:
    """The color tags for a source that is not a DNG. `xyz_to_camera` is calibrated for D65."""

    def pack_rationals(values: np.ndarray) -> bytes:
        numerators = np.rint(values.ravel() * _DENOMINATOR)
        return np.stack([numerators, np.full_like(numerators, _DENOMINATOR)], axis=1).astype("<i4").tobytes()

    return {
        Tag.UniqueCameraModel: (ASCII, camera_name.rstrip(b"\0") + b"\0"),
        Tag.ColorMatrix1: (DATATYPE.SRATIONAL, pack_rationals(xyz_to_camera)),
        Tag.CalibrationIlluminant1: (SHORT, struct.pack("<H", _D65)),
        Tag.AsShotNeutral: (RATIONAL, pack_rationals(1 / white_balance)),
    }


def create_crop_tags(left: int, top: int, width: int, height: int) -> DngTags:
    """The default crop. An empty rectangle gives no tags."""
    tags = {Tag.DefaultCropOrigin: (left, top), Tag.DefaultCropSize: (width, height)} if width and height else {}
    return {tag: (LONG, struct.pack("<2I", *values)) for tag, values in tags.items()}


def encode(
    file: BinaryIO, pixels: np.ndarray, metadata: Metadata, exif: exif_block.ExifEditor, sensor: SensorImage
) -> list[str]:
    """Writes `sensor` with the edit that turned its rendering into `pixels`, uncompressed and in sensor orientation.

    IFD0 holds a JPEG preview of `pixels`, and its SubIFD the samples. As in a TIFF, the EXIF block starts the file.
    """
    samples = revert_orientation(sensor.apply_edit(pixels), sensor.orientation)
    preview = revert_orientation(downsample_to_uint8_rgb(pixels, _PREVIEW_SHORTER_EDGE), sensor.orientation)
    stream = io.BytesIO()
    Image.fromarray(preview).save(stream, "JPEG", quality=_PREVIEW_QUALITY, subsampling=0)

    def create_entries(tags: DngTags, layout: dict[Tag, tuple[int, ...]]) -> dict[int, Entry]:
        entries = {
            tag: Entry(kind, _convert_byte_order(kind, value, exif.byte_order)) for tag, (kind, value) in tags.items()
        }
        return entries | {tag: exif.create_entry(*values) for tag, values in layout.items()}

    raw_layout = _describe_strip(samples, 0, samples.nbytes) | {
        Tag.NewSubfileType: (LONG, 0),
        Tag.Compression: (SHORT, COMPRESSION.NONE),
        Tag.PhotometricInterpretation: (SHORT, PHOTOMETRIC.LINEAR_RAW),
        Tag.BlackLevelRepeatDim: (SHORT, 1, 1),
        Tag.BlackLevel: (SHORT, 0, 0, 0),
        Tag.WhiteLevel: (SHORT, *[WHITE_LEVEL] * 3),
    }
    raw_offset = exif.append_ifd(create_entries(sensor.geometry_tags, raw_layout))
    root_layout = _describe_strip(preview, exif.append(stream.getvalue()), stream.tell()) | {
        Tag.NewSubfileType: (LONG, 1),
        Tag.Compression: (SHORT, COMPRESSION.JPEG),
        Tag.PhotometricInterpretation: (SHORT, PHOTOMETRIC.YCBCR),
        Tag.YCbCrSubSampling: (SHORT, 1, 1),
        Tag.PreviewColorSpace: (LONG, _SRGB_PREVIEW),
        Tag.Orientation: (SHORT, sensor.orientation),
        Tag.SubIFDs: (LONG, raw_offset),
    }
    exif.set_size(samples.shape)
    exif.root = {tag: entry for tag, entry in exif.root.items() if tag not in exif_block.STORAGE_TAGS}
    exif.root |= create_entries(sensor.color_tags, root_layout)
    has_new_tags = max([*sensor.color_tags, *sensor.geometry_tags]) >= _PROFILE_GAIN_TABLE_MAP
    exif.root[Tag.DNGVersion] = Entry(BYTE, bytes([1, 7 if has_new_tags else 4, 0, 0]))
    exif.root[Tag.DNGBackwardVersion] = Entry(BYTE, bytes([1, 3, 0, 0]))
    if metadata.xmp:
        packet, _ = xmp.prepare_packet(metadata.xmp, b"", invert_orientation(sensor.orientation))  # For face regions.
        exif.root[Tag.XMLPacket] = Entry(BYTE, xmp.set_orientation(packet, sensor.orientation))
    embed_iptc_in_exif(exif, metadata)
    exif.serialize()
    write_with_strip(file, exif, raw_offset, samples)
    return []


def _describe_strip(pixels: np.ndarray, offset: int, size: int) -> dict[Tag, tuple[int, ...]]:
    return {
        Tag.ImageWidth: (LONG, pixels.shape[1]),
        Tag.ImageLength: (LONG, len(pixels)),
        Tag.BitsPerSample: (SHORT, *[8 * pixels.itemsize] * 3),
        Tag.SamplesPerPixel: (SHORT, 3),
        Tag.PlanarConfiguration: (SHORT, 1),
        Tag.RowsPerStrip: (LONG, len(pixels)),
        Tag.StripOffsets: (LONG, offset),
        Tag.StripByteCounts: (LONG, size),
    }


def _convert_byte_order(entry_type: int, value: bytes, byte_order: str) -> bytes:
    """Converts a tag's value from little-endian to `byte_order`, or back."""
    size = 4 if entry_type in (RATIONAL, DATATYPE.SRATIONAL) else TYPE_SIZES[entry_type]
    return np.frombuffer(value, f"<u{size}").astype(f"{byte_order}u{size}").tobytes()


def _iterate_opcodes(entry: Entry | None) -> Iterator[tuple[int, bytes]]:
    """Yields each opcode's ID and its stored bytes. An opcode list is big-endian in every file."""
    data, position = bytes(entry.value) if entry else b"", 4
    while position + _OPCODE_HEADER.size <= len(data):
        opcode, _, _, size = _OPCODE_HEADER.unpack_from(data, position)
        yield opcode, data[position : position + _OPCODE_HEADER.size + size]
        position += _OPCODE_HEADER.size + size


def _convert_shading_opcodes(opcodes: list[bytes], pattern: bytes) -> bytes:
    """Retargets lens shading maps from the positions of the 2x2 CFA `pattern` to the planes of the demosaiced image.

    Phones need them to correct vignetting and color casts. Of the two green maps, the first is kept.
    """
    converted: dict[object, bytes] = {}
    area = struct.Struct(">8I")
    for index, stored in enumerate(opcodes):
        top, left, bottom, right, _, _, row_pitch, column_pitch = area.unpack_from(stored, _OPCODE_HEADER.size)
        if len(pattern) == 4 and row_pitch == column_pitch == 2:
            plane = pattern[top % 2 * 2 + left % 2]
            fields = (top - top % 2, left - left % 2, bottom, right, plane, 1, 1, 1)
        elif pattern:
            plane, fields = -1 - index, (top, left, bottom, right, 0, 3, row_pitch, column_pitch)
        else:
            converted[index] = stored
            continue
        converted.setdefault(
            plane, stored[: _OPCODE_HEADER.size] + area.pack(*fields) + stored[_OPCODE_HEADER.size + area.size :]
        )
    return len(converted).to_bytes(4) + b"".join(converted.values()) if converted else b""
