"""TIFF. tifffile decodes gray and RGB, and Pillow the other color models. Results are uncompressed."""

import io
from dataclasses import replace
from itertools import islice
from typing import BinaryIO

import numpy as np
import tifffile
from PIL import Image
from PIL.ExifTags import Base as Tag
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, SAMPLEFORMAT

from reflect_jax.imaging.pixels import drop_alpha, get_dtype_max
from reflect_jax.media.blocks import exif as exif_block
from reflect_jax.media.blocks import iptc
from reflect_jax.media.blocks.ifd import BYTE, LONG, RATIONAL, SHORT, UNDEFINED, Entry, IfdReader
from reflect_jax.media.blocks.jpeg_stream import FileData
from reflect_jax.media.codecs import raw
from reflect_jax.media.codecs.common import (
    MULTIPLE_FRAMES_REASON,
    Frame,
    convert_pillow_image,
    create_damage_error,
    embed_iptc_in_exif,
    scale_to_full_range,
    unpremultiply_alpha,
    write_with_strip,
)
from reflect_jax.media.color import select_icc_profile
from reflect_jax.media.metadata import Metadata
from reflect_jax.media.photo import MAX_PIXELS, check_size
from reflect_jax.media.text import move_text_to_xmp
from reflect_jax.media.transfer import Transfer

_MAX_PAGE_COUNT = 64
_MAX_SAMPLE_COUNT = 4 * MAX_PIXELS
_RAW_SIGNATURES = (b"CR\2", b"IIII", b"MMMM")  # At offset 8: Canon CR2, and Phase One in each byte order.
_COLOR_CHANNEL_COUNTS = {PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.RGB: 3}
_LOSSY_COMPRESSIONS = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.JPEG_LOSSY)
_DPI_DENOMINATOR = 100


def decode(data: bytes, with_second_view: bool) -> list[Frame]:
    """Decodes the largest full-resolution image. The file's tags come from its first IFD."""
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        pages = _list_pages(tiff)
        if _has_sensor_data(pages, data):
            return raw.decode(data, with_second_view)
        page = _select_page(pages)
        check_size(page.imagelength, page.imagewidth)
        if page.size > _MAX_SAMPLE_COUNT:
            raise ValueError(f"{page.size} samples are above the limit of {_MAX_SAMPLE_COUNT}")
        if any(offset + size > len(data) for offset, size in zip(page.dataoffsets, page.databytecounts, strict=False)):
            raise create_damage_error("the pixel data extends past the end of the file")
        dropped = {
            "other pages": sum(not other.is_reduced for other in pages) > 1,
            "Photoshop layers": exif_block.PHOTOSHOP_LAYERS_TAG in page.tags,
        }
        metadata = replace(
            _read_metadata(data, has_shape_description=pages[0].shaped_description is not None),
            is_lossless=page.compression not in _LOSSY_COMPRESSIONS,
            dropped=tuple(name for name, is_present in dropped.items() if is_present),
        )
        if page.photometric in _COLOR_CHANNEL_COUNTS:
            return [Frame(*_decode_samples(page, metadata))]
        image = Image.open(io.BytesIO(data), formats=["TIFF"])
        image.seek(page.treeindex[0])
        if image.size not in ((page.imagewidth, page.imagelength), (page.imagelength, page.imagewidth)):
            raise ValueError("only the thumbnail of this TIFF can be decoded; export it as RGB")
        if page.bitspersample > 8:
            metadata = replace(metadata, dropped=(*metadata.dropped, "precision above 8 bits"))
        return [Frame(*convert_pillow_image(image, metadata), is_oriented=True)]


def is_raw(file: BinaryIO) -> bool:
    """Whether a file with a TIFF signature is a camera raw file."""
    header = file.read(16)
    with tifffile.TiffFile(file, offset=0) as tiff:
        return _has_sensor_data(_list_pages(tiff), header)


def read_exif(data: FileData) -> FileData:
    """The file's first IFD is EXIF's IFD0."""
    return data


def encode(file: BinaryIO, pixels: np.ndarray, metadata: Metadata, exif: exif_block.ExifEditor) -> list[str]:
    """The EXIF block becomes the start of the file, so its offsets stay valid. The pixels follow as one strip."""
    if pixels.shape[2] == 2 and pixels.dtype != np.uint8:
        pixels = pixels[..., [0, 0, 0, 1]]  # Few programs read 16-bit gray with alpha.
    height, width, channel_count = pixels.shape
    metadata, dropped = move_text_to_xmp(metadata)
    exif.root = {tag: entry for tag, entry in exif.root.items() if tag not in exif_block.STORAGE_TAGS}
    layout = {
        Tag.ImageWidth: (LONG, width),
        Tag.ImageLength: (LONG, height),
        Tag.BitsPerSample: (SHORT, *[8 * pixels.itemsize] * channel_count),
        Tag.Compression: (SHORT, COMPRESSION.NONE),
        Tag.PhotometricInterpretation: (SHORT, PHOTOMETRIC.RGB if channel_count >= 3 else PHOTOMETRIC.MINISBLACK),
        Tag.StripOffsets: (LONG, 0),
        Tag.SamplesPerPixel: (SHORT, channel_count),
        Tag.RowsPerStrip: (LONG, height),
        Tag.StripByteCounts: (LONG, pixels.nbytes),
    }
    if channel_count % 2 == 0:
        layout[Tag.ExtraSamples] = (SHORT, EXTRASAMPLE.UNASSALPHA)
    if pixels.dtype.kind == "f":
        layout[Tag.SampleFormat] = (SHORT, *[SAMPLEFORMAT.IEEEFP] * channel_count)
    if (
        metadata.dpi
        and max(metadata.dpi) * _DPI_DENOMINATOR < 2**31
        and metadata.dpi != exif_block.read_dpi(metadata.exif)
    ):
        layout[Tag.ResolutionUnit] = (SHORT, tifffile.RESUNIT.INCH)
        for tag, dpi in zip((Tag.XResolution, Tag.YResolution), metadata.dpi, strict=True):
            layout[tag] = (RATIONAL, round(dpi * _DPI_DENOMINATOR), _DPI_DENOMINATOR)
    exif.root |= {tag: exif.create_entry(*values) for tag, values in layout.items()}
    if profile := select_icc_profile(metadata, is_gray=channel_count < 3):
        exif.root[Tag.InterColorProfile] = Entry(UNDEFINED, profile)
    if metadata.xmp:
        exif.root[Tag.XMLPacket] = Entry(BYTE, metadata.xmp)
    embed_iptc_in_exif(exif, metadata)
    write_with_strip(file, exif, IfdReader(exif.serialize()).root_offset, pixels)
    return dropped


def _list_pages(tiff: tifffile.TiffFile) -> list[tifffile.TiffPage]:
    """The top-level images, each followed by its SubIFDs."""
    pages = []
    for page in islice(tiff.pages, _MAX_PAGE_COUNT):
        pages += [page.aspage(), *(child.aspage() for child in islice(page.pages or (), _MAX_PAGE_COUNT))]
    return pages


def _has_sensor_data(pages: list[tifffile.TiffPage], data: bytes) -> bool:
    """Most camera raw files are TIFFs whose first image is a thumbnail, and they may have any suffix."""
    return data.startswith(_RAW_SIGNATURES, 8) or any(
        page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW) or Tag.DNGVersion in page.tags for page in pages
    )


def _select_page(pages: list[tifffile.TiffPage]) -> tifffile.TiffPage:
    if not pages:
        raise create_damage_error("no image file directory")
    candidates = [page for page in pages if not page.is_reduced and not page.is_mask]
    if not candidates:
        raise ValueError("the file has only a thumbnail that can be decoded; export a 16-bit TIFF")
    largest = max(candidates, key=lambda page: page.imagewidth * page.imagelength)
    sizes = [(page.imagewidth, page.imagelength) for page in candidates]
    if largest.imagedepth > 1 or sizes.count((largest.imagewidth, largest.imagelength)) > 1:
        raise ValueError(MULTIPLE_FRAMES_REASON)
    return largest


def _read_metadata(data: bytes, has_shape_description: bool) -> Metadata:
    """tifffile stores the array's shape as the description, and that would be wrong for the result."""
    resources, records = (exif_block.read_value(data, tag) for tag in (Tag.ImageResources, Tag.IPTCNAA))
    return Metadata(
        exif=exif_block.extract_from_tiff(data, [Tag.ImageDescription] if has_shape_description else []),
        xmp=exif_block.read_value(data, Tag.XMLPacket),
        photoshop_resources=iptc.merge_resources(resources, records),
        icc_profile=exif_block.read_value(data, Tag.InterColorProfile) or None,
    )


def _decode_samples(page: tifffile.TiffPage, metadata: Metadata) -> tuple[np.ndarray, Metadata]:
    """Returns gray or RGB, with straight alpha, black at 0, and integers scaled to the range of uint8 or uint16."""
    if page.sampleformat not in (SAMPLEFORMAT.UINT, SAMPLEFORMAT.IEEEFP, SAMPLEFORMAT.VOID):
        raise ValueError("signed or complex samples have no defined white level; export unsigned or float samples")
    # The shape is (separate samples, depth, height, width, contiguous samples).
    planes = page.asarray(squeeze=False)[:, 0]
    samples = np.moveaxis(planes, 0, -1).reshape(*planes.shape[1:3], -1)
    color_count, dropped = _COLOR_CHANNEL_COUNTS[PHOTOMETRIC(page.photometric)], list(metadata.dropped)
    # Like libtiff, take an undeclared fourth channel of RGB as alpha.
    extra_types = page.extrasamples or (EXTRASAMPLE.UNASSALPHA,) * (color_count == 3 and samples.shape[2] == 4)
    alpha_indices = [index for index, kind in enumerate(extra_types) if kind != EXTRASAMPLE.UNSPECIFIED][:1]
    channels = [*range(color_count), *(color_count + index for index in alpha_indices)]
    if len(channels) < samples.shape[2]:
        samples = samples[..., channels]
        dropped.append("extra channels")
    if samples.dtype.kind != "f" and isinstance(page.bitspersample, int):
        samples = scale_to_full_range(samples, page.bitspersample)
        dropped += ["precision above 16 bits"] * (page.bitspersample > 16)
    if alpha_indices and extra_types[alpha_indices[0]] == EXTRASAMPLE.ASSOCALPHA:
        samples = unpremultiply_alpha(samples)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        color = drop_alpha(samples)
        np.subtract(get_dtype_max(samples.dtype), color, out=color)
    transfer: Transfer | None = "extended_srgb" if samples.dtype.kind == "f" else None
    pixels = np.ascontiguousarray(samples[..., 0] if samples.shape[2] == 1 else samples)
    return pixels, replace(metadata, dropped=tuple(dropped), transfer=transfer)
