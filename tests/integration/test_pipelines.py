"""Bytes, file objects, streams of photos, and the command in a shell pipeline."""

import importlib.metadata
import io
import itertools
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import reflect_jax
from reflect_jax import samples
from reflect_jax.cli.commands import app
from reflect_jax.errors import FileError
from reflect_jax.streaming import select_worker_count


@pytest.fixture(scope="module")
def content(scene):
    file = io.BytesIO()
    Image.fromarray(scene).save(file, "PNG")
    return file.getvalue()


@pytest.fixture(scope="module")
def result(scene):
    return reflect_jax.remove(scene, method="rmnet")


@pytest.mark.parametrize("wrap", [bytes, bytearray, io.BytesIO])
def test_encoded_content_gives_result_of_array(content, result, wrap):
    np.testing.assert_array_equal(reflect_jax.remove(wrap(content), method="rmnet").transmission, result.transmission)
    with pytest.raises(FileError, match="<bytes>: "):
        reflect_jax.remove(wrap(content[:200]), method="rmnet")


def test_bytes_are_one_second_view():
    assert reflect_jax.remove(samples.SAMPLE.read_bytes(), samples.SAMPLE_SECOND.read_bytes(), method="wgan").views == 2


def test_save_to_file_object_equals_file(result, tmp_path):
    result.save(tmp_path / "a.png")
    result.save(file := io.BytesIO(), format="png")
    assert file.getvalue() == (tmp_path / "a.png").read_bytes()
    for target, options in ((io.BytesIO(), {}), (tmp_path / "b.png", {"format": "jpg"})):
        with pytest.raises(ValueError, match="format"):
            result.save(target, **options)


def test_pickled_result_can_be_edited(result):
    restored = pickle.loads(pickle.dumps(result))
    np.testing.assert_array_equal(restored.with_strength(0.5).transmission, result.with_strength(0.5).transmission)
    with pytest.raises(ValueError, match="before pickling"):
        _ = restored.stages
    expected = list(result.stages)
    assert list(pickle.loads(pickle.dumps(result)).stages) == expected


def test_reflection_probability_separates_sample_from_its_transmission(result):
    blended, transmission = reflect_jax.remove_batch([samples.SAMPLE, samples.PAIRS / "transmission/coffee.jpg"])
    assert 0 < transmission.reflection_probability < 0.5 < blended.reflection_probability <= 1
    assert result.reflection_probability is None


def test_remove_batch_streams_endless_iterable_in_order(scene):
    widths = itertools.count(100)
    results = reflect_jax.remove_batch((scene[:, :width] for width in widths), method="rmnet")
    assert [result.transmission.shape[1] for result in itertools.islice(results, 5)] == [*range(100, 105)]
    assert next(widths) <= 105 + select_worker_count()


def test_remove_batch_yields_results_before_an_error(scene):
    results = reflect_jax.remove_batch([scene, b"text", scene], method="rmnet")
    assert next(results).transmission.shape == scene.shape
    with pytest.raises(FileError):
        next(results)


def test_command_pipes_in_source_format(cli, content, result):
    Path("a.png").write_bytes(content)
    for arguments in (["-"], ["a.png", "-o", "-"]):
        run = CliRunner().invoke(app, ["remove", *arguments, "--method", "rmnet"], content)
        image = Image.open(io.BytesIO(run.stdout_bytes))
        assert image.format == "PNG" and np.array_equal(image, result.transmission)
    assert CliRunner().invoke(app, ["remove", "-", "-o", "b.jpg", "--method", "rmnet"], content).exit_code == 0
    assert "exists" in cli("remove", "-", "-o", "b.jpg").stderr
    assert sorted(path.name for path in Path().iterdir()) == ["a.png", "b.jpg"]
    failed = cli("remove", "-", "--method", "rmnet")
    assert (failed.exit_code, failed.stdout) == (1, "") and "empty" in failed.stderr


def test_json_has_record_for_each_file_and_quiet_prints_only_errors(cli, content):
    Path("a.png").write_bytes(content)
    run = cli("remove", "a.png", "missing.jpg", "--json", "--quiet", "--method", "rmnet")
    records = {record["source"]: record for record in map(json.loads, run.stdout.splitlines())}
    assert (records["a.png"]["status"], records["a.png"]["outputs"]) == ("processed", ["a_clean.png"])
    assert records["missing.jpg"]["status"] == "failed" and run.exit_code == 1
    assert run.stderr == f"error: {records['missing.jpg']['reason']}\n"


def test_version_option_prints_package_version(cli):
    assert cli("--version").stdout == f"reflect-jax {importlib.metadata.version('reflect-jax')}\n"
