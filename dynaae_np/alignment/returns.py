"""The return that a policy keeps in the target, estimated without the target's rewards.

A reward is a function of the transition, so a model fitted on the source's logs also scores the
target's translated log. A log may hold only a few episodes, the last one unfinished, so its return
is a Kaplan-Meier estimate over the steps t of an episode:

    return = sum over t < horizon of  mean_reward[t] * product over s < t of (1 - hazard[s])

The translated states are taken as true. So a map that is wrong by a symmetry, or by a bias in a
sensor that the reward reads, misleads the estimate beyond its interval.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import autograd.numpy as anp
import numpy as np

from dynaae_np.logs import ActionEncoder, ObservationScaler, Transitions
from dynaae_np.poster import Adam, compute_mse, forward, init_mlp, minimize_adam
from dynaae_np.types import EPSILON, Array, Generator, LossTerms, MLPParameters, NetworkParameters

MAX_FEATURE_COUNT = 128  # a robot's sensors stay apart; only frames are reduced by PCA
HIDDEN_SIZES = (64, 64)
TRAINING_STEP_COUNT = 800  # after 300, a walker's velocity tracking is still unlearned
BATCH_SIZE = 128  # a smaller batch is no faster, since tracing dominates a step
LEARNING_RATE = 1e-2  # high, because training is short
GROUP_LASSO_WEIGHT = 3e-3  # drops the inputs that only correlate with the reward in the source

DEFAULT_HORIZON = 1000  # for a source that never resets; the usual time limit of simulated robots
PRIOR_TERMINATION_COUNT = 0.5  # Jeffreys' prior: a log without a termination does not exclude one
MODEL_BIAS_FRACTION = 0.5  # of the RMS error, which the bias in other states rarely exceeds
DRAW_COUNT = 600  # leaves 15 draws beyond each bound
INTERVAL_QUANTILES = (0.025, 0.975)


class ReturnEstimate(NamedTuple):
    """A return and its 95% interval, where random actions score 0 and the source's policy 1."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class RewardModel:
    """An MLP from a transition to its reward.

    Attributes:
        scaler: Converts observations to features.
        action_encoder: Converts actions to features.
        network: From those features to the standardized reward.
        mean: The mean of the source's rewards.
        std: Their standard deviation.
        bounds: Their minimum and maximum, which limit extrapolation.
        rms_error: The error on the source's logs, in the rewards' unit.
    """

    scaler: ObservationScaler
    action_encoder: ActionEncoder
    network: MLPParameters
    mean: float
    std: float
    bounds: tuple[float, float]
    rms_error: float

    def predict_rewards(self, log: Transitions) -> Array:
        """Return the rewards (n,) of a log in the source's observations and actions."""
        outputs = forward(self.network, _encode_inputs(log, self.scaler, self.action_encoder))
        return np.clip(self.mean + self.std * outputs[:, 0], *self.bounds)


def fit_reward_model(
    source_logs: Sequence[Transitions], action_encoder: ActionEncoder, rng: Generator
) -> RewardModel | None:
    """Fit the reward to every row that has one. Return None if no reward is known and nonzero."""
    logs = [
        log.take(np.isfinite(log.rewards))
        for log in source_logs
        if log.rewards is not None and np.isfinite(log.rewards).any()
    ]
    if not any(np.count_nonzero(np.asarray(log.rewards)) for log in logs):
        return None
    rewards = np.concatenate([np.asarray(log.rewards) for log in logs])
    scaler = ObservationScaler.fit([log.observations for log in logs], MAX_FEATURE_COUNT, rng)
    inputs = np.concatenate([_encode_inputs(log, scaler, action_encoder) for log in logs])

    mean = float(rewards.mean())
    std = float(rewards.std())
    targets = ((rewards[:, None] - mean) / (std or 1)).astype(np.float32)
    network = _train_network(inputs, targets, rng)
    rms_error = std * float(compute_mse(forward(network, inputs), targets)) ** 0.5
    bounds = (float(rewards.min()), float(rewards.max()))
    return RewardModel(scaler, action_encoder, network, mean, std, bounds, rms_error)


def estimate_return(
    reward_model: RewardModel,
    policy_log: Transitions,
    random_log: Transitions | None,
    translated_log: Transitions,
    rng: Generator,
) -> ReturnEstimate:
    """Compare the policy's return in the target with that in the source. No reward is read.

    Args:
        reward_model: Scores all the logs, so that its bias cancels.
        policy_log: The source's log of the policy, with action noise.
        random_log: The source's log of random actions, whose return scores 0. If it is None, or
            not clearly worse than the policy, 0 is a loss of the whole magnitude of the policy's
            rewards: a return of zero if they are positive, and twice the policy's if negative.
        translated_log: The target's log of the same policy and noise, in the source's observations
            and actions. Pass it unscreened, since a fall's last row is often an outlier.
        rng: Draws the bootstrap's weights.
    """
    source_logs = [policy_log] if random_log is None else [policy_log, random_log]
    horizon = _find_horizon(source_logs, translated_log)
    source = _draw_returns(reward_model, policy_log, horizon, rng)
    target = _draw_returns(reward_model, translated_log, horizon, rng)
    scale = source.magnitude
    if random_log is not None:
        advantage = source.total - _draw_returns(reward_model, random_log, horizon, rng).total
        if np.quantile(advantage, INTERVAL_QUANTILES[0]) > 0:
            scale = advantage

    biases = rng.normal(0, MODEL_BIAS_FRACTION * reward_model.rms_error, DRAW_COUNT)
    difference = target.total - source.total + np.r_[0, biases] * target.length
    value, *draws = 1 + difference / np.maximum(scale, EPSILON)
    low, high = np.quantile(draws, INTERVAL_QUANTILES)
    # A few episodes may miss the falls that the source's log has, so a gain must be significant.
    value = min(value, max(low, 1))
    return ReturnEstimate(float(value), float(min(low, value)), float(max(high, value)))


def _encode_inputs(
    log: Transitions, scaler: ObservationScaler, action_encoder: ActionEncoder
) -> Array:
    """Return the model's inputs (n, input_size). `terminated` explains a final bonus or penalty."""
    terminated = np.zeros(len(log), bool) if log.terminated is None else log.terminated
    columns = [
        scaler.transform(log.observations),
        action_encoder.encode(log.actions),
        scaler.transform(log.next_observations),
        terminated[:, None],
    ]
    return np.hstack(columns, dtype=np.float32)


def _train_network(inputs: Array, targets: Array, rng: Generator) -> MLPParameters:
    """Regress `targets` (n, 1) on `inputs` (n, input_size)."""

    def compute_loss(networks: NetworkParameters, _step: int) -> LossTerms:
        rows = rng.integers(len(inputs), size=BATCH_SIZE)
        first_weights, _ = networks["reward"][0]
        input_norms = anp.sqrt(anp.sum(anp.square(first_weights), axis=1) + EPSILON)
        return {
            "reward": compute_mse(forward(networks["reward"], inputs[rows]), targets[rows]),
            "group lasso": GROUP_LASSO_WEIGHT * anp.sum(input_norms),
        }

    optimizer = Adam({"reward": init_mlp([inputs.shape[1], *HIDDEN_SIZES, 1], rng)})
    networks, _ = minimize_adam(
        optimizer, compute_loss, "reward model", TRAINING_STEP_COUNT, LEARNING_RATE
    )
    return networks["reward"]


def _find_rows_before_resets(log: Transitions) -> Array:
    """Return a mask (n,) of the last row of each episode but the last, which may be unfinished."""
    order = log.get_time_order()
    is_before_reset = np.zeros(len(log), bool)
    is_before_reset[order[:-1]] = np.diff(log.step_index[order]) <= 0
    return is_before_reset


def _find_horizon(source_logs: Sequence[Transitions], translated_log: Transitions) -> int:
    """Return the episode length at which all returns are compared: the source's time limit.

    If the source's longest episode terminated, the limit was not reached, and the target's longest
    episode counts too.
    """
    longest_log = max(source_logs, key=lambda log: log.step_index.max())
    last_step = longest_log.step_index.max()
    if not _find_rows_before_resets(longest_log).any():
        return min(int(last_step) + 1, DEFAULT_HORIZON)
    is_last_step = longest_log.step_index == last_step
    if longest_log.terminated is not None and longest_log.terminated[is_last_step].all():
        last_step = max(last_step, translated_log.step_index.max())
    return int(last_step) + 1


class _ReturnDraws(NamedTuple):
    """Arrays (1 + DRAW_COUNT,): the point estimate, then the bootstrap's draws."""

    total: Array  # the expected sum of an episode's rewards
    magnitude: Array  # the same sum, of the absolute value of each step's mean reward
    length: Array  # the expected number of steps


def _draw_returns(
    reward_model: RewardModel, log: Transitions, horizon: int, rng: Generator
) -> _ReturnDraws:
    """Estimate the return over `horizon` steps, with a Bayesian bootstrap of the episodes.

    A longer episode is cut into consecutive ones. Without `log.terminated`, a reset before the
    horizon counts as a termination.
    """
    log = log.take(log.get_time_order())
    steps = log.step_index % horizon
    if log.terminated is None:
        log = log.replace(terminated=_find_rows_before_resets(log) & (steps < horizon - 1))
    episodes = np.cumsum(np.r_[0, np.diff(steps) <= 0])
    weights = rng.standard_exponential((1 + DRAW_COUNT, episodes[-1] + 1), np.float32)
    prior_counts = rng.standard_gamma(PRIOR_TERMINATION_COUNT, (1 + DRAW_COUNT, 1), np.float32)
    weights[0] = 1
    prior_counts[0] = 0

    rewards = reward_model.predict_rewards(log)
    mean_rewards = _average_by_step(rewards, episodes, steps, weights, horizon)
    hazards = _average_by_step(np.asarray(log.terminated), episodes, steps, weights, horizon)
    survival = np.ones_like(hazards)
    survival[:, 1:] = np.cumprod((1 - hazards[:, :-1]) * np.exp(-prior_counts / len(log)), axis=1)
    return _ReturnDraws(
        total=np.vecdot(mean_rewards, survival),
        magnitude=np.vecdot(np.abs(mean_rewards), survival),
        length=survival.sum(axis=1),
    )


def _average_by_step(
    values: Array, episodes: Array, steps: Array, weights: Array, horizon: int
) -> Array:
    """Average over the episodes at each step. A step that no row has takes the mean of all rows.

    Args:
        values: (n,).
        episodes: (n,), each row's column in `weights`.
        steps: (n,), each row's step, below `horizon`.
        weights: (draw_count, episode_count).
        horizon: The number of steps.

    Returns:
        (draw_count, horizon).
    """
    logged_steps, columns = np.unique(steps, return_inverse=True)
    tables = np.zeros((2, weights.shape[1], len(logged_steps)), weights.dtype)
    tables[0, episodes, columns] = values
    tables[1, episodes, columns] = 1
    sums, counts = weights @ tables
    means = np.empty((len(weights), horizon), weights.dtype)
    means[:] = sums.sum(axis=1, keepdims=True) / counts.sum(axis=1, keepdims=True)
    means[:, logged_steps] = sums / counts
    return means
