"""Invert a sensor model that has a memory, by regression on the source's degraded logs."""

from typing import NamedTuple

import autograd.numpy as anp
import numpy as np

from dynaae_np.alignment.episodes import find_rows_with_context
from dynaae_np.alignment.networks import train_networks
from dynaae_np.alignment.sampling import VALIDATION_INTERVAL, is_random_behavior
from dynaae_np.alignment.sensors.model import SensorModel
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.mappings.stateful import compute_history_features
from dynaae_np.numerics.regression import fit_ridge_regression
from dynaae_np.poster import forward, init_mlp
from dynaae_np.types import EPSILON, Array, Generator, LossTerms, MLPParameters, NetworkParameters

DECAYS = np.array([0, 0.5, 0.8, 0.93], np.float32)  # time constants of 0 to 14 steps
PERTURBATION = 0.02  # of gains and offsets, so that the estimator tolerates the map's errors
PERTURBATION_LENGTH = 50  # steps; long against most averages, and short enough for many draws
RANDOM_ROW_FRACTION = 0.5  # of the policy's rows; they cover the states of a stumble
RIDGE = 1e-4  # the averages are nearly collinear
HIDDEN_SIZES = (128, 128)
BATCH_SIZE = 256
STEPS_PER_SQRT_ROW = 12  # a short log is overfitted sooner
LEARNING_RATE = 0.008
HUBER_THRESHOLD = 0.1  # in standard deviations; an impact cannot be predicted, and must not count


class TrainedEstimator(NamedTuple):
    """The arrays of a `StateEstimator` between features, and its results on held-out rows.

    Attributes:
        outputs: The source's features that it estimates.
        mean: Of each source feature, shape (q,).
        scale: Shape (q,).
        linear: See `StateEstimator`.
        network: See `StateEstimator`.
        states: Held-out states of the policy, shape (n, q).
        errors: The estimates' errors there, shape (n, q).
    """

    outputs: Array
    mean: Array
    scale: Array
    linear: MLPParameters
    network: MLPParameters
    states: Array
    errors: Array


def train_state_estimator(
    model: SensorModel, logs: list[MidpointTransitions], rng: Generator
) -> TrainedEstimator:
    """Fit a linear model, and an MLP to its residuals under Huber's loss.

    Args:
        model: The target's sensors.
        logs: The source's, in time order. Those of the policy count most.
        rng: The source of the noise, the perturbations and the training.
    """
    is_random = [is_random_behavior(log) for log in logs]
    own_logs = [log for log, flag in zip(logs, is_random, strict=True) if flag == all(is_random)]
    own_log = MidpointTransitions.concatenate(own_logs)
    held_out_count = len(own_log) // (2 * VALIDATION_INTERVAL)
    train_logs = [own_log.select_rows(slice(held_out_count, None))] + [
        log.select_rows(slice(int(RANDOM_ROW_FRACTION * len(own_log))))
        for log, flag in zip(logs, is_random, strict=True)
        if flag != all(is_random)
    ]
    train_log = MidpointTransitions.concatenate(train_logs)
    mean = train_log.observations.mean(axis=0)
    scale = train_log.observations.std(axis=0) + EPSILON
    # A command precedes the state that follows it, so a missing one cannot be estimated. A sensor
    # that is neither late nor filtered stays as it is, since it is right in any state.
    degraded = model.measured if model.delay > 0 else np.flatnonzero(model.memories)
    outputs = np.union1d(degraded, np.intersect1d(model.missing, model.source_roles.physical))

    def make_examples(log: MidpointTransitions, perturbation: float) -> tuple[Array, Array]:
        """Return the estimator's features, and the state in which the next action takes effect."""
        readings = ((model.degrade_log(log, rng).observations - mean) / scale)[:, model.measured]
        block_indices = np.arange(len(log)) // PERTURBATION_LENGTH
        draws = rng.standard_normal((2, block_indices[-1] + 1, readings.shape[1]), np.float32)
        gains, offsets = perturbation * draws[:, block_indices]
        readings += gains * readings + offsets
        averages = compute_history_features(readings, log.actions, log.is_first, DECAYS, delay=0)
        delay = max(model.delay, 0)
        rows = find_rows_with_context(log, 0, delay)
        pending_actions = [log.actions[rows + lag] for lag in reversed(range(delay))]
        return np.hstack([averages[rows], *pending_actions]), log.observations[rows + delay]

    features, states = make_examples(train_log, PERTURBATION)
    targets = ((states - mean) / scale)[:, outputs]
    linear: MLPParameters = [fit_ridge_regression(features, targets, RIDGE)]
    network = _train_network(features, targets - forward(linear, features), rng)

    features, states = make_examples(own_log.select_rows(slice(held_out_count)), 0)
    estimates = mean[outputs] + scale[outputs] * (
        forward(linear, features) + forward(network, features)
    )
    errors = -states * np.isin(np.arange(states.shape[1]), model.missing)  # those read their mean
    errors[:, outputs] = estimates - states[:, outputs]
    return TrainedEstimator(outputs, mean, scale, linear, network, states, errors)


def _train_network(features: Array, residuals: Array, rng: Generator) -> MLPParameters:
    """Train an MLP that starts at 0, under a smooth version of Huber's loss."""
    network = init_mlp([features.shape[1], *HIDDEN_SIZES, residuals.shape[1]], rng)
    output_weights, _ = network[-1]
    output_weights[:] = 0

    def compute_loss_terms(networks: NetworkParameters, _step: int) -> LossTerms:
        rows = rng.integers(len(features), size=BATCH_SIZE)
        errors = forward(networks["estimator"], features[rows]) - residuals[rows]
        return {"state": anp.sum(anp.sqrt(anp.square(errors) + HUBER_THRESHOLD**2)) / BATCH_SIZE}

    step_count = round(STEPS_PER_SQRT_ROW * len(features) ** 0.5)
    networks = train_networks({"estimator": network}, compute_loss_terms, step_count, LEARNING_RATE)
    return networks["estimator"]
