"""Outlier-resistant scatter estimation and regression under a multivariate Student's t."""

from typing import NamedTuple

import numpy as np

from dynaae_np.numerics.affine import AffineMap
from dynaae_np.numerics.linalg import compute_eigendecomposition, compute_second_moment
from dynaae_np.numerics.regression import fit_ridge_regression
from dynaae_np.types import Array

DEGREES_OF_FREEDOM = 4  # tails heavy enough to discount contacts and episode resets
EM_ITERATIONS = 4  # the sample weights converge quickly
IRLS_ITERATIONS = 4  # a regression with those weights converges as quickly
MIN_INLIER_WEIGHT = 0.1  # a row of less weight is many standard deviations out


class StudentTFit(NamedTuple):
    """A zero-mean multivariate Student's t, fitted to n residuals of dimension d.

    Attributes:
        scatter: The scale matrix, shape (d, d).
        sample_weights: About 1 for a typical row and near 0 for an outlier, shape (n,).
        inlier_mask: Whether each weight exceeds `min_inlier_weight`, shape (n,).
        negative_log_likelihood: The mean over rows, up to an additive constant.
    """

    scatter: Array
    sample_weights: Array
    inlier_mask: Array
    negative_log_likelihood: float


def fit_student_t(residuals: Array, variance_floor: Array | float) -> StudentTFit:
    """Fit the scatter matrix S of a zero-mean Student's t by expectation-maximization.

    With nu degrees of freedom and F = diag(variance_floor), each iteration computes

        S   = sum_i(w_i r_i r_i^T) / sum_i(w_i) + F
        w_i = (nu + d) / (nu + r_i^T S^-1 r_i + trace(S^-1 F))

    Args:
        residuals: The rows r_i, shape (n, d).
        variance_floor: A scalar or shape (d,). The fit treats each row as if noise of this
            variance were added, so S stays invertible where the residuals are exactly zero.

    Returns:
        The scatter, the sample weights and the likelihood.
    """
    row_count, dimension = residuals.shape
    nu = DEGREES_OF_FREEDOM
    weights = np.ones(row_count, np.float32)
    for _ in range(EM_ITERATIONS):
        weighted_residuals = residuals * np.sqrt(weights / weights.mean())[:, None]
        scatter = compute_second_moment(weighted_residuals) + variance_floor * np.eye(dimension)

        eigenvalues, eigenvectors = compute_eigendecomposition(scatter)
        whitened = residuals @ (eigenvectors * eigenvalues**-0.5).astype(np.float32)
        squared_distances = np.einsum("ij,ij->i", whitened, whitened)
        precision_diagonal = eigenvectors**2 @ (1 / eigenvalues)
        floor_distance = float(np.sum(variance_floor * precision_diagonal))
        weights = (nu + dimension) / (nu + floor_distance + squared_distances)

    log_determinant = np.log(eigenvalues).sum()
    mean_log_weight = np.log(weights).mean(dtype=np.float64)
    negative_log_likelihood = (log_determinant - (nu + dimension) * mean_log_weight) / 2
    inlier_mask = weights > MIN_INLIER_WEIGHT
    return StudentTFit(scatter, weights, inlier_mask, negative_log_likelihood)


def fit_robust_regression(
    inputs: Array, outputs: Array, variance_floor: float
) -> tuple[AffineMap, StudentTFit]:
    """Regress with Student's t residuals, by iteratively reweighted least squares (IRLS).

    Args:
        inputs: Shape (n, p).
        outputs: Shape (n, d).
        variance_floor: See `fit_student_t`.

    Returns:
        The map from inputs to outputs, and the distribution of its residuals.
    """
    sample_weights = None
    for _ in range(IRLS_ITERATIONS):
        regression = fit_ridge_regression(inputs, outputs, sample_weights=sample_weights)
        residual_fit = fit_student_t(outputs - regression(inputs), variance_floor)
        sample_weights = residual_fit.sample_weights
    return regression, residual_fit
