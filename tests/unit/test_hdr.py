"""Gain maps with libultrahdr as the independent decoder, float arrays above 1, and the settings of the encoders."""

import io
from dataclasses import replace

import cv2
import imagecodecs
import numpy as np
import pytest
from app_mocks import create_fake_method
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from PIL.ExifTags import Base as Tag
from raw_files import decode_hdr_rendition

from reflect_jax.errors import FileError
from reflect_jax.imaging.metrics import psnr
from reflect_jax.imaging.pixels import convert_dtype, to_float
from reflect_jax.media.blocks import gain_parameters, xmp
from reflect_jax.media.blocks.boxes import pack_box
from reflect_jax.media.blocks.gain_parameters import Channel, GainParameters
from reflect_jax.media.blocks.jpeg_stream import pack_segment
from reflect_jax.media.codecs import jxl
from reflect_jax.media.formats import import_heif
from reflect_jax.media.gain_map import GainMap
from reflect_jax.media.photo import Photo
from reflect_jax.media.reading import load_photo
from reflect_jax.media.transfer import linear_to_srgb, pq_to_linear, srgb_to_linear
from reflect_jax.media.writing import save_photo

LAMP, WINDOW = np.s_[24:40, 24:40], np.s_[72:104, 128:160]
APPLE_XMP = xmp.add_description(
    b"", 'xmlns:HDRGainMap="http://ns.apple.com/HDRGainMap/1.0/" HDRGainMap:HDRGainMapHeadroom="4"', ""
)


def tone_map(intensity):
    return convert_dtype(linear_to_srgb((intensity / 1.5).clip(0, 1)), np.uint8)


def write_ultra_hdr(path, intensity):
    hdr = np.dstack([intensity, np.ones(intensity.shape[:2])]).astype(np.float16)
    sdr = cv2.cvtColor(tone_map(intensity), cv2.COLOR_RGB2RGBA)
    path.write_bytes(imagecodecs.ultrahdr_encode(hdr, level=98, sdr=sdr, scale=2, gamut=0))
    return path


@pytest.fixture
def transmission():
    """HDR intensity: a gradient, with a window that SDR clips."""
    intensity = np.linspace(0.1, 0.5, 192)[None, :, None] * np.ones((128, 1, 3))
    intensity[WINDOW] = 4
    return intensity


@pytest.fixture
def ultra_hdr(tmp_path, transmission):
    return write_ultra_hdr(tmp_path / "in.jpg", transmission)


@pytest.mark.parametrize("suffix", [".jpg", ".heic", ".avif"])
def test_hdr_rendition_survives_conversion_and_back(tmp_path, ultra_hdr, suffix):
    assert save_photo(load_photo(ultra_hdr), tmp_path / f"first{suffix}") is None
    assert save_photo(load_photo(tmp_path / f"first{suffix}"), tmp_path / "second.jpg", keep="color_only") is None
    assert psnr(decode_hdr_rendition(tmp_path / "second.jpg"), decode_hdr_rendition(ultra_hdr)) > 40


def test_hdr_rendition_of_an_apple_jpeg_survives(data, tmp_path):
    source = data / "formats" / "apple_gainmap_new.jpg"
    assert save_photo(load_photo(source), tmp_path / "out.jpg") is None
    assert psnr(decode_hdr_rendition(tmp_path / "out.jpg"), decode_hdr_rendition(source)) > 40


def test_unusual_iso_parameters_survive(data, tmp_path):
    source = data / "camera" / "gainmap_iso21496_1.jpg"
    assert save_photo(load_photo(source), tmp_path / "out.jpg") is None
    expected, actual = (imagecodecs.ultrahdr_info(path.read_bytes()) for path in (source, tmp_path / "out.jpg"))
    for name in ("boostmin", "boostmax", "gainmap_gamma", "offset_sdr", "hdr_capacity_min", "use_base_cg"):
        assert actual[name] == pytest.approx(expected[name], abs=1e-5)
    assert save_photo(load_photo(source), tmp_path / "out.avif") == "dropped: HDR gain map"


def test_xmp_and_binary_parameters_of_one_photo_agree(data):
    jpeg, avif = (load_photo(data / "camera" / f"seine_sdr_gainmap_srgb.{suffix}") for suffix in ("jpg", "avif"))
    assert jpeg.gain_map.parameters == avif.gain_map.parameters
    assert psnr(jpeg.gain_map.levels, avif.gain_map.levels) > 35


def test_reflected_lamp_leaves_the_hdr_rendition(tmp_path, transmission):
    blended = transmission.copy()
    blended[LAMP] += 8
    photo = load_photo(write_ultra_hdr(tmp_path / "in.jpg", blended))
    save_photo(replace(photo, pixels=tone_map(transmission)), tmp_path / "out.jpg")
    actual = pq_to_linear(decode_hdr_rendition(tmp_path / "out.jpg"))
    np.testing.assert_allclose(actual[LAMP], transmission[LAMP], rtol=0.15)
    np.testing.assert_allclose(np.median(actual[WINDOW]), 4, rtol=0.05)


@pytest.mark.parametrize("suffix", [".png", ".webp", ".tif", ".jxl"])
def test_format_without_gain_maps_reports_the_loss(tmp_path, ultra_hdr, suffix):
    assert save_photo(load_photo(ultra_hdr), tmp_path / f"out{suffix}") == "dropped: HDR gain map"
    assert b"hdrgm" not in (tmp_path / f"out{suffix}").read_bytes()


def test_gain_map_is_rotated_with_the_pixels(tmp_path, ultra_hdr):
    tags, data = Image.Exif(), ultra_hdr.read_bytes()
    tags[Tag.Orientation] = 6
    (tmp_path / "rotated.jpg").write_bytes(data[:2] + pack_segment(0xE1, tags.tobytes()) + data[2:])
    save_photo(load_photo(tmp_path / "rotated.jpg"), tmp_path / "out.jpg")
    assert psnr(decode_hdr_rendition(tmp_path / "out.jpg"), np.rot90(decode_hdr_rendition(ultra_hdr), -1)) > 40


@pytest.mark.parametrize(
    ("change", "expected"),
    [(lambda data: data[:-200], "HDR gain map"), (lambda data: data + b"vendor data", "data after the image")],
)
def test_unusable_trailer_is_reported(tmp_path, ultra_hdr, change, expected):
    ultra_hdr.write_bytes(change(ultra_hdr.read_bytes()))
    assert save_photo(load_photo(ultra_hdr), tmp_path / "out.jpg") == f"dropped: {expected}"


def test_apple_gain_map_is_an_auxiliary_image_in_heic(tmp_path, scene):
    levels = scene[::2, ::2, 1].copy()
    save_photo(Photo(scene, gain_map=GainMap(levels, scene, None, APPLE_XMP)), tmp_path / "out.heic")
    container = import_heif().open_heif(tmp_path / "out.heic")
    (item_id,) = container.info["aux"][gain_parameters.APPLE_URN.decode()]
    assert len(container) == 1 and psnr(np.asarray(container.get_aux_image(item_id)), levels) > 35
    assert save_photo(load_photo(tmp_path / "out.heic"), tmp_path / "out.jpg") is None
    assert gain_parameters.read_apple_headroom(load_photo(tmp_path / "out.jpg").gain_map.apple_xmp) == 4


@pytest.mark.parametrize(("level", "expected"), [(0, 1), (128, 1.78), (255, 4)])
def test_apple_gain_map_converts_to_iso_without_its_maker_note(tmp_path, level, expected):
    base = np.full((32, 32, 3), 128, np.uint8)
    photo = Photo(base, gain_map=GainMap(np.full((16, 16), level, np.uint8), base, None, APPLE_XMP))
    save_photo(photo, tmp_path / "out.jpg", keep="color_only")
    gain = pq_to_linear(decode_hdr_rendition(tmp_path / "out.jpg")) / srgb_to_linear(to_float(base))
    np.testing.assert_allclose(gain, expected, rtol=0.02)


@given(st.integers(1, 20), st.integers(1, 20), st.sampled_from([(), (3,)]), st.integers(0, 99))
def test_unedited_gain_map_keeps_its_levels(height, width, channels, seed):
    generator = np.random.default_rng(seed)
    base, levels = (generator.integers(0, 256, shape, np.uint8) for shape in ((9, 14, 3), (height, width, *channels)))
    assert np.array_equal(GainMap(levels, base, None).apply_edit(base).levels, levels)


@given(st.sampled_from([1, 3]), st.lists(st.integers(-64, 64).map(lambda value: value / 16), min_size=15, max_size=15))
def test_parameters_survive_both_encodings(count, values):
    parameters = GainParameters(tuple(Channel(*values[5 * index : 5 * index + 5]) for index in range(count)), 0, 2.5)
    assert gain_parameters.parse_iso(gain_parameters.pack_iso(parameters)) == parameters
    assert set(gain_parameters.parse_xmp(gain_parameters.pack_xmp(parameters)).channels) == set(parameters.channels)


@pytest.mark.parametrize("suffix", [".tif", ".jxl"])
def test_float_array_keeps_highlights_above_one(tmp_path, transmission, suffix):
    pixels = linear_to_srgb(transmission).astype(np.float32)
    photo = load_photo(pixels)
    edited = photo.restore_encoding(0.98 * photo.srgb_pixels)
    assert photo.srgb_pixels.max() == 1
    np.testing.assert_allclose(edited, 0.98 * pixels, rtol=0.005)
    save_photo(replace(photo, pixels=edited), tmp_path / f"out{suffix}")
    assert np.median(load_photo(tmp_path / f"out{suffix}").pixels[WINDOW]) == pytest.approx(edited.max(), rel=0.01)


@pytest.mark.parametrize(
    "convert", [lambda x: x * 1.0, lambda x: x * 0.9, lambda x: x // 80 * 1.0, lambda x: x / 64 - 2]
)
def test_float_array_on_another_scale_is_rejected(scene, convert):
    with pytest.raises(ValueError, match=r"must lie in \[0, 1\]"):
        load_photo(convert(scene))


@pytest.mark.parametrize(("width", "expected"), [(2048, None), (2050, 512)])
def test_large_heic_is_tiled(tmp_path, width, expected):
    save_photo(Photo(np.full((64, width, 3), 99, np.uint8)), tmp_path / "out.heic")
    container = import_heif().open_heif(tmp_path / "out.heic")
    assert (container.size, container.info.get("tiling", {}).get("tile_width")) == ((width, 64), expected)


@given(st.integers(5, 40), st.integers(5, 600), st.sampled_from(["u1", "u2", "f4"]), st.booleans(), st.booleans())
def test_jxl_premultiplied_alpha_is_divided_out(height, width, dtype, is_premultiplied, is_pq):
    pixels = np.full((height, width, 4), (0.2, 0.2, 0.2, 0.4), np.float32)
    pixels = pixels if dtype == "f4" else convert_dtype(pixels, dtype)
    options = {"extrasample": 1 if is_premultiplied else 2, "transfer": 16 if is_pq else 13, "usecontainer": is_pq}
    (frame,) = jxl.decode(bytes(imagecodecs.jpegxl_encode(pixels, effort=1, **options)), with_second_view=False)
    assert to_float(frame.pixels)[0, 0, 0] == pytest.approx(0.5 if is_premultiplied else 0.2, abs=0.01)


def test_jxl_compressed_metadata_is_read(tmp_path, scene):
    box = pack_box(b"brob", b"xml " + imagecodecs.brotli_encode(APPLE_XMP.replace(b"ns.apple.com", b"example.org")))
    (tmp_path / "in.jxl").write_bytes(bytes(imagecodecs.jpegxl_encode(scene, effort=1, usecontainer=True)) + box)
    assert b"example.org" in load_photo(tmp_path / "in.jxl").metadata.xmp


@pytest.mark.parametrize("encode", [imagecodecs.avif_encode, imagecodecs.jpegxl_encode])
def test_animation_is_rejected(tmp_path, encode):
    (tmp_path / "in.bin").write_bytes(encode(np.zeros((2, 16, 16, 3), np.uint8)))
    with pytest.raises(FileError, match="animation"):
        load_photo(tmp_path / "in.bin")


def test_jpeg_quality_selects_the_quantization_tables(cli, monkeypatch, scene):
    monkeypatch.setattr("reflect_jax.cli.remove.load_method", lambda name, weights: create_fake_method(name))
    Image.fromarray(scene).save("a.jpg", quality=98)
    Image.fromarray(scene).save(expected := io.BytesIO(), "JPEG", quality=60)
    assert cli("remove", "a.jpg", "--jpeg-quality", 60).exit_code == 0
    assert Image.open("a_clean.jpg").quantization == Image.open(expected).quantization
    assert "from 1 to 100, not 0" in cli("remove", "a.jpg", "--jpeg-quality", 0).stderr
