"""The part of `reflect-jax remove` that writes videos."""

from reflect_jax.cli import console
from reflect_jax.cli.batch import FileRecord, Status
from reflect_jax.cli.output_paths import Job
from reflect_jax.media.masks import Mask
from reflect_jax.methods.interface import Method
from reflect_jax.video_removal import write_video_layers


def run_video_job(
    job: Job, method: Method, *, strength: float, mask: Mask | None, overwrite: bool, strip_metadata: bool
) -> FileRecord:
    """Writes the job's videos, with a progress bar that counts frames."""
    with console.create_progress_bar() as progress_bar:
        task = progress_bar.add_task("", total=None)
        dropped = write_video_layers(
            method,
            job.source,
            job.outputs,
            strength=strength,
            mask=mask,
            overwrite=overwrite,
            strip_metadata=strip_metadata,
            on_progress=lambda completed, total: progress_bar.update(task, completed=completed, total=total),
        )
    return FileRecord(job.source, Status.PROCESSED, list(job.outputs.values()), [dropped] if dropped else [])
