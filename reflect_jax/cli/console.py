"""Messages, progress bars and the options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from reflect_jax.errors import FileError
from reflect_jax.media.listing import escape_control_characters
from reflect_jax.methods.registry import METHOD_REGISTRY

MethodOption = Annotated[str, typer.Option("--method", help=f"One of: {', '.join(METHOD_REGISTRY)}.")]
WeightsOption = Annotated[
    Path | None, typer.Option("--weights", help="A weight file or a training workdir, instead of the bundled weights.")
]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace existing files.")]

_console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def print_message(message: str) -> None:
    """Prints one line on standard error, above any progress bar."""
    _console.print(escape_control_characters(message))


def print_error(error: Exception) -> None:
    """Prints an error as one line."""
    print_message(f"error: {format_error(error)}")


def format_error(error: Exception, source: Path | None = None) -> str:
    """The error's message. It starts with `source`, if that is given, and then names any other file at fault."""
    path, reason = None, str(error).strip() or type(error).__name__
    if isinstance(error, FileError):
        path, reason = error.path, error.reason
    elif isinstance(error, OSError) and error.filename is not None:
        path, reason = Path(str(error.filename2 or error.filename)), str(error.strerror)
    return ": ".join([*(str(name) for name in dict.fromkeys((source, path)) if name is not None), reason])


def create_progress_bar(*, is_quiet: bool = False) -> Progress:
    """A progress bar that is shown only on a terminal."""
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    return Progress(
        *columns, console=_console, transient=True, redirect_stdout=False, disable=is_quiet or not _console.is_terminal
    )
