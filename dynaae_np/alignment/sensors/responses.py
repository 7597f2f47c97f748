"""How each sensor responds to the actions, which neither its gain nor its noise changes."""

import numpy as np

from dynaae_np.alignment.episodes import find_rows_with_context
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.linalg import standardize_columns
from dynaae_np.numerics.regression import fit_ridge_regression
from dynaae_np.types import EPSILON, Array

MAX_LAG_COUNT = 6  # long enough for a position to move, and short against a fall
ACTION_RIDGE = 0.01  # a controller's consecutive actions are nearly collinear


def compute_responses(log: MidpointTransitions, lag_count: int) -> tuple[Array, Array]:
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
