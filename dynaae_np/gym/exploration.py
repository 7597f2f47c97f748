"""The source's policy with noise, which explores a domain near its own states."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dynaae_np.logs import DiscreteActionEncoder
from dynaae_np.logs.actions import ActionEncoder
from dynaae_np.policies import Policy, reset_policy
from dynaae_np.types import Array, Generator


@dataclass(frozen=True)
class NoisyPolicy:
    """A policy whose actions are perturbed, and kept within those of the source's logs.

    Attributes:
        policy: From one row of a source's log to an action, as `make_flat_policy` returns.
        encoder: The source's discrete actions, or the range of its continuous ones.
        noise: The probability of a random discrete action, or the standard deviation of Gaussian
            noise as a fraction of half the range.
        rng: The source of the noise.
    """

    policy: Policy
    encoder: ActionEncoder
    noise: float
    rng: Generator

    def __call__(self, observation: Array) -> Any:
        """Return one action in the source's units."""
        action = self.policy(observation)
        if isinstance(self.encoder, DiscreteActionEncoder):
            is_random = self.rng.random() < self.noise
            return self.rng.choice(self.encoder.values) if is_random else action
        low = self.encoder.low
        high = self.encoder.high
        perturbation = self.rng.normal(0, self.noise * (high - low) / 2)
        return np.clip(np.reshape(action, low.shape) + perturbation, low, high)

    def reset(self) -> None:
        """Start an episode."""
        reset_policy(self.policy)


@dataclass(frozen=True)
class ComposedPolicy:
    """A policy behind a conversion of its observation."""

    policy: Policy
    convert_observation: Callable[[Any], Any]

    def __call__(self, observation: Any) -> Any:
        """Return the action for the converted observation."""
        return self.policy(self.convert_observation(observation))

    def reset(self) -> None:
        """Start an episode."""
        reset_policy(self.policy)
