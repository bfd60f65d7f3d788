"""Real camera files, with ExifTool as the independent reader of metadata."""

import json
import re
import shutil
import subprocess
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pytest

from reflect_jax.errors import FileError
from reflect_jax.imaging.metrics import psnr
from reflect_jax.media.blocks.jpeg_stream import find_streams
from reflect_jax.media.photo import Photo
from reflect_jax.media.reading import has_embedded_video, is_raw_file, load_photo
from reflect_jax.media.stereo import load_views
from reflect_jax.media.writing import save_photo

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures" / "failing"

requires_exiftool = pytest.mark.skipif(not shutil.which("exiftool"), reason="exiftool is not installed")


def read_tags(paths):
    command = ["exiftool", "-json", "-G1", "-a", "-u", "-n", "-b", "--System:all", "--Composite:all", *paths]
    records = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return [{name: value for name, value in record.items() if name != "SourceFile"} for record in records]


def read_documented_differences():
    section = (ROOT / "docs" / "formats.md").read_text(encoding="utf-8").partition("## Tags that differ")[2]
    return [pattern for cell in re.findall(r"^\|(.*?)\|", section, re.M) for pattern in re.findall("`(.*?)`", cell)]


@requires_exiftool
def test_jpeg_results_differ_only_in_the_documented_tags(data, tmp_path):
    sources = [
        path for name in ("camera", "formats") for path in (data / name).iterdir() if path.suffix in (".jpg", ".mpo")
    ]
    outputs = [tmp_path / f"{source.stem}.jpg" for source in sources]
    for source, output in zip(sources, outputs, strict=True):
        photo = load_photo(source)
        save_photo(photo, output, as_result=True)
        assert len(find_streams(output.read_bytes()[2:])) == bool(photo.gain_map), f"{output.name} contains a preview"
    patterns = read_documented_differences()
    assert sources
    for source, expected, actual in zip(sources, read_tags(sources), read_tags(outputs), strict=True):
        names = [name for name in expected | actual if expected.get(name) != actual.get(name)]
        assert not [name for name in names if not any(fnmatchcase(name, pattern) for pattern in patterns)], source.name
        # ExifTool 12 does not know the segment of ISO 21496-1.
        known_warnings = (None, expected.get("ExifTool:Warning"), "[minor] Unknown APP2 segment")
        assert actual.get("ExifTool:Warning") in known_warnings, source.name
        stale = "^IFD1|MotionPhoto" if "gainmap" in source.name or "pixel" in source.name else "^(IFD1|MP|XMP-hdrgm)"
        assert not [name for name in actual if re.search(stale, name)]


@requires_exiftool
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("maker_note.jpg", {"Panasonic:LensType": "EXAMPLE LENS 12-60mm"}),
        ("copyright_sign.jpg", {"IFD0:Copyright": "© 2027 Example", "IFD0:ImageDescription": "東京 café"}),
        ("adobe_rgb_camera.jpg", {"IFD0:PrimaryChromaticities": "0.64 0.33 0.21 0.71 0.15 0.06"}),
    ],
)
def test_fixture_tags_survive_a_chain_of_formats(tmp_path, name, expected):
    paths = [
        tmp_path / f"{index}{suffix}" for index, suffix in enumerate([".jpg", ".png", ".tif", ".webp", ".heic", ".tif"])
    ]
    for source, path in zip([FIXTURES / name, *paths], paths, strict=False):
        save_photo(load_photo(source), path, as_result=True)
    for tags in read_tags(paths):
        assert tags.items() >= {**expected, "IFD0:ProcessingSoftware": "reflect-jax"}.items()
        assert "ExifTool:Warning" not in tags


@requires_exiftool
@pytest.mark.parametrize("name", ["Nikon_E995_(iptc).jpg", "DSCN0010.jpg", "Olympus_C2040Z.jpg"])
def test_maker_notes_and_iptc_survive_in_every_format(data, tmp_path, name):
    photo = load_photo(data / "camera" / name)
    paths = [tmp_path / f"out{suffix}" for suffix in (".png", ".tif", ".webp", ".heic")]
    for path in paths:
        save_photo(Photo(photo.pixels[:64, :64], photo.metadata), path)
    source_tags, *output_tags = read_tags([data / "camera" / name, *paths])
    expected = {name: value for name, value in source_tags.items() if re.match("(Nikon|Olympus|IPTC|GPS):", name)}
    assert len(expected) > 5
    for path, tags in zip(paths, output_tags, strict=True):
        assert {name: tags.get(name) for name in expected} == expected, path.name


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("pixel-8a.jpg", ("HDR gain map", "embedded video")),
        ("photo-sg22-ultra.heic", ("embedded video",)),
        ("iphone_15_pro.heic", ("HDR gain map",)),
        ("gainmap_iso21496_1.jpg", ("HDR gain map",)),
        ("DSCN0010.jpg", ()),
    ],
)
def test_auxiliary_data_is_listed(data, name, expected):
    assert load_photo(data / "camera" / name).metadata.dropped == expected
    assert has_embedded_video(data / "camera" / name) == ("embedded video" in expected)


def test_truncated_tiled_heic_is_rejected(data, tmp_path):
    (tmp_path / "in.heic").write_bytes((data / "formats" / "arrow.heic").read_bytes()[:300_000])
    with pytest.raises(FileError, match="truncated"):
        load_photo(tmp_path / "in.heic")


@pytest.mark.parametrize("name", ["canon_eos_6d.dng", "dng_with_preview.dng"])
def test_raw_file_with_a_tiff_suffix_is_read_as_raw(data, tmp_path, name):
    shutil.copyfile(data / "camera" / name, tmp_path / "in.tif")
    assert load_photo(tmp_path / "in.tif").sensor is not None and is_raw_file(tmp_path / "in.tif")


@pytest.mark.parametrize(
    ("name", "is_stereo"),
    [
        ("sugarshack.mpo", True),
        ("frozenpond.mpo", True),
        ("spatial_photo.heic", True),
        ("apple_gainmap_new.jpg", False),
        ("arrow.heic", False),
    ],
)
def test_only_stereo_files_have_a_second_view(data, name, is_stereo):
    photo, second = load_views(data / "formats" / name)
    assert (second is not None) == is_stereo
    if is_stereo:
        assert 10 < psnr(photo.pixels, second.pixels) < 35


@pytest.mark.parametrize("name", ["tiff_16bit_RGB.tiff", "RGB_10__128x128.heif"])
def test_high_bit_depth_is_kept(data, tmp_path, name):
    photo = load_photo(data / "formats" / name)
    save_photo(photo, tmp_path / name)
    actual = load_photo(tmp_path / name).pixels
    assert actual.dtype == np.uint16 and psnr(actual, photo.pixels) > 35
