"""What a result inherits from its source file, independent of the file format."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from reflect_jax.media.blocks import exif
from reflect_jax.media.transfer import Transfer

type MetadataPolicy = Literal["all", "no_location", "color_only"]

SOFTWARE_NAME = b"reflect-jax"
"""Marks a result, in EXIF's ProcessingSoftware. The source's fingerprint follows as the tag's second string."""

JFIF_MARKER = 0xE0


@dataclass(frozen=True)
class Metadata:
    """The metadata blocks, the color description and the encoder settings of a photo."""

    exif: bytes = b""
    """The block as stored. Its orientation and previews are updated when it is written."""
    xmp: bytes = b""
    photoshop_resources: bytes = b""
    """Contains the IPTC records."""
    png_text_chunks: tuple[tuple[bytes, bytes], ...] = ()
    """(type, payload) pairs."""
    jpeg_segments: tuple[tuple[int, bytes], ...] = ()
    """(marker, payload) pairs: the JFIF header, APP12 and comments."""
    dpi: tuple[float, float] | None = None

    icc_profile: bytes | None = None
    cicp: tuple[int, int] | None = None
    """The ITU-T H.273 codes of the primaries and the transfer function, from nclx or cICP."""
    gamma: float | None = None
    """The exponent that decodes to linear intensity, from gAMA."""
    chromaticities: tuple[float, ...] | None = None
    """x and y of white, red, green and blue, from cHRM."""
    png_color_chunks: tuple[tuple[bytes, bytes], ...] = ()
    heif_light_levels: dict[str, Any] = field(default_factory=dict, hash=False)
    """HDR mastering metadata, as options of the HEIF encoder."""
    transfer: Transfer | None = None
    """The encoding that the color description implies, if it needs conversion for the networks."""

    is_lossless: bool = False
    jpeg_tables: tuple[tuple[int, ...], ...] = ()
    """The quantization tables of a JPEG."""
    jpeg_subsampled: bool = False
    """Whether a JPEG had 4:2:0 chroma subsampling."""
    jpeg_quality: int | None = None
    """The quality of a JPEG result. None selects it from `jpeg_tables`."""

    dropped: tuple[str, ...] = ()
    """The names of the source's contents that no result carries."""
    source_fingerprint: str = ""


def apply_policy(metadata: Metadata, policy: MetadataPolicy) -> Metadata:
    """Removes what `policy` excludes. Any block of free text can name a location, so only known tags are kept."""
    if policy == "all":
        return metadata
    filter_tags = {"no_location": exif.keep_camera_tags, "color_only": exif.keep_color_tags}[policy]
    return replace(
        metadata,
        exif=filter_tags(metadata.exif),
        xmp=b"",
        photoshop_resources=b"",
        png_text_chunks=(),
        jpeg_segments=tuple(segment for segment in metadata.jpeg_segments if segment[0] == JFIF_MARKER),
    )
