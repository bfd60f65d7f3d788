"""Runs the training jobs that a benchmark compares."""

import subprocess
import sys
from pathlib import Path


def run_training(workdir: Path, config: str, overrides: dict[str, object]) -> Path:
    """Trains in a subprocess and returns `workdir`. A finished run is a no-op, and an interrupted one resumes."""
    command = [sys.executable, "-m", "reflect_jax.main", f"--config={config}", f"--workdir={workdir}"]
    subprocess.run(command + [f"--config.{key}={value}" for key, value in overrides.items()], check=True)
    return workdir
