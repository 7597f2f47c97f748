"""The policies that explore a target: the source's with noise, and random actions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dynaae_np.logs import DiscreteActionEncoder, Transitions, fit_shared_action_encoder
from dynaae_np.logs.actions import ActionEncoder
from dynaae_np.policies import Policy, reset_policy
from dynaae_np.types import EPSILON, Array, Generator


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

    def sample_random_action(self, _observation: Array) -> Array:
        """Return a uniformly random continuous action, in the source's range and units."""
        assert not isinstance(self.encoder, DiscreteActionEncoder)
        return self.rng.uniform(self.encoder.low, self.encoder.high)

    @classmethod
    def imitate_log(
        cls, policy: Policy, logs: list[Transitions], row_count: int, rng: Generator
    ) -> tuple[Self, Transitions]:
        """Find the log that follows `policy` best, and give the policy that log's noise.

        Args:
            policy: From one source observation to an action.
            logs: The source's logs.
            row_count: The number of rows of each log on which to call the policy.
            rng: The source of those rows, and of the noise.
        """
        exact = cls(policy, fit_shared_action_encoder(logs), 0, rng)
        noises = [
            exact._measure_noise(log.take(rng.permutation(len(log))[:row_count])) for log in logs
        ]
        return replace(exact, noise=min(noises)), logs[int(np.argmin(noises))]

    def _measure_noise(self, log: Transitions) -> float:
        """Estimate the `noise` of a log, beyond that of the policy itself."""
        actions, repeated_actions = (
            np.reshape([self(row) for row in log.observations.copy()], (len(log), -1))
            for _ in range(2)
        )
        logged_actions = log.actions.reshape(len(log), -1)
        if isinstance(self.encoder, DiscreteActionEncoder):
            excess = (logged_actions != actions).any(axis=1).mean()
            excess -= (repeated_actions != actions).any(axis=1).mean()
            return float(max(excess, 0) / (1 - 1 / len(self.encoder.values) + EPSILON))

        # Clipping hides half of the noise of an action at its bound, so those do not count.
        low = self.encoder.low.ravel()
        high = self.encoder.high.ravel()
        weights = np.where((low < actions) & (actions < high), 1, EPSILON)
        excess = (logged_actions - actions) ** 2 - (repeated_actions - actions) ** 2
        variance = np.average(excess / (((high - low) / 2) ** 2 + EPSILON), weights=weights)
        return float(max(variance, 0)) ** 0.5


@dataclass(frozen=True)
class ComposedPolicy:
    """A policy between a conversion of its observation and, optionally, one of its action."""

    policy: Policy
    convert_observation: Callable[[Any], Any]
    convert_action: Callable[[Any], Any] = np.asarray

    def __call__(self, observation: Any) -> Any:
        """Return the converted action for the converted observation."""
        return self.convert_action(self.policy(self.convert_observation(observation)))

    def reset(self) -> None:
        """Start an episode."""
        reset_policy(self.policy)


def make_reduced_random_policy(log: Transitions, amplitude: float, rng: Generator) -> Policy:
    """Make a policy that draws the log's continuous actions, scaled about their mean."""
    mean = log.actions.mean(axis=0)
    return lambda _observation: mean + amplitude * (rng.choice(log.actions) - mean)
