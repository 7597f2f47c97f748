"""The systematic part of the target's residuals, which other physics or a wrong map leave."""

import numpy as np

from dynaae_np.alignment.estimation.dynamics_term import DynamicsTerm
from dynaae_np.numerics.linalg import append_column
from dynaae_np.types import EPSILON, Array

TOLERANCE = 0.015  # of each dimension's variance; the model errs so on any new episode
REGRESSOR_CLIP = 4  # in standard deviations; it must not extrapolate
RIDGE = 0.01  # the expected deltas are nearly linear in the other regressors


class DiscrepancyTest:
    """Measures how much a linear correction of the dynamics model improves a target's likelihood.

    Sensor noise cannot be predicted, and does not count. Neither does the correction that the
    source's own transitions ask for, which is the model's error, nor a row whose action a delay
    hides.

    Args:
        source_term: The term of the source's own transitions.
    """

    def __init__(self, source_term: DynamicsTerm) -> None:
        regressors = _stack_regressors(source_term)
        self.mean = regressors.mean(axis=0)
        self.std = regressors.std(axis=0) + EPSILON
        residuals, precisions = source_term.likelihood.compute_weighted_residuals()
        self.source_weights = self._regress(self._standardize(regressors), residuals, precisions)

    def measure(self, term: DynamicsTerm) -> float:
        """Compute the cross-validated gain in log likelihood, in nats for each transition."""
        regressors = self._standardize(_stack_regressors(term))
        raw_residuals, precisions = term.likelihood.compute_weighted_residuals()
        precisions *= term.transitions.is_action_known[:, None]
        residuals = raw_residuals - regressors @ self.source_weights

        _, group_ranks = np.unique(term.transitions.group_indices, return_inverse=True)
        predictions = np.zeros_like(residuals)
        for is_held_out in (group_ranks % 2 == 0, group_ranks % 2 == 1):
            rows = ~is_held_out
            weights = self._regress(regressors[rows], residuals[rows], precisions[rows])
            predictions[is_held_out] = regressors[is_held_out] @ weights

        floor = term.likelihood.variance_floor

        def compute_variances(errors: Array) -> Array:
            return np.mean(precisions * errors**2, axis=0) + floor

        baseline = np.minimum(compute_variances(raw_residuals), compute_variances(residuals))
        log_ratios = np.log(baseline / compute_variances(residuals - predictions))
        return float(np.maximum(log_ratios - TOLERANCE, 0).sum() / 2)

    def _standardize(self, regressors: Array) -> Array:
        limit = REGRESSOR_CLIP
        return append_column(((regressors - self.mean) / self.std).clip(-limit, limit), 1)

    def _regress(self, regressors: Array, residuals: Array, precisions: Array) -> Array:
        """Fit each column of `residuals` (n, d) by ridge regression, with its own row weights."""
        ridge = RIDGE * np.eye(regressors.shape[1])
        columns = []
        for residual, precision in zip(residuals.T, precisions.T, strict=True):
            weighted = regressors.T * (precision / (precision.sum() + EPSILON)).astype(np.float32)
            columns.append(np.linalg.solve(weighted @ regressors + ridge, weighted @ residual))
        return np.column_stack(columns)


def _stack_regressors(term: DynamicsTerm) -> Array:
    """Return each row's midpoint, action and expected delta."""
    return np.hstack([term.transitions.midpoints, term.transitions.actions, term.expected_deltas])
