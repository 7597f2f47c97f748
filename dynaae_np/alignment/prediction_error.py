"""The objective of the search for a linear map: prediction error, and a weak distribution term.

    likelihood cost + w_kl log(1 + KL)

The first term is that of `likelihood.py`. KL compares the two domains' distributions of
[state, action]. It determines what the dynamics do not, such as the origin of a position.

The parameters are one matrix of shape (p + 1, d), with the weights above the offset.
"""

import autograd.numpy as anp
import numpy as np
from autograd import value_and_grad

from dynaae_np.alignment.dynamics import DynamicsModel
from dynaae_np.alignment.likelihood import COVARIANCE_REGULARIZATION, DynamicsLikelihood
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.numerics.linalg import (
    compute_matrix_power,
    compute_second_moment,
)
from dynaae_np.numerics.solvers import minimize_bfgs
from dynaae_np.types import Array, Generator

KL_WEIGHT = 0.1  # small, because the two domains' behaviors may differ
MAX_BFGS_ITERATIONS = 12  # after these, a restart with new noise estimates gains more


class GaussianDivergence:
    """KL(mapped target || source), between Gaussians fitted to [midpoint, action].

    The actions are included because a policy's actions may be the only evidence of which sensor
    holds its goal.

    Args:
        source: Transitions between states of dimension d.
        target: Transitions of dimension p.
        regularization: The variance that is added to both covariances.
    """

    def __init__(
        self,
        source: MidpointTransitions,
        target: MidpointTransitions,
        regularization: float,
    ) -> None:
        self.source_mean, source_covariance = source.input_moments
        self.regularization = regularization * np.eye(len(source_covariance))
        self.source_whitening = compute_matrix_power(source_covariance + self.regularization, -0.5)

        # Homogeneous coordinates: a constant 1 follows the midpoint.
        mean, covariance = target.input_moments
        index = target.dimension
        self.target_mean = np.insert(mean, index, 1)
        self.target_covariance = np.insert(np.insert(covariance, index, 0, 0), index, 0, 1)

    def __call__(self, matrix: Array) -> Array:
        """Compute `(trace(C) - log det(C) - (d + k) + |mu|^2) / 2` for a (p + 1, d) matrix.

        Here mu and C are the mapped target's mean and covariance, where the source is N(0, I).
        """
        state_dimension = matrix.shape[1]
        identity = np.eye(len(self.source_mean))
        state_rows = matrix @ identity[:state_dimension]
        joint_map = anp.concatenate([state_rows, identity[state_dimension:]])  # actions pass as is

        mean = (self.target_mean @ joint_map - self.source_mean) @ self.source_whitening
        covariance = joint_map.T @ self.target_covariance @ joint_map + self.regularization
        covariance = self.source_whitening @ covariance @ self.source_whitening
        _, log_determinant = anp.linalg.slogdet(covariance)
        return (anp.trace(covariance) - log_determinant - len(identity) + mean @ mean) / 2


class PredictionErrorObjective:
    """The objective in this module's docstring.

    Args:
        dynamics: The source's dynamics model, for states of dimension d.
        source: The source's transitions between states, for the KL term.
        target: The target's shuffled transitions, of dimension p.
        initial_map: The map from p to d dimensions at which a minimization starts.
    """

    def __init__(
        self,
        dynamics: DynamicsModel,
        source: MidpointTransitions,
        target: MidpointTransitions,
        initial_map: AffineMap,
    ) -> None:
        self.initial_matrix = initial_map.matrix
        self.likelihood = DynamicsLikelihood(dynamics, target, initial_map)
        self.divergence = GaussianDivergence(source, target, COVARIANCE_REGULARIZATION)

    def compute_row_costs(self) -> Array:
        """Compute each row's share, shape (n,), of the objective at the initial map."""
        return self.likelihood.compute_row_costs() + self._compute_kl_term(self.initial_matrix)

    def compute_value_and_gradient(self, parameters: Array) -> tuple[float, Array]:
        """Compute the objective and its gradient, which has the shape of `parameters`."""
        matrix = parameters.reshape(self.initial_matrix.shape)
        evaluate = value_and_grad(self._evaluate_block)
        results = [evaluate(matrix, rows) for rows in self.likelihood.list_blocks()]
        values, gradients = zip(*results, strict=True)
        return float(np.mean(values)), np.mean(gradients, axis=0).ravel()

    def estimate_fisher_information(self, rng: Generator) -> Array:
        """Estimate the likelihood term's Gauss-Newton matrix, shape ((p + 1) d, (p + 1) d)."""
        rows = self.likelihood.select_fisher_rows(self.initial_matrix.size)
        gradients = self.likelihood.compute_row_gradients(rows, rng)

        # For each row: outer(midpoint, its gradient) + outer(delta, its gradient).
        inputs = np.stack([self.likelihood.midpoints[rows], self.likelihood.deltas[rows]], axis=2)
        products = inputs @ np.stack([gradients.midpoints, gradients.deltas], axis=1)
        return compute_second_moment(products.reshape(len(rows), -1))

    def estimate_kl_hessian(self) -> Array:
        """Approximate the KL term's Hessian at the initial map by a Kronecker product.

        Returns:
            The product of the inputs' second moment and the source's precision matrix, which is
            positive definite, shape ((p + 1) d, (p + 1) d).
        """
        input_dimension, state_dimension = self.initial_matrix.shape
        input_moment = compute_second_moment(self.likelihood.midpoints)
        input_moment += COVARIANCE_REGULARIZATION * np.eye(input_dimension)

        slope = KL_WEIGHT / (1 + self.divergence(self.initial_matrix))
        whitening = self.divergence.source_whitening
        precision = slope * whitening @ whitening + self.divergence.regularization
        return np.kron(input_moment, precision[:state_dimension, :state_dimension])

    def _evaluate_block(self, matrix: Array, rows: slice) -> Array:
        cost = self.likelihood.compute_cost(matrix, rows, self.likelihood.actions[rows])
        return cost + self._compute_kl_term(matrix)

    def _compute_kl_term(self, matrix: Array) -> Array:
        return KL_WEIGHT * anp.log1p(self.divergence(matrix))


def minimize_prediction_error(
    objective: PredictionErrorObjective,
    rng: Generator,
    *,
    reflect: bool = False,
) -> tuple[AffineMap, float]:
    """Minimize the objective by BFGS, starting from its Gauss-Newton matrix.

    Args:
        objective: The objective, which holds the initial map.
        rng: The source of the Monte Carlo estimate of the Gauss-Newton matrix.
        reflect: Whether to start from `reflect_undetermined_directions` of the initial map.

    Returns:
        The optimized map, and its cost.
    """
    kl_hessian = objective.estimate_kl_hessian()
    hessian = objective.estimate_fisher_information(rng) + kl_hessian
    inverse_hessian = np.linalg.inv(hessian)

    parameters = objective.initial_matrix.ravel()
    if reflect:
        parameters = reflect_undetermined_directions(parameters, inverse_hessian, kl_hessian)
    result = minimize_bfgs(
        objective.compute_value_and_gradient,
        parameters,
        inverse_hessian,
        tolerance=1 / len(objective.likelihood.deltas),  # one nat of the whole dataset's likelihood
        max_iterations=MAX_BFGS_ITERATIONS,
    )
    matrix = result.point.reshape(objective.initial_matrix.shape)
    return AffineMap(matrix[:-1], matrix[-1]), result.value


def reflect_undetermined_directions(
    parameters: Array, inverse_hessian: Array, kl_hessian: Array
) -> Array:
    """Negate the part of a map that the KL term determines and the dynamics do not.

    `P = inverse_hessian @ kl_hessian` is nearly a projection onto that part, so `I - 2 P` reflects
    it. If the reflected map costs no more, the alignment is ambiguous.

    Args:
        parameters: The flattened map, shape (m,).
        inverse_hessian: Of the whole objective, shape (m, m).
        kl_hessian: Of the KL term alone, shape (m, m).

    Returns:
        The reflected parameters, shape (m,).
    """
    projection = inverse_hessian @ (kl_hessian @ parameters)
    return parameters - 2 * projection.astype(parameters.dtype)


def find_nearest_dataset(datasets: list[MidpointTransitions], target: MidpointTransitions) -> int:
    """Return the index of the dataset whose distribution is nearest to the mapped target's."""
    return int(np.argmin([compute_divergence(each, target) for each in datasets]))


def compute_divergence(source: MidpointTransitions, target: MidpointTransitions) -> float:
    """Compute the `GaussianDivergence` between two datasets in the same coordinates."""
    regularization = COVARIANCE_REGULARIZATION
    identity = AffineMap.make_identity(source.dimension)
    return float(GaussianDivergence(source, target, regularization)(identity.matrix))
