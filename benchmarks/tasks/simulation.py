"""Rollouts in environments that return their true state, with sensors applied outside them."""

from collections.abc import Callable
from itertools import count
from typing import Any

import gymnasium
import numpy as np

import dynaae_np as dynaae
from dynaae_np.types import Array

# Added to a run's seed, so that no two logs or evaluations share an episode.
SOURCE_POLICY_SEED_OFFSET = 1000
TARGET_SEED_OFFSET = 3000
CALIBRATION_SEED_OFFSET = 4000
EVALUATION_SEED_OFFSET = 5000
NOISELESS_POLICY_SEED_OFFSET = 6000

ACTION_NOISE_STD = 0.2  # exploration noise in a policy's log

type Policy = Callable[[Array], Any]
# Takes states of shape (..., state size) and their time steps of shape (...).
type Sensors = Callable[[Array, Any], Array]


def observe_state(states: Array, time_steps: Any = None) -> Array:
    """Return `states`: the sensors of the source."""
    return states


def add_action_noise(policy: Policy, seed: int) -> Policy:
    """Return `policy` with Gaussian noise on its actions, which are clipped to ±1."""
    rng = np.random.default_rng([seed, 5])

    def select_noisy_action(observation: Any) -> Array:
        action = policy(observation)
        return (action + rng.normal(0, ACTION_NOISE_STD, action.shape)).clip(-1, 1)

    return select_noisy_action


def compute_mean_return(
    env: gymnasium.Env,
    policy: Policy | None,
    episode_count: int,
    seed: int,
    sensors: Sensors = observe_state,
) -> float:
    """Return the mean return of `policy` behind `sensors`, or of random actions if it is None.

    A controller is reset at the start of each episode.
    """
    seed += EVALUATION_SEED_OFFSET
    env.action_space.seed(seed)
    total_reward = 0.0
    for episode in range(episode_count):
        state, _ = env.reset(seed=seed if episode == 0 else None)
        if hasattr(policy, "reset"):
            policy.reset()
        for time_step in count():
            action = policy(sensors(state, time_step)) if policy else env.action_space.sample()
            state, reward, terminated, truncated, _ = env.step(action)
            total_reward += float(reward)
            if terminated or truncated:
                break
    return total_reward / episode_count


def normalize_return(mean_return: float, random_return: float, source_return: float) -> float:
    """Rescale `mean_return`, so that random actions score 0 and the source's policy scores 1."""
    return (mean_return - random_return) / (source_return - random_return)


def observe_transitions(states: dynaae.Transitions, sensors: Sensors) -> dynaae.Transitions:
    """Return the log `states`, in time order, as a target's `sensors` record it: no rewards."""
    observations = sensors(states.observations, states.step_index)
    next_observations = sensors(states.next_observations, states.step_index + 1)
    # A state is measured once, so consecutive rows share its noise.
    is_continued = (states.observations[1:] == states.next_observations[:-1]).all(axis=1)
    observations[1:][is_continued] = next_observations[:-1][is_continued]
    return states.replace(
        observations=observations, next_observations=next_observations, rewards=None
    )
