"""The codec of each format in `formats.FORMATS`, and the decoder of raw files."""

from reflect_jax.media.codecs import avif, heif, jpeg, jxl, png, raw, tiff, webp
from reflect_jax.media.codecs.common import Codec, Decoder

CODECS: dict[str, Codec] = {
    "JPEG": jpeg,
    "PNG": png,
    "WEBP": webp,
    "TIFF": tiff,
    "HEIF": heif,
    "AVIF": avif,
    "JXL": jxl,
}
DECODERS: dict[str, Decoder] = {**CODECS, "RAW": raw}
GAIN_MAP_ENCODERS = {"JPEG": jpeg.encode, "HEIF": heif.encode, "AVIF": avif.encode}
"""The encoders that take a gain map as their fifth argument."""
