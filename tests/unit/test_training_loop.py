"""The loop, the configs and multi-host setup, with a recipe that has one parameter."""

import signal

import jax
import numpy as np
import pytest
from jax._src.clusters import ClusterEnv
from training_mocks import CountingData, read_losses, read_metrics, read_total, run_training

from reflect_jax.training.config import BUNDLED_CONFIG_DIRECTORY, load_config
from reflect_jax.training.distributed import initialize_from_cluster, initialize_with_coordinator
from reflect_jax.training.prefetch import check_batch_size, create_example_keys


@pytest.mark.parametrize("nan_step", [4, 5])
def test_nan_loss_stops_run_and_keeps_last_checkpoint(tmp_path, nan_step):
    with pytest.raises(FloatingPointError, match=f"step {nan_step + 1}"):
        run_training(tmp_path, CountingData(nan_step), log_every=100)
    assert read_total(tmp_path) == 0 + 1 + 2
    assert run_training(tmp_path) == 10 and read_total(tmp_path) == sum(range(10))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signal_saves_checkpoint_and_run_resumes(tmp_path, number):
    class InterruptedData(CountingData):
        def training(self, start, stop):
            for batch in super().training(start, stop):
                if batch["x"][0] == 8:
                    signal.raise_signal(number)
                yield batch

    handler = signal.getsignal(number)
    step = run_training(tmp_path, InterruptedData(), steps=20, checkpoint_every=100)
    assert 0 < step < 20 and read_total(tmp_path) == sum(range(step)) and signal.getsignal(number) == handler
    assert run_training(tmp_path, steps=20) == 20 and read_total(tmp_path) == sum(range(20))


def test_finished_run_extends_past_truncated_metrics_line(tmp_path):
    run_training(tmp_path, steps=4)
    with (tmp_path / "metrics.jsonl").open("a") as log:
        log.write('{"step": 5, "lo')
    assert run_training(tmp_path, steps=4) == 4
    run_training(tmp_path, steps=6)
    assert read_losses(tmp_path) == [(step, sum(range(step))) for step in range(1, 7)]
    assert read_metrics(tmp_path)[-1]["validation/x"] == 3


@pytest.mark.parametrize("name", ["config.json", "metrics.jsonl", "weights.safetensors"])
def test_run_rejects_directory_with_foreign_files(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(ValueError, match="not a reflect-jax workdir"):
        run_training(tmp_path)
    assert (tmp_path / name).read_text() == "{}"


def test_example_keys_are_unique():
    keys = np.concatenate(
        [jax.random.key_data(create_example_keys(seed, step, 64)) for seed in range(3) for step in range(20)]
    )
    assert len(np.unique(keys, axis=0)) == len(keys)


@pytest.mark.parametrize("variant", ["", ":small", ":tiny"])
@pytest.mark.parametrize("name", sorted(path.stem for path in BUNDLED_CONFIG_DIRECTORY.glob("*.py")))
def test_load_config_finds_bundled_config_from_any_directory(name, variant, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    overrides = {"steps": "7", "data.photos": "1,2", "data.stereo_share": "1", "data.short_sides": "(64,99)"}
    config = load_config(name + variant, overrides)
    assert (config.steps, config.data.photos, config.data.short_sides) == (7, "1,2", (64, 99))


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("clearnet:huge", {}, "choose from :cpu"),
        ("clearnet", {"data.fotos": "x"}, "did you mean data.photos"),
        ("clearnet", {"steps": "many"}, "steps takes int"),
        ("clearnet", {"log_every": "0"}, "at least 1"),
        ("clearnet", {"data.captured_share": "30"}, "between 0 and 1"),
    ],
)
def test_load_config_explains_invalid_input(name, overrides, message):
    with pytest.raises(ValueError, match=message):
        load_config(name, overrides)


def test_indivisible_batch_size_suggests_next_multiple(monkeypatch):
    monkeypatch.setattr(jax, "device_count", lambda: 4)
    with pytest.raises(ValueError, match=r"try --config\.batch_size=8"):
        check_batch_size(6)


@pytest.fixture
def initialize_kwargs(monkeypatch):
    kwargs = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **actual: kwargs.update(actual))
    return kwargs


@pytest.mark.parametrize(("task_count", "expected_ids"), [(2, []), (8, [0])])
def test_slurm_task_sees_all_gpus_only_if_alone_on_node(initialize_kwargs, monkeypatch, task_count, expected_ids):
    variables = {"JOB_ID": 1, "STEP_NODELIST": "node[1-2]", "STEP_NUM_NODES": 2, "PROCID": 0, "LOCALID": 0}
    for name, value in (variables | {"NTASKS": task_count}).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    initialize_from_cluster()
    # JAX's own Slurm detection, which only reads the environment. An empty list hides no device.
    requested_ids = initialize_kwargs.get("local_device_ids")
    *_, actual_ids = ClusterEnv.auto_detect_unset_distributed_params(None, None, None, requested_ids, "slurm", 1)
    assert actual_ids == expected_ids


@pytest.mark.parametrize(
    ("address", "expected"), [("host0:1234", None), ("127.0.0.1:1234", "127.0.0.1:1234"), ("[::1]:1", "[::1]:1")]
)
def test_coordinator_binds_to_ip_address_but_not_to_host_name(initialize_kwargs, address, expected):
    initialize_with_coordinator(address, 2, 0)
    assert initialize_kwargs["coordinator_bind_address"] == expected
