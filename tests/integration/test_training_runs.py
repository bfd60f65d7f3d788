"""Runs of ClearNet's tiny config that need their own processes: one that is killed, and one across hosts."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from training_mocks import read_losses, read_metrics

import reflect_jax
from reflect_jax import samples

STEP_COUNT = 24
TIMEOUT_SECONDS = 400


@contextlib.contextmanager
def start_training(workdir, *options, device_count=1):
    command = [sys.executable, "-m", "reflect_jax.main", "--config=configs/clearnet.py:tiny", f"--workdir={workdir}"]
    command += [f"--config.steps={STEP_COUNT}", "--config.log_every=1", "--config.checkpoint_every=8", *options]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(device_count)}
    # Compilation takes most of a tiny run's time.
    environment |= {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_exit(process, expected_status=0):
    stderr = process.communicate(timeout=TIMEOUT_SECONDS)[1]
    assert process.returncode == expected_status, stderr
    return stderr


def run_to_completion(workdir):
    with start_training(workdir) as process:
        return wait_for_exit(process)


def send_signal_after_step(process, workdir, step, signal_number):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while len(read_metrics(workdir)) < step:
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)
    process.send_signal(signal_number)


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("reference_run")
    run_to_completion(workdir)
    return workdir


def test_run_writes_metrics_and_usable_weights(reference_run):
    assert [step for step, _ in read_losses(reference_run)] == list(range(1, STEP_COUNT + 1))
    assert read_metrics(reference_run)[-1]["validation/gain_db/captured"] > 0.5
    assert b"PNG" in next((reference_run / "tensorboard").iterdir()).read_bytes()
    assert reflect_jax.remove(samples.SAMPLE, weights=reference_run).reflection.any()


def test_killed_run_resumes_bit_for_bit(reference_run, tmp_path):
    with start_training(tmp_path) as process:
        send_signal_after_step(process, tmp_path, 10, signal.SIGKILL)
        wait_for_exit(process, -signal.SIGKILL)
    assert "Resuming after step" in run_to_completion(tmp_path)
    assert read_losses(tmp_path) == read_losses(reference_run)
    assert (tmp_path / "weights.safetensors").read_bytes() == (reference_run / "weights.safetensors").read_bytes()


def test_two_hosts_resume_and_stop_on_sigterm_with_losses_of_one_device(reference_run, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        options = [f"--coordinator=127.0.0.1:{server.getsockname()[1]}", "--processes=2"]
    options.append("--config.checkpoint_every=1000")
    with start_training(tmp_path, "--config.checkpoint_every=1000") as process:
        send_signal_after_step(process, tmp_path, 1, signal.SIGTERM)
        wait_for_exit(process, 143)
    first_step = read_losses(tmp_path)[-1][0]
    with (
        start_training(tmp_path, *options, "--process=0", device_count=2) as first_host,
        start_training(tmp_path, *options, "--process=1", device_count=2) as second_host,
    ):
        send_signal_after_step(second_host, tmp_path, first_step + 4, signal.SIGTERM)
        assert f"Resuming after step {first_step}." in wait_for_exit(first_host, 143)
        wait_for_exit(second_host, 143)
    last_step = read_losses(tmp_path)[-1][0]
    assert f"Resuming after step {last_step}." in run_to_completion(tmp_path)
    np.testing.assert_allclose(read_losses(tmp_path), read_losses(reference_run), rtol=1e-3)
