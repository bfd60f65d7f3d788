"""Process-wide setup for the commands: JAX's environment, signals, warnings and user errors."""

import atexit
import contextlib
import functools
import gc
import logging
import os
import signal
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cv2
import platformdirs
import typer

from reflect_jax.cli import console
from reflect_jax.errors import BundledWeightsWarning, SkippedFileWarning


class TerminationRequest(KeyboardInterrupt):
    """SIGTERM or SIGHUP. It unwinds the stack as Ctrl-C does, so that temporary files are deleted."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.exit_status = 128 + signal_number


def configure_process() -> None:
    """Sets the defaults that JAX reads on import, and silences the decoders' own diagnostics."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(platformdirs.user_cache_path("reflect-jax") / "jax"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    # By default JAX reserves 75% of the GPU's memory, which a photo editor may be using.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # The garbage collection at exit traverses all of JAX's objects, and takes a tenth of a short command's time.
    atexit.register(gc.freeze)
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)


def wrap_command(command: Callable[..., None]) -> Callable[..., None]:
    """Runs `command` under the signal, warning and error handlers."""

    @functools.wraps(command)
    def run_command(**options: Any) -> None:
        with handle_termination_signals(), handle_warnings(), handle_user_errors():
            command(**options)

    return run_command


@contextlib.contextmanager
def handle_user_errors() -> Iterator[None]:
    """Turns an error about the input into one line and exit status 1."""
    try:
        yield
    except (ValueError, OSError) as error:
        console.print_error(error)
        raise typer.Exit(1) from None


@contextlib.contextmanager
def handle_termination_signals() -> Iterator[None]:
    """Raises `TerminationRequest` on SIGTERM and SIGHUP, and turns it into the conventional exit status."""

    def raise_request(signal_number: int, _frame: object) -> None:
        raise TerminationRequest(signal_number)

    with contextlib.ExitStack() as stack:
        for number in signal.Signals:
            # `nohup` sets SIGHUP to be ignored, which must stay in effect.
            if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, raise_request))
        try:
            yield
        except TerminationRequest as request:
            raise typer.Exit(request.exit_status) from None


@contextlib.contextmanager
def handle_warnings() -> Iterator[None]:
    """Prints skipped files as notes, and repairs the compilation cache when JAX's compiler warns."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")
        show_default = warnings.showwarning

        def show_warning(message: Warning | str, category: type[Warning], filename: str, *args: Any) -> None:
            if issubclass(category, SkippedFileWarning | BundledWeightsWarning):
                console.print_message(f"note: {message}")
            elif not (Path(filename).match("jax/_src/compiler.py") and delete_corrupt_cache_entries()):
                show_default(message, category, filename, *args)

        warnings.showwarning = show_warning  # type: ignore[assignment]
        yield


def delete_corrupt_cache_entries() -> int:
    """Deletes the entries of JAX's compilation cache that do not decompress, and returns their count.

    JAX writes entries in place and never replaces one. An entry truncated by a full disk or a kill would
    otherwise cause a warning and a compilation in every later run.
    """
    import jax
    from jax._src.compilation_cache import decompress_executable

    deleted_count = 0
    if directory := jax.config.jax_compilation_cache_dir:
        for path in Path(directory).glob("*-cache"):
            with contextlib.suppress(OSError):
                content = path.read_bytes()
                try:
                    decompress_executable(content)
                except Exception:  # The type depends on which codec JAX found.
                    path.unlink()
                    deleted_count += 1
    return deleted_count
