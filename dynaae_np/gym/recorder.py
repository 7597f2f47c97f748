"""Record logs on a target that may be hardware, where every step is costly and sensors drop out."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space, create_empty_array, iterate

from dynaae_np.gym.rollouts import (
    Step,
    convert_to_transitions,
    generate_steps,
    open_single_environment,
)
from dynaae_np.gym.spaces import copy_element, flatten_element
from dynaae_np.logs import Transitions
from dynaae_np.logs.arrays import FLOAT32_MAX
from dynaae_np.policies import Policy

DROPOUT_VALUE = -999  # the conventional reading of a sensor that did not respond
MAX_DROPOUT_LENGTH = 10  # consecutive invalid observations; a policy must not act on older data
TEMPLATE_ROW_COUNT = 100  # enough to draw each action of a small discrete space


@dataclass(frozen=True)
class Recorder:
    """Runs policies in the target, and keeps every log. It never reads the target's rewards.

    Attributes:
        env: The target's environment.
        logs: The log of each call of `record`, in order, including a call that raised.
    """

    env: gymnasium.Env
    logs: list[Transitions]

    def record(self, policy: Policy | None, step_count: int, seed: int) -> Transitions:
        """Reset the target, and take `step_count` steps.

        An observation with NaN, infinity or `DROPOUT_VALUE` is invalid. The policy receives the
        last valid one instead, and the log omits the transitions to and from it.

        Args:
            policy: From the target's observation to its action, or None for random actions. Its
                `reset` method, if it has one, is called at the start of each episode.
            step_count: The number of steps.
            seed: Seeds the first reset and the random actions.

        Raises:
            ValueError: If an action is NaN or of another shape, which the target then does not
                receive; or if the target gives no valid transition.
        """
        env = _DropoutFilter(self.env)
        steps: list[Step] = []
        valid_rows = []
        try:
            for step in islice(generate_steps(env, policy, seed), step_count):
                steps.append(step)
                if env.is_transition_valid:
                    valid_rows.append(len(steps) - 1)
        finally:
            if valid_rows:
                log = convert_to_transitions(env, steps).take(np.array(valid_rows))
                log.incomplete_row_count = len(steps) - len(log)
                self.logs.append(log)
        if not valid_rows:
            raise ValueError(f"target_env: all {step_count} steps had an invalid observation")
        return self.logs[-1]

    def make_template_log(self) -> Transitions:
        """Return a log with the target's shapes, names and actions, without touching the target."""
        space = self.env.observation_space
        (observation,) = iterate(batch_space(space, 1), create_empty_array(space, 1))
        action_space = deepcopy(self.env.action_space)
        action_space.seed(0)
        steps = [
            Step(observation, action_space.sample(), observation, None, False, False, 0)
            for _ in range(TEMPLATE_ROW_COUNT)
        ]
        return convert_to_transitions(self.env, steps)


@contextmanager
def open_recorder(target_env: Any) -> Iterator[Recorder]:
    """Yield a recorder of an environment or an id. Any exception gains its logs, as `logs`."""
    logs: list[Transitions] = []
    try:
        with open_single_environment("target_env", target_env) as env:
            yield Recorder(env, logs)
    except BaseException as error:
        vars(error)["logs"] = logs
        raise


class _DropoutFilter(gymnasium.Wrapper):
    """Repeats the last valid observation during a dropout, and truncates the episode of a long one.

    Attributes:
        is_transition_valid: Whether both observations of the last step were valid.
    """

    is_transition_valid = False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Reset the target until its observation is valid, since there is none to repeat yet."""
        for _ in range(MAX_DROPOUT_LENGTH):
            observation, info = self.env.reset(seed=seed, options=options)
            if self._accept_observation(observation):
                return observation, info
            seed = None
        raise ValueError(
            f"target_env: found NaN, infinity or {DROPOUT_VALUE} in the observation after each of "
            f"{MAX_DROPOUT_LENGTH} resets; the last was {observation}"
        )

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Step the target, and return None as the reward."""
        observation, _, terminated, truncated, info = self.env.step(action)
        was_valid = self._dropout_length == 0
        is_valid = self._accept_observation(observation)
        if not is_valid:
            self._dropout_length += 1
        self.is_transition_valid = was_valid and is_valid
        truncated = truncated or self._dropout_length >= MAX_DROPOUT_LENGTH
        return self._last_observation, None, terminated, truncated, info

    def _accept_observation(self, observation: Any) -> bool:
        """Store `observation` if it is valid, and return whether it is."""
        readings = flatten_element(self.observation_space, observation)
        if not np.all((np.abs(readings) <= FLOAT32_MAX) & (readings != DROPOUT_VALUE)):
            return False
        self._last_observation = copy_element(observation)
        self._dropout_length = 0
        return True
