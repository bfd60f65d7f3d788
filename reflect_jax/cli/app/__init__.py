"""`reflect-jax app`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer


def run_app(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 7860,
    browser: Annotated[bool, typer.Option(help="Open the page in your browser.")] = True,
) -> None:
    """Remove reflections in your browser, from one photo or a whole shoot."""
    try:
        from reflect_jax.cli.app.server import serve_app
    except ModuleNotFoundError as error:
        raise ValueError(
            f"the app needs {error.name}, from the `app` extra: pip install '.[app]' in the source directory"
        ) from None
    with tempfile.TemporaryDirectory(prefix="reflect-jax-") as directory:
        serve_app(Path(directory), port, browser=browser)
