"""Find from a log which columns are physical sensors, and what the others are.

A walking policy's observation also holds its last action, past frames, commands and a gait clock.
None of those says anything of the dynamics, so they are left out of them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.episodes import find_rows_with_context, limit_history
from dynaae_np.alignment.sensors.delay import MAX_DELAY
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.linalg import compute_second_moment, standardize_columns
from dynaae_np.types import EPSILON, Array

MAX_ROWS = 6000  # enough for any dependence that could later be estimated
MAX_COPY_RESIDUAL = 1e-4  # of the variance; it allows for a table's rounding
MAX_COPY_RESIDUAL_RATIO = 1e-2  # over that of the column's own last value, which a slow one has
OWN_LAG_COUNT = 2  # with two past values, a sinusoid predicts itself exactly
MIN_DEPENDENCE_SCORE = 5.5  # in standard errors; each column has many tests
EXACT_FRACTION = 0.9  # of the rows; a command changes in fewer, and an idle joint moves in more
ROUNDING_ERROR = 1e-6  # in standard deviations; float32 stays below it, and no physics do
MIN_NOISE_FRACTION = 0.9  # of the variance, which the column's own past leaves unexplained
MIN_RESET_COUNT = 15  # fewer correlate by chance
MIN_GOAL_CORRELATION = 0.85  # chance stays below it, among hundreds of pairs


class Copy(NamedTuple):
    """A column that is `gain * row[origin] + offset`, for the row `lag` steps earlier.

    A row is the observation followed by the action.
    """

    origin: int
    lag: int
    gain: float
    offset: float


@dataclass(frozen=True)
class ColumnRoles:
    """The indices of a domain's features, by role.

    Attributes:
        physical: The sensors, which have no other role.
        exogenous: Commands, clocks and pure noise, which no action moves.
        copies: The last actions and past frames, by their index. No origin is a copy itself.
    """

    physical: Array
    exogenous: Array
    copies: dict[int, Copy]


def find_column_roles(logs: list[MidpointTransitions], has_continuous_actions: bool) -> ColumnRoles:
    """Classify the features of one domain's time-ordered logs."""
    samples = [log.select_rows(slice(MAX_ROWS // len(logs))) for log in logs]
    copies = find_copies(MidpointTransitions.concatenate(samples), has_continuous_actions)
    originals = np.setdiff1d(np.arange(logs[0].dimension), list(copies)).astype(int)
    masks = [_detect_exogenous_columns(log.select_columns(originals)) for log in logs]
    is_exogenous = np.all(masks, axis=0)
    return ColumnRoles(originals[~is_exogenous], originals[is_exogenous], copies)


def find_copies(log: MidpointTransitions, has_continuous_actions: bool) -> dict[int, Copy]:
    """Find the columns whose next value is an affine function of one other column or action."""
    column_count = log.observations.shape[1]
    action_count = log.actions.shape[1]
    lag_count = (1 + limit_history(log, MAX_DELAY)) * has_continuous_actions
    rows = find_rows_with_context(log, max(lag_count - 1, 0))
    inputs = np.hstack([log.observations[rows], *(log.actions[rows - i] for i in range(lag_count))])
    outputs = log.next_observations[rows]
    correlations = compute_second_moment(standardize_columns(inputs), standardize_columns(outputs))
    residuals = 1 - correlations**2

    copies = {}
    for column in range(column_count):
        own_residual = residuals[column, column]
        limit = min(MAX_COPY_RESIDUAL, MAX_COPY_RESIDUAL_RATIO * own_residual + EPSILON)
        candidates = np.flatnonzero(residuals[:, column] < limit)
        if own_residual < EPSILON:  # the frames of a constant command are equal: chain them
            candidates = candidates[candidates < column]
        if len(candidates):
            index = candidates[-1]
            gain, offset = np.polyfit(inputs[:, index], outputs[:, column], 1)
            action_lag = max(index - column_count, 0) // action_count
            copies[column] = Copy(index - action_lag * action_count, 1 + action_lag, gain, offset)
    return _resolve_chains(copies)


def select_measured_goals(log: MidpointTransitions, roles: ColumnRoles) -> Array:
    """Return the exogenous columns that a physical sensor is relative to, as resets show."""
    resets = log.observations[log.is_initial]
    if len(resets) < MIN_RESET_COUNT:
        return roles.exogenous[:0]
    resets = standardize_columns(resets)
    correlations = compute_second_moment(resets[:, roles.exogenous], resets[:, roles.physical])
    return roles.exogenous[np.abs(correlations).max(axis=1, initial=0) > MIN_GOAL_CORRELATION]


def _resolve_chains(copies: dict[int, Copy]) -> dict[int, Copy]:
    """Refer each copy of a copy to the original. Columns that copy each other in a cycle stay."""
    resolved = {}
    for column, copy in copies.items():
        for _ in range(len(copies)):
            if copy.origin not in copies:
                resolved[column] = copy
                break
            origin, lag, gain, offset = copies[copy.origin]
            copy = Copy(origin, copy.lag + lag, copy.gain * gain, copy.gain * offset + copy.offset)
    return resolved


def _detect_exogenous_columns(log: MidpointTransitions) -> Array:
    """Test whether each column is a command, a clock or pure noise, shape (p,).

    Its own past predicts such a column exactly in most rows. That holds for a contact switch too,
    but the switch's changes correlate with an action or a sensor, as in Granger's test. Pure noise
    correlates with nothing, not even with its own past.
    """
    history = limit_history(log, OWN_LAG_COUNT - 1)
    rows = find_rows_with_context(log, history)
    rows = rows[:: 1 + len(rows) // MAX_ROWS]
    values = [standardize_columns(log.observations[rows - lag]) for lag in range(1 + history)]
    own_values = np.stack([*values, np.ones_like(values[0])], axis=2).swapaxes(0, 1)
    next_values = standardize_columns(log.next_observations[rows]).T[:, :, None]

    # A second fit, to the better rows, ignores the steps at which a command changes.
    is_fitted = np.ones_like(next_values, bool)
    for _ in range(2):
        inputs = (is_fitted * own_values).mT
        inverse = np.linalg.pinv(inputs @ own_values, rtol=ROUNDING_ERROR**2, hermitian=True)
        weights = inverse @ (inputs @ next_values)
        innovations = next_values - own_values @ weights
        limits = np.quantile(np.abs(innovations), EXACT_FRACTION, axis=1, keepdims=True)
        is_fitted = np.abs(innovations) <= limits
    is_predictable = limits.ravel() < ROUNDING_ERROR

    causes = np.hstack([standardize_columns(log.actions[rows]), values[0][:, ~is_predictable]])
    innovations = innovations[:, :, 0]
    variances = (innovations**2 + ROUNDING_ERROR**2) @ causes**2 + EPSILON
    scores = np.abs(innovations @ causes) / np.sqrt(variances)
    is_noise = np.mean(innovations**2, axis=1) > MIN_NOISE_FRACTION
    return (is_predictable | is_noise) & (scores.max(axis=1) < MIN_DEPENDENCE_SCORE)
