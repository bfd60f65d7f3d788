import base64
import importlib.metadata
import importlib.util
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import reflect_jax
from reflect_jax import samples
from reflect_jax.imaging.metrics import psnr
from reflect_jax.media.reading import is_result, load_photo

nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
NOTEBOOK_DIRECTORY = Path(__file__).parents[2] / "colab"
NOTEBOOK_EXTRAS = {"remove_reflections": "heic", "the_papers": "heic", "train": "train", "videos": 'heic", "video'}
BLENDED = load_photo(samples.SAMPLE).pixels
TARGET = load_photo(samples.PAIRS / "transmission" / samples.SAMPLE.name).pixels


def read_notebook(name):
    return nbformat.read(NOTEBOOK_DIRECTORY / f"{name}.ipynb", as_version=4)


def run_notebook(name, directory):
    """Executes the notebook unedited, and returns the images that it displays."""
    notebook = nbclient.execute(read_notebook(name), cwd=directory, timeout=900)
    bundles = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    encoded_images = [bundle.get("image/png") or bundle.get("image/jpeg") for bundle in bundles]
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(data)))) for data in encoded_images if data]


def run_install_cell(name):
    exec(read_notebook(name).cells[1].source, {})


@pytest.fixture
def mock_pip(tmp_path, monkeypatch):
    """Simulates a runtime without the package or an accelerator, and returns the mock of `subprocess.run`."""
    monkeypatch.chdir(tmp_path)
    Path("source code.zip").touch()
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    monkeypatch.setattr(shutil, "which", lambda name: None)
    monkeypatch.setattr("builtins.input", lambda prompt: "source code.zip")
    monkeypatch.setattr(subprocess, "run", mock.Mock(return_value=mock.Mock(returncode=0)))
    return subprocess.run


def test_notebooks_have_no_outputs_and_equal_install_cells():
    assert {path.stem for path in NOTEBOOK_DIRECTORY.glob("*.ipynb")} == set(NOTEBOOK_EXTRAS)
    install_cells = set()
    for name, extra in NOTEBOOK_EXTRAS.items():
        cells = read_notebook(name).cells
        assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
        install_cells.add(cells[1].source.replace(f'["{extra}"]', "EXTRAS"))
    assert len(install_cells) == 1


@pytest.mark.parametrize(("accelerator", "extras"), [("nvidia-smi", "heic,cuda"), ("libtpu", "heic,tpu"), ("", "heic")])
def test_install_cell_installs_upload_with_accelerator_plugin(mock_pip, monkeypatch, tmp_path, accelerator, extras):
    colab = mock.Mock(**{"files.upload.return_value": {"source code.zip": b""}})
    monkeypatch.setitem(sys.modules, "google.colab", colab)
    for module, function in ((shutil, "which"), (importlib.util, "find_spec")):
        monkeypatch.setattr(module, function, lambda name: name if name == accelerator else None)
    run_install_cell("remove_reflections")
    colab.files.upload.assert_called_once()
    assert mock_pip.call_args.args[0][-1] == f"reflect-jax[{extras}] @ {(tmp_path / 'source code.zip').as_uri()}"


def test_install_cell_requests_restart_after_numpy_upgrade(mock_pip, monkeypatch):
    monkeypatch.setattr(np, "__version__", "2.1.3")
    with pytest.raises(SystemExit, match=r"numpy was upgraded.*Restart"):
        run_install_cell("train")
    assert mock_pip.call_args.args[0][-1].startswith("reflect-jax[train] @ file:")


def test_install_cell_reports_pip_failure(mock_pip):
    mock_pip.return_value = mock.Mock(returncode=1, stderr="not a Python project")
    with pytest.raises(RuntimeError, match="not a Python project"):
        run_install_cell("train")


def test_removal_notebook_displays_and_saves_improved_sample(tmp_path):
    comparison, reflection, stronger_comparison = run_notebook("remove_reflections", tmp_path)
    before, after = np.hsplit(comparison, 2)
    assert psnr(before, BLENDED) > 35 and psnr(after, TARGET) > psnr(BLENDED, TARGET) + 3
    assert psnr(reflection, (BLENDED.astype(int) - after).clip(0).astype(np.uint8)) > 30
    saved = load_photo(tmp_path / "coffee_clean.jpg").pixels
    assert psnr(saved, np.hsplit(stronger_comparison, 2)[1]) > 35 and saved.mean() < after.mean() - 1


def test_video_notebook_saves_photos_and_video(tmp_path):
    from_clip, live_photo = run_notebook("videos", tmp_path)
    for comparison in (from_clip, live_photo):
        before, after = np.hsplit(comparison, 2)
        assert after.mean() < before.mean() - 3
    assert all(is_result(tmp_path / name) for name in ("clip_clean.jpg", "live_clean.jpg", "clip_clean.mp4"))


def test_papers_notebook_displays_consistent_stages(tmp_path):
    edges, seeds, reconstruction, disparity, *synthetic_pairs, rmnet = run_notebook("the_papers", tmp_path)
    assert all(panel.std() > 1 for image in (edges, seeds) for panel in np.hsplit(image, 3))
    blended, _, histogram_matched = np.hsplit(reconstruction, 3)
    assert np.array_equal(blended, np.hsplit(edges, 3)[0]) and 20 < psnr(histogram_matched, blended) < 50
    # docs/make_samples.py shifts the top row by 6 pixels and the bottom row by 10.
    assert (np.median(disparity[:20]) / 16, np.median(disparity[-20:]) / 16) == (6, 10)
    assert len(synthetic_pairs) == 3
    for image in synthetic_pairs:
        transmission, reflection, mask, blended = np.hsplit(image / 255, 4)
        np.testing.assert_allclose(mask * transmission + (1 - mask) * reflection, blended, atol=2 / 255)
    rmnet_input, rmnet_result, _, _ = np.hsplit(rmnet, 4)
    assert 15 < psnr(rmnet_result, rmnet_input) < 45


def test_training_notebook_displays_result_of_finetuned_weights(tmp_path, monkeypatch):
    # The tiny model's time is spent in compilation.
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    [comparison] = run_notebook("train", tmp_path)
    for workdir in ("first", "tuned"):
        last_record = json.loads((tmp_path / "runs" / workdir / "metrics.jsonl").read_text().splitlines()[-1])
        assert last_record["step"] == 40 and np.isfinite(last_record["loss"])
    before, after = np.hsplit(comparison, 2)
    expected = reflect_jax.remove(samples.SAMPLE, weights=tmp_path / "runs" / "tuned").transmission
    assert np.array_equal(before, BLENDED) and not np.array_equal(after, BLENDED)
    np.testing.assert_allclose(after.astype(int), expected, atol=1)
