"""Run a policy in an environment, to log its transitions or to measure its return."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import count, islice
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from dynaae_np.files import validate_array_size
from dynaae_np.gym.spaces import (
    convert_action,
    copy_element,
    get_applied_action_space,
    get_flat_size,
    stack_elements,
    unflatten_action,
)
from dynaae_np.logs import Transitions
from dynaae_np.policies import Policy, discard_policy_state, reset_policy, validate_callable
from dynaae_np.translation.options import validate_integer
from dynaae_np.types import Generator

MAX_EPISODE_STEPS = 100_000  # `mean_return` takes a longer episode for one that never ends
SEED_LIMIT = 2**31  # every environment accepts a seed below this


class Step(NamedTuple):
    """One step of one environment. `action` is the one that the environment applied."""

    observation: Any
    action: Any
    next_observation: Any
    reward: float | None
    terminated: bool
    truncated: bool
    episode_index: int


def collect(env: Any, steps: int, policy: Policy | None = None, seed: int = 0) -> Transitions:
    """Log transitions. None of them spans a reset.

    Args:
        env: An environment, a vector environment or an id.
        steps: The number of transitions.
        policy: Chooses the actions, which are random if it is None. In a vector environment it
            receives a batch; in a single one, any `reset` method of it is called at the start of
            each episode. Its actions are clipped to the action space, and logged so.
        seed: Seeds the first reset and the random actions.

    Returns:
        The log, with its episodes, rewards and terminations. The keys of Dict spaces name its
        sensors and its actions.
    """
    validate_integer("steps", steps, minimum=1)
    with open_environment(env) as environment:
        space = getattr(environment, "single_observation_space", environment.observation_space)
        validate_array_size("steps", steps, get_flat_size(space))
        logged_steps = list(islice(generate_steps(environment, policy, seed), steps))
        return convert_to_transitions(environment, logged_steps)


def mean_return(env: Any, policy: Policy | None = None, episodes: int = 20, seed: int = 0) -> float:
    """Return the mean over episodes of the sum of rewards.

    Args:
        env: A single environment, or an id.
        policy: Chooses the actions, which are random if it is None.
        episodes: The number of episodes.
        seed: Seeds the first reset and the random actions.
    """
    validate_integer("episodes", episodes, minimum=1)
    total_reward = 0.0
    with open_single_environment("env", env) as environment:
        steps = generate_steps(environment, policy, seed)
        for _ in range(episodes):
            for step in islice(steps, MAX_EPISODE_STEPS):
                if step.reward is None:
                    raise ValueError("env: found the reward None; expected a number")
                total_reward += step.reward
                if step.terminated or step.truncated:
                    break
            else:
                raise ValueError(
                    f"env: an episode exceeded {MAX_EPISODE_STEPS:,} steps; wrap it in a TimeLimit"
                )
    return total_reward / episodes


def draw_seed(rng: Generator) -> int:
    """Draw the seed of one log."""
    return int(rng.integers(SEED_LIMIT))


def open_environment(env: Any) -> AbstractContextManager[Any]:
    """Return a context that makes and closes the environment of an id, or lends the caller's."""
    if isinstance(env, gymnasium.Env | VectorEnv):
        return nullcontext(env)
    if not isinstance(env, str):
        raise ValueError(
            f"env: found a {type(env).__name__}; expected a Gymnasium environment or its id"
        )
    try:
        return gymnasium.make(env)
    except (gymnasium.error.Error, ImportError) as error:
        raise ValueError(f"env: {error}") from None


def open_single_environment(name: str, env: Any) -> AbstractContextManager[Any]:
    """Return `open_environment(env)`, unless the argument `name` is a vector environment."""
    if isinstance(env, VectorEnv):
        raise ValueError(f"{name}: found a {type(env).__name__}; expected a single environment")
    return open_environment(env)


def generate_steps(env: Any, policy: Policy | None, seed: int) -> Iterator[Step]:
    """Reset `env`, and yield its steps without end, resetting it after each episode.

    The environment and the policy may both overwrite their arrays, so each step holds copies.
    """
    validate_integer("seed", seed, minimum=0)
    seed = int(seed)  # Gymnasium rejects NumPy's integers
    if policy is not None:
        validate_callable("policy", policy)
    action_space = get_applied_action_space(env)
    # Equal seeds would give the actions the same random numbers as the environment's noise.
    (action_seeds,) = np.random.SeedSequence(seed).spawn(1)
    action_space.seed(action_seeds.generate_state(1).item())
    action_size = get_flat_size(action_space)
    single_action_space = env.single_action_space if isinstance(env, VectorEnv) else action_space

    def select_action(observation: Any) -> Any:
        if policy is None:
            return action_space.sample()
        output = policy(copy_element(observation))
        action = discard_policy_state(output, action_size)
        return convert_action(action_space, unflatten_action(single_action_space, action))

    if isinstance(env, VectorEnv):
        return _generate_vector_steps(env, select_action, seed)
    return _generate_single_steps(env, select_action, partial(reset_policy, policy), seed)


def convert_to_transitions(env: Any, steps: Sequence[Step]) -> Transitions:
    """Return steps of `env` as a log, with the column names of its Dict or Tuple spaces."""
    is_vector = isinstance(env, VectorEnv)
    observation_space = env.single_observation_space if is_vector else env.observation_space
    action_space = env.single_action_space if is_vector else env.action_space
    rewards = np.array([step.reward for step in steps], float)  # None becomes NaN
    return Transitions(
        stack_elements(observation_space, [step.observation for step in steps]),
        stack_elements(action_space, [step.action for step in steps]),
        stack_elements(observation_space, [step.next_observation for step in steps]),
        rewards=None if np.isnan(rewards).all() else rewards,
        terminated=[step.terminated for step in steps],
        episode_index=[step.episode_index for step in steps],
    )


def _generate_single_steps(
    env: gymnasium.Env, select_action: Policy, start_episode: Callable[[], None], seed: int
) -> Iterator[Step]:
    for episode_index in count():
        observation = copy_element(env.reset(seed=None if episode_index else seed)[0])
        start_episode()
        is_done = False
        while not is_done:
            action = select_action(observation)
            next_observation, reward, terminated, truncated, _ = env.step(copy_element(action))
            next_observation = copy_element(next_observation)
            yield Step(
                observation,
                action,
                next_observation,
                _convert_reward(reward),
                bool(terminated),
                bool(truncated),
                episode_index,
            )
            observation = next_observation
            is_done = terminated or truncated


def _generate_vector_steps(env: VectorEnv, select_action: Policy, seed: int) -> Iterator[Step]:
    """Yield the steps of all sub-environments in turn, under any of the autoreset modes.

    In NEXT_STEP mode the step after an episode's end only resets, and is skipped. In SAME_STEP mode
    the last step returns the reset observation, and the true one is in `info`. In DISABLED mode
    the caller resets.
    """
    # The attribute is preferred, since environments of one class may share their metadata.
    declared_mode = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared_mode))
    observation_batch = copy_element(env.reset(seed=seed)[0])
    is_resetting = np.zeros(env.num_envs, bool)
    unused_indices = count()
    episode_indices = list(islice(unused_indices, env.num_envs))
    while True:
        action_batch = select_action(observation_batch)
        next_batch, rewards, terminated, truncated, info = env.step(copy_element(action_batch))
        next_batch = copy_element(next_batch)
        is_done = terminated | truncated

        observations = list(iterate(env.observation_space, observation_batch))
        actions = list(iterate(env.action_space, action_batch))
        next_observations = list(iterate(env.observation_space, next_batch))
        for index in np.flatnonzero(~is_resetting):
            if is_done[index] and mode is AutoresetMode.SAME_STEP:
                is_list = isinstance(info, list)  # under the wrapper DictInfoToList
                final = info[index]["final_obs"] if is_list else info["final_obs"][index]
                next_observations[index] = copy_element(final)
            yield Step(
                observations[index],
                actions[index],
                next_observations[index],
                _convert_reward(rewards[index]),
                bool(terminated[index]),
                bool(truncated[index]),
                episode_indices[index],
            )
            if is_done[index]:
                episode_indices[index] = next(unused_indices)

        observation_batch = next_batch
        if mode is AutoresetMode.NEXT_STEP:
            is_resetting = is_done
        elif mode is AutoresetMode.DISABLED and is_done.any():
            observation_batch = copy_element(env.reset(options={"reset_mask": is_done})[0])


def _convert_reward(reward: Any) -> float | None:
    return None if reward is None else float(reward)
