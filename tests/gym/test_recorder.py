"""Recording on a target whose sensors drop out, or whose run is interrupted."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict
from gymnasium.wrappers import TransformObservation

from dynaae_np.gym.recorder import MAX_DROPOUT_LENGTH, open_recorder


class ClockEnv(gymnasium.Env):
    """Observes its step count over all episodes, or the entry of `faults` for that count."""

    observation_space = Box(-1e300, 1e300, (1,), np.float64)
    action_space = Box(-1, 1, (1,))

    def __init__(self, faults=None, episode_length=1000):
        self.faults = faults or {}
        self.episode_length = episode_length
        self.step_count = 0

    def reset(self, *, seed=None, options=None):
        return self.read_sensor(), {}

    def step(self, action):
        assert action in self.action_space
        self.step_count += 1
        terminated = self.step_count % self.episode_length == 0
        return self.read_sensor(), "unreadable reward", terminated, False, {}

    def read_sensor(self):
        reading = self.faults.get(self.step_count, self.step_count)
        if isinstance(reading, BaseException):
            raise reading
        return np.array([reading], float)


class LoggingPolicy:
    def __init__(self):
        self.calls = []

    def __call__(self, observation):
        self.calls.append(observation.item())
        return 0.5

    def reset(self):
        self.calls.append("reset")


@pytest.mark.parametrize("reading", [np.nan, -np.inf, 1e39, -999])
def test_invalid_reading_costs_only_its_transitions(reading):
    policy = LoggingPolicy()
    with open_recorder(ClockEnv({3: reading})) as recorder:
        log = recorder.record(policy, 6, seed=0)
    assert policy.calls == ["reset", 0, 1, 2, 2, 4, 5]
    assert log.observations.ravel().tolist() == [0, 1, 4, 5]
    assert log.is_initial.sum() == 1 and log.incomplete_row_count == 2
    assert log.rewards is None


def test_invalid_reading_is_found_in_a_dict():
    space = Dict(clock=ClockEnv.observation_space)
    env = TransformObservation(ClockEnv({1: np.nan}), lambda clock: {"clock": clock}, space)
    with open_recorder(env) as recorder:
        assert recorder.make_template_log().names == ("clock[0]",)
        assert env.unwrapped.step_count == 0
        assert recorder.record(None, 4, seed=0).observations.ravel().tolist() == [2, 3]


def test_policy_is_reset_at_the_start_of_each_episode():
    policy = LoggingPolicy()
    with open_recorder(ClockEnv(episode_length=2)) as recorder:
        log = recorder.record(policy, 4, seed=0)
    assert policy.calls == ["reset", 0, 1, "reset", 2, 3]
    assert log.terminated.tolist() == [False, True, False, True]


def test_disconnected_sensor_stops_the_target():
    env = ClockEnv(dict.fromkeys(range(5, 100), np.nan))
    with pytest.raises(ValueError, match="resets") as caught, open_recorder(env) as recorder:
        recorder.record(None, 100, seed=0)
    assert env.step_count == 4 + MAX_DROPOUT_LENGTH
    assert [len(log) for log in caught.value.logs] == [4]


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, OSError])
def test_exception_carries_the_complete_and_the_partial_log(error_type):
    env = ClockEnv({8: error_type()})
    with pytest.raises(error_type) as caught, open_recorder(env) as recorder:
        for seed in range(2):
            recorder.record(None, 5, seed)
    assert [len(log) for log in caught.value.logs] == [5, 2]


def test_target_never_receives_nan():
    env = ClockEnv()
    with pytest.raises(ValueError, match=r"action \[nan\]"), open_recorder(env) as recorder:
        recorder.record(lambda clock: np.where(clock < 3, 0, np.nan), 5, seed=0)
    assert env.step_count == len(recorder.logs[0]) == 3
