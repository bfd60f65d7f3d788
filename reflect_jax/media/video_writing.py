"""Encoding edited frames into a file that keeps the source video's audio, timing and tags."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reflect_jax.errors import FileError
from reflect_jax.media.formats import get_video_muxer, import_av
from reflect_jax.media.metadata import MetadataPolicy
from reflect_jax.media.video_frames import FrameFormat, Planes, get_planes
from reflect_jax.media.video_reading import FINGERPRINT_TAG, VideoReader
from reflect_jax.storage.atomic import atomic_write

if TYPE_CHECKING:
    import av

# The lookahead and the thread counts are bounded, because each buffered 4K frame takes about 50 MB in the encoder.
_ENCODER_OPTIONS = {
    "libx264": {"crf": "18", "preset": "fast", "rc-lookahead": "8", "threads": str(min(os.cpu_count() or 1, 6))},
    "libx265": {
        "crf": "20",
        "preset": "veryfast",
        "x265-params": "log-level=none:rc-lookahead=2:bframes=1:ref=1:frame-threads=1:open-gop=0",
    },
}
# These describe the source's container or encoding, and would be wrong for the result.
_STALE_TAGS = ("major_brand", "minor_version", "compatible_brands", "encoder", "duration", "bps", "number_of", "_stat")
_DATE_TAGS = ("creation_time", "com.apple.quicktime.creationdate")


@contextlib.contextmanager
def create_video(
    path: Path,
    source: VideoReader,
    frame_format: FrameFormat,
    *,
    fingerprint: str,
    keep: MetadataPolicy = "all",
    overwrite: bool = False,
) -> Iterator["VideoWriter"]:
    """Yields a writer. The file appears at `path` only if the block completes."""
    av, muxer = import_av(), get_video_muxer(path)
    options = {} if muxer == "matroska" else {"movflags": "use_metadata_tags"}
    with atomic_write(path, overwrite=overwrite) as file:
        try:
            with av.open(file, "w", format=muxer, container_options=options) as container:
                container.metadata.update(
                    _filter_tags(source.container.metadata, keep), **{FINGERPRINT_TAG: fingerprint}
                )
                writer = VideoWriter(path, container, source, frame_format, keep)
                yield writer
                writer.flush()
        except av.FFmpegError as error:
            raise FileError(path, f"cannot be written ({error.strerror})") from error


class VideoWriter:
    """Encodes frames as HEVC if the source is HEVC or has more than 8 bits, and otherwise as H.264."""

    def __init__(
        self, path: Path, container: Any, source: VideoReader, frame_format: FrameFormat, keep: MetadataPolicy
    ) -> None:
        self._container, self._format = container, frame_format
        self._stream = self._add_video_stream(source)
        self._stream.metadata.update(_filter_tags(source.stream.metadata, keep))
        self._durations: dict[int, int] = {}
        self._first_dts: int | None = None
        self._source_start = source.stream.start_time or 0
        self._source_duration = source.stream.duration if source.container.format.name.startswith("mov") else None
        self._copied_streams = {}
        self.dropped_tracks: list[str] = []
        """The kinds of the source's tracks that the file lacks."""
        for stream in source.container.streams:
            if stream.index == source.stream.index:
                continue
            is_copyable = stream.type in ("audio", "subtitle") and stream.codec_context is not None
            if is_copyable and (stream.type == "audio" or keep == "all"):
                try:
                    copy = container.add_stream_from_template(stream, opaque=True)
                except ValueError as error:
                    reason = f"cannot hold the source's {stream.name} {stream.type}; use the source's suffix, or .mkv"
                    raise FileError(path, reason) from error
                copy.metadata.update(_filter_tags(stream.metadata, keep))
                copy.disposition = stream.disposition
                self._copied_streams[stream.index] = copy
            else:
                self.dropped_tracks.append("metadata track" if stream.type == "data" else f"extra {stream.type} track")

    def write_frame(self, planes: Planes, source_frame: "av.VideoFrame") -> None:
        """Encodes `planes` with the timestamp and the duration of `source_frame`."""
        target = self._format
        frame = import_av().VideoFrame(target.width, target.height, target.pixel_format)
        for destination, plane in zip(get_planes(frame), planes, strict=True):
            destination[...] = plane
        self._set_color_tags(frame)
        frame.pts, frame.time_base = source_frame.pts, source_frame.time_base
        self._durations[frame.pts] = source_frame.duration
        self._mux_video_packets(self._stream.encode(frame))

    def copy_packet(self, packet: "av.Packet") -> None:
        """Copies an audio or subtitle packet of the source. Packets of dropped tracks are ignored."""
        if stream := self._copied_streams.get(packet.stream_index):
            # Muxing rescales a packet in place, and several writers may share one.
            copy = import_av().Packet(bytes(packet))
            for name in ("time_base", "pts", "dts", "duration", "is_keyframe"):
                setattr(copy, name, getattr(packet, name))
            for side_data in packet.iter_sidedata():
                copy.set_sidedata(side_data)
            copy.stream = stream
            self._container.mux(copy)

    def flush(self) -> None:
        """Writes the frames that the encoder still holds."""
        packets = self._stream.encode(None)
        if packets and self._source_duration:
            # MP4 stores the intervals between decoding times, which with B-frames and a variable rate are not the
            # frames' durations. The last durations are therefore derived from the duration of the source's track.
            first_dts = packets[0].dts if self._first_dts is None else self._first_dts
            remainder = max(self._source_duration - (packets[-1].dts - first_dts), 1)
            last_pts = max(self._durations)
            display_duration = self._source_start + self._source_duration - last_pts
            self._durations[last_pts] = display_duration if display_duration > 0 else remainder
            self._durations[packets[-1].pts] = remainder
        self._mux_video_packets(packets)

    def _add_video_stream(self, source: VideoReader) -> Any:
        target = self._format
        encoder = "libx265" if source.stream.name == "hevc" or target.bit_depth > 8 else "libx264"
        rate = source.stream.average_rate or source.stream.guessed_rate
        stream = self._container.add_stream(encoder, rate, options=_ENCODER_OPTIONS[encoder])
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = target.width, target.height, target.pixel_format
        context.time_base = stream.time_base = source.stream.time_base
        context.thread_type = "FRAME"
        self._set_color_tags(context)
        if encoder == "libx265" and self._container.format.name != "matroska":
            context.codec_tag = "hvc1"  # Apple's players reject the default tag, hev1.
        if target.sample_aspect_ratio != 1:
            context.sample_aspect_ratio = source.stream.sample_aspect_ratio
        if source.display_matrix and target.orientation == source.format.orientation:
            stream.set_display_matrix(source.display_matrix)
        return stream

    def _set_color_tags(self, target: Any) -> None:
        target.color_range, target.colorspace = self._format.color_range, self._format.matrix
        target.color_primaries, target.color_trc = self._format.primaries, self._format.transfer

    def _mux_video_packets(self, packets: list[Any]) -> None:
        for packet in packets:
            if self._first_dts is None:
                self._first_dts = packet.dts
            packet.duration = self._durations.pop(packet.pts, packet.duration)
            self._container.mux(packet)


def _filter_tags(tags: dict[str, str], keep: MetadataPolicy) -> dict[str, str]:
    """Any free-text tag can name a location, so the restrictive policies keep only known tags."""
    if keep == "all":
        return {
            key: value for key, value in tags.items() if not key.lower().startswith((*_STALE_TAGS, FINGERPRINT_TAG))
        }
    return {key: value for key, value in tags.items() if keep == "no_location" and key.lower() in _DATE_TAGS}
