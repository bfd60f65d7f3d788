"""The entry point, which registers the subcommands. None of them imports JAX before it runs."""

import importlib.metadata
from collections.abc import Callable
from typing import Annotated

import typer

from reflect_jax.cli import runtime
from reflect_jax.cli.align import align
from reflect_jax.cli.app import run_app
from reflect_jax.cli.evaluate import evaluate
from reflect_jax.cli.export import export_weights, import_checkpoints
from reflect_jax.cli.remove import remove
from reflect_jax.cli.synthesize import synthesize

COMMANDS: dict[str, Callable[..., None]] = {
    "remove": remove,
    "app": run_app,
    "evaluate": evaluate,
    "synthesize": synthesize,
    "align": align,
    "export": export_weights,
    "import": import_checkpoints,
}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"reflect-jax {importlib.metadata.version('reflect-jax')}")
        raise typer.Exit


@app.callback()
def start_command(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Remove glass reflections from photos and videos."""
    runtime.configure_process()


for name, command in COMMANDS.items():
    app.command(name, no_args_is_help=command is not run_app)(runtime.wrap_command(command))
