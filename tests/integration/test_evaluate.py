"""`evaluate` on the public benchmarks' layouts, with other methods' outputs, and its metrics."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from reflect_jax.errors import FileError
from reflect_jax.evaluation.layouts import list_pairs
from reflect_jax.imaging.metrics import lmse, ncc, psnr


def write_images(scene, directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(scene).save(directory / name)


def read_rows(cli, *arguments):
    run = cli("evaluate", *arguments, "--format", "json")
    assert run.exit_code == 0, run.output
    return json.loads(run.stdout)


@pytest.fixture
def dataset(cli, scene):
    """Two pairs in `pairs/`, whose ground truth is a darker copy of the input."""
    write_images(scene, Path("pairs/blended"), "a.png", "=b.png")
    write_images(scene // 2, Path("pairs/transmission_layer"), "a.png", "=b.png")
    return Path("pairs")


@pytest.mark.parametrize(
    ("name", "blended", "transmission"),
    [
        ("3", "blended/3.jpg", "transmission_layer/3.jpg"),
        ("1_1", "testB/1_1.jpg", "testA1/1_1.jpg"),
        ("1-Focus-11", "1/Focus/11/m.jpg", "1/Focus/11/g.jpg"),
        ("Focus-ab-11", "Focus/ab/11/ab-5-m-11.png", "Focus/ab/11/ab-5-g-11.png"),
        ("7s", "7s/m.jpg", "7s/g.jpg"),
    ],
)
def test_list_pairs_reads_distributed_layouts(tmp_path, scene, name, blended, transmission):
    write_images(scene, tmp_path, blended, transmission, "7s/r.jpg")
    [pair] = list_pairs(tmp_path)
    assert (pair.name, pair.blended, pair.transmission) == (name, tmp_path / blended, tmp_path / transmission)
    pair.transmission.unlink()
    with pytest.raises(FileError, match="has no"):
        list_pairs(tmp_path)


def test_predictions_are_scored_beside_each_other(cli, dataset, scene):
    write_images(scene // 2, Path("exact"), "a.png", "=b_clean.png")
    write_images(scene, Path("identity"), "a.png", "=b.png")
    options = "--predictions", "exact", "--predictions", "identity", "--per-image", "rows.csv", "--report", "r.html"
    exact, identity = read_rows(cli, dataset, *options)
    assert (exact["method"], exact["psnr"]) == ("exact/", 100)
    assert (exact["ncc"], exact["lmse"]) == pytest.approx((1, 0), abs=1e-9)
    assert identity["psnr"] == identity["input_psnr"] == pytest.approx(psnr(scene, scene // 2))
    rows = list(csv.DictReader(Path("rows.csv").read_text().splitlines()))
    assert [(row["method"], row["image"]) for row in rows[:3]] == [
        ("exact/", "./=b"),
        ("exact/", "a"),
        ("identity/", "./=b"),
    ]
    assert Path("r.html").read_text().count("<figure>") == 4


def test_invalid_predictions_are_rejected(cli, dataset, scene):
    write_images(scene, Path("outputs"), "a.png")
    assert "has no prediction named =b" in cli("evaluate", dataset, "--predictions", "outputs").stderr
    write_images(scene[:40, :50], Path("outputs"), "=b.png")
    assert "=b.png: is 50x40, but the input is" in cli("evaluate", dataset, "--predictions", "outputs").stderr
    write_images(scene, Path("outputs"), "a.jpg")
    assert "both predictions for a" in cli("evaluate", dataset, "--predictions", "outputs").stderr


def test_saved_outputs_reproduce_scores_at_reduced_size(cli, dataset):
    shutil.copytree(dataset, "copy")
    expected = read_rows(cli, dataset, "copy", "--method", "rmnet", "--resize", 64, "--save", "outputs")
    assert max(Image.open("outputs/copy/a.png").size) == 64
    actual = read_rows(cli, dataset, "copy", "--resize", 64, "--predictions", "outputs")
    assert actual == [row | {"method": "outputs/"} for row in expected]
    assert "exists" in cli("evaluate", dataset, "copy", "--save", "outputs").stderr


@given(st.integers(0, 1000), st.integers(20, 55), st.integers(20, 55))
def test_ncc_and_lmse_match_direct_computation(seed, height, width):
    rng = np.random.default_rng(seed)
    target = rng.random((height, width, 3), np.float32)
    image = target * rng.random(3, np.float32) / 2 + rng.random(target.shape, np.float32) / 2
    image[:20, :20, 0] = 0
    assert ncc(image, target) == pytest.approx(np.corrcoef(image.ravel(), target.ravel())[0, 1], abs=1e-6)
    image_windows, target_windows = (
        np.lib.stride_tricks.sliding_window_view(np.float64(array), (20, 20), (0, 1))[::10, ::10].reshape(-1, 400, 1)
        for array in (image, target)
    )
    residuals = target_windows - image_windows @ (np.linalg.pinv(image_windows) @ target_windows)
    assert lmse(image, target) == pytest.approx(np.square(residuals).sum() / np.square(target_windows).sum(), rel=1e-5)


def test_metrics_of_constant_images_are_finite():
    black = np.zeros((8, 8, 3), np.uint8)
    assert (ncc(black, black), lmse(black, black), lmse(black, black + 9)) == (0, 0, pytest.approx(1))
