"""`reflect-jax export` and `reflect-jax import`, which both write a weight file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reflect_jax.cli import console

if TYPE_CHECKING:
    from reflect_jax.storage.weights import Weights

OutputOption = Annotated[Path, typer.Option("--output", "-o", help="The weight file to write.")]
HalfOption = Annotated[bool, typer.Option("--half", help="Store float16, for half the size.")]


def export_weights(
    workdirs: Annotated[list[Path], typer.Argument(help="Training workdirs or weight files, of one method.")],
    output: OutputOption,
    half: HalfOption = False,
    overwrite: console.OverwriteOption = False,
) -> None:
    """Merge training runs into one weight file for --weights."""
    from reflect_jax.storage.weights import load_weights

    _write_weights({path: load_weights(path) for path in workdirs}, output, half, overwrite)


def import_checkpoints(
    checkpoints: Annotated[list[Path], typer.Argument(help="The net_G.pth of RmNet, of SynNet, or of both.")],
    output: OutputOption,
    half: HalfOption = False,
    overwrite: console.OverwriteOption = False,
) -> None:
    """Convert Wen et al.'s PyTorch checkpoints to a weight file."""
    from reflect_jax.methods.beyond_linearity.importing import import_checkpoint

    _write_weights({path: import_checkpoint(path) for path in checkpoints}, output, half, overwrite)


def _write_weights(sources: dict[Path, "Weights"], output: Path, half: bool, overwrite: bool) -> None:
    from reflect_jax.storage.weights import merge_weights, save_weights

    weights = merge_weights(sources)
    save_weights(weights, output, half=half, overwrite=overwrite)
    console.print_message(f"{' and '.join(weights.networks)} for --method {weights.method} -> {output}")
