"""A recipe with one parameter, its data, an in-memory bucket, and readers of a workdir."""

import json
import socket

import jax.numpy as jnp
import numpy as np
import pytest
from etils.epath import backend, gpath
from fsspec.implementations.memory import MemoryFileSystem

from reflect_jax.methods.settings import base_config
from reflect_jax.storage.weights import Network, Weights, load_weights
from reflect_jax.training.loop import train
from reflect_jax.training.recipe import Recipe
from reflect_jax.training.workdir import Workdir


class SumRecipe(Recipe):
    def init(self, key):
        return {"total": jnp.zeros(())}

    def train_step(self, state, batch, keys):
        total = state["total"] + self.config.scale * batch["x"].mean()
        return {"total": total}, {"loss": total}

    def evaluate(self, state, batch):
        return {"x": batch["x"]}, jnp.zeros((len(batch["x"]), 4, 4, 3))

    def export(self, state):
        return Weights("sum", {"sum": Network(self.config.model.to_dict(), state)})


class CountingData:
    fingerprint = "counting"

    def __init__(self, nan_step=None):
        self.nan_step = nan_step

    def training(self, start, stop):
        return ({"x": np.full(2, np.nan if step == self.nan_step else step, np.float32)} for step in range(start, stop))

    def validation(self, count):
        return [{"x": np.array([3, np.nan], np.float32)}]


def create_config(**overrides):
    config = base_config("sum")
    config.update({"steps": 10, "batch_size": 2, "log_every": 1, "checkpoint_every": 3, "scale": 1.0})
    config.update({"model": {"caution": 0.0, "guided": False}})
    config.update(overrides)
    return config


def run_training(workdir, data=None, config=None, **overrides):
    config = Workdir(workdir).resolve_config(config or create_config(**overrides))
    return train(SumRecipe(config), data or CountingData(), config, workdir)


def read_total(workdir):
    return load_weights(workdir).networks["sum"].variables["total"]


def read_metrics(workdir):
    path = workdir / "metrics.jsonl"
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def read_losses(workdir):
    return [(record["step"], record["loss"]) for record in read_metrics(workdir)]


def mock_bucket(monkeypatch):
    """Serves etils' `gs://` paths from memory. Orbax's tensorstore does not use etils, and must be mocked too."""

    class MemoryBucket(MemoryFileSystem):
        cachable = False

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(str(path).removeprefix("gs://"))

    MemoryBucket.store, MemoryBucket.pseudo_dirs = {}, [""]
    bucket = MemoryBucket()
    monkeypatch.setattr(gpath, "_is_tf_installed", lambda: False)
    monkeypatch.setattr(backend.fsspec_backend, "fs", lambda _: bucket)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("opened a network connection"))
    return bucket
