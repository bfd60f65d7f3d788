"""Streaming the frames of a video file, with checks for damage and limits."""

import contextlib
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from reflect_jax.errors import FileError, attribute_errors_to
from reflect_jax.media.formats import import_av
from reflect_jax.media.metadata import SOFTWARE_NAME
from reflect_jax.media.video_frames import FULL_RANGE, FrameFormat

if TYPE_CHECKING:
    import av

MAX_FRAME_PIXELS = 8192 * 8192
MAX_DURATION_HOURS = 24
MIN_FRAME_SIZE = 16
FINGERPRINT_TAG = SOFTWARE_NAME.decode()
"""The container tag that marks a result. Its value is the source's fingerprint."""

# Excludes playlists and other formats that would make FFmpeg open further files or URLs.
_DEMUXERS = "mov,matroska,avi,mpegts,mpeg,asf"
# The streams may end this many seconds before the declared duration.
_DURATION_TOLERANCE = 0.5
# Each decoding thread holds frames, so the count bounds the memory on machines with many cores.
_DECODER_THREAD_COUNT = 2
# The EXIF orientation for the signs of the display matrix's linear part.
_ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
_TRUNCATED_REASON = "the video is truncated; copy it from its source again"


@contextlib.contextmanager
def open_video(path: Path, data: bytes | None = None) -> Iterator["VideoReader"]:
    """Opens the video at `path`, or the video `data` that is embedded in it. Raises `FileError` if it is unusable."""
    with _open_container(path, data) as container:
        yield VideoReader(path, container, path.stat().st_size if data is None else len(data))


def read_video_header(path: Path) -> tuple[dict[str, str], float]:
    """Returns the container's tags, with lowercase keys, and its duration in seconds. Decodes no frame."""
    with _open_container(path, None) as container:
        return {key.lower(): value for key, value in container.metadata.items()}, (container.duration or 0) / 1e6


class VideoReader:
    """The main video stream of an open file. All frames are planar YCbCr in `format`."""

    def __init__(self, path: Path, container: "av.container.InputContainer", byte_count: int) -> None:
        self.path, self.container = path, container
        stream: Any = container.streams.best("video")
        if stream is None or stream.disposition & import_av().stream.Disposition.attached_pic:
            raise FileError(path, "contains no video stream")
        if stream.codec_context is None:
            raise FileError(path, "its video codec is not supported; convert it to H.264 or HEVC")
        self.stream: av.VideoStream = stream
        self.start_time = float((stream.start_time or 0) * stream.time_base)
        self.duration = float(stream.duration * stream.time_base if stream.duration else 0) or (
            (container.duration or 0) / 1e6
        )
        self.frame_rate = float(stream.average_rate or stream.guessed_rate or 30)
        self.frame_count: int = stream.frames or round(self.duration * self.frame_rate)
        """An estimate, from the header."""
        self._check_header(byte_count)
        stream.codec_context.thread_type, stream.codec_context.thread_count = "AUTO", _DECODER_THREAD_COUNT
        self._items = self._demux()
        self._first_items = []
        for item in self._items:
            self._first_items.append(item)
            if isinstance(item, import_av().VideoFrame):
                self.display_matrix = _read_display_matrix(item)
                self.format = _describe_frame(item, self.display_matrix, float(stream.sample_aspect_ratio or 1))
                return
        raise FileError(path, "contains no frame that can be decoded")

    def iterate_items(self) -> Iterator["av.VideoFrame | av.Packet"]:
        """Yields the video's frames, interleaved with the undecoded packets of the other streams. Single use."""
        while self._first_items:
            yield self._convert_item(self._first_items.pop(0))
        yield from map(self._convert_item, self._items)

    def iterate_frames(self, start: float, end: float) -> Iterator[tuple[float, "av.VideoFrame"]]:
        """Yields each frame shown between `start` and `end`, with its time in seconds. Single use."""
        # Only MP4 and Matroska have an index that makes a seek land on a keyframe before its target.
        if start > 0 and self.container.format.name.startswith(("mov", "matroska")):
            with _translate_errors(self.path):
                self.container.seek(round((self.start_time + start) * 1e6))
            self._first_items, self._items = [], self._demux()
        previous = None
        for item in self.iterate_items():
            if isinstance(item, import_av().VideoFrame):
                time = item.time - self.start_time
                if time <= start:
                    previous = time, item
                    continue
                if previous:
                    yield previous
                    previous = None
                if time > end:
                    return
                yield time, item
        if previous:
            yield previous

    def _check_header(self, byte_count: int) -> None:
        width, height = self.stream.codec_context.width, self.stream.codec_context.height
        if width * height > MAX_FRAME_PIXELS:
            raise FileError(self.path, f"{width}x{height} is above the limit of {MAX_FRAME_PIXELS // 10**6} megapixels")
        if 0 < min(width, height) < MIN_FRAME_SIZE:
            raise FileError(self.path, f"{width}x{height} is below the minimum of {MIN_FRAME_SIZE} pixels per edge")
        if self.duration > MAX_DURATION_HOURS * 3600:
            raise FileError(self.path, f"{self.duration / 3600:.1f} hours is above the limit of {MAX_DURATION_HOURS}")
        entries = self.stream.index_entries
        if len(entries) and entries[-1].pos + entries[-1].size > byte_count:
            raise FileError(self.path, _TRUNCATED_REASON)

    def _demux(self) -> Iterator[Any]:
        end_time, next_pts = 0.0, 0
        time_base: Any = self.stream.time_base
        with _translate_errors(self.path):
            for packet in self.container.demux():
                if packet.pts is not None:
                    end_time = max(end_time, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream_index != self.stream.index:
                    if packet.size:
                        yield packet
                    continue
                frame: Any
                for frame in packet.decode():
                    if frame.is_corrupt or frame.decode_error_flags:
                        raise FileError(self.path, f"the video is damaged at {float(next_pts * time_base):.1f} s")
                    # AVI and MPEG program streams lack the timestamps of some frames.
                    timestamps = (frame.best_effort_timestamp, frame.pts, next_pts)
                    frame.pts, frame.time_base = next(pts for pts in timestamps if pts is not None), time_base
                    next_pts = frame.pts + (frame.duration or 1)
                    yield frame
        # Matroska has no index in its header, so its truncation shows only here.
        is_matroska = self.container.format.name.startswith("matroska")
        if is_matroska and end_time + _DURATION_TOLERANCE < (self.container.duration or 0) / 1e6:
            raise FileError(self.path, _TRUNCATED_REASON)

    def _convert_item(self, item: Any) -> Any:
        target = self.format
        if not isinstance(item, import_av().VideoFrame):
            return item
        if (item.width, item.height, item.format.name) == (target.width, target.height, target.pixel_format):
            return item
        return item.reformat(
            target.width,
            target.height,
            target.pixel_format,
            dst_colorspace="ITU709" if item.format.is_rgb else None,
            dst_color_range=target.color_range,
        )


@contextlib.contextmanager
def _open_container(path: Path, data: bytes | None) -> Iterator["av.container.InputContainer"]:
    with attribute_errors_to(path):
        av = import_av()
    # FFmpeg would parse a name with a colon as a URL, so it gets a file object.
    file: BinaryIO
    with path.open("rb") if data is None else io.BytesIO(data) as file:
        try:
            container = av.open(file, container_options={"format_whitelist": _DEMUXERS})
        except (av.FFmpegError, OSError) as error:
            raise FileError(path, "truncated, or not an MP4, MOV or other video that can be read") from error
        with container:
            yield container


@contextlib.contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except import_av().FFmpegError as error:
        raise FileError(path, f"the video is damaged or truncated ({error.strerror})") from error


def _read_display_matrix(frame: "av.VideoFrame") -> list[int] | None:
    side_data: Any = frame.side_data.get("DISPLAYMATRIX")
    return None if side_data is None else np.frombuffer(bytes(side_data), np.int32).tolist()


def _describe_frame(frame: "av.VideoFrame", display_matrix: list[int] | None, aspect_ratio: float) -> FrameFormat:
    """Selects the nearest planar YCbCr format that H.264 or HEVC can store."""
    name, source_depth = frame.format.name, frame.format.components[0].bits
    bit_depth = 8 if source_depth <= 8 else 10 if source_depth <= 10 else 12
    match = re.match(r"yuv[aj]?(420|422|444)p", name)
    subsampling = "444" if frame.width % 2 or frame.height % 2 else match[1] if match else "420"
    pixel_format = f"yuv{subsampling}p{'' if bit_depth == 8 else f'{bit_depth}le'}"
    is_full_range = name.startswith("yuvj")
    signs = tuple(round(display_matrix[index] / 65536) for index in (0, 1, 3, 4)) if display_matrix else ()
    return FrameFormat(
        frame.width,
        frame.height,
        name if name.replace("yuvj", "yuv") == pixel_format else pixel_format,
        bit_depth,
        color_range=1 if frame.format.is_rgb else FULL_RANGE if is_full_range else int(frame.color_range),
        matrix=1 if frame.format.is_rgb else int(frame.colorspace),
        primaries=int(frame.color_primaries),
        transfer=int(frame.color_trc),
        orientation=_ORIENTATIONS.get(signs, 1),  # type: ignore[arg-type]
        sample_aspect_ratio=aspect_ratio,
    )
