"""Clips, Live Photos and videos, with a cheap method in place of the network."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import reflect_jax
from reflect_jax import samples, video_removal
from reflect_jax.errors import FileError, SkippedViewWarning
from reflect_jax.imaging.correction import Correction
from reflect_jax.imaging.metrics import psnr
from reflect_jax.media import video_reading
from reflect_jax.media.blocks.boxes import pack_box
from reflect_jax.media.live_photos import extract_embedded_clip, find_paired_clip
from reflect_jax.media.reading import load_photo
from reflect_jax.views import read_views

av = pytest.importorskip("av")
from video_scenes import read_frames, render_mixed_frames, write_video  # noqa: E402

LAYERS = [load_photo(samples.PAIRS / "transmission" / name).pixels for name in ("coffee.jpg", "astronaut.jpg")]
requires_ffmpeg = pytest.mark.skipif(not shutil.which("ffprobe"), reason="ffmpeg and ffprobe are not installed")


class DimmingMethod:
    view_counts, inference_pixel_count, size_multiple = range(1, 6), 160 * 96, 16

    def predict_correction(self, blended, auxiliary_views):
        return Correction(np.full_like(blended, -0.25), np.zeros_like(blended))


@pytest.fixture(autouse=True)
def dimming_method(monkeypatch):
    for module in ("cli.remove", "removal", "video_removal"):
        monkeypatch.setattr(f"reflect_jax.{module}.load_method", lambda *_: DimmingMethod())


@pytest.fixture(scope="module")
def frames():
    return [blended for blended, _ in render_mixed_frames(*LAYERS, (96, 160), 48, seed=0)][::3]


@pytest.fixture
def clip(tmp_path, frames):
    return write_video(tmp_path / "clip.mp4", frames)


def run_ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-v", "error", *map(str, arguments)], check=True)


def probe_video(path):
    fields = "codec_name,width,height,pix_fmt,color_range,color_space,color_transfer,color_primaries,duration"
    entries = f"format=duration:format_tags=creation_time,location:stream={fields},sample_rate,nb_read_frames"
    command = ["ffprobe", "-v", "error", "-count_frames", "-of", "json", "-show_entries"]
    return json.loads(subprocess.check_output([*command, f"{entries}:stream_side_data=rotation", path]))


def read_timestamps_and_audio(path):
    with av.open(path) as container:
        packets = [packet for packet in container.demux() if packet.size]
        times = sorted((packet.stream.type, round(float(packet.pts * packet.time_base), 5)) for packet in packets)
        return times, [bytes(packet) for packet in packets if packet.stream.type == "audio"]


HLG_OPTIONS = "-pix_fmt yuv420p10le -color_trc arib-std-b67 -color_primaries bt2020 -colorspace bt2020nc"
HEVC_OPTIONS = "-c:v libx265 -x265-params log-level=none"
VARIABLE_RATE_OPTIONS = "-vf setpts=(N+N*N/20)/30/TB -vsync passthrough -enc_time_base 1/600"


@requires_ffmpeg
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", f"-c:v libx264 {VARIABLE_RATE_OPTIONS}"),
        ("a.mov", f"{HEVC_OPTIONS} {HLG_OPTIONS}"),
        ("a.MOV", f"{HEVC_OPTIONS} -pix_fmt yuvj420p -c:a pcm_s16le {VARIABLE_RATE_OPTIONS}"),
    ],
)
def test_video_result_keeps_timing_audio_rotation_and_tags(cli, clip, name, options):
    run_ffmpeg("-i", clip, "-f", "lavfi", "-i", "sine=d=0.4", *options.split(), f"encoded_{name}")
    tags = "-metadata creation_time=2024-05-06T07:08:09Z -metadata location=+48.8577+002.2950/ -metadata:s:v rotate=90"
    run_ffmpeg("-i", f"encoded_{name}", "-c", "copy", *tags.split(), name)
    assert cli("remove", name, "--compare").exit_code == 0
    result, comparison = (Path(name).with_stem(stem) for stem in ("a_clean", "a_clean_compare"))
    actual, expected = probe_video(result), probe_video(name)
    # FFmpeg versions differ in how they round the container's duration.
    assert float(actual["format"].pop("duration")) == pytest.approx(float(expected["format"].pop("duration")), abs=4e-3)
    assert actual == expected
    assert read_timestamps_and_audio(result) == read_timestamps_and_audio(name)
    assert 0.6 < np.mean(read_frames(result)) / np.mean(read_frames(name)) < 0.85
    assert b"48.85" not in comparison.read_bytes()
    run_ffmpeg("-i", name, "-frames:v", 1, "-pix_fmt", "rgb24", "upright.png")
    assert psnr(np.hsplit(read_frames(comparison)[0], 2)[0], load_photo("upright.png").pixels) > 26


@requires_ffmpeg
@pytest.mark.parametrize(
    ("name", "options", "expected_name"),
    [
        ("a.avi", "-c:v mjpeg -vf scale=159:95", "a_clean.mkv"),
        ("a.mts", "-c:v libx264", "a_clean.mp4"),
        ("a.mov", "-c:v png", "a_clean.mov"),
    ],
)
def test_other_codecs_keep_frames_and_colors(cli, clip, name, options, expected_name):
    run_ffmpeg("-i", clip, *options.split(), name)
    assert cli("remove", name, "--strength", 0).exit_code == 0
    assert psnr(np.vstack(read_frames(expected_name)), np.vstack(read_frames(name))) > 29
    assert cli("remove", name, "-o", "photo.png").exit_code == 0


@requires_ffmpeg
def test_rotated_clip_takes_upright_mask_and_gives_upright_photo(cli, clip):
    tags = "-metadata:s:v rotate=90 -metadata creation_time=2024-05-06T07:08:09Z"
    run_ffmpeg("-i", clip, "-c", "copy", *tags.split(), "a.mp4")
    mask = np.zeros((160, 96), np.uint8)
    mask[:80] = 255
    reflect_jax.remove_video("a.mp4", "b.mp4", 2, mask=mask)
    for name in "ab":
        run_ffmpeg("-i", f"{name}.mp4", "-frames:v", 1, f"{name}.png")
    before, after = (load_photo(f"{name}.png").pixels for name in "ab")
    assert after[:80].mean() / before[:80].mean() == pytest.approx(0.5, abs=0.03)
    assert after[80:].mean() == pytest.approx(before[80:].mean(), abs=1)
    assert cli("remove", "a.mp4", "--time", 0, "--strength", 0).exit_code == 0
    assert psnr(load_photo("a_clean.jpg").pixels, before) > 30
    date = Image.open("a_clean.jpg").getexif().get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
    assert date == "2024:05:06 07:08:09"


@pytest.mark.parametrize("index", [0, 7, 15])
def test_time_selects_frame(clip, frames, index):
    result = reflect_jax.remove(clip, time=index / 30)
    assert np.argmax([psnr(result.photo.pixels, frame) for frame in frames]) == index and result.views > 2


def test_clip_without_parallax_gives_one_view_result_with_warning(tmp_path, frames):
    with pytest.warns(SkippedViewWarning, match="no useful parallax"):
        assert reflect_jax.remove(write_video(tmp_path / "tripod.mp4", [frames[0]] * 5)).views == 1


def test_clip_supplies_views_to_still_with_other_crop_and_tone(tmp_path, clip, frames):
    still = Image.fromarray((255 * (frames[8][6:-6, 10:-10] / 255) ** 0.8).astype(np.uint8)).resize((420, 252))
    for name in ("clip.jpg", "alone.jpg"):
        still.save(tmp_path / name)
    trailer = b"MotionPhoto_Data" + clip.read_bytes() + b"SEFH\x6b\0\0\0SEFT"
    (tmp_path / "motion.jpg").write_bytes((tmp_path / "alone.jpg").read_bytes() + trailer)
    assert reflect_jax.remove(tmp_path / "alone.jpg").views == 1
    for name, second in (("clip.jpg", None), ("motion.jpg", None), ("alone.jpg", clip)):
        result = reflect_jax.remove(tmp_path / name, second)
        assert result.views > 2 and result.transmission.shape == (252, 420, 3)
    assert extract_embedded_clip(pack_box(b"mpvd", clip.read_bytes())) == clip.read_bytes()


@pytest.mark.parametrize("name", ["EC19EA1A-FC91-449C-8925-B13D863E2EDB.heic", "pixel-8a.jpg", "photo-sg22-ultra.heic"])
def test_camera_clips_decode(data, name):
    path = data / "camera" / name
    embedded_clip = extract_embedded_clip(path.read_bytes())
    with video_reading.open_video(path if embedded_clip else find_paired_clip(path), embedded_clip) as video:
        assert 1 < video.duration < 4 and min(video.format.display_shape) >= 720


def test_directory_counts_live_photo_once_and_skips_earlier_results(cli, clip, frames):
    Path("in").mkdir()
    Image.fromarray(frames[8]).save("in/IMG_1.JPG")
    for name in ("IMG_1.MOV", "other.mp4"):
        shutil.copy(clip, Path("in", name))
    assert "2 processed, 0 unchanged, 0 skipped, 0 failed" in cli("remove", "in").stderr
    assert {path.name for path in Path("in").glob("*clean*")} == {"IMG_1_clean.JPG", "other_clean.mp4"}
    assert "0 processed, 0 unchanged, 4 skipped, 0 failed" in cli("remove", "in").stderr


@requires_ffmpeg
@pytest.mark.parametrize("name", ["a.mp4", "faststart.mp4", "a.mkv", "text.mov", "audio.mp4"])
@pytest.mark.parametrize("output", ["out.mp4", "out.jpg"])
def test_unreadable_video_gives_one_line_and_no_file(cli, tmp_path, frames, name, output):
    source = write_video(tmp_path / "source.mp4", frames * 4)
    options = {"faststart.mp4": "-c copy -movflags faststart", "audio.mp4": "-f lavfi -i sine=d=1 -map 1"}
    run_ffmpeg("-i", source, *options.get(name, "-c copy").split(), name)
    data = Path(name).read_bytes()
    Path(name).write_bytes({"text.mov": b"text", "audio.mp4": data}.get(name, data[: len(data) // 2]))
    run = cli("remove", name, "-o", output)
    error_line, _ = run.stderr.splitlines()
    assert run.exit_code == 1 and error_line.startswith(f"error: {name}: ")
    assert {path.name for path in tmp_path.iterdir()} == {"source.mp4", name}


def test_existing_video_is_replaced_only_with_overwrite(cli, clip):
    assert cli("remove", clip, "--strength", 0).exit_code == 0
    assert "--overwrite" in cli("remove", clip).stderr
    assert cli("remove", clip, "--overwrite").exit_code == 0
    assert np.mean(read_frames("clip_clean.mp4")) < 0.8 * np.mean(read_frames(clip))


def test_interrupt_keeps_existing_output(tmp_path, clip):
    def interrupt(completed, total):
        if completed == total - 1:
            raise KeyboardInterrupt

    (tmp_path / "out.mp4").write_bytes(b"earlier")
    with pytest.raises(KeyboardInterrupt):
        reflect_jax.remove_video(clip, tmp_path / "out.mp4", overwrite=True, on_progress=interrupt)
    assert (tmp_path / "out.mp4").read_bytes() == b"earlier" and len(list(tmp_path.iterdir())) == 2


def test_reflection_video_is_the_difference(tmp_path, clip):
    video_removal.write_video_layers(DimmingMethod(), clip, {"reflection": tmp_path / "out.mp4"})
    assert np.mean(read_frames(tmp_path / "out.mp4")) == pytest.approx(np.mean(read_frames(clip)) / 4, abs=1.5)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--time", 9], "between 0 and"),
        (["--time", 0, "-o", "a.mp4"], "needs a photo"),
        (["--swap-layers"], "needs a photo"),
        (["-o", "a.avi"], "must end in .mp4"),
    ],
)
def test_invalid_options_are_rejected(cli, clip, arguments, expected):
    run = cli("remove", clip, *arguments)
    assert run.exit_code and expected in run.stderr


@pytest.mark.parametrize("limit", ["MAX_FRAME_PIXELS", "MAX_DURATION_HOURS"])
def test_video_above_limit_is_rejected(clip, monkeypatch, limit):
    monkeypatch.setattr(video_reading, limit, 0)
    with pytest.raises(FileError, match="above the limit"):
        read_views(clip, None)


def test_missing_extra_is_named(cli, clip, frames, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    Image.fromarray(frames[0]).save("clip.jpg")
    video_run, photo_run = cli("remove", "clip.mp4"), cli("remove", "clip.jpg")
    assert (video_run.exit_code, photo_run.exit_code) == (1, 0)
    assert "`video` extra" in video_run.stderr and "`video` extra" in photo_run.stderr
