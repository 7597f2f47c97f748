"""How each sensor responds to the actions, which neither its gain nor its noise changes."""

import numpy as np

from dynaae_np.alignment.episodes import find_rows_with_context, limit_history
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.linalg import standardize_columns
from dynaae_np.numerics.regression import fit_ridge_regression
from dynaae_np.types import EPSILON, Array

MAX_LAG_COUNT = 6  # long enough for a position to move, and short against a fall
ACTION_RIDGE = 0.01  # a controller's consecutive actions are nearly collinear


def compute_responses(
    source: MidpointTransitions, target: MidpointTransitions
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """Return both logs' responses, and both their reliabilities, as `_regress_on_actions` does."""
    lag_count = 1 + min(limit_history(log, MAX_LAG_COUNT - 1) for log in (source, target))
    source_responses, source_reliabilities = _regress_on_actions(source, lag_count)
    target_responses, target_reliabilities = _regress_on_actions(target, lag_count)
    return (source_responses, target_responses), (source_reliabilities, target_reliabilities)


def estimate_memories(source: MidpointTransitions, target: MidpointTransitions) -> Array:
    """Estimate the filter of each of p assigned sensors, between logs of random actions.

    At each lag l, the responses obey `target[l] = memory * target[l - 1] + gain * source[l]`.
    """
    (unfiltered, filtered), _ = compute_responses(source, target)
    previous = np.pad(filtered[:, :-1], ((0, 0), (1, 0), (0, 0)))
    regressors = np.stack([previous, unfiltered], axis=3).reshape(len(filtered), -1, 2)
    return np.vecdot(np.linalg.pinv(regressors)[:, 0], filtered.reshape(len(filtered), -1))


def _regress_on_actions(log: MidpointTransitions, lag_count: int) -> tuple[Array, Array]:
    """Regress each sensor on the last actions, less what its own value before those explains.

    Returns:
        Each sensor's coefficients, newest action first and scaled to unit length, shape
        (p, lag_count, k); and the fraction of their squared length that is not chance, (p,).
    """
    rows = find_rows_with_context(log, lag_count - 1)
    actions = standardize_columns(log.actions)
    inputs = np.hstack([actions[rows - lag] for lag in range(lag_count)])
    latest = standardize_columns(log.next_observations[rows])
    oldest = standardize_columns(log.observations[rows + 1 - lag_count])
    outputs = latest - np.mean(latest * oldest, axis=0) * oldest
    model = fit_ridge_regression(inputs, outputs, ACTION_RIDGE)

    squared_norms = np.sum(model.weights**2, axis=0) + EPSILON
    chance_levels = np.var(outputs - model(inputs), axis=0) * inputs.shape[1] / len(rows)
    responses = (model.weights / np.sqrt(squared_norms)).T.reshape(log.dimension, lag_count, -1)
    return responses, np.maximum(1 - chance_levels / squared_norms, 0)
