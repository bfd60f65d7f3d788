"""The commands and code that the manual shows."""

import re
import shlex
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

from reflect_jax import main, samples
from reflect_jax.methods.registry import get_bundled_weights_path
from reflect_jax.storage.weights import WEIGHTS_FILE_NAME, Weights, load_weights, save_weights

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Installing is `.ci/run`'s to check, and the app and the import have their own tests.
SKIPPED_COMMANDS = ("uv ", "uvx ", "pip ", "reflect-jax app", "reflect-jax import")


@pytest.fixture
def docs_workspace(cli, tmp_path, monkeypatch):
    """A working directory with the files that the manual uses. Training prepares its data and its recipe, and stops."""
    for name, source in {"pairs": samples.PAIRS, "stereo": samples.STEREO}.items():
        shutil.copytree(source, name)
    shutil.copytree(samples.PAIRS, "handheld", ignore=shutil.ignore_patterns("second"))
    for name in ("photos", "holiday", "through_glass"):
        shutil.copytree(samples.PHOTOS, name)
    for name in ("shop", "left", "middle", "right"):
        shutil.copy(samples.SAMPLE_SECOND if name == "right" else samples.SAMPLE, f"{name}.jpg")
    Image.fromarray(np.hstack([Image.open("left.jpg"), Image.open("right.jpg")])).save("both.jpg")
    shutil.copy(samples.SAMPLE_CLIP, "clip.mp4")
    Image.linear_gradient("L").resize((300, 200)).save("mask.png")

    def export_bundled_weights(recipe, data, config, workdir):
        assert data.fingerprint
        exported = recipe.export(jax.eval_shape(recipe.init, jax.random.key(0)))
        bundled = load_weights(get_bundled_weights_path(exported.method)).networks
        save_weights(
            Weights(exported.method, {n: bundled[n] for n in exported.networks}), Path(workdir, WEIGHTS_FILE_NAME)
        )
        return config.steps

    monkeypatch.setattr(main, "train", export_bundled_weights)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **__: None)
    monkeypatch.setenv("XLA_FLAGS", "")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page_commands_run_and_links_resolve(page, cli, docs_workspace):
    text = page.read_text()
    for target in re.findall(r"]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for script in re.findall(r"benchmarks/\w+\.py", text):
        assert (ROOT / script).exists(), script
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(code, {})
    for line in "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).replace("\\\n", "").splitlines():
        arguments = shlex.split(line, comments=True)
        if line.startswith("python -m reflect_jax.main"):
            assert main.main(arguments[3:]) == 0, line
        elif not line.startswith(SKIPPED_COMMANDS):
            outcome = cli(*arguments[1:])
            assert (arguments[0], outcome.exit_code) == ("reflect-jax", 0), f"{line}\n{outcome.output}"
