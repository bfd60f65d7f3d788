"""Startup, option validation and `evaluate`."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from reflect_jax import samples
from reflect_jax.cli.console import format_error
from reflect_jax.errors import FileError


def run_python(*arguments, environment=None):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | (environment or {}), capture_output=True, text=True, check=True)


@pytest.mark.parametrize("arguments", [["--help"], ["remove", "--help"]])
def test_help_does_not_import_jax(arguments):
    import_log = run_python("-X", "importtime", "-m", "reflect_jax", *arguments).stderr
    module_names = {line.split("|")[-1].strip() for line in import_log.splitlines()}
    assert "typer" in module_names and "jax" not in module_names


def test_inference_does_not_import_training_dependencies():
    script = "import sys, reflect_jax.samples as s, reflect_jax; reflect_jax.remove(s.SAMPLE); print(*sys.modules)"
    module_names = set(run_python("-c", script).stdout.split())
    assert "jax" in module_names and not {"grain", "orbax.checkpoint", "tensorflow_datasets"} & module_names


@pytest.mark.parametrize(("preset", "expected"), [({}, "false"), ({"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}, "true")])
def test_commands_disable_gpu_preallocation_by_default(cli, monkeypatch, preset, expected):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("XLA_")} | preset
    monkeypatch.setattr(os, "environ", environment)
    cli("app", "--help")
    assert environment["XLA_PYTHON_CLIENT_PREALLOCATE"] == expected


def test_truncated_compilation_cache_entry_is_replaced(tmp_path):
    environment = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    script = """
import jax, pathlib, sys
from reflect_jax.cli.runtime import wrap_command
command = wrap_command(lambda: jax.jit(jax.numpy.sin)(1.0))
command()
[entry] = pathlib.Path(sys.argv[1]).glob("*-cache")
for size in (100, 0):
    entry.write_bytes(entry.read_bytes()[:size])
    jax.clear_caches()
    command()
    print(entry.stat().st_size > 100)
"""
    process = run_python("-c", script, tmp_path, environment=environment)
    assert (process.stdout.split(), process.stderr) == (["True", "True"], "")


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (FileError("a", "damaged"), "a: damaged"),
        (FileError("b", "damaged"), "a: b: damaged"),
        (ValueError("a bad value"), "a: a bad value"),
        (PermissionError(13, "Permission denied", "out/a"), "a: out/a: Permission denied"),
        (MemoryError(), "a: MemoryError"),
    ],
)
def test_format_error_names_source_once(error, expected):
    assert format_error(error, Path("a")) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.jpg b.jpg -o out.jpg", "give a directory"),
        ("a.jpg -o out.gif", "must end in"),
        ("a.jpg b.jpg --second a.jpg", "one photo"),
        ("a.jpg --second b.jpg --side-by-side", "one or the other"),
        ("a.jpg --second b.jpg -o b.jpg", "exists"),
        ("a.jpg --strength 50", "between 0 and 2"),
        ("a.jpg --weights none", "no such weight file"),
    ],
)
def test_remove_rejects_invalid_options_without_writing(cli, arguments, message):
    for name in ("a.jpg", "b.jpg"):
        shutil.copy(samples.SAMPLE, name)
    run = cli("remove", *arguments.split())
    assert run.exit_code == 1 and message in run.stderr
    assert sorted(path.name for path in Path().iterdir()) == ["a.jpg", "b.jpg"]


def test_evaluate_formats_have_equal_scores(cli):
    for layer in ("blended", "transmission"):
        shutil.copytree(samples.PAIRS / layer, f"=SUM(1)/{layer}", ignore=shutil.ignore_patterns("astronaut.jpg"))
    [row] = json.loads(cli("evaluate", "=SUM(1)", "--format", "json").stdout)
    assert (row["pairs"], row["two_view_pairs"]) == (2, 0) and row["psnr"] > row["input_psnr"]
    [csv_row] = csv.DictReader(io.StringIO(cli("evaluate", "=SUM(1)", "--format", "csv").stdout))
    assert csv_row["set"] == "./=SUM(1)" and float(csv_row["ssim"]) == pytest.approx(row["ssim"])
    assert re.search(
        rf"input +{row['input_psnr']:.2f}.*clearnet +{row['psnr']:.2f}", cli("evaluate", "=SUM(1)").stdout, re.S
    )


@pytest.mark.parametrize(("options", "expected_count"), [([], 1), (["--one-view"], 0)])
def test_evaluate_uses_second_views_unless_disabled(cli, options, expected_count):
    shutil.copytree(samples.PAIRS, "pairs", ignore=shutil.ignore_patterns("astronaut.jpg", "rocket.jpg"))
    [row] = json.loads(cli("evaluate", "pairs", "--format", "json", *options).stdout)
    assert row["two_view_pairs"] == expected_count


def test_evaluate_error_names_invalid_pair_once(cli):
    for layer in ("blended", "transmission"):
        Path("pairs", layer).mkdir(parents=True)
    shutil.copy(samples.SAMPLE, "pairs/blended/a.jpg")
    assert "a.jpg: has no matching file in transmission/" in cli("evaluate", "pairs").stderr
    Image.new("RGB", (20, 20)).save("pairs/transmission/a.jpg")
    run = cli("evaluate", "pairs")
    assert run.exit_code == 1 and run.stderr.count("a.jpg") == 1 and "(20, 20, 3)" in run.stderr
    Path("pairs/blended/a.jpg").write_text("not an image")
    assert cli("evaluate", "pairs").stderr.count("a.jpg") == 1


def test_synthesize_overwrite_deletes_stale_pairs_only(cli):
    command = "synthesize", samples.PHOTOS, "-o", "pairs", "--size", 64, "--blend", "linear"
    assert cli(*command, "--count", 4).exit_code == 0
    for layer in ("blended", "transmission"):
        shutil.copy(f"pairs/{layer}/000000.png", f"pairs/{layer}/000777.png")
    assert cli(*command, "--count", 2, "--overwrite").exit_code == 0
    indices = {path.name: sorted(int(file.stem) for file in path.iterdir()) for path in Path("pairs").glob("*/")}
    assert indices == {"blended": [0, 1, 777], "transmission": [0, 1, 777], "reflection": [0, 1], "mask": [0, 1]}
