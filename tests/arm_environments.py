"""The arm of examples/scrambled_robot.py, its logs, and wrappers that add one fault each."""

import runpy
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from dynaae_np import gym

EXAMPLE_PATH = Path(__file__).parent.parent / "examples/scrambled_robot.py"
example = SimpleNamespace(**runpy.run_path(str(EXAMPLE_PATH)))
ACTION_NOISE_STD = 0.2
SOURCE_STEPS = 3000


class DelayedActions(gymnasium.Wrapper):
    """Applies each action `delay` steps later."""

    def __init__(self, env, delay):
        super().__init__(env)
        self.delay = delay

    def reset(self, **options):
        self.queue = [np.zeros(self.action_space.shape)] * self.delay
        return self.env.reset(**options)

    def step(self, action):
        self.queue.append(action)
        return self.env.step(self.queue.pop(0))


class FilteredSensors(gymnasium.ObservationWrapper):
    """Reads each sensor through a first-order low-pass filter, with its entry of `memories`."""

    def __init__(self, env, memories):
        super().__init__(env)
        self.memories = np.array(memories)

    def reset(self, **options):
        self.readings, info = self.env.reset(**options)
        return self.readings, info

    def observation(self, observation):
        self.readings = self.memories * self.readings + (1 - self.memories) * observation
        return self.readings


def select_sensors(env, columns):
    """Return `env` with only these columns of its observation."""
    space = Box(-np.inf, np.inf, (len(columns),), np.float64)
    return gymnasium.wrappers.TransformObservation(env, lambda row: row[columns], space)


def make_noisy_policy(seed):
    """Return the example's policy, with the action noise of the source's log."""
    rng = np.random.default_rng(seed)
    return lambda row: rng.normal(example.hold_pose(row), ACTION_NOISE_STD).clip(-1, 1)


@cache
def get_source_logs():
    """Return a random log and one of the noisy policy, both with rewards."""
    return [
        gym.collect(example.make_source_env(), SOURCE_STEPS, seed=100),
        gym.collect(example.make_source_env(), SOURCE_STEPS, make_noisy_policy(100), seed=101),
    ]


def measure_kept_return(env, policy):
    """Return the policy's return in `env`, where 1 is the source's and 0 that of random actions."""
    source_return = gym.mean_return(example.make_source_env(), example.hold_pose)
    random_return = gym.mean_return(example.make_source_env())
    return (gym.mean_return(env, policy) - random_return) / (source_return - random_return)
