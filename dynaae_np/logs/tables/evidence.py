"""What the sensors show about another column: resets, interleaved recordings, or an influence."""

import numpy as np

from dynaae_np.logs.resets import are_resets, subsample
from dynaae_np.logs.tables.columns import Column, ColumnType
from dynaae_np.logs.tables.name_hints import Role
from dynaae_np.types import Array

MAX_SENSOR_COUNT = 32  # that give evidence
MAX_ROW_COUNT = 50_000  # that show resets
INTERLEAVING_RATIO = 2  # independent noise has the ratio 1, and smooth motion less
INTERLEAVING_CYCLE_COUNT = 1000  # enough for a mean
INFLUENCE_SAMPLE_SIZE = 5000
MIN_INFLUENCE = 20  # explained variance, in multiples of what chance explains of white noise
MAX_INFLUENCE_RATIO = 10  # between the strongest action and one that is too weak to prove itself


def is_followed_by_resets(is_marked: Array, sensors: list[Column], is_last: Array) -> bool:
    """Whether most marked rows are known to end an episode, or reset `sensors`."""
    rows = np.flatnonzero(is_marked[:-1][:MAX_ROW_COUNT])
    if not len(rows) or not sensors or is_last[rows].mean() > 0.5:
        return bool(is_last[rows].any())
    steps = np.flatnonzero(~(is_last | is_marked)[:-1][:MAX_ROW_COUNT])
    values = np.array([each.values[: MAX_ROW_COUNT + 1] for each in sensors[:MAX_SENSOR_COUNT]]).T
    return are_resets(values, values[1:], rows, steps)


def is_interleaved(table: list[Column], cycle_length: int) -> bool:
    """Whether most measurements change far less over `cycle_length` rows than over one row."""
    row_count = len(table[0].values)
    sensors = [x for x in table if x.hint.role is Role.SENSOR and x.type is ColumnType.FLOAT]
    if not sensors or not 1 < cycle_length <= row_count / 2:
        return False
    rows = np.arange(min(row_count, INTERLEAVING_CYCLE_COUNT * cycle_length))
    values = _gather_rows(sensors[:MAX_SENSOR_COUNT], rows)
    cycle_changes = np.abs(values[cycle_length:] - values[:-cycle_length]).mean(axis=0)
    row_changes = np.abs(np.diff(values, axis=0)).mean(axis=0)
    return bool(np.mean(INTERLEAVING_RATIO * cycle_changes < row_changes) > 0.5)


def find_inert_actions(columns: dict[Role, list[Column]], is_last: Array) -> list[Column]:
    """Return the varying actions that move no sensor, if another action clearly moves one.

    An action's influence is the largest part of a sensor's change that only it explains.
    """
    rows = subsample(np.flatnonzero(~is_last[:-1]), INFLUENCE_SAMPLE_SIZE)
    sensors = columns[Role.SENSOR][:MAX_SENSOR_COUNT]
    next_columns = columns[Role.NEXT][:MAX_SENSOR_COUNT]
    actions = columns[Role.ACTION]
    if len(rows) <= len(actions) + len(sensors):
        return []
    inputs = _standardize(_gather_rows(actions + sensors, rows))
    after = _gather_rows(next_columns, rows) if next_columns else _gather_rows(sensors, rows + 1)
    changes = _standardize(after - _gather_rows(sensors, rows))

    # A tiny ridge gives collinear columns a huge variance, and so no influence of their own.
    covariance = np.linalg.inv(inputs.T @ inputs + 1e-6 * np.eye(inputs.shape[1]))
    weights = covariance @ inputs.T @ changes
    influences = ((weights**2).max(axis=1) / covariance.diagonal())[: len(actions)]
    is_inert = influences < min(MIN_INFLUENCE, influences.max() / MAX_INFLUENCE_RATIO)
    is_inert &= inputs[:, : len(actions)].any(axis=0) & (influences.max() > MIN_INFLUENCE)
    return [actions[index] for index in np.flatnonzero(is_inert)]


def _gather_rows(columns: list[Column], rows: Array) -> Array:
    """Return (len(rows), len(columns)), with a missing value replaced by its column's median."""
    values = np.ma.masked_invalid(np.array([each.values[rows] for each in columns], np.float64).T)
    return np.where(values.mask, np.ma.median(values, axis=0).filled(0), values.data)


def _standardize(values: Array) -> Array:
    is_varying = np.ptp(values, axis=0) > 0
    return (values - values.mean(axis=0)) / np.where(is_varying, values.std(axis=0), np.inf)
