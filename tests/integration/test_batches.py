"""`reflect-jax remove`: output paths, reruns, reports and signals."""

import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import reflect_jax
from reflect_jax import samples
from reflect_jax.errors import DroppedMetadataWarning, FileError

MOTION_PHOTO = Path(__file__).parents[1] / "fixtures" / "failing" / "motion.jpg"


@pytest.fixture
def create_photos(tmp_path, scene):
    """Writes a photo with a reflection for each name. No two have the same bytes."""

    def create(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            exif = Image.Exif()
            exif[ExifTags.Base.Make] = ascii(name)
            exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitudeRef: "N", ExifTags.GPS.GPSLatitude: (48, 51, 30)}
            Image.fromarray(scene).save(tmp_path / name, "PNG" if name.endswith("png") else "JPEG", exif=exif)

    return create


def list_files(directory="."):
    return sorted(path.relative_to(directory).as_posix() for path in Path(directory).rglob("*") if path.is_file())


def assert_counts(run, *, processed=0, unchanged=0, skipped=0, failed=0):
    expected = f"{processed} processed, {unchanged} unchanged, {skipped} skipped, {failed} failed"
    assert (run.stderr.splitlines()[-1], run.exit_code) == (expected, int(failed > 0)), run.stderr


def test_layers_are_written_next_to_source(cli, create_photos, scene):
    create_photos("shop.JPG")
    assert_counts(cli("remove", "shop.JPG", "--reflection", "--compare"), processed=1)
    assert list_files() == ["shop.JPG", "shop_clean.JPG", "shop_clean_compare.JPG", "shop_clean_reflection.JPG"]
    assert Image.open("shop_clean_compare.JPG").width == 2 * scene.shape[1]


def test_rerun_processes_only_new_photos(cli, create_photos):
    create_photos("in/a.jpg", "in/kitchen_clean.png", "in/._a.jpg", "in/nested/c.jpg")
    assert_counts(cli("remove", "in", "--compare"), processed=2)
    initial_files = list_files()
    assert "in/kitchen_clean_clean.png" in initial_files
    Path("in/a_clean_compare.jpg").rename("in/renamed.jpg")
    create_photos("in/b.jpg")
    run = cli("remove", "in")
    assert_counts(run, processed=1, skipped=6)
    assert "skipped: in/a.jpg and 1 more: already processed" in run.stderr
    assert set(list_files()) - set(initial_files) == {"in/b.jpg", "in/b_clean.jpg", "in/renamed.jpg"}


def test_rerun_writes_only_missing_layers(cli, create_photos):
    create_photos("in/a.jpg")
    cli("remove", "in", "-o", "out")
    assert "in/a.jpg -> out/a_clean_compare.jpg\n" in cli("remove", "in", "-o", "out", "--compare").stderr


@pytest.mark.parametrize("options", [[], ["--strip-metadata"]])
def test_result_of_other_source_does_not_count_as_done(cli, create_photos, options):
    create_photos("day1/IMG_1.jpg", "day2/IMG_1.jpg")
    assert_counts(cli("remove", "day1", "-o", "out", *options), processed=1)
    expected = Path("out/IMG_1_clean.jpg").read_bytes()
    for argument in ("day2", "day2/IMG_1.jpg"):
        run = cli("remove", argument, "-o", "out")
        assert_counts(run, failed=1)
        assert "out/IMG_1_clean.jpg is the result of a different" in run.stderr and "--overwrite" not in run.stderr
    Path("day1").rename("moved")
    assert_counts(cli("remove", "day2", "moved", "-o", "out"), skipped=1, failed=1)
    assert Path("out/IMG_1_clean.jpg").read_bytes() == expected


def test_result_without_fingerprint_does_not_count_as_done(cli, create_photos, scene):
    create_photos("in/a.jpg")
    reflect_jax.remove(scene).save("out/a_clean.jpg")
    run = cli("remove", "in", "-o", "out")
    assert_counts(run, failed=1)
    assert "unrecorded source" in run.stderr


def test_directory_of_results_is_reported_as_skipped(cli, create_photos):
    create_photos("a.jpg")
    cli("remove", "a.jpg", "-o", "out")
    run = cli("remove", "out")
    assert_counts(run, skipped=1)
    assert "out/a_clean.jpg: an output of reflect-jax" in run.stderr
    assert_counts(cli("remove", "out", "out/a_clean.jpg", "--method", "rmnet"), processed=1)


def test_subdirectories_are_mirrored(cli, create_photos):
    create_photos("in/a.jpg", "in/nested/a.jpg")
    assert_counts(cli("remove", "in", "in/a.jpg", "-r", "-o", "out"), processed=2)
    assert list_files("out") == ["a_clean.jpg", "nested/a_clean.jpg"]


def test_overwrite_is_required_and_preserves_mode(cli, create_photos):
    create_photos("a.jpg")
    output = Path("a_clean.jpg")
    output.write_text("existing")
    output.chmod(0o600)
    run = cli("remove", "a.jpg")
    assert_counts(run, failed=1)
    assert "--overwrite" in run.stderr and output.read_text() == "existing"
    assert_counts(cli("remove", "a.jpg", "--overwrite"), processed=1)
    assert Image.open(output).format == "JPEG" and stat.S_IMODE(output.stat().st_mode) == 0o600


def test_overwrite_does_not_allow_collisions_within_batch(cli, create_photos):
    create_photos("x/a.jpg", "y/A.jpg", "x/a_clean.jpg")
    expected = Path("x/a_clean.jpg").read_bytes()
    run = cli("remove", "x/a.jpg", "y/A.jpg", "-o", "out", "--overwrite")
    assert_counts(run, processed=1, failed=1)
    assert "error: y/A.jpg" in run.stderr and list_files("out") == ["a_clean.jpg"]
    assert_counts(cli("remove", "x", "--overwrite"), processed=1, failed=1)
    assert Path("x/a_clean.jpg").read_bytes() == expected


def test_overwrite_rejects_motion_photo(cli):
    shutil.copyfile(MOTION_PHOTO, "a.jpg")
    run = cli("remove", "a.jpg", "-o", "a.jpg", "--overwrite")
    assert_counts(run, failed=1)
    assert "embedded video" in run.stderr
    with pytest.raises(FileError, match="embedded video"):
        reflect_jax.remove("a.jpg").save("a.jpg", overwrite=True)
    assert Path("a.jpg").read_bytes() == MOTION_PHOTO.read_bytes()


def test_dropped_metadata_is_reported_once(cli):
    run = cli("remove", MOTION_PHOTO, "-o", "out", "--reflection", "--compare")
    assert run.exit_code == 0 and run.stderr.count("embedded video") == 1
    with pytest.warns(DroppedMetadataWarning, match="embedded video"):
        reflect_jax.remove(MOTION_PHOTO).save("api.jpg")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], [(True, True), (True, False), (True, False)]),
        (["--strip-metadata"], [(False, False)] * 3),
    ],
)
def test_location_is_kept_only_in_unstripped_transmission(cli, create_photos, options, expected):
    create_photos("a.jpg")
    assert_counts(cli("remove", "a.jpg", "-o", "out", "--reflection", "--compare", *options), processed=1)
    blocks = [Image.open(f"out/a_clean{suffix}.jpg").getexif() for suffix in ("", "_reflection", "_compare")]
    assert [(ExifTags.Base.Make in exif, bool(exif.get_ifd(ExifTags.IFD.GPSInfo))) for exif in blocks] == expected


def test_photo_without_reflection_is_reported_as_unchanged(cli):
    pixels = np.asarray(Image.open(samples.PHOTOS / "chelsea.jpg"))
    Image.fromarray(pixels).save("a.png")
    run = cli("remove", "a.png")
    assert_counts(run, unchanged=1)
    assert "no reflection found" in run.stderr
    np.testing.assert_array_equal(Image.open("a_clean.png"), pixels)


def test_unsupported_files_in_directory_are_reported_as_skipped(cli, create_photos):
    create_photos("in/a.jpg")
    for name in ("a.xmp", "a.GIF", "b.gif", "web.bmp"):
        Path("in", name).write_bytes(b"placeholder")
    run = cli("remove", "in")
    assert_counts(run, processed=1, skipped=3)
    for expected in ("in/a.GIF and 1 more: GIF", "in/web.bmp: BMP"):
        assert f"skipped: {expected}" in run.stderr


@pytest.mark.parametrize("name", ["x.gif", "x.aae", "x.jpg.txt"])
def test_unreadable_file_does_not_reserve_output(cli, create_photos, name):
    create_photos("x.jpg")
    Path(name).write_bytes(b"placeholder")
    assert_counts(cli("remove", name, "x.jpg"), processed=1, failed=1)
    assert Image.open("x_clean.jpg").format == "JPEG"


def test_invalid_files_are_reported_once_and_batch_continues(cli, create_photos):
    unusual_name = os.fsdecode(b"[red] :smile: \xff\x1b\n\xc3\xa9.jpg") if sys.platform == "linux" else "[red] é.jpg"
    create_photos(unusual_name, "truncated.jpg", "9.41\u202fAM.png")
    Path("truncated.jpg").write_bytes(Path("truncated.jpg").read_bytes()[:1500])
    Path("empty.png").touch()
    Path("text.webp").write_text("not an image")
    run = cli("remove", ".", "missing.jpg")
    assert_counts(run, processed=2, failed=4)
    assert len(run.stderr.splitlines()) == 7 and "\x1b" not in run.stderr
    for name in ("truncated.jpg", "empty.png", "text.webp", "missing.jpg", "9.41\u202fAM.png"):
        assert run.stderr.count(name) == 1, run.stderr
    assert Path(unusual_name.replace(".jpg", "_clean.jpg")).exists()


def test_skipped_second_view_is_reported(cli, create_photos):
    create_photos("a.jpg")
    run = cli("remove", "a.jpg", "--second", "a.jpg")
    assert_counts(run, processed=1)
    assert "note: a.jpg: the second view has no parallax" in run.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot handle SIGTERM")
def test_sigterm_during_write_leaves_only_complete_files(create_photos, tmp_path):
    create_photos(*(f"in/{index}.jpg" for index in range(20)))
    script = """
import os, signal, threading, time
from reflect_jax.cli.commands import app
first_write = threading.Lock()
def send_sigterm_once(descriptor):
    if first_write.acquire(blocking=False):
        os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(0.2)
os.fsync = send_sigterm_once
app(["remove", "in", "-o", "out"])
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert process.returncode == 128 + signal.SIGTERM, process.stderr
    names = list_files(tmp_path / "out")
    assert 0 < len(names) < 20 and all(name.endswith("_clean.jpg") for name in names)
    assert process.stderr.splitlines()[-1].startswith(f"{len(names)} processed")
    for name in names:
        Image.open(tmp_path / "out" / name).load()
