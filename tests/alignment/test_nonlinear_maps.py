"""The MLP and the splines, on a pendulum whose dynamics are known exactly."""

import autograd.numpy as anp
import numpy as np
import pytest

from dynaae_np.alignment.maps.losses import compute_sliced_wasserstein_loss
from dynaae_np.alignment.maps.mlp import fit_mlp_map
from dynaae_np.alignment.maps.spline import fit_sensor_linearization, fit_spline_map
from dynaae_np.alignment.settings import AlignmentSettings, MLPSettings, TrainingSettings
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.regression import fit_ridge_regression, predict_by_regression
from dynaae_np.poster import forward
from dynaae_np.types import TransitionBatch

ROW_COUNT = 4000
TIME_STEP = 0.2


def make_settings(row_count):
    """Return settings under which a full training on `row_count` rows has 600 steps."""
    training = TrainingSettings(
        hidden_size=64, batch_size=128, steps_per_sqrt_row=600 / row_count**0.5
    )
    return AlignmentSettings(training=training, mlp=MLPSettings(restart_count=3))


def compute_deltas(midpoints, actions):
    """The state is (cosine, sine, velocity), with the angle measured from the bottom."""
    cosine, sine, velocity = anp.split(midpoints, 3, axis=1)
    rates = [-sine * velocity, cosine * velocity, actions / 2 - sine]
    return TIME_STEP * anp.concatenate(rates, axis=1)


class ExactDynamics:
    def compute_residuals(self, transitions):
        return transitions.deltas - compute_deltas(transitions.midpoints, transitions.actions)


def make_pendulum_transitions(seed, observe=np.asarray):
    """Return independent transitions. Only the actions distinguish them from their reflections."""
    rng = np.random.default_rng(seed)
    angles, velocities, actions = rng.standard_normal((3, ROW_COUNT, 1), np.float32)
    midpoints = np.hstack([np.cos(1.3 * angles), np.sin(1.3 * angles), velocities])
    deltas = compute_deltas(midpoints, actions)
    batch = TransitionBatch(
        observe(midpoints - deltas / 2), actions, observe(midpoints + deltas / 2)
    )
    return MidpointTransitions.from_batch(batch)


def render_frames(states):
    """Render two consecutive frames of a spot on a ring of 12 pixels."""
    angles = np.arctan2(states[:, 1:2], states[:, :1])
    previous_angles = angles - TIME_STEP * states[:, 2:]
    pixels = np.arange(12, dtype=np.float32) * np.pi / 6
    return np.hstack([np.exp(5 * np.cos(each - pixels) - 4) for each in (previous_angles, angles)])


def compute_normalized_rmse(estimates, expected):
    return np.sqrt(np.mean((estimates - expected) ** 2) / expected.var(axis=0).mean())


def test_mlp_map_recovers_state_without_reflection(rng):
    source = make_pendulum_transitions(0)
    target = make_pendulum_transitions(1, render_frames)
    network = fit_mlp_map(source, ExactDynamics(), target, make_settings(2 * ROW_COUNT), rng)
    states = make_pendulum_transitions(2).observations
    estimates = forward(network, render_frames(states))
    assert estimates.dtype == np.float32
    assert compute_normalized_rmse(estimates, states) < 0.2


def test_spline_map_outperforms_linear_regression(rng):
    mixing = rng.standard_normal((3, 8), np.float32)
    source = make_pendulum_transitions(0)
    target = make_pendulum_transitions(1, lambda states: np.tanh(states @ mixing))
    states = make_pendulum_transitions(1).observations
    regression = fit_ridge_regression(target.observations, states)
    settings = make_settings(2 * ROW_COUNT)
    network = fit_spline_map(source, ExactDynamics(), target, [regression], settings.training, rng)
    linear_error = compute_normalized_rmse(regression(target.observations), states)
    spline_error = compute_normalized_rmse(forward(network, target.observations), states)
    assert spline_error < 0.7 * linear_error


def test_sensor_linearization_reduces_regression_error(rng):
    states = rng.standard_normal((ROW_COUNT, 3), np.float32)
    readings = np.tanh(states @ rng.standard_normal((3, 9), np.float32) / 1.5)
    rough_states = predict_by_regression(readings, states, 1e-3)
    network, gain = fit_sensor_linearization(readings, rough_states)
    estimates = predict_by_regression(forward(network, readings), states)
    raw_error = compute_normalized_rmse(rough_states, states)
    assert compute_normalized_rmse(estimates, states) < 0.4 * raw_error
    assert gain > 10


def test_sensor_linearization_gains_nothing_on_linear_sensors_and_a_clock(rng):
    states = rng.standard_normal((ROW_COUNT, 3))
    readings = states @ rng.standard_normal((3, 9)) + rng.normal(0, 0.05, (ROW_COUNT, 9))
    readings = np.column_stack([readings, np.arange(ROW_COUNT) % 50]).astype(np.float32)
    rough_states = states + rng.normal(0, 0.2, states.shape)
    network, gain = fit_sensor_linearization(readings, rough_states)
    estimates = predict_by_regression(forward(network, readings), states)
    assert compute_normalized_rmse(estimates, states) < 0.05
    assert gain < 1.2


def test_sliced_wasserstein_loss_of_translation_is_its_mean_square(rng):
    reference = rng.standard_normal((20_000, 3))
    samples = rng.standard_normal((5000, 3)) + [3, 0, 0]
    assert compute_sliced_wasserstein_loss(samples, reference, rng) == pytest.approx(3, rel=0.05)
