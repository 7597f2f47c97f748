"""Faults of single sensors. Each is compared with the same test on the source's sensors."""

from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.episodes import find_rows_with_context
from dynaae_np.alignment.settings import SensorFaultSettings
from dynaae_np.numerics.linalg import compute_covariance
from dynaae_np.numerics.regression import predict_by_regression
from dynaae_np.types import Array, TransitionBatch


class Readings(NamedTuple):
    """Time-ordered transitions with a column for each sensor, and each row's episode."""

    batch: TransitionBatch
    episode_index: Array


class SensorFault(NamedTuple):
    """A target's sensor, the name of its test, its score, and the threshold that it exceeds."""

    sensor_index: int
    name: str
    score: float
    threshold: float


def find_sensor_fault(
    sources: list[Readings], target: Readings, settings: SensorFaultSettings
) -> SensorFault | None:
    """Find the clearest fault that the target has and the source does not.

    Args:
        sources: The readings of each of the source's logs.
        target: The target's readings, whose sensors may differ.
        settings: The settings of the tests.
    """
    source_scores = [_compute_fault_scores(source, settings) for source in sources]
    target_scores = _compute_fault_scores(target, settings)

    def count_sound_sensors(scores: dict[str, Array]) -> int:
        is_lost = np.maximum(scores["constant"], scores["noise"]) > settings.min_score
        return int(np.sum(~is_lost))

    # A spare sensor may be constant or noise without harm.
    if count_sound_sensors(target_scores) >= max(map(count_sound_sensors, source_scores)):
        del target_scores["constant"], target_scores["noise"]

    faults = []
    for name, scores in target_scores.items():
        # The threshold lies between a certain fault and what the source's own sensors reach.
        baseline = 0 if name == "constant" else max(each[name].max() for each in source_scores)
        threshold = float(baseline + settings.min_score * (1 - baseline))
        if scores.max() > threshold:
            faults.append(SensorFault(int(scores.argmax()), name, float(scores.max()), threshold))
    return max(faults, key=lambda fault: fault.score, default=None)


def _compute_fault_scores(readings: Readings, settings: SensorFaultSettings) -> dict[str, Array]:
    """Score each of p sensors for each fault, from 0 or less for none to 1, shape (p,)."""
    observations, actions, next_observations = readings.batch
    ranges = np.ptp(np.vstack([observations, next_observations]), axis=0)
    is_constant = ranges == 0
    scales = 1 / np.where(is_constant, 1, ranges)
    deltas = (next_observations - observations) * scales
    values = (observations - observations.mean(axis=0)) * scales
    inputs = np.hstack([values, actions])

    def compute_residual_variances(regressors: Array, outputs: Array) -> Array:
        residuals = outputs - predict_by_regression(regressors, outputs)
        return residuals.var(axis=0) + settings.variance_floor

    # A wrap-around moves one sensor, whereas an episode reset moves several.
    is_jump = np.abs(deltas) > settings.min_jump_fraction
    is_single_jump = is_jump & (is_jump.sum(axis=1, keepdims=True) == 1)
    jump_sizes = np.where(is_single_jump, np.abs(deltas), 0).max(axis=0)
    wrap_scores = jump_sizes**settings.wrap_size_exponent
    wrap_scores -= settings.wrap_frequency_penalty * is_jump.mean(axis=0)

    # A fast velocity is hard to forecast too, but the change of its position reveals it.
    covariance = compute_covariance(np.hstack([values + deltas, inputs]))
    covariance += settings.variance_floor * np.eye(len(covariance))
    inflation_factors = np.diag(covariance) * np.diag(np.linalg.inv(covariance))
    chance_fraction = 1 - len(covariance) / max(len(values), 2 * len(covariance))
    unexplained_fractions = np.minimum(1 / inflation_factors[: len(ranges)] / chance_fraction, 1)

    # A delayed or filtered sensor still responds to the previous action.
    lag_scores = np.zeros(len(ranges))
    rows = find_rows_with_context(readings.episode_index, 1, 0)
    if len(rows) > settings.min_lag_test_rows:
        with_lag = compute_residual_variances(np.c_[inputs[rows], actions[rows - 1]], deltas[rows])
        lag_scores = 1 - with_lag / compute_residual_variances(inputs[rows], deltas[rows])

    return {
        "constant": is_constant.astype(float),
        "noise": np.where(is_constant, 0, unexplained_fractions**settings.noise_exponent),
        "wrap": wrap_scores,
        "lag": lag_scores,
    }
