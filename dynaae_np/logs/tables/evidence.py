"""What the other columns show about one column: that it marks resets, or that it moves them."""

import numpy as np

from dynaae_np.logs.recording import RESET_INCREMENT_RATIO, RESET_SAMPLE_SIZE
from dynaae_np.logs.tables.columns import Column, ColumnType
from dynaae_np.logs.tables.name_hints import Role
from dynaae_np.logs.tables.timing import subsample
from dynaae_np.types import Array

MAX_SENSOR_COUNT = 32  # that give evidence
ORDINARY_STEP_QUANTILE = 0.99  # of the scores, so that one ordinary step rarely passes for a reset
INFLUENCE_SAMPLE_SIZE = 5000
MIN_INFLUENCE = 20  # explained variance, in multiples of what chance explains of white noise
MAX_INFLUENCE_RATIO = 10  # between the strongest action and one that is too weak to prove itself


def is_followed_by_resets(marker: Column, rows: Array, table: list[Column], is_last: Array) -> bool:
    """Whether most of `rows` are known to end an episode, or reset most sensors but `marker`.

    A reset moves a sensor unusually far or, in a fast system, unusually near its first value.
    """
    if not len(rows) or is_last[rows].mean() > 0.5:
        return len(rows) > 0
    other_rows = np.setdiff1d(subsample(np.flatnonzero(~is_last[:-1]), RESET_SAMPLE_SIZE), rows)
    sensors = [
        column.values
        for column in table
        if column.hint.role is Role.SENSOR and column.type is not ColumnType.TEXT
        if column is not marker
    ]
    if not sensors or not len(other_rows):
        return False
    sample = np.r_[other_rows, subsample(rows, RESET_SAMPLE_SIZE)]
    values = _gather_rows(sensors[:MAX_SENSOR_COUNT], np.r_[0, sample, sample + 1])
    before, after = np.split(values[1:], 2)
    increments = np.abs(after - before)
    is_moving = np.median(increments[: len(other_rows)], axis=0) > 0
    if not is_moving.any():
        return False

    def score_rows(distances: Array, method: str) -> list[Array]:
        distances = distances[:, is_moving] / distances[: len(other_rows), is_moving].mean(axis=0)
        scores = np.quantile(distances, 0.5, axis=1, method=method)  # type: ignore[call-overload]
        return np.split(scores, [len(other_rows)])

    ordinary_jumps, jumps = score_rows(increments, "lower")
    ordinary_distances, distances = score_rows(np.abs(after - values[0]), "higher")
    min_jump = max(
        RESET_INCREMENT_RATIO * np.median(ordinary_jumps),
        np.quantile(ordinary_jumps, ORDINARY_STEP_QUANTILE),
    )
    max_distance = min(
        np.median(ordinary_distances) / RESET_INCREMENT_RATIO,
        np.quantile(ordinary_distances, 1 - ORDINARY_STEP_QUANTILE),
    )
    return bool(np.median(jumps) > min_jump or np.median(distances) < max_distance)


def find_inert_actions(columns: dict[Role, list[Column]], is_last: Array) -> list[Column]:
    """Return the varying actions that move no sensor, if another action clearly moves one.

    An action's influence is the largest part of a sensor's change that only it explains.
    """
    rows = subsample(np.flatnonzero(~is_last[:-1]), INFLUENCE_SAMPLE_SIZE)
    sensors = [column.values for column in columns[Role.SENSOR][:MAX_SENSOR_COUNT]]
    next_values = [column.values for column in columns[Role.NEXT][:MAX_SENSOR_COUNT]]
    actions = columns[Role.ACTION]
    if len(rows) <= len(actions) + len(sensors):
        return []
    inputs = _standardize(_gather_rows([column.values for column in actions] + sensors, rows))
    after = _gather_rows(next_values, rows) if next_values else _gather_rows(sensors, rows + 1)
    changes = _standardize(after - _gather_rows(sensors, rows))

    # A tiny ridge gives collinear columns a huge variance, and so no influence of their own.
    covariance = np.linalg.inv(inputs.T @ inputs + 1e-6 * np.eye(inputs.shape[1]))
    weights = covariance @ inputs.T @ changes
    influences = ((weights**2).max(axis=1) / covariance.diagonal())[: len(actions)]
    is_inert = influences < min(MIN_INFLUENCE, influences.max() / MAX_INFLUENCE_RATIO)
    is_inert &= inputs[:, : len(actions)].any(axis=0) & (influences.max() > MIN_INFLUENCE)
    return [actions[index] for index in np.flatnonzero(is_inert)]


def _gather_rows(series: list[Array], rows: Array) -> Array:
    """Return (len(rows), len(series)), with a missing value replaced by its column's median."""
    values = np.ma.masked_invalid(np.array([each[rows] for each in series], np.float64).T)
    return np.where(values.mask, np.ma.median(values, axis=0).filled(0), values.data)


def _standardize(values: Array) -> Array:
    is_varying = np.ptp(values, axis=0) > 0
    return (values - values.mean(axis=0)) / np.where(is_varying, values.std(axis=0), np.inf)
