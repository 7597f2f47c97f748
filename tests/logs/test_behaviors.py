"""A list of logs gives one log for each behaviour, however it was split into files."""

import numpy as np
import pytest

from dynaae_np import Transitions
from dynaae_np.logs import prepare_datasets


def simulate_files(seed, count, length=100, gain=0.0, amplitude=1.0):
    """Return one-episode logs of a damped system, under a feedback `gain` and uniform noise."""
    rng = np.random.default_rng(seed)
    states = [rng.normal(size=(count, 2))]
    actions = []
    for _ in range(length):
        noise = rng.uniform(-amplitude, amplitude, (count, 2))
        actions.append(np.tanh(-gain * states[-1]) + noise)
        states.append(0.9 * states[-1] + 0.2 * actions[-1] + rng.normal(0, 0.2, (count, 2)))
    episodes = zip(np.stack(states, axis=1), np.stack(actions, axis=1), strict=True)
    return [Transitions(rows[:-1], applied, rows[1:]) for rows, applied in episodes]


def assert_behaviors(logs, expected_groups):
    actual, _ = prepare_datasets("source", logs)
    expected = [Transitions.concatenate(group) for group in expected_groups]
    np.testing.assert_equal(list(map(vars, actual)), list(map(vars, expected)))


@pytest.mark.parametrize(("count", "length"), [(2, 100), (5, 100), (30, 100), (200, 5)])
@pytest.mark.parametrize(("gain", "amplitude"), [(0, 1), (2, 0.2), (2, 0)])
def test_files_of_one_behavior_are_joined(count, length, gain, amplitude):
    files = simulate_files(0, count, length, gain, amplitude)
    assert_behaviors(files, [files])


def test_random_actions_and_a_policy_stay_apart():
    random_files = simulate_files(0, 30)
    policy_files = simulate_files(1, 30, gain=2, amplitude=0.2)
    groups = [random_files, policy_files]
    assert_behaviors(random_files + policy_files, groups)
    assert_behaviors([Transitions.concatenate(random_files), *policy_files], groups)
    assert_behaviors(list(map(Transitions.concatenate, groups)), groups)


def test_rounds_of_a_calibration_stay_apart():
    groups = [simulate_files(0, 30), simulate_files(1, 1, 500, amplitude=0.5)]
    groups += [simulate_files(seed, 1, 500, gain=2, amplitude=0.2) for seed in (2, 3, 4)]
    assert_behaviors([log for group in groups for log in group], groups)


def test_too_few_transitions_in_all_raise_value_error():
    with pytest.raises(ValueError, match="source: found 9 transitions; expected 10"):
        prepare_datasets("source", simulate_files(0, 3, 3))
