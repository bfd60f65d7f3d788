import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from ml_collections import ConfigDict

from reflect_jax.training.schedules import create_learning_rate_schedule


def evaluate_schedule(step_count, warmup_steps, decay_fraction):
    config = ConfigDict({"steps": step_count})
    config.optimiser = {"warmup_steps": warmup_steps, "decay_share": decay_fraction}
    return np.broadcast_to(create_learning_rate_schedule(config)(np.arange(step_count)), step_count)


def test_schedule_warms_up_holds_and_decays():
    np.testing.assert_allclose(evaluate_schedule(10, 4, 0.4), [0.25, 0.5, 0.75, 1, 1, 1, 1, 0.75, 0.5, 0.25])


@given(st.integers(0, 40), st.integers(0, 100))
def test_schedule_is_positive_and_unimodal(warmup_steps, decay_percent):
    values = evaluate_schedule(20, warmup_steps, decay_percent / 100)
    assert values.min() > 0 and values.max() <= 1
    peak = values.argmax()
    assert (np.diff(values[: peak + 1]) >= 0).all() and (np.diff(values[peak:]) <= 0).all()
