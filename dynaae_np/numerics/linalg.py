"""Second moments, and functions of symmetric positive semidefinite matrices."""

import numpy as np

from dynaae_np.types import EPSILON, Array


def append_column(matrix: Array, value: float) -> Array:
    """Append a constant column to `matrix`, shape (n, p), as homogeneous coordinates need."""
    return np.pad(matrix, ((0, 0), (0, 1)), constant_values=value)


def standardize_columns(values: Array) -> Array:
    """Give each column of `values` (n, p) a mean of 0 and a variance of 1, or 0 if constant."""
    centered = values - values.mean(axis=0, dtype=np.float64)
    stds = centered.std(axis=0)
    return centered * np.divide(1, stds, out=np.zeros_like(stds), where=np.ptp(values, axis=0) > 0)


def compute_rms(values: Array) -> Array:
    """Compute the root mean square of each column of `values`, shape (n, p)."""
    return np.sqrt(np.mean(np.square(values), axis=0))


def compute_second_moment(left: Array, right: Array | None = None) -> Array:
    """Compute the uncentered moment `left.T @ right / n`.

    Args:
        left: Samples, shape (n, p).
        right: Paired samples, shape (n, q). Defaults to `left`.

    Returns:
        The mean outer product in float64, shape (p, q).
    """
    if right is None:
        right = left
    return (left.T @ right).astype(np.float64) / len(left)


def compute_covariance(samples: Array) -> Array:
    """Compute the maximum-likelihood covariance, shape (p, p), of `samples`, shape (n, p)."""
    return compute_second_moment(samples - samples.mean(axis=0, dtype=np.float64))


def compute_eigendecomposition(matrix: Array) -> tuple[Array, Array]:
    """Decompose a positive semidefinite matrix as `V diag(eigenvalues) V.T`.

    Args:
        matrix: Symmetric, shape (p, p).

    Returns:
        The eigenvalues in descending order, shape (p,), and the eigenvectors V as columns, shape
        (p, p). Eigenvalues are at least EPSILON times the largest, so negative powers are finite.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    min_eigenvalue = EPSILON * (abs(eigenvalues[-1]) + EPSILON**2)
    return np.maximum(eigenvalues[::-1], min_eigenvalue), eigenvectors[:, ::-1]


def compute_matrix_power(matrix: Array, exponent: float) -> Array:
    """Compute `V diag(eigenvalues ** exponent) V.T` of a positive semidefinite (p, p) matrix."""
    eigenvalues, eigenvectors = compute_eigendecomposition(matrix)
    return (eigenvectors * eigenvalues**exponent) @ eigenvectors.T


def compute_matrix_logarithm(matrix: Array) -> Array:
    """Compute `V diag(log(eigenvalues)) V.T` of a positive definite (p, p) matrix."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return (eigenvectors * np.log(eigenvalues)) @ eigenvectors.T


def compute_pca_whitening(covariance: Array, exponent: float = 0.5) -> Array:
    """Compute the PCA whitening matrix `V diag(eigenvalues ** -exponent)`.

    Args:
        covariance: Shape (p, p).
        exponent: 0.5 whitens fully, and 0 only rotates onto the principal axes.

    Returns:
        Weights of shape (p, rank), largest variance first. Axes whose variance is rounding error
        are dropped.
    """
    eigenvalues, eigenvectors = compute_eigendecomposition(covariance)
    is_above_rounding_error = eigenvalues > 2 * EPSILON * eigenvalues[0]
    return (eigenvectors * eigenvalues**-exponent)[:, is_above_rounding_error]


def compute_covariance_transform(covariance: Array, desired_covariance: Array) -> Array:
    """Compute the coloring transform `W = covariance^(-1/2) desired_covariance^(1/2)`.

    Args:
        covariance: The covariance of some samples x, shape (p, p).
        desired_covariance: The covariance that `x @ W` should have, shape (p, p).

    Returns:
        W in float32, shape (p, p).
    """
    whitening = compute_matrix_power(covariance, -0.5)
    coloring = compute_matrix_power(desired_covariance, 0.5)
    return (whitening @ coloring).astype(np.float32)


def solve_orthogonal_procrustes(matrix: Array) -> Array:
    """Find the nearest orthogonal matrix in the Frobenius norm: `U V.T`, for `matrix = U S V.T`.

    Args:
        matrix: Shape (p, q). If it is standard normal, the result is uniformly distributed.

    Returns:
        A matrix with orthonormal rows or columns, shape (p, q). It may be a reflection.
    """
    left_vectors, _, right_vectors = np.linalg.svd(matrix, full_matrices=False)
    return left_vectors @ right_vectors
