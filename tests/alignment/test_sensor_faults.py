"""The tests for faults of single sensors, on readings that only resemble a fault."""

import numpy as np

from dynaae_np.alignment.settings import SensorFaultSettings
from dynaae_np.alignment.validation.sensor_faults import Readings, find_sensor_fault
from dynaae_np.types import TransitionBatch


def make_readings(rng, impact_size, moves_position=True):
    """A position and a velocity that random impacts change."""
    observations = rng.standard_normal((2000, 2))
    actions = rng.standard_normal((2000, 1))
    velocities = 0.5 * observations[:, 1] + actions[:, 0] + rng.normal(0, impact_size, 2000)
    positions = observations[:, 0] + 0.01 * velocities * moves_position
    batch = TransitionBatch(observations, actions, np.column_stack([positions, velocities]))
    return Readings(batch, np.arange(2000))


def test_unpredictable_velocity_is_noise_only_if_no_position_follows_it(rng):
    sources = [make_readings(rng, 0.1)]
    assert find_sensor_fault(sources, make_readings(rng, 10), SensorFaultSettings()) is None
    disconnected = make_readings(rng, 10, moves_position=False)
    fault = find_sensor_fault(sources, disconnected, SensorFaultSettings())
    assert (fault.name, fault.sensor_index) == ("noise", 1)
