"""Reading and aligning a photo's auxiliary views, and skipping the unusable ones."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

import numpy as np

from reflect_jax.errors import FileError
from reflect_jax.imaging.alignment import NO_PARALLAX_REASON
from reflect_jax.imaging.pixels import convert_dtype
from reflect_jax.imaging.resizing import resize_to_float_rgb
from reflect_jax.imaging.view_selection import select_views
from reflect_jax.media.formats import RAW_SUFFIXES, is_video
from reflect_jax.media.listing import list_photos
from reflect_jax.media.photo import Photo
from reflect_jax.media.reading import Source, is_result, load_photo
from reflect_jax.media.stereo import load_views
from reflect_jax.methods.interface import MAX_VIEWS, View, validate_view
from reflect_jax.video.clips import ClipViews, read_clip, read_clip_views, read_live_photo_views

MAX_CANDIDATE_VIEWS = 16
"""Of a longer burst, only this many evenly spaced frames are read."""
_NO_SECOND_VIEW = "there is no second view (give --second, --side-by-side, a stereo MPO or a spatial HEIC)"


def read_views(
    photo: Source, second: Source | Sequence[Source] | None, *, side_by_side: bool = False, time: float | None = None
) -> tuple[Photo, Sequence[Photo]]:
    """Returns the reference view and the auxiliary views. `second` overrides the views in the photo's file or clip.

    If `photo` is a video, the reference view is its frame at `time` seconds, or by default a sharp one.
    """
    if second is None:
        second = []
    is_single = isinstance(second, str | bytes | bytearray) or not isinstance(second, Sequence)
    sources = cast(Sequence[Source], [second] if is_single else second)
    if clip := _get_video_path(photo):
        if side_by_side:
            raise FileError(clip, "side-by-side videos are not supported")
        reference_view, clip_views = read_clip(clip, time)
        return read_views(reference_view, sources) if sources else (reference_view, clip_views)
    if time is not None:
        raise ValueError("a time selects a frame of a video, but this is a photo")
    if not sources:
        reference_view, embedded_view = load_views(photo, side_by_side=side_by_side)
        if embedded_view is None and isinstance(photo, str | os.PathLike):
            return reference_view, read_live_photo_views(reference_view, Path(photo))
        return reference_view, [] if embedded_view is None else [embedded_view]
    if side_by_side:
        raise ValueError("a side-by-side photo already contains its second view; give one or the other")
    reference_view = load_photo(photo)
    if clip := next(filter(None, map(_get_video_path, sources)), None):
        if len(sources) > 1:
            raise FileError(clip, "a video supplies all other views, so it must be the only second view")
        return reference_view, read_clip_views(reference_view, clip)
    return reference_view, read_auxiliary_views(sources)


def _get_video_path(source: Source) -> Path | None:
    return Path(source) if isinstance(source, str | os.PathLike) and is_video(Path(source)) else None


def read_auxiliary_views(sources: Sequence[Source]) -> Sequence[Photo]:
    """Decodes the views in parallel or, if there are more than a method takes, on access."""
    if len(sources) >= MAX_VIEWS:
        return _LazyViews(sources)
    with ThreadPoolExecutor() as executor:
        return list(executor.map(_load_view, sources))


def list_burst_frames(directory: Path) -> list[Path]:
    """Returns the photos in `directory` that are not results. The middle one by name comes first, as the reference."""
    frames = [path for path in list_photos(directory, with_raw=True) if not is_result(path)]
    # A camera that saves each frame twice gives both files one stem.
    raw_stems = {path.stem for path in frames if path.suffix.lower() in RAW_SUFFIXES}
    frames = [path for path in frames if path.suffix.lower() in RAW_SUFFIXES or path.stem not in raw_stems]
    if len(frames) < 2:
        raise FileError(directory, f"a burst needs at least two photos, but this directory has {len(frames)}")
    return [frames.pop((len(frames) - 1) // 2), *frames]


def _load_view(source: Source) -> Photo:
    """Without the raw samples and the gain map, which only the reference view needs."""
    photo = load_photo(source)
    return Photo(photo.pixels, photo.metadata)


class _LazyViews(Sequence[Photo]):
    """Decodes a view on every access, so that the memory of a burst does not grow with its length."""

    def __init__(self, sources: Sequence[Source]) -> None:
        # A file object can be read only once.
        self._sources = [source.read() if hasattr(source, "read") else source for source in sources]

    def __len__(self) -> int:
        return len(self._sources)

    def __getitem__(self, index: Any) -> Any:
        return _load_view(self._sources[index])


def align_views(
    blended: np.ndarray, auxiliary_views: Sequence[Photo], view_counts: range, swap_layers: bool
) -> tuple[list[View], str | None]:
    """Returns the most useful views, aligned to `blended`, and a note if skipped ones leave fewer than a method takes.

    `blended` is float32 sRGB at the inference resolution, and `view_counts` is `Method.view_counts`.
    """
    reference_view, capacity = convert_dtype(blended, np.uint8), view_counts[-1] - 1

    def align_view(index: int) -> View | str:
        pixels = resize_to_float_rgb(auxiliary_views[index].srgb_pixels, (len(blended), blended.shape[1]))
        return validate_view(reference_view, convert_dtype(pixels, np.uint8), swap_layers)

    indices: Sequence[int] = range(min(len(auxiliary_views), capacity))
    if capacity > 1:
        candidate_count = min(len(auxiliary_views), MAX_CANDIDATE_VIEWS)
        indices = np.linspace(0, len(auxiliary_views) - 1, candidate_count).round().astype(int).tolist()
    with ThreadPoolExecutor(MAX_VIEWS - 1) as executor:
        outcomes = dict(zip(indices, executor.map(align_view, indices), strict=True))
    usable = [(index, outcome) for index, outcome in outcomes.items() if isinstance(outcome, View)]
    candidates = [view.pixels for _, view in usable], [view.alignment for _, view in usable]
    selected = [usable[rank] for rank in select_views(reference_view, *candidates, capacity)]
    views = [view._replace(full_pixels=auxiliary_views[index].srgb_pixels) for index, view in selected]
    message = _describe_skipped_views(auxiliary_views, outcomes, len(views), capacity)
    if 1 + len(views) not in view_counts:
        raise ValueError(f"this method needs two views, but {message or _NO_SECOND_VIEW}; clearnet works from one")
    if swap_layers and not views:
        raise ValueError(f"swapping the layers needs two views, but {message or _NO_SECOND_VIEW}")
    if not message:
        return views, None
    return views, f"{message}, so {format_view_count(1 + len(views))} {'were' if views else 'was'} used"


def _describe_skipped_views(
    auxiliary_views: Sequence[Photo], outcomes: dict[int, View | str], used_count: int, capacity: int
) -> str:
    """`outcomes` has each examined view, or the reason to reject it, by index. Returns "" if no skip matters."""
    if isinstance(auxiliary_views, ClipViews) and capacity:
        # A clip offers more frames than are needed, so a skipped one matters only if none is left.
        return "" if used_count else auxiliary_views.error_message or _describe_unusable_clip([*outcomes.values()])
    reasons = [
        f"{'the second view' if len(auxiliary_views) == 1 else f'frame {index + 2}'} {outcome}"
        for index, outcome in outcomes.items()
        if isinstance(outcome, str) and used_count < capacity
    ]
    if len(reasons) >= MAX_VIEWS:
        reasons[1:] = [f"{len(reasons) - 1} more frames were unusable"]
    if capacity <= 1 and capacity < len(auxiliary_views):
        reasons.append(f"this method takes no {'third' if capacity else 'second'} view")
    return "; ".join(reasons)


def _describe_unusable_clip(outcomes: list[View | str]) -> str:
    if outcomes and NO_PARALLAX_REASON not in outcomes:
        return "the clip's frames do not match the photo"
    return "the clip has no useful parallax (slide the camera sideways while filming)"


def format_view_count(count: int) -> str:
    """Spells out `count`, as in "two views"."""
    return ("one view", "two views", "three views", "four views", "five views")[count - 1]
