"""The file formats, by suffix and by content."""

import functools
import importlib.util
import re
from pathlib import Path
from types import ModuleType

from reflect_jax.errors import FileError

FORMATS = {
    **dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"), "JPEG"),
    ".png": "PNG",
    ".webp": "WEBP",
    **dict.fromkeys((".tif", ".tiff"), "TIFF"),
    **dict.fromkeys((".heic", ".heif", ".hif"), "HEIF"),
    ".avif": "AVIF",
    ".jxl": "JXL",
}
"""The formats that are both read and written. Raw files are read as "RAW", and their results written as "DNG"."""
RAW_SUFFIXES = {
    *(".3fr", ".ari", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".gpr", ".iiq", ".k25", ".kdc"),
    *(".mef", ".mos", ".mrw", ".nef", ".nrw", ".orf", ".ori", ".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srf"),
    *(".srw", ".x3f"),
}
VIDEO_SUFFIXES = {".3gp", ".avi", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".webm", ".wmv"}
_VIDEO_MUXERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska"}
VIDEO_EXTRA_REASON = "videos need the `video` extra: pip install '.[video]' in the source directory"
INPUT_SUFFIXES = {*FORMATS, *RAW_SUFFIXES}
_RAW_EXTRA_REASON = "camera raw needs the `raw` extra: pip install '.[raw]' in the source directory"
_UNSUPPORTED_REASONS = {
    **dict.fromkeys(VIDEO_SUFFIXES, "videos are read only by `remove`, under a suffix such as .mp4 or .mov"),
    **{
        suffix: f"{suffix[1:].upper()} files are not supported; convert to PNG or TIFF"
        for suffix in (".bmp", ".exr", ".gif", ".hdr", ".jp2", ".psb", ".psd")
    },
}

SIGNATURE_SIZE = 64
# For each signature, a suffix of its format. AVIF comes before HEIC, whose generic brands it shares.
_SIGNATURES = {
    rb"\xff\xd8\xff": ".jpg",
    rb"\x89PNG\r\n\x1a\n": ".png",
    rb"RIFF....WEBP": ".webp",
    rb"II[*+]\0|MM\0[*+]": ".tif",
    rb"....ftyp(.{4}){0,6}avi[fs]": ".avif",
    rb"....ftyp(hei[cxms]|hev[cx]|mif1|msf1)": ".heic",
    rb"....ftypcrx |FUJIFILMCCD-RAW|IIR[OS]|IIU\0": ".raw",
    rb"....ftyp": ".mp4",
    rb"\xff\x0a|....JXL ": ".jxl",
    rb"GIF8": ".gif",
}
# The file type box of an MP4 or QuickTime stream, which is under 256 bytes long.
VIDEO_HEADER = re.compile(rb"ftyp(?<=\0\0\0.ftyp)(?:mp4|iso|3gp|avc1|qt  |M4V )", re.DOTALL)


def detect_format(header: bytes, path: Path) -> str:
    """The format of a file from its first `SIGNATURE_SIZE` bytes. Raises `ValueError` if it is not supported."""
    if not header:
        raise ValueError("the file is empty")
    suffix = next((suffix for pattern, suffix in _SIGNATURES.items() if re.match(pattern, header, re.DOTALL)), "")
    # Many raw files are TIFFs whose first image is a thumbnail, and others have no known signature.
    if suffix == ".raw" or (path.suffix.lower() in RAW_SUFFIXES and FORMATS.get(suffix, "TIFF") == "TIFF"):
        import_rawpy()
        return "RAW"
    if suffix not in FORMATS:
        reason = _UNSUPPORTED_REASONS.get(suffix) or get_unsupported_reason(path)
        raise ValueError(reason or "not a JPEG, PNG, WebP, TIFF, HEIC, AVIF, JPEG XL or raw photo that can be read")
    if FORMATS[suffix] == "HEIF":
        import_heif()
    return FORMATS[suffix]


def contains_video(data: bytes) -> bool:
    """Whether an MP4 or QuickTime stream starts anywhere in `data`."""
    return VIDEO_HEADER.search(data) is not None


def is_video(path: Path) -> bool:
    """Whether the suffix of `path` is that of a video."""
    return path.suffix.lower() in VIDEO_SUFFIXES


def get_video_muxer(path: Path) -> str:
    """The FFmpeg muxer that the suffix of `path` selects."""
    if path.suffix.lower() not in _VIDEO_MUXERS:
        raise FileError(path, "the name of a video must end in .mp4, .mov, .m4v or .mkv")
    return _VIDEO_MUXERS[path.suffix.lower()]


def get_video_result_name(source: Path) -> str:
    """The default file name of a video's result. Matroska holds the audio codecs that MP4 does not."""
    fallback = ".mp4" if source.suffix.lower() in (".mts", ".m2ts") else ".mkv"
    return f"{source.stem}_clean{source.suffix if source.suffix.lower() in _VIDEO_MUXERS else fallback}"


def get_unsupported_reason(path: Path) -> str | None:
    """Why an image or video with this suffix cannot be read. None for a supported or unknown suffix."""
    if path.suffix.lower() in RAW_SUFFIXES and not importlib.util.find_spec("rawpy"):
        return _RAW_EXTRA_REASON
    return _UNSUPPORTED_REASONS.get(path.suffix.lower())


def get_output_format(path: Path) -> str:
    """The format that the suffix of `path` selects."""
    if path.suffix.lower() == ".dng":
        return "DNG"
    if path.suffix.lower() not in FORMATS:
        raise FileError(
            path, "the name must end in .jpg, .png, .webp, .tif, .heic, .avif, .jxl or, for a raw file, .dng"
        )
    return FORMATS[path.suffix.lower()]


def get_result_name(source: Path) -> str:
    """The default file name of a result."""
    return f"{source.stem}_clean{list_output_suffixes(source)[0]}"


def list_output_suffixes(source: Path) -> list[str]:
    """One suffix for each format that a result of `source` can be saved in, the default first."""
    suffix = source.suffix.lower()
    # The result of a stereo MPO is one image, so it is a plain JPEG.
    default = ".dng" if suffix in RAW_SUFFIXES else source.suffix if suffix in FORMATS.keys() - {".mpo"} else ".jpg"
    suffixes = {FORMATS.get(default.lower(), "DNG"): default}
    for other, format_name in FORMATS.items():
        if format_name != "HEIF" or importlib.util.find_spec("pillow_heif"):
            suffixes.setdefault(format_name, other)
    return list(suffixes.values())


def import_av() -> ModuleType:
    """The optional binding of FFmpeg."""
    try:
        import av
    except ImportError:
        raise ValueError(VIDEO_EXTRA_REASON) from None
    return av


def import_rawpy() -> ModuleType:
    """The optional binding of LibRaw."""
    try:
        import rawpy
    except ImportError:
        raise ValueError(_RAW_EXTRA_REASON) from None
    return rawpy


@functools.cache
def import_heif() -> ModuleType:
    """The optional HEIC library, registered with Pillow."""
    try:
        import pillow_heif
    except ImportError:
        raise ValueError("HEIC needs the `heic` extra: pip install '.[heic]' in the source directory") from None
    pillow_heif.register_heif_opener()
    return pillow_heif
