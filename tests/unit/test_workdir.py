"""Resuming, locking and recovering a workdir."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from etils import epath
from training_mocks import CountingData, create_config, mock_bucket, read_losses, read_total, run_training

from reflect_jax.errors import FileError
from reflect_jax.storage.weights import load_weights
from reflect_jax.training.checkpoints import unflatten_state
from reflect_jax.training.config import load_config
from reflect_jax.training.lock import lock_workdir
from reflect_jax.training.workdir import Workdir


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    path = tmp_path_factory.mktemp("reference_run")
    run_training(path)
    return path


@pytest.fixture
def workdir(reference_run, tmp_path):
    """A finished run, with checkpoints of steps 9 and 10."""
    return Path(shutil.copytree(reference_run, tmp_path / "run"))


def load_config_file(directory, overrides, name="custom", **defaults):
    path = directory / f"{name}.py"
    path.write_text(f"from training_mocks import create_config\nget_config = lambda: create_config(**{defaults})")
    return load_config(str(path), overrides)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def test_resume_uses_stored_config_with_overrides_on_top(tmp_path, caplog):
    workdir = tmp_path / "run"
    run_training(workdir, config=load_config_file(tmp_path, {"steps": "3"}, scale=2.0))
    assert run_training(workdir, config=load_config_file(tmp_path, {"steps": "4"}, scale=100.0)) == 4
    assert read_total(workdir) == 2 * sum(range(4)) and "scale=2.0" in caplog.text
    config = load_config_file(tmp_path, {"scale": "10"})
    config.steps = 5
    assert run_training(workdir, config=config) == 5 and read_total(workdir) == 2 * sum(range(4)) + 10 * 4
    with pytest.raises(FileError, match="--config was 'custom', is now 'other'"):
        run_training(workdir, config=load_config_file(tmp_path, {}, "other"))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"seed": 1}, "seed was 0, is now 1"),
        ({"recipe": "other"}, "recipe was 'sum'"),
        ({"model": {"guided": True}}, "guided was False"),
        ({"scale": 2.0}, "changing scale has no effect"),
    ],
)
def test_finished_run_rejects_incompatible_override(workdir, overrides, message):
    record = (workdir / "config.json").read_text()
    with pytest.raises(FileError, match=message):
        run_training(workdir, **overrides)
    assert (workdir / "config.json").read_text() == record


def test_finished_run_accepts_new_path_only_for_same_data(workdir):
    assert run_training(workdir, config=create_config(data={"photos": "moved"})) == 10
    changed_data = CountingData()
    changed_data.fingerprint = "changed"
    with pytest.raises(FileError, match=r"changing data\.photos has no effect"):
        run_training(workdir, changed_data, create_config(data={"photos": "other"}))


def test_finished_run_exports_new_header_and_missing_weights(workdir):
    run_training(workdir, model={"caution": 2.0})
    expected = (workdir / "weights.safetensors").read_bytes()
    assert load_weights(workdir).networks["sum"].module_kwargs["caution"] == 2 and read_total(workdir) == 45
    (workdir / "weights.safetensors").unlink()
    run_training(workdir, model={"caution": 2.0})
    assert (workdir / "weights.safetensors").read_bytes() == expected


@pytest.mark.parametrize(
    ("pattern", "message"), [("checkpoints", "but no checkpoint"), ("checkpoints/*/state", "no checkpoint is readable")]
)
def test_run_without_checkpoint_keeps_weights(workdir, pattern, message):
    for path in list(workdir.glob(pattern)):
        shutil.rmtree(path)
    with pytest.raises(FileError, match=message):
        run_training(workdir, steps=3)
    assert read_total(workdir) == 45 and len(read_losses(workdir)) == 10


@pytest.mark.parametrize("damage_file", [truncate_file, Path.unlink])
@pytest.mark.parametrize("pattern", ["state/_METADATA", "state/manifest.ocdbt", "state/**/d/*", "progress/metadata"])
def test_damaged_checkpoint_falls_back_to_previous(workdir, pattern, damage_file, caplog):
    for path in list((workdir / "checkpoints/10").glob(pattern)):
        damage_file(path)
    assert run_training(workdir, steps=11) == 11 and read_total(workdir) == sum(range(11))
    assert "checkpoints/10 is damaged" in caplog.text and "Falling back to step 9" in caplog.text
    assert sorted(path.name for path in (workdir / "checkpoints").iterdir()) == ["11", "9"]
    assert len(list((workdir / "damaged_checkpoints").iterdir())) == 1


def test_no_truncated_checkpoint_file_gives_wrong_state(workdir, tmp_path):
    for index, path in enumerate(filter(Path.is_file, (workdir / "checkpoints/10").rglob("*"))):
        copy = Path(shutil.copytree(workdir, tmp_path / str(index)))
        truncate_file(copy / path.relative_to(workdir))
        state, progress = Workdir(copy).restore_checkpoint({"total": np.zeros((), np.float32)})
        assert state["total"] == sum(range(progress["step"])), path


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "config.json: not valid JSON"),
        ('{"reflect_jax_workdir": 2}', "config.json: has no complete"),
        ('{"reflect_jax_workdir": 99}', "newer release"),
    ],
)
def test_unusable_config_record_is_reported(workdir, content, message):
    (workdir / "config.json").write_text(content)
    with pytest.raises(FileError, match=message):
        run_training(workdir)


def test_unflatten_state_adds_only_layers_of_version_2():
    one = np.ones((), np.float32)
    state = unflatten_state({"total": one}, {"params": {"trust": {"bias": one}}, "total": one})
    assert state == {"params": {"trust": {"bias": 0}}, "total": 1}
    with pytest.raises(ValueError, match="other is absent in the checkpoint"):
        unflatten_state({"total": one}, {"other": one, "total": one})


def test_second_run_is_rejected_and_first_finishes(tmp_path):
    class DataWithSecondRun(CountingData):
        def validation(self, count):
            with pytest.raises(ValueError, match="locked by another run"):
                run_training(tmp_path)
            return super().validation(count)

    assert run_training(tmp_path, DataWithSecondRun()) == 10 and read_total(tmp_path) == 45


def test_remote_lock_is_exclusive_until_its_lease_expires(monkeypatch):
    bucket, path = mock_bucket(monkeypatch), epath.Path("gs://bucket/run")
    with lock_workdir(path), pytest.raises(ValueError, match="expires after 60 s"), lock_workdir(path):
        pass
    bucket.pipe("gs://bucket/run/.lock", b"1.0")
    with lock_workdir(path):
        assert float(bucket.cat("gs://bucket/run/.lock")) > 1


def test_remote_workdir_resumes_and_writes_no_local_directory(monkeypatch, tmp_path):
    bucket, checkpoints = mock_bucket(monkeypatch), {}

    class MemoryCheckpointStore:
        def __init__(self, directory):
            assert str(directory) == "gs://bucket/run/checkpoints"

        def list_steps(self):
            return sorted(checkpoints)

        def save(self, arrays, progress):
            checkpoints[progress["step"]] = arrays, progress

        def restore_latest(self):
            return checkpoints.get(max(checkpoints, default=None))

    monkeypatch.setattr("reflect_jax.training.workdir.CheckpointStore", MemoryCheckpointStore)
    monkeypatch.chdir(tmp_path)
    run_training("gs://bucket/run", steps=4)
    run_training("gs://bucket/run", steps=6)
    assert not list(tmp_path.iterdir())
    assert read_losses(epath.Path("gs://bucket/run")) == [(step, sum(range(step))) for step in range(1, 7)]
    assert json.loads(bucket.cat("gs://bucket/run/config.json"))["config"]["steps"] == 6
    assert bucket.glob("gs://bucket/run/tensorboard/events*")
    (tmp_path / "weights.safetensors").write_bytes(bucket.cat("gs://bucket/run/weights.safetensors"))
    assert read_total(tmp_path) == sum(range(6))
