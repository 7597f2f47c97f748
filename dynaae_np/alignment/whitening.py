"""Whitening maps: ZCA, and a projection that drops the directions of sensor noise."""

import numpy as np

from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.numerics.linalg import (
    compute_covariance,
    compute_eigendecomposition,
    compute_matrix_power,
    compute_pca_whitening,
    compute_second_moment,
)
from dynaae_np.numerics.regression import predict_by_regression
from dynaae_np.types import Array

PARTIAL_EXPONENT = 0.25  # for images: fine detail counts, but less than the outline
SIGNIFICANCE_FACTOR = 2  # over the noise bound, which assumes independent rows
COVARIANCE_REGULARIZATION = 1e-3  # ZCA must not amplify constant directions


def fit_zca_whitening(samples: Array, *, is_partial: bool = False) -> AffineMap:
    """Fit regularized ZCA whitening, `x -> c (x - mean) (covariance + regularization I)^-exponent`.

    Args:
        samples: Shape (n, p).
        is_partial: Whether to use `PARTIAL_EXPONENT` in place of 1/2.

    Returns:
        A map from p to p dimensions. The scalar c gives its outputs a mean variance of 1.
    """
    exponent = PARTIAL_EXPONENT if is_partial else 0.5
    covariance = compute_covariance(samples)
    regularization = COVARIANCE_REGULARIZATION * np.eye(len(covariance))
    weights = compute_matrix_power(covariance + regularization, -exponent)
    weights /= np.mean(np.diag(weights @ covariance @ weights)) ** 0.5
    return AffineMap.from_arrays(weights, -samples.mean(axis=0) @ weights)


def fit_exact_whitening(transitions: MidpointTransitions) -> AffineMap:
    """Fit ZCA whitening without regularization, for transitions whose covariance has full rank."""
    return transitions.make_centering_map(compute_matrix_power(transitions.covariance, -0.5))


def estimate_signal_subspace(transitions: MidpointTransitions, min_dimension: int = 1) -> AffineMap:
    """Whiten, and keep the directions that are predictable in time, as in canonical correlation.

    A direction is noise if its value in x' does not follow from (x, a), nor its value in x from
    (x', a), by more than chance.

    Args:
        transitions: n transitions of dimension p.
        min_dimension: The number of directions to keep in any case, if the rank allows.

    Returns:
        A map from p dimensions onto the whitened signal, largest original variance first.
    """
    whitening = compute_pca_whitening(transitions.covariance)
    whitened = transitions.apply_map(transitions.make_centering_map(whitening))
    observations, actions, next_observations = whitened.batch

    forecasts = predict_by_regression(np.hstack([observations, actions]), next_observations)
    backcasts = predict_by_regression(np.hstack([next_observations, actions]), observations)
    explained_covariance = compute_second_moment(forecasts) + compute_second_moment(backcasts)
    explained_variances, directions = compute_eigendecomposition(explained_covariance)

    # Wachter's bound: squared canonical correlations of noise stay below about 4 * inputs / n.
    noise_bound = 4 * (whitened.dimension + actions.shape[1]) / len(transitions)
    chance_level = 2 * noise_bound  # one for each of the two regressions
    signal_count = int(np.sum(explained_variances > SIGNIFICANCE_FACTOR * chance_level))
    weights = whitening @ directions[:, : max(min_dimension, signal_count)]

    # The shortest whitening vectors belong to the directions of largest variance.
    _, rotation = compute_eigendecomposition(weights.T @ weights)
    return transitions.make_centering_map(weights @ rotation[:, ::-1])
