"""Initial maps by moment matching.

Between two whitened datasets, a linear shift is an orthogonal matrix R: source = target @ R. Many
statistics are equivariant under R. A matrix M becomes R.T @ M @ R and a vector v becomes v @ R,
so equating the two domains' statistics gives equations that are linear in R.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.linalg import (
    compute_matrix_logarithm,
    compute_matrix_power,
    compute_second_moment,
    solve_orthogonal_procrustes,
)
from dynaae_np.numerics.regression import fit_ridge_regression
from dynaae_np.numerics.robust import fit_robust_regression
from dynaae_np.numerics.solvers import solve_conjugate_gradient
from dynaae_np.types import Array

VARIANCE_FLOOR = 1e-5  # keeps logarithms finite where a direction never moves
STD_EPSILON = 1e-3  # a standardized statistic may be constant
LOG_COVARIANCE_WEIGHT = 0.25  # brings log variances to the scale of the other moments
INITIAL_PROXIMAL_WEIGHT = 1e-3  # below the sampling noise of a moment
FINAL_PROXIMAL_WEIGHT = 1  # the magnitude of a moment
PROXIMAL_ITERATIONS = 48  # the weight must grow slowly for weak moments to take effect
CG_ITERATIONS = 12  # few suffice, since each solve starts from the previous solution
REFLECTION_SKIP_FRACTION = 0.5  # at lower weights, sampling noise undoes a reflection
MIN_REFLECTION_DISTANCE = 1  # in spectral norm; a reflected axis gives 2


class Moments(NamedTuple):
    """Equivariant statistics: matrices of shape (count, d, d) and vectors of shape (count, d)."""

    matrices: Array
    vectors: Array


def compute_smooth_dynamics_moments(transitions: MidpointTransitions) -> Moments:
    """Compute statistics of the linear model `delta = x A + a B + c`, and of the states' skew.

    Args:
        transitions: Whitened transitions of dimension d, with k action columns.

    Returns:
        Three matrices: the logarithms of the deltas' second moment and of the residual scatter,
        and the antisymmetric part of A. 2k + 3 vectors: the rows of B, and the states' correlations
        with the actions, with an outlier score and with the radius.
    """
    observations, actions, next_observations = transitions.batch
    dimension = transitions.dimension
    floor = VARIANCE_FLOOR
    regression, residual_fit = fit_robust_regression(
        np.hstack([observations, actions]), transitions.deltas, floor
    )
    state_matrix, input_matrix = np.split(regression.weights, [dimension])

    inlier_deltas = transitions.deltas[residual_fit.inlier_mask]  # without episode resets
    delta_moment = compute_second_moment(inlier_deltas) + floor * np.eye(dimension)
    scale = compute_matrix_power(delta_moment, -0.25)  # applied twice, it whitens the deltas
    matrices = [
        LOG_COVARIANCE_WEIGHT * compute_matrix_logarithm(delta_moment),
        LOG_COVARIANCE_WEIGHT * compute_matrix_logarithm(residual_fit.scatter),
        scale @ (state_matrix - state_matrix.T) @ scale,
    ]

    inlier_scores = _standardize(np.log(residual_fit.sample_weights))
    log_radii = _standardize(np.log(np.sum(observations**2, axis=1) + floor))
    vectors = [
        input_matrix @ scale @ scale,
        compute_second_moment(np.column_stack([actions, inlier_scores, log_radii]), observations),
        inlier_scores @ next_observations / len(transitions),
    ]
    return Moments(np.array(matrices), np.vstack(vectors))


def compute_switched_dynamics_moments(
    transitions: MidpointTransitions,
    action_groups: list[Array],
    *,
    use_higher_moments: bool,
) -> Moments:
    """Compute each action's linear model `x' = x A + c`, and the states' higher moments.

    Args:
        transitions: Whitened transitions of dimension d.
        action_groups: The row indices of each of g actions, in the same order in both domains.
        use_higher_moments: If false, the third and fourth moments of the states are zero.

    Returns:
        g + 3 matrices: each A, and the states' second moment, unweighted, weighted by the squared
        radius and weighted by the projection on the direction of skew. g + 2 vectors: each c, and
        two third moments.
    """
    observations, _, next_observations = transitions.batch
    models = [
        fit_ridge_regression(observations[rows], next_observations[rows]) for rows in action_groups
    ]

    squared_radii = _standardize(np.sum(observations**2, axis=1, keepdims=True))
    if not use_higher_moments:
        squared_radii = np.zeros_like(squared_radii)
    skew_direction = compute_second_moment(observations, squared_radii)
    skew_projections = _standardize(observations @ skew_direction)

    matrices = [model.weights for model in models]
    for weights in (np.ones_like(squared_radii), squared_radii, skew_projections):
        matrices.append(compute_second_moment(observations * weights, observations))
    vectors = [model.offset for model in models]
    quadratic_features = np.hstack([squared_radii, skew_projections**2 - 1])
    vectors.append(compute_second_moment(quadratic_features, observations))
    return Moments(np.array(matrices), np.vstack(vectors))


def solve_orthogonal_alignment(source: Moments, target: Moments) -> list[Array]:
    """Find the orthogonal R that minimizes `sum |M_t R - R M_s|^2 + sum |v_t R - v_s|^2`.

    The search then restarts from -R. Directions that the moments do not determine stay reflected,
    so a second solution indicates a possible symmetry.

    Args:
        source: The statistics M_s and v_s, of dimension d.
        target: The corresponding statistics M_t and v_t, of dimension p.

    Returns:
        R, shape (p, d), followed by the reflected solution if that is distinct.
    """
    equations = _NormalEquations(source, target)
    weights = np.geomspace(
        INITIAL_PROXIMAL_WEIGHT,
        FINAL_PROXIMAL_WEIGHT,
        PROXIMAL_ITERATIONS,
    )
    initial = np.zeros_like(equations.right_hand_side)
    solution = _run_proximal_iterations(equations, initial, weights, CG_ITERATIONS)

    late_weights = weights[int(REFLECTION_SKIP_FRACTION * len(weights)) :]
    reflected = _run_proximal_iterations(equations, -solution, late_weights, CG_ITERATIONS)
    if np.linalg.norm(solution - reflected, 2) > MIN_REFLECTION_DISTANCE:
        return [solution, reflected]
    return [solution]


class _NormalEquations:
    """The normal equations of `solve_orthogonal_alignment`, without the orthogonality constraint.

        (sum M_t^T M_t + V_t^T V_t) R + R sum M_s M_s^T
            - sum (M_t^T R M_s + M_t R M_s^T) = V_t^T V_s

    They are applied as matrix products, because their matrix would have (p d)^2 entries.
    """

    def __init__(self, source: Moments, target: Moments) -> None:
        target_transposes = target.matrices.mT
        source_transposes = source.matrices.mT
        self.right_hand_side = target.vectors.T @ source.vectors
        self.target_gram = np.sum(target_transposes @ target.matrices, axis=0)
        self.target_gram = self.target_gram + target.vectors.T @ target.vectors
        self.source_gram = np.sum(source.matrices @ source_transposes, axis=0)

        # Stacked so that two products compute the whole sum of cross terms.
        target_factors = np.stack([*target_transposes, *target.matrices], axis=1)
        self.target_factors = target_factors.reshape(-1, len(self.target_gram))
        self.source_factors = np.vstack([*source.matrices, *source_transposes])

    def apply_operator(self, matrix: Array, ridge: float) -> Array:
        """Compute the left-hand side at `matrix`, shape (p, d), plus `ridge * matrix`."""
        cross_terms = (self.target_factors @ matrix).reshape(len(matrix), -1) @ self.source_factors
        return self.target_gram @ matrix + matrix @ self.source_gram - cross_terms + ridge * matrix


def _run_proximal_iterations(
    equations: _NormalEquations, initial: Array, proximal_weights: Array, cg_iterations: int
) -> Array:
    """Alternate least squares with the penalty `weight |X - R|^2`, and projecting X to get R.

    Args:
        equations: The least-squares problem.
        initial: The first R, shape (p, d).
        proximal_weights: The increasing weight of each iteration.
        cg_iterations: The conjugate gradient iterations for each least-squares problem.

    Returns:
        The last orthogonal matrix R, shape (p, d).
    """
    orthogonal = initial
    unconstrained = initial
    for weight in proximal_weights:
        unconstrained = solve_conjugate_gradient(
            partial(equations.apply_operator, ridge=weight),
            equations.right_hand_side + weight * orthogonal,
            unconstrained,
            cg_iterations,
        )
        orthogonal = solve_orthogonal_procrustes(unconstrained)
    return orthogonal


def _standardize(values: Array) -> Array:
    return (values - values.mean(axis=0)) / (values.std(axis=0) + STD_EPSILON)
