"""`reflect-jax remove`."""

import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from reflect_jax import samples
from reflect_jax.cli import console
from reflect_jax.cli.batch import BatchReporter, FileRecord, Status, run_batch
from reflect_jax.cli.output_paths import Job, schedule_jobs
from reflect_jax.cli.pipes import STANDARD_STREAM, read_source, schedule_pipe_job, select_stream_suffix
from reflect_jax.cli.videos import run_video_job
from reflect_jax.media.masks import read_mask
from reflect_jax.media.photo import Photo
from reflect_jax.media.writing import check_jpeg_quality
from reflect_jax.methods.registry import DEFAULT_METHOD, load_method
from reflect_jax.removal import remove_reflections
from reflect_jax.result import Layer, Result, check_strength, write_layer
from reflect_jax.streaming import select_worker_count
from reflect_jax.views import list_burst_frames, read_views


def remove(
    photos: Annotated[list[Path] | None, typer.Argument(help="Photos, videos, or directories of them.")] = None,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", help="A file or a directory. By default, NAME_clean next to each photo."),
    ] = None,
    second: Annotated[
        list[Path] | None, typer.Option(help="The same scene, with the camera moved sideways: a photo or a clip.")
    ] = None,
    time: Annotated[
        float | None, typer.Option(help="For a video: save the frame at this many seconds as a photo.")
    ] = None,
    burst: Annotated[
        bool, typer.Option("--burst", help="Frames of one scene: process the first, or a directory's middle one.")
    ] = False,
    side_by_side: Annotated[
        bool, typer.Option("--side-by-side", help="Each photo's halves are two views; process the left one.")
    ] = False,
    strength: Annotated[float, typer.Option(help="From 0 (no change) to 2.")] = 1.0,
    mask: Annotated[Path | None, typer.Option(help="An image: white is corrected, and black is kept.")] = None,
    swap_layers: Annotated[
        bool, typer.Option("--swap-layers", help="With several views: keep the layer that would be removed.")
    ] = False,
    stages: Annotated[Path | None, typer.Option(help="A directory for the method's intermediate images.")] = None,
    reflection: Annotated[bool, typer.Option("--reflection", help="Also save the removed reflection.")] = False,
    compare: Annotated[bool, typer.Option("--compare", help="Also save before and after in one image.")] = False,
    strip_metadata: Annotated[
        bool, typer.Option("--strip-metadata", help="Save no location or other metadata, except color and resolution.")
    ] = False,
    jpeg_quality: Annotated[
        int | None, typer.Option(help="From 1 to 100. By default 95, or the source's quality if that is higher.")
    ] = None,
    recursive: Annotated[bool, typer.Option("--recursive", "-r", help="Include subdirectories.")] = False,
    sample: Annotated[bool, typer.Option("--sample", help="Process the bundled synthetic sample.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print only errors.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each file.")] = False,
    method_name: console.MethodOption = DEFAULT_METHOD,
    weights: console.WeightsOption = None,
    overwrite: console.OverwriteOption = False,
) -> None:
    """Remove reflections from photos and videos, at full resolution."""
    check_strength(strength)
    check_jpeg_quality(jpeg_quality)
    if sample == bool(photos):
        raise ValueError("give either photos or directories, or --sample")
    if not photos:
        photos, output = [samples.SAMPLE], output or "sample_clean.jpg"
    if burst:
        if len(photos) == 1 and photos[0].is_dir():
            photos = list_burst_frames(photos[0])
        if len(photos) < 2 or second or any(path.is_dir() for path in photos):
            raise ValueError("--burst takes one directory, or its frames by name with the reference first; no --second")
        photos, second = photos[:1], photos[1:]
    for option, value in (("--second", second), ("--stages", stages)):
        if value and (len(photos) > 1 or photos[0].is_dir()):
            raise ValueError(f"{option} applies to one photo, not to a directory or several photos")
    is_requested: dict[Layer, bool] = {"transmission": True, "reflection": reflection, "comparison": compare}
    layers = [layer for layer in is_requested if is_requested[layer]]
    if STANDARD_STREAM in photos or output == "-":
        if as_json and output in (None, "-"):
            raise ValueError("--json and the image cannot share standard output; give -o FILE")
        schedule = schedule_pipe_job(photos, output, layers, overwrite=overwrite)
    else:
        schedule = schedule_jobs(
            photos, output, layers, overwrite=overwrite, recursive=recursive, as_photos=time is not None
        )
    video_jobs = [job for job in schedule.jobs if job.writes_video]
    photo_options = {
        "--second": second,
        "--time": time is not None,
        "--stages": stages,
        "--swap-layers": swap_layers,
        "--side-by-side": side_by_side,
    }
    if video_jobs and (names := [name for name, is_given in photo_options.items() if is_given]):
        raise ValueError(f"{video_jobs[0].source}: {names[0]} needs a photo as the output, such as -o photo.jpg")
    photo_jobs = [job for job in schedule.jobs if not job.writes_video]

    def read_job(job: Job) -> tuple[Path | bytes, tuple[Photo, Sequence[Photo]]]:
        source = read_source(job.source)
        return source, read_views(source, second, side_by_side=side_by_side, time=time)

    worker_count, prefetched = 1, {}
    if schedule.jobs:
        loaded_mask = None if mask is None else read_mask(mask)
        with ThreadPoolExecutor(1) as executor:
            # The first photo decodes while JAX is imported. The sample's views depend on the method.
            if photo_jobs and not sample and photo_jobs[0].source != STANDARD_STREAM:
                prefetched[photo_jobs[0].source] = executor.submit(read_job, photo_jobs[0])
            method, worker_count = load_method(method_name, weights), select_worker_count()
        if sample and not second and 1 not in method.view_counts:
            second = [samples.SAMPLE_SECOND]

    def run_job(job: Job) -> FileRecord:
        source, views = prefetched.pop(job.source).result() if job.source in prefetched else read_job(job)
        result = remove_reflections(method, *views, strength=strength, mask=loaded_mask, swap_layers=swap_layers)
        if stages is not None:
            result.save_stages(stages, overwrite=overwrite)
        return _write_outputs(
            job, source, result, overwrite=overwrite, strip_metadata=strip_metadata, jpeg_quality=jpeg_quality
        )

    def write_videos(job: Job) -> FileRecord:
        return run_video_job(
            job, method, strength=strength, mask=loaded_mask, overwrite=overwrite, strip_metadata=strip_metadata
        )

    photo_tasks = {job.source: partial(run_job, job) for job in photo_jobs}
    video_tasks = {job.source: partial(write_videos, job) for job in video_jobs}
    run_batch(photo_tasks, schedule.records, video_tasks, BatchReporter(is_quiet=quiet, as_json=as_json), worker_count)


def _write_outputs(job: Job, source: Path | bytes, result: Result, **options: Any) -> FileRecord:
    def write_output(layer: Layer, path: Path) -> str | None:
        if path != STANDARD_STREAM:
            return write_layer(result, layer, path, **options)
        name = Path(f"<stdout>{select_stream_suffix(source)}")
        return write_layer(result, layer, name, stream=sys.stdout.buffer, **options)

    dropped_metadata = [write_output(layer, path) for layer, path in job.outputs.items()]
    # The first layer keeps the most, so its line covers the others.
    messages = [note for note in (result.note, dropped_metadata[0]) if note]
    status, reason = (Status.PROCESSED, "") if result.has_reflection else (Status.UNCHANGED, "no reflection found")
    return FileRecord(job.source, status, list(job.outputs.values()), messages, reason)
