"""The estimate of another control rate, on a damped oscillator."""

import numpy as np
import pytest

from dynaae_np.alignment.episodes import order_by_episode
from dynaae_np.alignment.timing import estimate_time_step_ratio
from dynaae_np.logs import Transitions


def simulate_oscillator(rng, time_step, noise=0.0):
    eigenvalue = np.exp(time_step * (-0.5 + 2j))
    actions = rng.standard_normal((20_000, 1))
    states = [0j]
    for (action,) in actions:
        states.append(eigenvalue * states[-1] + time_step * action)
    readings = np.column_stack([np.real(states), np.imag(states)])
    readings = readings / readings.std() + rng.normal(0, noise, readings.shape)
    log = Transitions(*map(np.float32, (readings[:-1], actions, readings[1:])))
    return order_by_episode(log)


@pytest.mark.parametrize(("ratio", "noise"), [(0.5, 0), (2, 0), (1, 0.5)])
def test_time_step_ratio_is_recovered_despite_sensor_noise(rng, ratio, noise):
    source = simulate_oscillator(rng, 0.05)
    target = simulate_oscillator(rng, 0.05 * ratio, noise)
    assert estimate_time_step_ratio(source, target) == pytest.approx(ratio, rel=0.05)
