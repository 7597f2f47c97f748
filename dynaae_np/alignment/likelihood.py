"""The likelihood of mapped target transitions under the source's frozen dynamics model.

For an affine map z = x W + b and a transition with midpoint m, delta v and action a, the residual
under the model f is e = v W - f(m W + b, a). The cost is

    mean(-log t(e)) - log det(S) / 2 + w_noise log det(S / C + kappa)

- t is Student's t, with the model's variances and a refitted scatter matrix.
- S is the scatter of v W under a linear model of the target's own. This Jacobian term makes the
  first two terms a likelihood, so a map gains nothing by shrinking or by reading a time index.
- C is the covariance of z. This noise penalty stops a map from hiding errors in noisy sensors.

A map is one matrix of shape (p + 1, d), with W above b.
"""

import math
from typing import NamedTuple

import autograd.numpy as anp
import numpy as np
from autograd import make_vjp
from autograd.tracer import getval

from dynaae_np.alignment.dynamics import DynamicsModel
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.numerics.linalg import append_column, compute_matrix_power
from dynaae_np.numerics.robust import DEGREES_OF_FREEDOM, fit_robust_regression, fit_student_t
from dynaae_np.types import EPSILON, Array, Generator

COVARIANCE_REGULARIZATION = 1e-3  # a state distribution may be degenerate
NOISE_PENALTY_WEIGHT = 0.25  # half the Jacobian term's, so it cannot cancel that term
NOISE_PENALTY_THRESHOLD = 0.1  # the penalty starts at 1 / this times the source's noise
NOISE_ESTIMATION_ROWS = 2000  # enough to choose among the grid's values
MIN_NOISE_VARIANCE = 1e-3  # the grid spans the variances that the model can predict
MAX_NOISE_VARIANCE = 1e3
NOISE_GRID_SIZE = 12  # a factor of 3.5 apart; the refitted scatter absorbs the rest
GRADIENT_BLOCK_SIZE = 2000  # the activations of one block fit the cache
FISHER_SAMPLE_SIZE = 2000  # BFGS corrects a rough initial Hessian
FISHER_ROWS_PER_PARAMETER = 2  # additional rows, so that the estimate has full rank


class RowGradients(NamedTuple):
    """Each row's gradient with respect to its mapped midpoint (n, d), delta and action (n, k)."""

    midpoints: Array
    deltas: Array
    actions: Array


class DynamicsLikelihood:
    """The cost in this module's docstring, with the sensor noise estimated at `initial_map`.

    Args:
        dynamics: The source's dynamics model, for states of dimension d.
        target: The target's shuffled transitions, of dimension p.
        initial_map: The map from p to d dimensions at which a minimization starts.
    """

    def __init__(
        self,
        dynamics: DynamicsModel,
        target: MidpointTransitions,
        initial_map: AffineMap,
    ) -> None:
        self.dynamics = dynamics
        self.initial_matrix = initial_map.matrix

        # Homogeneous coordinates: the offset b applies to midpoints and not to deltas.
        self.midpoints = append_column(target.midpoints, 1)
        self.deltas = append_column(target.deltas, 0)
        self.actions = target.actions
        _, innovation_fit = fit_robust_regression(
            np.hstack([target.midpoints, target.actions]), target.deltas, EPSILON
        )
        self.innovation_scatter = np.pad(innovation_fit.scatter, (0, 1))
        self.target_covariance = np.pad(target.covariance, (0, 1))

        self.inverse_residual_scale = np.linalg.inv(dynamics.residual_scale)
        sample = target.select_rows(slice(NOISE_ESTIMATION_ROWS))
        self.noise_variance, self.variance_floor = self._estimate_noise(
            sample.apply_map(initial_map)
        )

    def list_blocks(self) -> list[slice]:
        """Partition the rows into interleaved blocks of equal size."""
        block_count = math.ceil(len(self.deltas) / GRADIENT_BLOCK_SIZE)
        return [slice(index, None, block_count) for index in range(block_count)]

    def compute_cost(self, matrix: Array, rows: slice, actions: Array) -> Array:
        """Compute the cost on some rows. Autograd can differentiate this.

        Args:
            matrix: The map, shape (p + 1, d).
            rows: The rows to use.
            actions: Their actions, as the source's model should receive them.
        """
        residuals, log_variance = self._standardize_residuals(
            self.midpoints[rows] @ matrix, self.deltas[rows] @ matrix, actions
        )
        fit = fit_student_t(getval(residuals), self.variance_floor)

        # The scatter is at its optimum, so the gradient can treat it as constant (envelope
        # theorem). The surrogate has the value 0 and the gradient of the summed -log t.
        precision = np.linalg.inv(fit.scatter).astype(np.float32)
        scores = getval(residuals) @ precision * fit.sample_weights[:, None]
        linearization = anp.sum(residuals * scores)
        surrogate = linearization - getval(linearization)
        variable_term = (surrogate + anp.sum(log_variance) / 2) / len(scores)
        return fit.negative_log_likelihood + variable_term - self._compute_log_volume(matrix)

    def compute_row_costs(self) -> Array:
        """Compute each row's share, shape (n,), of the mean cost at the initial map."""
        residuals, log_variance = self._standardize_residuals(*self._map_rows(slice(None)))
        fit = fit_student_t(residuals, self.variance_floor)
        exponent = (DEGREES_OF_FREEDOM + residuals.shape[1]) / 2
        distance_terms = -exponent * np.log(fit.sample_weights)
        shared_term = fit.negative_log_likelihood - distance_terms.mean()
        shared_term -= self._compute_log_volume(self.initial_matrix)
        return distance_terms + log_variance.sum(axis=1) / 2 + shared_term

    def compute_weighted_residuals(self) -> tuple[Array, Array]:
        """Return the initial map's residuals in the model's units and their precisions, (n, d)."""
        residuals, log_variance = self._standardize_residuals(*self._map_rows(slice(None)))
        fit = fit_student_t(residuals, self.variance_floor)
        variances = np.exp(log_variance)
        return residuals * np.sqrt(variances), fit.sample_weights[:, None] / variances

    def compute_row_gradients(
        self, rows: Array | slice, rng: Generator | None = None
    ) -> RowGradients:
        """Compute the gradients of -log t at the initial map, through the residuals alone.

        Args:
            rows: The rows to use.
            rng: If given, it draws the residuals at random. The gradients' second moment is then a
                Monte Carlo estimate of the Fisher information.
        """

        def compute_residuals(mapped: tuple[Array, Array, Array]) -> Array:
            return self._standardize_residuals(*mapped)[0]

        backpropagate, residuals = make_vjp(compute_residuals)(self._map_rows(rows))
        fit = fit_student_t(residuals, self.variance_floor)
        if rng is None:
            scores = residuals @ np.linalg.inv(fit.scatter) * fit.sample_weights[:, None]
        else:
            scores = rng.standard_normal(residuals.shape) @ compute_matrix_power(fit.scatter, -0.5)
            scores *= fit.sample_weights[:, None] ** 0.5
        return RowGradients(*backpropagate(scores.astype(np.float32)))

    def select_fisher_rows(self, parameter_count: int) -> Array:
        """Return the indices of the rows that estimate a Hessian, repeated if they are few."""
        row_count = len(self.deltas)
        sample_size = min(FISHER_SAMPLE_SIZE, row_count)
        sample_size += FISHER_ROWS_PER_PARAMETER * parameter_count
        return np.arange(sample_size) % row_count

    def _map_rows(self, rows: Array | slice) -> tuple[Array, Array, Array]:
        matrix = self.initial_matrix
        return self.midpoints[rows] @ matrix, self.deltas[rows] @ matrix, self.actions[rows]

    def _compute_log_volume(self, matrix: Array) -> Array:
        """Compute `log det(S) / 2 - w_noise (log det(S + kappa C) - log det(C))`."""
        state_dimension = matrix.shape[1]
        identity = np.eye(state_dimension)
        innovation = matrix.T @ self.innovation_scatter @ matrix
        covariance = matrix.T @ self.target_covariance @ matrix
        covariance = covariance + COVARIANCE_REGULARIZATION * identity
        source_noise = np.sum(self.dynamics.residual_scale**2) / state_dimension
        kappa = source_noise / NOISE_PENALTY_THRESHOLD

        floored_innovation = innovation + self.dynamics.variance_floor * identity
        matrices = anp.array([floored_innovation, innovation + kappa * covariance, covariance])
        _, log_determinants = anp.linalg.slogdet(matrices)  # one batched call costs less
        weight = NOISE_PENALTY_WEIGHT
        return log_determinants[0] / 2 - weight * log_determinants[1] + weight * log_determinants[2]

    def _standardize_residuals(
        self, midpoints: Array, deltas: Array, actions: Array
    ) -> tuple[Array, Array]:
        """Return mapped rows' residuals in standard deviations, and the log variances, (n, d)."""
        expected_deltas, variance = self.dynamics.predict_delta(midpoints, actions)
        log_variance = anp.log(variance + self.noise_variance)
        residuals = (deltas - expected_deltas) @ self.inverse_residual_scale
        return residuals / anp.exp(log_variance / 2), log_variance

    def _estimate_noise(self, mapped: MidpointTransitions) -> tuple[Array, Array]:
        """Estimate the variance that the target adds to the model's, by a grid search.

        Each dimension takes the value of greatest Laplace likelihood. The error of an inaccurate
        map also counts as noise, which smooths the objective far from its minimum.

        Args:
            mapped: The target's transitions under the initial map.

        Returns:
            The noise variance in the model's scaled units, and the variance floor of the
            standardized residuals, both of shape (d,).
        """
        floor = self.dynamics.variance_floor * np.sum(self.inverse_residual_scale**2, axis=0)
        expected_deltas, variance = self.dynamics.predict_delta(mapped.midpoints, mapped.actions)
        residuals = (mapped.deltas - expected_deltas) @ self.inverse_residual_scale
        magnitudes = np.sqrt(residuals**2 + floor)

        grid = np.geomspace(
            MIN_NOISE_VARIANCE,
            MAX_NOISE_VARIANCE,
            NOISE_GRID_SIZE,
            dtype=np.float32,
        )
        scales = np.sqrt(variance + floor + grid[:, None, None])  # (grid, n, d)
        costs = np.log(scales).mean(axis=1) + np.log(np.mean(magnitudes / scales, axis=1))
        noise_variance = floor + grid[costs.argmin(axis=0)]
        return noise_variance, np.mean(floor / (variance + noise_variance), axis=0)
