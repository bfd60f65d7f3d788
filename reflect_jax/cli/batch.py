"""Runs a command's work on many files concurrently, and reports each file's outcome."""

import enum
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

import typer

from reflect_jax.cli import console


class Status(enum.StrEnum):
    """The outcome for one input file."""

    PROCESSED = "processed"
    UNCHANGED = "unchanged"
    SKIPPED = "skipped"
    FAILED = "failed"


@dataclass(frozen=True)
class FileRecord:
    """What a command did with one input file."""

    source: Path
    status: Status
    outputs: Sequence[Path] = ()
    notes: Sequence[str] = ()
    reason: str = ""
    """Why the file is unchanged or was skipped, or the error message if it failed."""

    @classmethod
    def from_error(cls, source: Path, error: Exception) -> "FileRecord":
        """The record of a failure."""
        return cls(source, Status.FAILED, reason=console.format_error(error, source))


class BatchReporter:
    """Prints records as they arrive, and their counts at the end."""

    def __init__(self, *, is_quiet: bool = False, as_json: bool = False) -> None:
        """With `is_quiet`, only errors are printed. With `as_json`, each record is a line of standard output."""
        self.is_quiet, self._as_json = is_quiet, as_json
        self._counts: Counter[Status] = Counter()

    def report(self, *records: FileRecord) -> None:
        """Prints each record. Skipped files with the same reason are grouped into one line."""
        skipped_sources = defaultdict(list)
        for record in records:
            self._counts[record.status] += 1
            if self._as_json:
                print(json.dumps(asdict(record), default=str), flush=True)
            if self.is_quiet and record.status is not Status.FAILED:
                continue
            if record.status is Status.SKIPPED:
                skipped_sources[record.reason].append(record.source)
            elif record.status is Status.FAILED:
                console.print_message(f"error: {record.reason}")
            else:
                suffix = f" ({record.status}: {record.reason})" if record.reason else ""
                console.print_message(f"{record.source} -> {', '.join(map(str, record.outputs))}{suffix}")
            for note in record.notes:
                console.print_message(f"note: {record.source}: {note}")
        for reason, (first_source, *remaining) in skipped_sources.items():
            suffix = f" and {len(remaining)} more" if remaining else ""
            console.print_message(f"skipped: {first_source}{suffix}: {reason}")

    def print_summary(self) -> None:
        """Prints the number of files with each status."""
        if not self.is_quiet:
            console.print_message(", ".join(f"{self._counts[status]} {status}" for status in Status))

    @property
    def has_failures(self) -> bool:
        return self._counts[Status.FAILED] > 0


def run_batch(
    tasks: Mapping[Path, Callable[[], FileRecord]],
    planning_records: Iterable[FileRecord] = (),
    serial_tasks: Mapping[Path, Callable[[], FileRecord]] | None = None,
    reporter: BatchReporter | None = None,
    worker_count: int = 3,
) -> None:
    """Reports `planning_records`, runs each source's task, and prints the counts. Exits with 1 if a file failed.

    On an interrupt, running tasks finish and are reported, and queued tasks are canceled. `serial_tasks` run last,
    one at a time in the calling thread, so an interrupt stops them at once.
    """
    reporter = reporter or BatchReporter()
    reporter.report(*planning_records)
    executor = ThreadPoolExecutor(worker_count)
    pending: dict[Path, Future[FileRecord]] = {}
    try:
        for source, task in tasks.items():
            pending[source] = executor.submit(_run_task, source, task)
        with console.create_progress_bar(is_quiet=reporter.is_quiet) as progress_bar:
            for source in progress_bar.track(list(pending)):
                record = pending[source].result()
                del pending[source]
                reporter.report(record)
        for source, task in (serial_tasks or {}).items():
            reporter.report(_run_task(source, task))
    finally:
        executor.shutdown(cancel_futures=True)
        for future in pending.values():
            if not future.cancelled() and future.exception() is None:
                reporter.report(future.result())
        reporter.print_summary()
    if reporter.has_failures:
        raise typer.Exit(1)


def _run_task(source: Path, task: Callable[[], FileRecord]) -> FileRecord:
    try:
        return task()
    except (ValueError, OSError, MemoryError) as error:
        return FileRecord.from_error(source, error)
