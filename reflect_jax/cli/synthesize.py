"""`reflect-jax synthesize`."""

from pathlib import Path
from typing import Annotated

import typer

import reflect_jax
from reflect_jax.cli import console


def synthesize(
    photos: Annotated[Path, typer.Argument(help="A directory of photos without reflections.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The output directory.")],
    count: Annotated[int, typer.Option(help="The number of pairs.")] = 100,
    size: Annotated[int, typer.Option(help="The height and width of the images.")] = 512,
    seed: Annotated[int, typer.Option(help="The same seed gives the same pairs.")] = 0,
    blend: Annotated[str, typer.Option(help="synnet or linear.")] = "synnet",
    kind: Annotated[str | None, typer.Option(help="Only focused, defocused or ghosting reflections.")] = None,
    weights: console.WeightsOption = None,
    overwrite: console.OverwriteOption = False,
) -> None:
    """Generate pairs with synthetic reflections, for training or evaluate."""
    with console.create_progress_bar() as progress_bar:
        task = progress_bar.add_task("", total=count)
        reflect_jax.synthesize(
            photos,
            output,
            count=count,
            size=size,
            seed=seed,
            blend=blend,
            kind=kind,
            weights=weights,
            overwrite=overwrite,
            on_progress=lambda completed_count: progress_bar.update(task, completed=completed_count),
        )
    console.print_message(f"{count} pairs -> {output}")
