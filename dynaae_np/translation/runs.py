"""A run of the translated policy in the target, against the same policy's run in the source."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np

from dynaae_np.alignment.networks import compute_step_count, train_networks
from dynaae_np.alignment.problem import AlignmentProblem
from dynaae_np.alignment.returns import RewardModel, estimate_return, fit_reward_model
from dynaae_np.alignment.sampling import is_random_behavior, select_policy_states
from dynaae_np.alignment.settings import AlignmentSettings
from dynaae_np.alignment.validation.behavior import (
    compute_behavior_divergence,
    compute_termination_ratio,
)
from dynaae_np.config import Config
from dynaae_np.files import prefix_errors
from dynaae_np.logs import (
    ActionEncoder,
    DiscreteActionEncoder,
    SensorNames,
    Transitions,
    fit_shared_action_encoder,
    prepare_datasets,
)
from dynaae_np.mappings.stateful import StatefulMap
from dynaae_np.policies import Policy, make_flat_policy
from dynaae_np.poster import compute_mse, forward, init_mlp
from dynaae_np.threads import limit_blas_threads
from dynaae_np.translation.distances import make_distance_function
from dynaae_np.translation.domains import EncodedDomain, encode_domain
from dynaae_np.translation.options import AlignOptions
from dynaae_np.translator import Translator
from dynaae_np.types import EPSILON, Array, Generator, LossTerms, NetworkParameters

NOISE_ROWS = 500  # on which the policy is called, to measure a log's noise
MAX_POLICY_NOISE = 0.5  # random actions give more
NOISE_TOLERANCE = 0.08  # sampling stays below this, and more noise changes a walker's return
CLONE_TRAINING_FRACTION = 0.4  # of a full training; the clone need only recognize the policy

type Logs = Transitions | Sequence[Transitions]  # one log, or one for each behavior


@dataclass(frozen=True)
class SourceRuns:
    """The source's logs, as the reference for a run in the target.

    Attributes:
        logs: The logs, one for each behavior.
        domain: The same logs as features.
        policy: From `make_flat_policy`, or None to recognize its runs by a clone.
        seed: The seed of all randomness.
        settings: The alignment's settings.
        message: That of `prepare_datasets`.
    """

    logs: list[Transitions]
    domain: EncodedDomain
    policy: Policy | None
    seed: int
    settings: AlignmentSettings
    message: str

    @classmethod
    @limit_blas_threads
    def from_logs(
        cls,
        source: Logs,
        options: AlignOptions,
        names: SensorNames | None = None,
        action_names: SensorNames | None = None,
    ) -> Self:
        """Screen and encode the source's logs, which then serve any number of targets.

        `names` and `action_names` give the order of the columns, if not the logs' own.

        Raises:
            ValueError: If the logs are invalid, or the policy does not act as they do.
        """
        logs, message = prepare_datasets("source", source)
        logs = [log.reorder_sensors(names).reorder_actions(action_names) for log in logs]
        settings = options.settings or AlignmentSettings()
        encoder = fit_shared_action_encoder(logs)
        policy = None
        if options.policy is not None:
            policy = make_flat_policy(options.policy, logs)
            with prefix_errors("policy"):
                encoder.encode(policy(logs[0].observations[0])[None])
        rng = np.random.default_rng(options.seed)
        domain = encode_domain(logs, encoder, options.config or Config(), settings.sampling, rng)
        return cls(logs, domain, policy, options.seed, settings, message)

    def omit_log(self, log: Transitions) -> Self:
        """Return the same source without `log`, if that is one of its logs."""
        is_kept = [each is not log for each in self.logs]
        domain = replace(self.domain, datasets=list(compress(self.domain.datasets, is_kept)))
        return replace(self, logs=list(compress(self.logs, is_kept)), domain=domain)

    def make_problem(self, target: EncodedDomain) -> AlignmentProblem:
        """State the problem, so far without the user's constraints."""
        datasets = self.domain.datasets
        return AlignmentProblem(
            datasets,
            target.datasets,
            select_policy_states(datasets, np.random.default_rng(self.seed)),
            make_distance_function(self.domain, self.policy, self.logs[0].observations.dtype),
            self.seed,
            self.settings,
        )

    def find_matching_log(self, run: Transitions) -> Transitions | None:
        """Return the source's log of the policy whose action noise a translated log has, if any."""
        if not self._policy_logs:
            return None
        policy = self.policy or self._clone_policy()
        rng = np.random.default_rng(self.seed)
        run_noise, *noises = (
            measure_action_noise(policy, log, self.domain.action_encoder, rng)
            for log in (run, *self._policy_logs)
        )
        index = int(np.abs(np.subtract(noises, run_noise)).argmin())
        is_alike = abs(noises[index] - run_noise) < NOISE_TOLERANCE
        return self._policy_logs[index] if is_alike and run_noise < MAX_POLICY_NOISE else None

    def measure_run(self, run: Transitions, policy_log: Transitions) -> dict[str, float | None]:
        """Return the `ValidationMetrics` of a translated log: its return, or else its behavior."""
        if self._reward_model is None:
            expected, actual = (self.domain.encode_log(log) for log in (policy_log, run))
            return {
                "behavior_divergence": compute_behavior_divergence(expected, actual),
                "termination_ratio": compute_termination_ratio(
                    policy_log.terminated, run.terminated
                ),
            }
        random_logs = [log for log in self.logs if log not in (policy_log, *self._policy_logs)]
        random_log = max(random_logs, key=len, default=None)
        rng = np.random.default_rng(self.seed)
        estimate = estimate_return(self._reward_model, policy_log, random_log, run, rng)
        return {
            "estimated_return": estimate.value,
            "estimated_return_low": estimate.low,
            "estimated_return_high": estimate.high,
        }

    @cached_property
    def _policy_logs(self) -> list[Transitions]:
        pairs = zip(self.logs, self.domain.datasets, strict=True)
        return [log for log, each in pairs if not is_random_behavior(each)]

    @cached_property
    def _reward_model(self) -> RewardModel | None:
        rng = np.random.default_rng(self.seed)
        return fit_reward_model(self.logs, self.domain.action_encoder, rng)

    def _clone_policy(self) -> Policy:
        """Regress the actions of the last log of a policy on its observations."""
        options = self.settings.training
        log = self.domain.datasets[self.logs.index(self._policy_logs[-1])]
        rng = np.random.default_rng(self.seed)
        sizes = [log.dimension, options.hidden_size, options.hidden_size, log.actions.shape[1]]

        def compute_loss_terms(networks: NetworkParameters, _step: int) -> LossTerms:
            observations, actions, _ = log.batch.sample_minibatch(options.batch_size, rng)
            return {"cloning": compute_mse(forward(networks["clone"], observations), actions)}

        step_count = compute_step_count(len(log), options, CLONE_TRAINING_FRACTION)
        networks = {"clone": init_mlp(sizes, rng)}
        clone = train_networks(networks, compute_loss_terms, step_count, options.learning_rate)[
            "clone"
        ]

        def select_action(observation: Array) -> Array:
            outputs = forward(clone, self.domain.scaler.transform(observation[None]))
            return self.domain.action_encoder.decode(outputs)[0]

        return select_action


def translate_log(translator: Translator, log: Transitions) -> Transitions:
    """Return a target's log in time order, as the source's policy saw it and acted in it."""
    log = log.take(log.get_time_order())
    actions = translator.action_map(log.actions) if translator.action_map else log.actions
    mapping = translator.observation_map
    if not isinstance(mapping, StatefulMap):
        observations, next_observations = map(translator, (log.observations, log.next_observations))
        return log.replace(
            observations=observations, actions=actions, next_observations=next_observations
        )

    # Each episode gets one more row, for its last observation.
    is_last = np.r_[np.diff(log.episode_index) != 0, True]
    ends = np.flatnonzero(is_last) + 1
    sequence = np.insert(log.observations, ends, log.next_observations[is_last], axis=0)
    sequence_actions = np.insert(actions, ends, actions[is_last], axis=0)
    is_first = np.insert(np.roll(is_last, 1), ends, False)
    translated = mapping.translate_rows(sequence, sequence_actions, is_first)
    rows = np.arange(len(log)) + np.cumsum(is_last) - is_last
    return log.replace(
        observations=translated[rows], actions=actions, next_observations=translated[rows + 1]
    )


def measure_change(previous: Transitions, latest: Transitions) -> float:
    """Compute the RMS difference of two translations of one log, in standard deviations."""
    old, new = (
        np.hstack([each.observations.reshape(len(each), -1), each.actions.reshape(len(each), -1)])
        for each in (previous, latest)
    )
    variances = new.var(axis=0)
    is_varying = variances > 0
    return float(np.mean((new - old)[:, is_varying] ** 2 / variances[is_varying])) ** 0.5


def measure_action_noise(
    policy: Policy, log: Transitions, encoder: ActionEncoder, rng: Generator
) -> float:
    """Estimate how far a log's actions are from the policy's, beyond its own randomness.

    Returns:
        The probability of a random discrete action, or the standard deviation of Gaussian noise as
        a fraction of half the range.
    """
    rows = rng.permutation(len(log))[:NOISE_ROWS]
    actions, repeated_actions = (
        np.reshape([policy(row) for row in log.observations[rows]], (len(rows), -1))
        for _ in range(2)
    )
    logged_actions = log.actions[rows].reshape(len(rows), -1)
    if isinstance(encoder, DiscreteActionEncoder):
        excess = (logged_actions != actions).any(axis=1).mean()
        excess -= (repeated_actions != actions).any(axis=1).mean()
        return float(max(excess, 0) / (1 - 1 / len(encoder.values) + EPSILON))

    # Clipping hides half of the noise of an action at its bound, so those do not count.
    low, high = encoder.low.ravel(), encoder.high.ravel()
    actions, repeated_actions = actions.clip(low, high), repeated_actions.clip(low, high)
    weights = np.where((low < actions) & (actions < high), 1, EPSILON)
    excess = (logged_actions - actions) ** 2 - (repeated_actions - actions) ** 2
    variance = np.average(excess / (((high - low) / 2) ** 2 + EPSILON), weights=weights)
    return float(max(variance, 0)) ** 0.5
