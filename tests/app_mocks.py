"""An in-process app whose methods are cheap fakes."""

import contextlib
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from reflect_jax.cli.app import workspace
from reflect_jax.cli.app.server import run_server
from reflect_jax.imaging.correction import Correction


class FakeMethod:
    """Darkens the photo, by an amount that depends on the method and on the views."""

    inference_pixel_count, size_multiple = 192 * 144, 16

    def __init__(self, gain, view_counts, state=None):
        self.gain, self.view_counts, self.state = gain, view_counts, state

    def predict_correction(self, blended, auxiliary_views):
        if self.state:
            self.state.inference_count += 1
            assert self.state.gate.wait(60)
        gain = self.gain - sum(0.1 if view.swap_layers else 0.05 for view in auxiliary_views)
        return Correction(np.full_like(blended, gain), np.zeros_like(blended))


def create_fake_method(name, state=None):
    gain, view_counts = {"clearnet": (-0.2, range(1, 6)), "rmnet": (-0.4, range(1, 2)), "wgan": (-0.3, range(2, 3))}[
        name
    ]
    return FakeMethod(gain, view_counts, state)


@contextlib.contextmanager
def run_fake_app(directory):
    """Yields the app's `url`, `directory` and `inference_count`. Inference blocks while `gate` is cleared."""
    state = SimpleNamespace(directory=directory, gate=threading.Event(), inference_count=0)
    state.gate.set()
    with pytest.MonkeyPatch.context() as patch, run_server(directory, 0) as state.url:
        patch.setattr(workspace, "load_method", lambda name: create_fake_method(name, state))
        yield state
