"""Raw input and linear DNG output, with LibRaw, darktable and RawTherapee as independent readers."""

import shutil
import struct
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import raw_files
import tifffile
from app_mocks import create_fake_method
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag
from raw_files import develop_with_libraw, write_bayer_dng

from reflect_jax.errors import FileError
from reflect_jax.imaging.metrics import psnr
from reflect_jax.imaging.pixels import convert_dtype, to_float
from reflect_jax.media.blocks.boxes import pack_box
from reflect_jax.media.codecs import raw_metadata
from reflect_jax.media.formats import list_output_suffixes
from reflect_jax.media.orientation import apply_orientation, revert_orientation
from reflect_jax.media.reading import compute_fingerprint, load_photo, read_source_fingerprint
from reflect_jax.media.transfer import linear_to_srgb, srgb_to_linear
from reflect_jax.media.writing import save_photo
from reflect_jax.views import list_burst_frames

PATCH, PATCH_CENTER = np.s_[20:28, 20:28], np.s_[24, 24]


@pytest.fixture
def intensity(scene):
    """Blurred as by a lens, so that demosaicing recovers it."""
    return cv2.GaussianBlur(0.5 * srgb_to_linear(to_float(scene[: len(scene) // 2 * 2])), (0, 0), 1.5)


@pytest.fixture
def remove(cli, monkeypatch):
    """Runs `reflect-jax remove` with a method that darkens the photo."""
    monkeypatch.setattr("reflect_jax.cli.remove.load_method", lambda name, weights: create_fake_method(name))
    return lambda *arguments: cli("remove", *arguments)


def save_edit(photo, path, edit):
    """Saves `photo` with `edit` applied to the linear intensity of its rendering."""
    edited = linear_to_srgb(edit(srgb_to_linear(to_float(photo.pixels))))
    save_photo(replace(photo, pixels=convert_dtype(edited, np.uint16)), path)
    return path


def read_intensity(path):
    """The linear sRGB of a DNG from the synthetic camera, with no clipping and no help from LibRaw."""
    with tifffile.TiffFile(path) as tiff:
        return to_float(tiff.pages[0].pages[0].asarray()) @ np.linalg.inv(raw_files.SRGB_TO_CAMERA).T


@pytest.mark.parametrize(("orientation", "byte_order"), list(zip(range(1, 9), "<>" * 4, strict=True)))
def test_unedited_dng_renders_like_its_source(tmp_path, intensity, orientation, byte_order):
    source = write_bayer_dng(tmp_path / "in.dng", intensity, orientation=orientation, byte_order=byte_order)
    photo, output = load_photo(source), tmp_path / "out.dng"
    assert save_photo(photo, output, as_result=True) is None
    assert psnr(develop_with_libraw(output), develop_with_libraw(source)) > 45
    expected = linear_to_srgb(intensity * photo.sensor.rendering_matrix[0].sum()).clip(0, 1)
    assert psnr(photo.pixels, apply_orientation(expected, orientation)) > 25
    assert read_source_fingerprint(output) == compute_fingerprint(source)
    with tifffile.TiffFile(source) as original, tifffile.TiffFile(output) as result:
        for name in ("Orientation", "ColorMatrix1", "AsShotNeutral", "Model", "Artist"):
            assert result.pages[0].tags[name].value == original.pages[0].tags[name].value


@pytest.mark.parametrize("program", ["darktable", "rawtherapee"])
def test_raw_developer_renders_the_dng_like_its_source(tmp_path, program):
    if not shutil.which(f"{program}-cli"):
        pytest.skip(f"{program}-cli is not installed")
    rows, columns = np.mgrid[:128, :192] / 200
    source = write_bayer_dng(tmp_path / "in.dng", 0.1 + 0.6 * np.dstack([rows, columns, rows * columns]), orientation=6)
    save_photo(load_photo(source), tmp_path / "out.dng")
    develop = getattr(raw_files, f"develop_with_{program}")
    assert psnr(develop(tmp_path / "out.dng"), develop_with_libraw(source)) > 40


def test_camera_file_keeps_its_colors_and_maker_note(data, tmp_path):
    source, output = data / "camera" / "EOS_30D.CR2", tmp_path / "out.dng"
    assert save_photo(load_photo(source), output) is None
    assert psnr(develop_with_libraw(output), develop_with_libraw(source)) > 50
    with tifffile.TiffFile(output) as tiff:
        details = tiff.pages[0].tags["ExifTag"].value
    assert details["FocalLength"] == (17, 1) and b"Canon EOS 30D" in details["MakerNote"]


def test_reflection_is_subtracted_in_linear_space(tmp_path, intensity):
    reflection = np.float32([0.1, 0.05, 0.15])
    photo = load_photo(write_bayer_dng(tmp_path / "in.dng", intensity + reflection))
    exposure = photo.sensor.rendering_matrix[0].sum()
    output = save_edit(photo, tmp_path / "out.dng", lambda blended: blended - exposure * reflection)
    save_photo(photo, tmp_path / "unedited.dng")
    assert np.abs(read_intensity(tmp_path / "unedited.dng") - read_intensity(output) - reflection).mean() < 1e-3
    expected_preview = linear_to_srgb(exposure * intensity).clip(0, 1)
    assert psnr(tifffile.imread(output), expected_preview) > 25


@pytest.mark.parametrize(
    ("level", "factor", "expected"),
    [(0.8, 0.9, 0.775), (0.8, 0.2, 0.05), (4, 0.2, 0.05)],
    ids=["scene highlight", "reflected lamp", "clipped reflected lamp"],
)
def test_highlight_above_white_stays_with_its_layer(tmp_path, level, factor, expected):
    intensity = np.full((128, 128, 3), 0.25)  # The rendering's white.
    intensity[PATCH] = level
    photo = load_photo(write_bayer_dng(tmp_path / "in.dng", intensity))
    output = save_edit(photo, tmp_path / "out.dng", lambda blended: factor * blended)
    np.testing.assert_allclose(read_intensity(output)[PATCH_CENTER], expected, atol=0.005)


@pytest.mark.parametrize("factor", [0.95, 0.75, 0.6])
def test_clipped_highlight_stays_neutral(tmp_path, factor):
    intensity = np.full((128, 128, 3), 0.25)
    intensity[PATCH] = 4
    photo = load_photo(write_bayer_dng(tmp_path / "in.dng", intensity))
    output = save_edit(photo, tmp_path / "out.dng", lambda blended: factor * blended)
    assert np.ptp(to_float(develop_with_libraw(output))[PATCH_CENTER]) < 0.01


def test_lens_shading_maps_are_retargeted_to_planes(tmp_path, intensity):
    def pack_opcodes(areas):
        payloads = [struct.pack(">10I4dIf", *area, 1, 1, 1, 1, 0, 0, 1, gain) for area, gain in areas]
        return len(areas).to_bytes(4) + b"".join(struct.pack(">4I", 9, 0x1030000, 0, len(p)) + p for p in payloads)

    stored = pack_opcodes([((index // 2, index % 2, 64, 64, 0, 1, 2, 2), 1 + index) for index in range(4)])
    source = write_bayer_dng(tmp_path / "in.dng", intensity, raw_tags=[(Tag.OpcodeList2, 7, len(stored), stored)])
    assert save_photo(load_photo(source), tmp_path / "out.dng") is None
    with tifffile.TiffFile(tmp_path / "out.dng") as tiff:
        actual = tiff.pages[0].pages[0].tags[Tag.OpcodeList2].value
    assert actual == pack_opcodes([((0, 0, 64, 64, plane, 1, 1, 1), gain) for plane, gain in enumerate((1, 2, 4))])


def test_stripped_dng_keeps_only_color_and_orientation(tmp_path, intensity):
    source = write_bayer_dng(tmp_path / "in.dng", intensity, orientation=8)
    save_photo(load_photo(source), tmp_path / "out.dng", keep="color_only")
    assert b"Example artist" not in (tmp_path / "out.dng").read_bytes()
    assert psnr(develop_with_libraw(tmp_path / "out.dng"), develop_with_libraw(source)) > 45


@pytest.mark.parametrize("container", ["cr3", "raf", "orf"])
def test_exif_is_read_from_other_containers(container):
    def pack_tags(tags):
        block = Image.Exif()
        block.update(tags)
        return block.tobytes()[6:]

    details = {Tag.LensModel: "Example lens", Tag.ColorSpace: 65535}
    block = pack_tags({Tag.Model: "Box camera", IFD.Exif: details})
    boxes = pack_box(b"CMT1", pack_tags({Tag.Model: "Box camera"})) + pack_box(b"CMT2", pack_tags(details))
    uuid = bytes.fromhex("85c0b687820f11e08111f4ce462b6a48")
    preview = b"\xff\xd8\xff\xe1" + (len(block) + 8).to_bytes(2) + b"Exif\0\0" + block
    data = {
        "cr3": pack_box(b"ftyp", b"crx ") + pack_box(b"moov", pack_box(b"uuid", uuid + boxes)),
        "raf": b"FUJIFILMCCD-RAW".ljust(84) + (88).to_bytes(4) + preview,
        "orf": block[:2] + b"OR" + block[4:],
    }[container]
    actual = Image.Exif()
    actual.load(raw_metadata.read_metadata(data).exif)
    assert actual[Tag.Model] == "Box camera"
    assert actual.get_ifd(IFD.Exif) == {Tag.LensModel: "Example lens", Tag.ColorSpace: 1}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) // 2], "past the end"),
        (lambda data: data[: len(data) // 2].ljust(len(data), b"\0"), "zero-filled"),
        (lambda data: b"placeholder" * 100, "LibRaw"),
    ],
)
def test_damaged_raw_file_gets_one_line(tmp_path, intensity, capfd, damage, message):
    path = write_bayer_dng(tmp_path / "in.dng", intensity)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(FileError, match=f"in.dng: .*{message}"):
        load_photo(path)
    assert not capfd.readouterr().err


def test_raw_and_jpeg_with_one_stem_both_get_results(remove, intensity, scene):
    Path("in").mkdir()
    write_bayer_dng(Path("in/a.dng"), intensity)
    Image.fromarray(scene).save("in/a.jpg")
    assert "2 processed" in remove("in").stderr
    assert {path.name for path in Path("in").iterdir()} == {"a.dng", "a.jpg", "a_clean.dng", "a_clean.jpg"}
    assert develop_with_libraw(Path("in/a_clean.dng")).mean() < 0.9 * develop_with_libraw(Path("in/a.dng")).mean()
    assert "0 processed, 0 unchanged, 4 skipped" in remove("in").stderr


def test_burst_directory_uses_the_raw_file_of_each_frame(remove, intensity, scene):
    Path("burst").mkdir()
    for stem in "abc":
        write_bayer_dng(Path("burst", f"{stem}.dng"), intensity)
        Image.fromarray(scene).save(f"burst/{stem}.jpg")
    assert [path.name for path in list_burst_frames(Path("burst"))] == ["b.dng", "a.dng", "c.dng"]
    assert "burst/b.dng -> burst/b_clean.dng" in remove("--burst", "burst").stderr


def test_raw_file_renders_to_other_formats(remove, intensity):
    write_bayer_dng(Path("a.dng"), intensity, orientation=6)
    for suffix in list_output_suffixes(Path("a.dng")):
        assert remove("a.dng", "-o", f"out{suffix}", "--strength", 0).exit_code == 0
        assert psnr(load_photo(f"out{suffix}").pixels, load_photo("a.dng").pixels) > 28


def test_raw_source_is_never_overwritten(remove, intensity):
    expected = write_bayer_dng(Path("a.dng"), intensity).read_bytes()
    shutil.copyfile("a.dng", "b.tif")
    assert remove("a.dng").exit_code == remove("a.dng", "--overwrite").exit_code == 0
    for source, output in (("a.dng", "a.dng"), ("a.dng", "b.tif"), ("a_clean.dng", "a_clean.dng")):
        assert "never overwritten" in remove(source, "-o", output, "--overwrite").stderr
    assert Path("a.dng").read_bytes() == Path("b.tif").read_bytes() == expected


def test_only_a_raw_transmission_becomes_a_dng(remove, intensity, scene):
    write_bayer_dng(Path("a.dng"), intensity)
    Image.fromarray(scene).save("b.jpg")
    assert remove("a.dng", "--compare").exit_code == 0
    assert Image.open("a_clean_compare.jpg").width == 2 * intensity.shape[1]
    assert "only the full-size result of a raw file" in remove("b.jpg", "-o", "b.dng").stderr


def test_missing_extra_is_named(remove, monkeypatch, intensity, scene):
    write_bayer_dng(Path("a.dng"), intensity)
    Image.fromarray(scene).save("a.jpg")
    monkeypatch.setitem(sys.modules, "rawpy", None)
    assert "error: a.dng: camera raw needs the `raw` extra" in remove("a.dng").stderr
    assert "skipped: a.dng: camera raw needs the `raw` extra" in remove(".").stderr


@given(st.integers(1, 8), st.integers(2, 5), st.integers(2, 5))
def test_revert_orientation_inverts_apply_orientation(orientation, height, width):
    pixels = np.arange(height * width * 3, dtype=np.uint16).reshape(height, width, 3)
    assert np.array_equal(revert_orientation(apply_orientation(pixels, orientation), orientation), pixels)
