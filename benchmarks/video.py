"""Videos and clips: flicker, quality, speed, memory, and what ffprobe reads. See docs/video.md.

Usage: python benchmarks/video.py [flicker] [quality] [speed] [memory] [ffprobe]
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest import mock

import numpy as np
from timing import get_data_directory, print_table, run_command
from video_scenes import FRAME_RATE, read_frames, render_mixed_frames, write_video

import reflect_jax
from reflect_jax.imaging.metrics import psnr
from reflect_jax.imaging.resizing import resize
from reflect_jax.media.listing import list_photos
from reflect_jax.media.reading import load_photo
from reflect_jax.media.video_frames import get_planes
from reflect_jax.media.video_reading import open_video
from reflect_jax.media.video_writing import _ENCODER_OPTIONS, create_video
from reflect_jax.views import read_views

REAL_VIDEO_NAMES = ("huang13", "huang17", "huang59", "huang62", "kopf22")
MIXED_VIDEO_COUNT = 4
# Processing each frame alone is slow, so it is measured on this many frames of each video.
SINGLE_FRAME_COUNT = 6

type Row = Sequence[object]


def get_video_path(name: str) -> Path:
    return get_data_directory() / "clips" / "videos" / f"{name}.mp4"


def compute_mean_steps(sources: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> np.ndarray:
    """Returns the absolute change of the correction's mean between consecutive frames, in 8-bit gray levels."""
    return np.abs(np.diff([result.mean() - source.mean() for source, result in zip(sources, results, strict=True)]))


def measure_flicker(directory: Path) -> Iterator[Row]:
    yield "Video", "Each frame alone: 95th percentile", "Video: 95th percentile", "Video: maximum"
    all_steps = []
    for name in REAL_VIDEO_NAMES:
        reflect_jax.remove_video(get_video_path(name), directory / f"{name}.mp4")
        frames = read_frames(get_video_path(name))
        middle = frames[len(frames) // 2 :][:SINGLE_FRAME_COUNT]
        single_steps = compute_mean_steps(middle, [reflect_jax.remove(frame).transmission for frame in middle])
        steps = compute_mean_steps(frames, read_frames(directory / f"{name}.mp4"))
        all_steps.append((single_steps, steps))
        yield name, *format_steps(single_steps, steps)
    yield "All", *format_steps(*map(np.concatenate, zip(*all_steps, strict=True)))


def format_steps(single_steps: np.ndarray, steps: np.ndarray) -> list[str]:
    return [f"{value:.2f}" for value in (np.percentile(single_steps, 95), np.percentile(steps, 95), steps.max())]


def compute_lossless_results(source: Path) -> Sequence[np.ndarray]:
    """Returns the frames of the video result, without the loss of its encoding."""
    with mock.patch.dict(_ENCODER_OPTIONS["libx264"], crf="0", preset="ultrafast"):
        reflect_jax.remove_video(source, source.with_stem("lossless"), overwrite=True)
    return read_frames(source.with_stem("lossless"))


def measure_quality(directory: Path) -> Iterator[Row]:
    """PSNR on two-second mixes. Frames processed alone are not encoded again, so they compare with "lossless"."""
    yield "Mix", "Input", "Each frame alone", "Video, lossless", "Video", "Photo, one view", "Photo, from the clip"
    photos, scores = list_photos(get_data_directory() / "clean"), []
    for seed in range(MIXED_VIDEO_COUNT):
        transmission, reflection = (load_photo(path).pixels for path in photos[2 * seed : 2 * seed + 2])
        blended, targets = zip(
            *render_mixed_frames(transmission, reflection, (360, 640), 2 * FRAME_RATE, seed), strict=True
        )
        source, output = write_video(directory / f"mix{seed}.mp4", blended), directory / f"mix{seed}_clean.mp4"
        reflect_jax.remove_video(source, output)
        frames, results = read_frames(source), read_frames(output)
        indices = np.linspace(2, len(frames) - 3, SINGLE_FRAME_COUNT).astype(int)
        singles = {index: reflect_jax.remove(frames[index]).transmission for index in indices}
        row = [
            float(np.mean([psnr(images[i], targets[i]) for i in indices]))
            for images in (frames, singles, compute_lossless_results(source), results)
        ]
        photo, views = read_views(source, None)
        target = targets[np.argmax([psnr(photo.pixels, frame) for frame in frames])]
        row += [psnr(reflect_jax.remove(photo, second).transmission, target) for second in (None, list(views))]
        scores.append(row)
        yield seed, *(f"{score:.2f}" for score in row)
    yield "Mean", *(f"{score:.2f}" for score in np.mean(scores, axis=0))


def write_resized_video(path: Path, shape: tuple[int, int], frame_count: int) -> Path:
    """Writes a real video at (height, width) `shape`, played forward and backward up to `frame_count` frames."""
    frames = read_frames(get_video_path("huang13"))
    looped = itertools.islice(itertools.cycle([*frames, *frames[-2:0:-1]]), frame_count)
    return write_video(path, (resize(frame, shape) for frame in looped), crf=18)


def transcode_video(source: Path, output: Path) -> None:
    """Decodes and encodes with the product's settings, and changes no pixel."""
    with (
        open_video(source) as video,
        create_video(output, video, video.format, fingerprint="", overwrite=True) as writer,
    ):
        for _, frame in video.iterate_frames(0, np.inf):
            writer.write_frame(get_planes(frame), frame)


def measure_speed(directory: Path) -> Iterator[Row]:
    yield "1080p H.264, 41 frames", "Seconds", "CPU seconds"
    source, output = write_resized_video(directory / "1080p.mp4", (1080, 1920), 41), directory / "output.mp4"
    reflect_jax.remove(read_frames(source)[0])  # Compiles the network.
    calls = {
        "Decode and encode": lambda: transcode_video(source, output),
        "Remove reflections": lambda: reflect_jax.remove_video(source, output, overwrite=True),
    }
    seconds = np.zeros((2, 2))
    for _, (index, call) in itertools.product(range(2), enumerate(calls.values())):
        start = np.array([time.perf_counter(), time.process_time()])
        call()
        seconds[index] += (np.array([time.perf_counter(), time.process_time()]) - start) / 2
    for name, values in zip([*calls, "Ratio"], [*seconds, seconds[1] / seconds[0]], strict=True):
        yield name, *(f"{value:.2f}" for value in values)


def run_ffmpeg(*arguments: object) -> None:
    subprocess.run(["ffmpeg", "-v", "error", *map(str, arguments)], check=True)


def convert_to_phone_video(source: Path, output: Path, video_filter: str) -> Path:
    """Writes 10-bit HLG HEVC with audio and a rotation."""
    encoder = "-c:v libx265 -preset ultrafast -x265-params log-level=none -pix_fmt yuv420p10le -vsync passthrough"
    colors = "-color_trc arib-std-b67 -color_primaries bt2020 -colorspace bt2020nc -enc_time_base 1/600"
    unrotated = output.with_stem("unrotated")
    run_ffmpeg(
        "-y",
        "-i",
        source,
        "-f",
        "lavfi",
        "-i",
        "sine=d=0.8",
        "-vf",
        video_filter,
        *f"{encoder} {colors}".split(),
        unrotated,
    )
    run_ffmpeg("-i", unrotated, "-c", "copy", "-metadata:s:v", "rotate=90", output)
    return output


def measure_memory(directory: Path) -> Iterator[Row]:
    yield "Video", "Peak RSS, GiB"
    cache = Path(os.environ.get("JAX_COMPILATION_CACHE_DIR", directory))
    sources = {
        "360p H.264, 24 frames": write_resized_video(directory / "short.mp4", (360, 640), 24),
        "360p H.264, 240 frames": write_resized_video(directory / "long.mp4", (360, 640), 240),
        "4K H.264, 24 frames": write_resized_video(directory / "4k.mp4", (2160, 3840), 24),
        "4K HEVC 10-bit HLG, 24 frames": convert_to_phone_video(
            directory / "short.mp4", directory / "4k.mov", "scale=3840:2160"
        ),
    }
    for name, source in sources.items():
        yield name, f"{run_command('remove', source, cache=cache)[1]:.2f}"


def probe_video(path: Path) -> list[object]:
    """Returns the video stream's duration, frame count and rotation, and a description of the audio."""
    command = ["ffprobe", "-v", "error", "-count_packets", "-show_streams", "-of", "json", str(path)]
    streams = {stream["codec_type"]: stream for stream in json.loads(subprocess.check_output(command))["streams"]}
    video, audio = streams["video"], streams["audio"]
    rotation = next(data["rotation"] for data in video["side_data_list"] if "rotation" in data)
    audio_description = f"{audio['codec_name']}, {audio['sample_rate']} Hz, {audio['duration']} s"
    return [video["duration"], video["nb_read_packets"], rotation, audio_description]


def compare_with_ffprobe(directory: Path) -> Iterator[Row]:
    yield "File", "Duration", "Frames", "Rotation", "Audio"
    sources = {
        "iPhone Live Photo clip": next((get_data_directory() / "camera").glob("*.mov")),
        "HLG, variable rate": convert_to_phone_video(
            get_video_path("huang13"), directory / "hlg.mov", "scale=640:360,setpts=(N+N*N/99)/30/TB"
        ),
    }
    for name, source in sources.items():
        reflect_jax.remove_video(source, directory / "probed.mov", overwrite=True)
        yield name, *probe_video(source)
        yield "Its result", *probe_video(directory / "probed.mov")


def main() -> None:
    sections = {
        "flicker": measure_flicker,
        "quality": measure_quality,
        "speed": measure_speed,
        "memory": measure_memory,
        "ffprobe": compare_with_ffprobe,
    }
    warnings.simplefilter("ignore", UserWarning)
    for name in sys.argv[1:] or sections:
        with tempfile.TemporaryDirectory() as directory:
            rows = sections[name](Path(directory))
            print_table(next(rows), rows)
        print()


if __name__ == "__main__":
    main()
