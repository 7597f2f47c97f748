"""Nonlinear factor analysis, in which each column is a smooth function of one projection.

    x_i = g_i(z @ w_i) + noise_i

With more columns than factors, this identifies z up to an affine map. Each iteration takes one
Gauss-Newton step in every column's g_i and w_i, and then one in every row's z. A column therefore
counts little in the rows where it saturates.
"""

from typing import NamedTuple

import numpy as np

from dynaae_np.numerics.linalg import compute_covariance, compute_matrix_power
from dynaae_np.numerics.regression import fit_ridge_regression
from dynaae_np.types import EPSILON, Array

MIN_NOISE_VARIANCE = 1e-4  # of a column's variance; the basis is no more exact
RIDGE = 1e-6  # neighboring basis functions are nearly collinear
ITERATIONS = 15  # the residuals reach the noise within about ten
KNOT_COUNT = 16  # enough for a saturation, and too few to fold a factor
POOLING_DECAY = 0.7  # in each iteration; a spare column must soon lose its weight


class FactorFit(NamedTuple):
    """The factors z of each row, shape (n, d), and each column's residual variance, shape (p,)."""

    factors: Array
    residual_variances: Array


def fit_nonlinear_factors(samples: Array, initial_factors: Array) -> FactorFit:
    """Fit the model in this module's docstring, with a standard normal prior on z.

    Args:
        samples: Standardized rows, shape (n, p).
        initial_factors: A rough z for each row, shape (n, d) with d < p.
    """
    factors = initial_factors.astype(np.float64)
    dimension = factors.shape[1]
    weights = fit_ridge_regression(factors, samples).weights
    explained_variances = np.zeros(samples.shape[1])
    for iteration in range(ITERATIONS):
        covariance = compute_covariance(factors)
        factors = (factors - factors.mean(axis=0)) @ compute_matrix_power(covariance, -0.5)
        weights = compute_matrix_power(covariance, 0.5) @ weights
        weights /= np.linalg.norm(weights, axis=0) + EPSILON

        fits = [_fit_column(factors, *each) for each in zip(weights.T, samples.T, strict=True)]
        weights, residuals, slopes = (np.column_stack(each) for each in zip(*fits, strict=True))
        residual_variances = np.mean(residuals**2, axis=0)

        # As in EM, the noise includes the part that the factors' own errors have absorbed.
        noise_variances = residual_variances + explained_variances + MIN_NOISE_VARIANCE
        # A column that the start has copied would seem exact, so at first all count about equally.
        noise_variances += POOLING_DECAY**iteration * residual_variances.mean()
        products = np.einsum("ip,jp->pij", weights, weights).reshape(len(noise_variances), -1)
        hessians = (slopes**2 / noise_variances @ products).reshape(-1, dimension, dimension)
        covariances = np.linalg.inv(hessians + np.eye(dimension))
        gradients = (residuals * slopes / noise_variances) @ weights.T - factors
        factors = factors + np.matvec(covariances, gradients)
        projected_variances = covariances.reshape(len(samples), -1) @ products.T
        explained_variances = np.mean(slopes**2 * projected_variances, axis=0)
    return FactorFit(factors, residual_variances)


def _fit_column(factors: Array, weights: Array, values: Array) -> tuple[Array, Array, Array]:
    """Fit one column's g as a sum of sigmoids, and improve its w.

    Args:
        factors: Whitened, shape (n, d).
        weights: The unit vector w, shape (d,).
        values: The column, shape (n,).

    Returns:
        The new w, and the residuals and the slopes of g, both of shape (n,).
    """
    projections = factors @ weights
    limits = projections.min(), projections.max() + EPSILON
    knots, spacing = np.linspace(*limits, KNOT_COUNT, retstep=True)
    sigmoids = np.tanh((projections[:, None] - knots) / spacing)
    curve = fit_ridge_regression(sigmoids, values[:, None], RIDGE)
    slopes = (1 - sigmoids**2) @ curve.weights[:, 0] / spacing

    # A change of w along itself only rescales the argument of g.
    tangents = factors - np.outer(projections, weights)
    jacobian = np.hstack([sigmoids, slopes[:, None] * tangents])
    step = fit_ridge_regression(jacobian, values[:, None], RIDGE)
    residuals = values - step(jacobian)[:, 0]
    return weights + step.weights[KNOT_COUNT:, 0], residuals, slopes
