import base64
import hashlib
import io
import re
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, IptcImagePlugin
from PIL.ExifTags import GPS, IFD
from PIL.ExifTags import Base as Tag

from reflect_jax.imaging.pixels import convert_dtype
from reflect_jax.media.blocks.jpeg_stream import pack_segment
from reflect_jax.media.color import get_cicp
from reflect_jax.media.formats import import_heif
from reflect_jax.media.metadata import Metadata
from reflect_jax.media.photo import Photo
from reflect_jax.media.reading import (
    compute_fingerprint,
    has_embedded_video,
    is_result,
    load_photo,
    read_source_fingerprint,
)
from reflect_jax.media.writing import save_photo

FIXTURES = Path(__file__).parents[1] / "fixtures" / "failing"
SUFFIXES = [".jpg", ".png", ".webp", ".tif", ".heic", ".avif", ".jxl"]
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
CITY_RECORD = b"\x1c\x02\x5a\x00\x09Reykjavik"


def create_xmp(attributes="", content=""):
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" '
        'xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmlns:note="http://ns.adobe.com/xmp/note/">'
        f'<rdf:Description rdf:about="" {attributes}>{content}</rdf:Description></rdf:RDF></x:xmpmeta>'
    ).encode()


def create_resource(resource_id, value):
    return struct.pack(">4sHHI", b"8BIM", resource_id, 0, len(value)) + value + bytes(len(value) % 2)


def create_exif(maker_note=b"Reykjavik"):
    exif = Image.Exif()
    exif.update({Tag.Model: "Box camera", Tag.Orientation: 6, Tag.ImageDescription: "Reykjavik"})
    exif[IFD.Exif] = {Tag.ISOSpeedRatings: 200, IFD.Interop: {1: "R98"}, IFD.MakerNote: maker_note}
    exif[IFD.GPSInfo] = {GPS.GPSMapDatum: "Reykjavik"}
    return exif.tobytes()


def encode_jpeg(pixels, segments=(), **options):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG", **options)
    return b"\xff\xd8" + b"".join(pack_segment(*segment) for segment in segments) + stream.getvalue()[2:]


def load_jpeg(directory, *args, trailer=b"", **options):
    (directory / "in.jpg").write_bytes(encode_jpeg(*args, **options) + trailer)
    return load_photo(directory / "in.jpg")


def get_expected_profile(suffix):
    """libjxl replaces a standard profile with its code, and sRGB needs no profile."""
    return None if suffix == ".jxl" else SRGB_PROFILE


def save_and_load(photo, path, **options):
    save_photo(photo, path, as_result=True, **options)
    return load_photo(path)


def convert_to_srgb(profile, color):
    source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
    image = ImageCms.profileToProfile(Image.new("RGB", (1, 1), color), source, ImageCms.createProfile("sRGB"))
    return image.getpixel((0, 0))


@pytest.fixture
def tagged_photo(tmp_path, scene):
    """A photo whose every metadata block names a city."""
    segments = [(0xED, b"Photoshop 3.0\0" + create_resource(0x0404, CITY_RECORD)), (0xFE, b"Reykjavik by night")]
    packet = create_xmp('xmp:Label="Reykjavik"')
    return load_jpeg(
        tmp_path, scene, segments, exif=create_exif(), icc_profile=SRGB_PROFILE, xmp=packet, dpi=(300, 300)
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_metadata_survives_conversion_and_back(tmp_path, scene, tagged_photo, suffix, dtype):
    photo = Photo(convert_dtype(tagged_photo.pixels, dtype), tagged_photo.metadata)
    save_photo(save_and_load(photo, tmp_path / f"first{suffix}"), tmp_path / "second.jpg")
    with Image.open(tmp_path / "second.jpg") as image:
        exif = image.getexif()
        assert image.size == scene.shape[:2]
        assert image.info.get("icc_profile") == get_expected_profile(suffix)
        assert b'Label="Reykjavik"' in image.info["xmp"]
        assert IptcImagePlugin.getiptcinfo(image)[2, 90] == b"Reykjavik"
    assert b"Reykjavik by night" in (tmp_path / "second.jpg").read_bytes()
    assert (exif[Tag.Model], exif[Tag.Orientation]) == ("Box camera", 1)
    assert exif.get_ifd(IFD.Exif)[IFD.MakerNote] == b"Reykjavik"
    assert exif.get_ifd(IFD.Interop)[1] == "R98"
    assert exif.get_ifd(IFD.GPSInfo)[GPS.GPSMapDatum] == "Reykjavik"


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_resolution_is_kept(tmp_path, scene, suffix):
    save_photo(Photo(scene, Metadata(dpi=(300, 300))), tmp_path / f"out{suffix}")
    assert Image.open(tmp_path / f"out{suffix}").info["dpi"] == pytest.approx((300, 300), abs=0.1)
    assert load_photo(tmp_path / f"out{suffix}").metadata.dpi == pytest.approx((300, 300), abs=0.1)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("keep", ["no_location", "color_only"])
def test_policy_removes_location_from_every_block(tmp_path, tagged_photo, suffix, keep):
    metadata = save_and_load(tagged_photo, tmp_path / f"out{suffix}", keep=keep).metadata
    assert b"Reykjavik" not in (tmp_path / f"out{suffix}").read_bytes()
    assert not metadata.photoshop_resources and metadata.icc_profile == get_expected_profile(suffix)
    assert (b"Box camera" in metadata.exif) == (keep == "no_location")
    assert is_result(tmp_path / f"out{suffix}")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_only_results_record_their_source(tmp_path, scene, tagged_photo, suffix):
    result = save_and_load(tagged_photo, tmp_path / f"result{suffix}")
    save_photo(result, tmp_path / f"copy{suffix}")
    save_photo(Photo(scene), tmp_path / f"array{suffix}", as_result=True)
    actual = [read_source_fingerprint(tmp_path / f"{stem}{suffix}") for stem in ("result", "copy", "array", "missing")]
    assert actual == [compute_fingerprint(tmp_path / "in.jpg"), None, "", None]


@pytest.mark.parametrize("name", ["copyright_sign.jpg", "maker_note.jpg", "adobe_rgb_camera.jpg"])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_exif_bytes_stay_at_their_offsets(tmp_path, name, suffix):
    block = Image.open(FIXTURES / name).info["exif"][6:]
    assert save_photo(load_photo(FIXTURES / name), tmp_path / f"out{suffix}", as_result=True) is None
    content = (tmp_path / f"out{suffix}").read_bytes()
    start = content.index(block[8:]) - 8
    assert content[start : start + 4] == block[:4]


def test_exif_spanning_several_segments_is_kept(tmp_path, scene):
    note = np.random.default_rng(0).bytes(150_000)
    block = create_exif(note)[6:]
    segments = [(0xE1, b"Exif\0\0" + block[start : start + 65000]) for start in range(0, len(block), 65000)]
    save_photo(load_jpeg(tmp_path, scene, segments), tmp_path / "out.jpg", as_result=True)
    assert Image.open(tmp_path / "out.jpg").getexif().get_ifd(IFD.Exif)[IFD.MakerNote] == note
    assert is_result(tmp_path / "out.jpg")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("first_byte", [b"\xff", b"\x02"])
def test_previews_are_erased_from_every_block(tmp_path, scene, suffix, first_byte):
    preview = encode_jpeg(scene[::2, ::2])
    prefix = b"\xd8\xff\xe1\x70\x00"  # Resembles the start of a JPEG stream.
    text = base64.b64encode(preview).decode()
    photo = load_jpeg(
        tmp_path,
        scene,
        [(0xED, b"Photoshop 3.0\0" + create_resource(0x040C, bytes(28) + preview))],
        exif=create_exif(prefix + first_byte + preview[1:] + b"after"),
        xmp=create_xmp(
            'xmp:Rating="5"', f"<xmp:Thumbnails><rdf:Alt><rdf:li>{text}</rdf:li></rdf:Alt></xmp:Thumbnails>"
        ),
    )
    metadata = save_and_load(photo, tmp_path / f"out{suffix}").metadata
    content = (tmp_path / f"out{suffix}").read_bytes()
    assert preview[-60:] not in content and text[-60:].encode() not in content
    assert prefix + bytes(len(preview)) + b"after" in metadata.exif
    assert b'Rating="5"' in metadata.xmp and not metadata.photoshop_resources


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_extended_xmp_survives_conversion_and_back(tmp_path, scene, suffix):
    value = "é" * 50_000
    extension = create_xmp(content=f"<xmp:Label>{value}</xmp:Label>")
    guid = hashlib.md5(extension).hexdigest().upper()
    header = b"http://ns.adobe.com/xmp/extension/\0" + guid.encode() + len(extension).to_bytes(4)
    segments = [(0xE1, header + start.to_bytes(4) + extension[start : start + 60000]) for start in (60000, 0)]
    photo = load_jpeg(tmp_path, scene, segments, xmp=create_xmp(f'xmp:Rating="5" note:HasExtendedXMP="{guid}"'))
    packet = save_and_load(save_and_load(photo, tmp_path / f"first{suffix}"), tmp_path / "second.jpg").metadata.xmp
    assert value.encode() in packet
    assert b'Rating="5"' in Image.open(tmp_path / "second.jpg").info["xmp"]
    assert (b"HasExtendedXMP" in (tmp_path / f"first{suffix}").read_bytes()) == (suffix == ".jpg")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_motion_photo_result_declares_no_video(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    assert save_photo(load_photo(FIXTURES / "motion.jpg"), path) == "dropped: embedded video"
    assert not any(name in path.read_bytes() for name in (b"MotionPhoto", b"Container:Directory"))
    assert has_embedded_video(FIXTURES / "motion.jpg") and not has_embedded_video(path)


def test_dropped_contents_are_reported_in_one_line(tmp_path, scene):
    attributes = 'xmlns:g="http://ns.google.com/photos/1.0/depthmap/" g:Data="AAAA" xmp:Rating="5" '
    attributes += 'xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/" hdrgm:Version="1.0"'
    packet = create_xmp(attributes)
    photo = load_jpeg(tmp_path, scene, [(0xE5, b"vendor data")], xmp=packet, trailer=encode_jpeg(scene, xmp=packet))
    assert save_photo(photo, tmp_path / "out.jpg") == "dropped: APP5 segment, HDR gain map, depth map"
    assert Image.open(tmp_path / "out.jpg").info["xmp"] == create_xmp('xmp:Rating="5"').replace(
        b'"></rdf:Description>', b'"/>'
    )


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    "area",
    [
        '<m:Area a:x="0.25" a:y="0.125" a:w="0.5" a:h="0.25"/>',
        '<m:Area rdf:parseType="Resource"><a:x>0.25</a:x><a:y>0.125</a:y><a:w>0.5</a:w><a:h>0.25</a:h></m:Area>',
    ],
    ids=["attributes", "elements"],
)
def test_face_region_covers_the_same_pixels_after_orientation(tmp_path, orientation, area):
    pixels, exif = np.zeros((32, 64), np.uint8), Image.Exif()
    pixels[:8, :32], exif[Tag.Orientation] = 255, orientation
    namespaces = 'xmlns:m="http://www.metadataworkinggroup.com/schemas/regions/" '
    namespaces += 'xmlns:a="http://ns.adobe.com/xmp/sType/Area#"'
    photo = load_jpeg(tmp_path, pixels, exif=exif, xmp=create_xmp(namespaces, f"<m:Regions>{area}</m:Regions>"))
    actual = {name: float(text) for name, text in re.findall(r'a:(\w)(?:="|>)([\d.]+)', photo.metadata.xmp.decode())}
    is_white = photo.pixels > 127
    for axis, (center, size) in enumerate(["xw", "yh"]):
        indices, length = np.flatnonzero(is_white.any(axis)), is_white.shape[1 - axis]
        assert (actual[center], actual[size]) == ((indices.mean() + 0.5) / length, len(indices) / length)


def test_png_text_is_kept_in_png(tmp_path):
    save_photo(load_photo(FIXTURES / "png_text.png"), tmp_path / "out.png")
    assert Image.open(tmp_path / "out.png").text == Image.open(FIXTURES / "png_text.png").text != {}


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".tif", ".heic"])
def test_png_text_becomes_xmp_in_other_formats(tmp_path, suffix):
    packet = save_and_load(load_photo(FIXTURES / "png_text.png"), tmp_path / f"out{suffix}").metadata.xmp
    assert b">a cup, 20 steps<" in packet and b"<dc:rights>" in packet


@pytest.mark.parametrize(
    ("name", "chunk", "transfer"),
    [
        ("png_linear_gamma.png", b"gAMA" + (100000).to_bytes(4), "linear"),
        ("png_hdr_cicp.png", b"cICP\x09\x10\0\1", "pq"),
    ],
)
@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("channels", [0, slice(3)], ids=["gray", "rgb"])
def test_png_color_description_survives_in_every_format(tmp_path, name, chunk, transfer, suffix, channels):
    photo = load_photo(FIXTURES / name)
    actual = save_and_load(Photo(photo.pixels[..., channels], photo.metadata), tmp_path / f"out{suffix}")
    assert photo.metadata.transfer == actual.metadata.transfer == transfer
    has_primaries = suffix != ".jxl" or actual.pixels.ndim == 3
    assert not has_primaries or get_cicp(actual.metadata) == get_cicp(photo.metadata)
    assert suffix != ".png" or chunk in (tmp_path / "out.png").read_bytes()


@pytest.mark.parametrize("suffix", SUFFIXES[:4])
@pytest.mark.parametrize(
    ("cicp", "color", "expected"),
    [((12, 13), (200, 100, 50), (215, 93, 31)), ((9, 16), (110, 110, 110), (130, 130, 130))],
)
def test_heic_nclx_becomes_an_icc_profile(tmp_path, scene, suffix, cicp, color, expected):
    options = {"color_primaries": cicp[0], "transfer_characteristics": cicp[1]}
    import_heif().encode("RGB", scene.shape[1::-1], scene.tobytes(), tmp_path / "in.heic", **options)
    assert get_cicp(save_and_load(load_photo(tmp_path / "in.heic"), tmp_path / f"out{suffix}").metadata) == cicp
    actual = convert_to_srgb(Image.open(tmp_path / f"out{suffix}").info["icc_profile"], color)
    assert actual == pytest.approx(expected, abs=2)


@pytest.mark.parametrize("suffix", SUFFIXES[1:])
def test_exif_adobe_rgb_becomes_an_icc_profile_outside_jpeg(tmp_path, suffix):
    photo = save_and_load(load_photo(FIXTURES / "adobe_rgb_camera.jpg"), tmp_path / f"out{suffix}", keep="color_only")
    assert convert_to_srgb(photo.metadata.icc_profile, (144, 255, 60)) == pytest.approx((0, 255, 0), abs=12)


@pytest.mark.parametrize(
    ("name", "expected"), [("linearrgb", "linear"), ("srgb", None), ("adobergb", None), ("rec2020", None)]
)
def test_transfer_is_detected_from_the_icc_profile(tmp_path, scene, name, expected):
    tifffile.imwrite(tmp_path / "in.tif", scene, iccprofile=imagecodecs.cms_profile(name))
    assert load_photo(tmp_path / "in.tif").metadata.transfer == expected


def test_pq_is_detected_from_a_profile_without_cicp(tmp_path, scene):
    profile = save_and_load(Photo(scene, Metadata(cicp=(9, 16))), tmp_path / "pq.tif").metadata.icc_profile
    photo = Photo(scene, Metadata(icc_profile=profile.replace(b"cicp", b"none")))
    assert save_and_load(photo, tmp_path / "out.tif").metadata.transfer == "pq"
