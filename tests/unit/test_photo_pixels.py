import contextlib
import io
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from PIL.ExifTags import Base as Tag

from reflect_jax.errors import FileError
from reflect_jax.imaging.metrics import psnr
from reflect_jax.imaging.pixels import convert_dtype, to_float
from reflect_jax.media.codecs.png import pack_chunk
from reflect_jax.media.formats import import_heif
from reflect_jax.media.listing import escape_control_characters, list_photos, list_unsupported_files
from reflect_jax.media.metadata import Metadata
from reflect_jax.media.photo import Photo
from reflect_jax.media.reading import load_photo
from reflect_jax.media.stereo import load_views
from reflect_jax.media.transfer import linear_to_pq, linear_to_srgb, pq_to_linear, srgb_to_linear
from reflect_jax.media.writing import save_photo

FIXTURES = Path(__file__).parents[1] / "fixtures" / "failing"
SUFFIXES = [".jpg", ".png", ".webp", ".tif", ".heic", ".avif", ".jxl"]
JPEG_VARIANTS = {
    "baseline": ("RGB", {}),
    "gray": ("L", {}),
    "cmyk": ("CMYK", {}),
    "restarts": ("RGB", {"restart_marker_rows": 1}),
    "progressive": ("RGB", {"progressive": True}),
    "optimized": ("RGB", {"optimize": True}),
}


def encode_jpeg(pixels, variant):
    (mode, options), stream = JPEG_VARIANTS[variant], io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(stream, "JPEG", **options)
    return stream.getvalue()


def load_bytes(directory, name, content):
    (directory / name).write_bytes(content)
    return load_photo(directory / name)


def save_and_load(photo, path):
    save_photo(photo, path, as_result=True)
    return load_photo(path)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", SUFFIXES[:-1])  # Pillow cannot write JPEG XL.
def test_orientation_is_applied_once(tmp_path, scene, suffix, orientation):
    import_heif()
    image, path = Image.fromarray(scene), tmp_path / f"in{suffix}"
    image.getexif()[Tag.Orientation] = orientation
    image.save(path, exif=image.getexif().tobytes(), **({} if suffix == ".tif" else {"quality": 95}))
    expected = np.asarray(ImageOps.exif_transpose(image))
    photo = load_photo(path)
    assert psnr(photo.pixels, expected) > 28
    assert psnr(load_photo(Image.open(path)).pixels, expected) > 28
    save_photo(photo, tmp_path / "out.png")
    assert np.array_equal(ImageOps.exif_transpose(Image.open(tmp_path / "out.png")), photo.pixels)


@pytest.mark.parametrize("text", [b"tiff:Orientation='6'", b'tiff:Orientation = "6"', b"<tiff:Orientation>6<"])
def test_xmp_orientation_is_applied_in_every_syntax(tmp_path, scene, text):
    Image.fromarray(scene).save(tmp_path / "in.jpg", xmp=text, quality=95)
    for source in (tmp_path / "in.jpg", Image.open(tmp_path / "in.jpg")):
        photo = load_photo(source)
        assert psnr(photo.pixels, np.rot90(scene, -1)) > 28
        assert photo.metadata.xmp == text.replace(b"6", b"1")


@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize(("byteorder", "bigtiff"), [("<", False), (">", False), (">", True)])
def test_16_bit_tiff_is_read_and_written_exactly(tmp_path, orientation, planar, byteorder, bigtiff):
    pixels = np.random.default_rng(0).integers(0, 65536, (20, 30, 3), np.uint16)
    tifffile.imwrite(
        tmp_path / "in.tif",
        pixels.transpose(2, 0, 1) if planar else pixels,
        photometric="rgb",
        planarconfig="separate" if planar else "contig",
        byteorder=byteorder,
        bigtiff=bigtiff,
        extratags=[(Tag.Orientation, "H", 1, orientation, False)],
    )
    red = Image.fromarray(pixels[..., 0])
    red.getexif()[Tag.Orientation] = orientation
    photo = load_photo(tmp_path / "in.tif")
    assert np.array_equal(photo.pixels[..., 0], ImageOps.exif_transpose(red))
    save_photo(photo, tmp_path / "out.tif")
    assert np.array_equal(tifffile.imread(tmp_path / "out.tif"), photo.pixels)


@pytest.mark.parametrize("bit_count", [2, 4, 8, 10, 12, 14, 16, 32])
@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite", "rgb"])
def test_tiff_samples_are_scaled_to_the_full_range(tmp_path, bit_count, photometric):
    expected = np.random.default_rng(0).integers(0, 4, (6, 8, 3) if photometric == "rgb" else (6, 8)) / 3
    samples = np.rint((1 - expected if photometric == "miniswhite" else expected) * (2**bit_count - 1))
    samples = samples.astype(np.min_scalar_type(2**bit_count - 1))
    tifffile.imwrite(tmp_path / "in.tif", samples, photometric=photometric, bitspersample=bit_count)
    np.testing.assert_allclose(to_float(load_photo(tmp_path / "in.tif").pixels), expected, atol=1e-4)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_tiff_alpha_follows_the_extra_sample_types(tmp_path, dtype):
    samples = np.full((4, 6, 5), [0.1, 0.2, 0.4, 0.9, 0.4])
    samples = samples.astype(dtype) if dtype == np.float32 else convert_dtype(samples, dtype)
    tifffile.imwrite(tmp_path / "in.tif", samples, photometric="rgb", planarconfig="contig", extrasamples=[0, 1])
    photo = load_photo(tmp_path / "in.tif")
    np.testing.assert_allclose(to_float(photo.pixels)[0, 0], [0.25, 0.5, 1, 0.4], atol=0.01)
    assert save_photo(photo, tmp_path / "out.tif") == "dropped: extra channels"


@pytest.mark.parametrize(
    ("name", "compute_expected"),
    [
        ("float32_rgb.tif", lambda stored: stored),
        ("grey12.tif", lambda stored: np.rint(stored * (65535 / 4095))),
        ("white_is_zero16.tif", lambda stored: 65535 - stored),
        ("saved_selection16.tif", lambda stored: stored[..., :3]),
        (
            "premultiplied16.tif",
            lambda stored: np.dstack([np.rint(stored[..., :3] * (65535 / stored[..., 3:])), stored[..., 3]]),
        ),
    ],
)
def test_tiff_fixture_is_written_with_the_expected_samples(tmp_path, name, compute_expected):
    stored = tifffile.imread(FIXTURES / name)
    save_photo(load_photo(FIXTURES / name), tmp_path / name)
    actual = tifffile.imread(tmp_path / name)
    assert actual.dtype == stored.dtype
    np.testing.assert_allclose(actual, compute_expected(stored), atol=int(stored.dtype == np.uint16))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_float_tiff_keeps_values_outside_the_unit_range(tmp_path, dtype):
    pixels = np.linspace(-0.1, 4, 72, dtype=dtype).reshape(4, 6, 3)
    tifffile.imwrite(tmp_path / "in.tif", pixels, photometric="rgb", extratags=[(Tag.Orientation, "H", 1, 8, False)])
    photo = load_photo(tmp_path / "in.tif")
    assert save_photo(photo, tmp_path / "out.tif") is None
    assert np.array_equal(tifffile.imread(tmp_path / "out.tif"), np.rot90(pixels))
    assert "values outside [0, 1]" in save_photo(photo, tmp_path / "out.png")


@pytest.mark.parametrize(
    ("pixels", "message"), [(np.full((4, 6), np.nan, np.float32), "finite"), (np.ones((4, 6), np.int16), "signed")]
)
def test_tiff_without_a_valid_range_is_rejected(tmp_path, pixels, message):
    tifffile.imwrite(tmp_path / "in.tif", pixels)
    with pytest.raises(FileError, match=message):
        load_photo(tmp_path / "in.tif")


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(1, 2), (1, 2, 3)])
def test_png_transparent_color_becomes_alpha(tmp_path, dtype, shape):
    pixels = np.full(shape, 7, dtype)
    pixels[0, 1] = 9
    encoded = bytes(imagecodecs.png_encode(pixels))
    chunk = pack_chunk(b"tRNS", b"\0\7" * (pixels.size // 2))
    photo = load_bytes(tmp_path, "in.png", encoded[:33] + chunk + encoded[33:])
    assert photo.pixels[0, :, -1].tolist() == [0, np.iinfo(dtype).max]
    assert photo.pixels[0, :, 0].tolist() == [7, 9]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channel_count", [1, 2, 3, 4])
@pytest.mark.parametrize("suffix", [".PNG", ".tiff"])
def test_lossless_formats_keep_bit_depth_and_alpha(tmp_path, suffix, channel_count, dtype):
    pixels = convert_dtype(np.random.default_rng(0).random((9, 11, channel_count)), dtype)
    actual = np.atleast_3d(save_and_load(Photo(pixels), tmp_path / f"out{suffix}").pixels)
    assert actual.dtype == dtype
    assert np.array_equal(actual[..., [0, -1]] if channel_count == 2 else actual, pixels)
    if suffix == ".tiff":
        assert np.array_equal(np.atleast_3d(tifffile.imread(tmp_path / "out.tiff")), actual)


@pytest.mark.parametrize("name", ["lossless.webp", "png_text.png"])
@pytest.mark.parametrize("suffix", [".webp", ".heic"])
def test_lossless_source_stays_lossless_for_two_generations(tmp_path, name, suffix):
    first = save_and_load(load_photo(FIXTURES / name), tmp_path / f"first{suffix}")
    second = save_and_load(first, tmp_path / f"second{suffix}")
    assert np.array_equal(second.pixels, Image.open(FIXTURES / name))


@pytest.mark.parametrize("mode", ["1", "L", "P", "CMYK"])
@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_other_color_modes_match_pillow(tmp_path, scene, mode, suffix):
    image = Image.fromarray(scene).convert("LA" if (mode, suffix) == ("CMYK", ".png") else mode)
    image.save(tmp_path / f"in{suffix}")
    expected = image.convert({"1": "L", "P": "RGB", "CMYK": "RGB"}.get(image.mode, image.mode))
    assert np.array_equal(load_photo(tmp_path / f"in{suffix}").pixels, expected)


def test_jpeg_output_composites_alpha_over_white(tmp_path, scene):
    photo = Photo(np.dstack([scene, np.zeros_like(scene[..., 0])]))
    assert save_photo(photo, tmp_path / "out.jpg") == "dropped: transparency"
    assert load_photo(tmp_path / "out.jpg").pixels.min() == 255


@pytest.mark.parametrize(("quality", "subsampling"), [(60, 2), (97, 0), (99, 1), (100, 2)])
@pytest.mark.parametrize("open_source", [Path, Image.open])
def test_jpeg_output_is_quantized_no_more_coarsely_than_its_source(tmp_path, scene, quality, subsampling, open_source):
    Image.fromarray(scene).save(tmp_path / "in.jpg", quality=quality, subsampling=subsampling)
    save_photo(load_photo(open_source(tmp_path / "in.jpg")), tmp_path / "out.jpg")
    source, output = (Image.open(tmp_path / name) for name in ("in.jpg", "out.jpg"))
    assert all(np.less_equal(output.quantization[index], source.quantization[index]).all() for index in (0, 1))
    assert np.less_equal(output.layer[0][1:3], source.layer[0][1:3]).all()
    assert quality < 95 or output.quantization == source.quantization


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_truncated_file_raises_file_error(tmp_path, scene, suffix, dtype):
    save_photo(Photo(convert_dtype(scene, dtype)), tmp_path / f"in{suffix}")
    content = (tmp_path / f"in{suffix}").read_bytes()
    for fraction in (0, 0.02, 0.7, 0.98):
        with pytest.raises(FileError, match=f"truncated{suffix}"):
            load_bytes(tmp_path, f"truncated{suffix}", content[: int(fraction * len(content))])


@pytest.mark.parametrize("variant", JPEG_VARIANTS)
@pytest.mark.parametrize("ending", [b"", b"\xff\xd9", bytes(20000)], ids=["none", "end_marker", "zeros"])
def test_jpeg_with_incomplete_scan_data_is_rejected(tmp_path, scene, variant, ending):
    content = encode_jpeg(scene, variant)
    for size in (*range(len(content) // 2, len(content) - 40, len(content) // 11), content.rindex(b"\xff\xda")):
        with pytest.raises(FileError, match="truncated"):
            load_bytes(tmp_path, "in.jpg", content[:size] + ending)


@pytest.mark.parametrize("variant", JPEG_VARIANTS)
def test_complete_jpeg_needs_no_end_marker(tmp_path, scene, variant, capfd):
    content = encode_jpeg(scene, variant)
    expected = Image.open(io.BytesIO(content)).convert("L" if variant == "gray" else "RGB")
    for ending in (b"", b"\xff", b"\xff\xd9", b"\xff\xd9trailer", bytes(500)):
        assert np.array_equal(load_bytes(tmp_path, "in.jpg", content[:-2] + ending).pixels, expected)
    assert not capfd.readouterr().err


def test_zero_filled_heic_is_rejected(tmp_path, scene):
    import_heif().encode("RGB", scene.shape[1::-1], scene.tobytes(), tmp_path / "in.heic", quality=95)
    content = (tmp_path / "in.heic").read_bytes()
    with pytest.raises(FileError, match="zero-filled"):
        load_bytes(tmp_path, "in.heic", content[: len(content) // 2].ljust(len(content), b"\0"))


def test_fixture_without_end_marker_is_read():
    content = (FIXTURES / "no_end_marker.jpg").read_bytes() + b"\xff\xd9"
    assert np.array_equal(load_photo(FIXTURES / "no_end_marker.jpg").pixels, Image.open(io.BytesIO(content)))


@given(
    name=st.sampled_from(["adobe_rgb_camera.jpg", "motion.jpg", "png_text.png", "lossless.webp", "grey12.tif"]),
    changes=st.dictionaries(st.integers(0, 400), st.integers(0, 255), min_size=1, max_size=4),
    suffix=st.sampled_from(SUFFIXES[:4]),
)
def test_corrupt_header_raises_file_error_or_saves_a_readable_file(tmp_path_factory, name, changes, suffix):
    directory, content = tmp_path_factory.mktemp("corrupt"), bytearray((FIXTURES / name).read_bytes())
    for index, value in changes.items():
        content[index] = value
    photo = None
    with contextlib.suppress(FileError):
        photo = load_bytes(directory, name, content)
    if photo is not None:
        assert save_and_load(photo, directory / f"out{suffix}").pixels.shape[:2] == photo.pixels.shape[:2]


@pytest.mark.parametrize("size", [16000, 60000])
def test_pixel_limit_is_checked_before_decoding(tmp_path, size):
    content = cv2.imencode(".jpg", np.zeros((8, 8, 3), np.uint8))[1].tobytes()
    offset = content.index(b"\xff\xc0") + 5
    with pytest.raises(FileError, match="250 megapixels"):
        load_bytes(tmp_path, "in.jpg", content[:offset] + 2 * size.to_bytes(2) + content[offset + 4 :])


@pytest.mark.parametrize("suffix", [".tif", ".png", ".webp"])
def test_multiple_frames_are_rejected(tmp_path, scene, suffix):
    Image.fromarray(scene).save(tmp_path / f"in{suffix}", save_all=True, append_images=[Image.fromarray(~scene)])
    with pytest.raises(FileError, match="stack of pages"):
        load_photo(tmp_path / f"in{suffix}")


@pytest.mark.parametrize("step", [1, -1])
def test_tiff_preview_is_ignored_in_any_position(tmp_path, scene, step):
    first, second = (Image.fromarray(scene), Image.fromarray(scene).reduce(4))[::step]
    first.save(tmp_path / "in.tif", save_all=True, append_images=[second])
    assert np.array_equal(load_photo(tmp_path / "in.tif").pixels, scene)


@pytest.mark.parametrize(
    ("name", "new_name", "is_raw"),
    [
        ("raw_thumbnail_first.3fr", "in.3FR", True),
        ("raw_thumbnail_first.3fr", "in.tif", True),
        ("web.avif", "in.avif", False),
        ("web.avif", "in.jpg", False),
    ],
)
def test_format_is_recognized_under_any_suffix(tmp_path, name, new_name, is_raw):
    photo = load_bytes(tmp_path, new_name, (FIXTURES / name).read_bytes())
    assert photo.pixels.shape == (120, 160, 3) and (photo.sensor is not None) == is_raw


def test_listing_separates_photos_from_unsupported_media(tmp_path):
    (tmp_path / "nested").mkdir()
    for name in ("a.JPG", "b.CR3", "c.mov", "c.xmp", ".d.avif", "nested/e.gif"):
        (tmp_path / name).touch()
    assert list_photos(tmp_path) == [tmp_path / "a.JPG"]
    assert list_photos(tmp_path, with_raw=True) == [tmp_path / "a.JPG", tmp_path / "b.CR3"]
    reasons = {
        path.name: reason.split()[0] for path, reason in list_unsupported_files(tmp_path, recursive=True).items()
    }
    assert reasons == {"c.mov": "videos", "e.gif": "GIF"}


def test_escaping_keeps_unicode_spaces():
    assert escape_control_characters("9.41\u202fAM\n\x1b.png") == "9.41\u202fAM\\n\\x1b.png"


def test_undeclared_mpo_frame_is_not_a_view(tmp_path, scene):
    image = Image.fromarray(scene)
    image.save(tmp_path / "in.mpo", save_all=True, append_images=[image])
    assert load_views(tmp_path / "in.mpo")[1] is None


def test_pq_matches_published_signal_levels():
    np.testing.assert_allclose(linear_to_pq(np.array([100, 203, 1000]) / 203), [0.508, 0.581, 0.752], atol=1e-3)


@pytest.mark.parametrize(("transfer", "encode"), [("linear", np.asarray), ("pq", linear_to_pq)])
def test_linear_and_pq_pixels_are_edited_in_srgb(scene, transfer, encode):
    def encode_scene(srgb):
        return np.dstack([convert_dtype(encode(srgb_to_linear(srgb)), np.uint16), scene[..., 0].astype(np.uint16)])

    photo = Photo(encode_scene(scene / 255), Metadata(transfer=transfer))
    np.testing.assert_allclose(photo.srgb_pixels[..., :3], scene / 255, atol=1e-3)
    actual = photo.restore_encoding(photo.srgb_pixels * np.float32([0.5, 0.5, 0.5, 1]))
    np.testing.assert_allclose(actual, encode_scene(scene / 510), atol=2)


@pytest.mark.parametrize("transfer", ["linear", "pq", "extended_srgb"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_restore_encoding_is_exact_without_an_edit(transfer, dtype):
    values = np.random.default_rng(0).random((70, 9))
    pixels = (3 * values - 1).astype(dtype) if dtype == np.float32 else convert_dtype(values, dtype)
    photo = Photo(pixels, Metadata(transfer=transfer))
    actual = photo.restore_encoding(photo.srgb_pixels.copy())
    assert actual.dtype == dtype and np.array_equal(actual, pixels)


@pytest.mark.parametrize(("factor", "expected"), [(0.9, [1.8, 7.2]), (0.2, [0.2, 0.2])])
def test_edit_scales_scene_highlights_and_removes_reflected_ones(factor, expected):
    photo = Photo(convert_dtype(linear_to_pq(np.array([[2.0, 8.0]])), np.uint16), Metadata(transfer="pq"))
    actual = pq_to_linear(photo.restore_encoding(photo.srgb_pixels * linear_to_srgb(np.float32(factor))) / 65535)
    np.testing.assert_allclose(actual, [expected], rtol=2e-3)
