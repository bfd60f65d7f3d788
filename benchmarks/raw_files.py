"""Synthetic raw files, and independent developers of raw and HDR files, for benchmarks/raw.py and the tests."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any, Literal

import imagecodecs
import numpy as np
import rawpy
import tifffile
from PIL.ExifTags import Base as Tag

from reflect_jax.media.codecs.dng import CFA_PATTERN_TAG
from reflect_jax.media.sensor import XYZ_TO_SRGB
from reflect_jax.media.transfer import linear_to_pq

BLACK_LEVEL, WHITE_LEVEL = 512, 16383
# An invented camera with desaturated primaries, and its response to white.
NEUTRAL = np.array([0.5, 1, 0.625])
SRGB_TO_CAMERA = NEUTRAL[:, None] * np.array([[0.7, 0.25, 0.05], [0.1, 0.75, 0.15], [0.05, 0.25, 0.7]])

_NEUTRAL_PROFILE = "[RAW]\nCA=false\n[RAW Bayer]\nMethod=ahd\nBorder=0\n[Color Management]\nInputProfile=(camera)\n"


def write_bayer_dng(
    path: Path,
    intensity: np.ndarray,
    *,
    orientation: int = 1,
    byte_order: Literal["<", ">"] = "<",
    raw_tags: tuple = (),
) -> Path:
    """Writes linear sRGB `intensity` as a 14-bit RGGB sensor records it. Green clips at 1, and red at 2."""
    mosaic = np.empty(intensity.shape[:2], np.uint16)
    for index, channel in enumerate((0, 1, 1, 2)):
        sites = np.s_[index // 2 :: 2, index % 2 :: 2]
        response = (intensity[sites] @ SRGB_TO_CAMERA[channel].astype(np.float32)).clip(0, 1)
        mosaic[sites] = np.rint(BLACK_LEVEL + (WHITE_LEVEL - BLACK_LEVEL) * response)

    def list_rationals(values: np.ndarray) -> list[int]:
        return [field for value in values.ravel() for field in (round(value * 10000), 10000)]

    tags: list[Any] = [
        (Tag.Make, "s", 0, "Example"),
        (Tag.Model, "s", 0, "Box camera"),
        (Tag.Artist, "s", 0, "Example artist"),
        (Tag.Orientation, "H", 1, orientation),
        (Tag.CFARepeatPatternDim, "H", 2, (2, 2)),
        (CFA_PATTERN_TAG, "B", 4, (0, 1, 1, 2)),
        (Tag.DNGVersion, "B", 4, (1, 4, 0, 0)),
        (Tag.UniqueCameraModel, "s", 0, "Example box camera"),
        (Tag.BlackLevel, "H", 1, BLACK_LEVEL),
        (Tag.WhiteLevel, "H", 1, WHITE_LEVEL),
        (Tag.ColorMatrix1, "2i", 9, list_rationals(SRGB_TO_CAMERA @ XYZ_TO_SRGB)),
        (Tag.AsShotNeutral, "2I", 3, list_rationals(NEUTRAL)),
        (Tag.CalibrationIlluminant1, "H", 1, 21),
        *raw_tags,
    ]
    tifffile.imwrite(path, mosaic, byteorder=byte_order, photometric="cfa", extratags=tags, metadata=None)
    return path


def develop_with_libraw(path: Path, gamma: tuple[float, float] = (2.4, 12.92), **options: Any) -> np.ndarray:
    """uint16 sRGB, with the white balance as shot and LibRaw's default demosaicing."""
    with rawpy.imread(str(path)) as raw:
        return raw.postprocess(use_camera_wb=True, no_auto_bright=True, gamma=gamma, output_bps=16, **options)


def develop_with_rawtherapee(path: Path) -> np.ndarray:
    """uint16 sRGB, with neutral settings, the camera's matrix and the same demosaicing algorithm as LibRaw."""
    with tempfile.TemporaryDirectory() as directory:
        profile, output = Path(directory, "neutral.pp3"), Path(directory, "output.tif")
        profile.write_text(_NEUTRAL_PROFILE)
        command = ["rawtherapee-cli", "-o", str(output), "-p", str(profile), "-t", "-b16", "-c", str(path)]
        subprocess.run(command, check=True, capture_output=True)
        return tifffile.imread(output)


def develop_with_darktable(path: Path) -> np.ndarray:
    """uint16 sRGB, with no tone mapping."""
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "output.tif")
        settings = ("plugins/darkroom/workflow=none", "plugins/imageio/format/tiff/bpp=16")
        command = ["darktable-cli", str(path), str(output), "--core", "--configdir", directory, "--cachedir", directory]
        subprocess.run(
            [*command, *(part for setting in settings for part in ("--conf", setting))], check=True, capture_output=True
        )
        return tifffile.imread(output)


def decode_hdr_rendition(path: Path) -> np.ndarray:
    """libultrahdr's HDR rendition of a JPEG with a gain map, as float32 PQ."""
    return linear_to_pq(imagecodecs.ultrahdr_decode(path.read_bytes())[..., :3].astype(np.float32))
