"""Reflections and rotations of a few sensors, which preserve the covariance of all.

Each acts on the sensors' residuals: the part of them that the other sensors do not predict.
"""

from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.numerics.linalg import (
    compute_covariance,
    compute_matrix_power,
    compute_second_moment,
)
from dynaae_np.numerics.regression import fit_ridge_regression
from dynaae_np.types import EPSILON, Array


class _Decomposition(NamedTuple):
    """Some k of p sensors, as a linear function of the others plus whitened residuals.

    Attributes:
        prediction: From all sensors to all sensors, with the k replaced by that function.
        to_residuals: From all sensors to the k residuals.
        from_residuals: From those to the change of all sensors, shape (k, p).
    """

    prediction: AffineMap
    to_residuals: AffineMap
    from_residuals: Array


def list_modes(transitions: MidpointTransitions) -> list[list[int]]:
    """Pair each position with its velocity: a delta and a value that correlate best mutually."""
    deltas, values = (
        (each - each.mean(axis=0)) / (each.std(axis=0) + EPSILON)
        for each in (transitions.deltas, transitions.midpoints)
    )
    correlations = np.abs(compute_second_moment(deltas, values))
    modes: list[list[int]] = []
    for index in np.argsort(-correlations.max(axis=1)).tolist():
        partner = int(correlations[index].argmax())
        is_mutual = partner != index and correlations[:, partner].argmax() == index
        if is_mutual and not any(index in mode or partner in mode for mode in modes):
            modes.append([index, partner])
    return modes


def make_reflection(transitions: MidpointTransitions, indices: list[int]) -> AffineMap:
    """Make the map from p to p sensors that negates the residuals of those in `indices`."""
    parts = _decompose(transitions, indices)
    matrix = parts.prediction.matrix - parts.to_residuals.matrix @ parts.from_residuals
    return AffineMap.from_arrays(matrix[:-1], matrix[-1])


def list_orthogonal_corrections(
    source: MidpointTransitions, target: MidpointTransitions, indices: list[int], ridge: float
) -> list[AffineMap]:
    """Match how some sensors covary with the others, by orthogonal Procrustes.

    Args:
        source: The source's transitions, of p sensors.
        target: The target's transitions after a map that reads the other sensors correctly.
        indices: The k sensors to correct.
        ridge: The fraction of its variance that is added to each covariate's.

    Returns:
        Two maps from p to p sensors: the best, and the best of the opposite handedness.
    """
    source_parts = _decompose(source, indices)
    target_parts = _decompose(target, indices)
    covariance = compute_covariance(_stack_covariates(source, indices))
    whitening = compute_matrix_power(covariance + ridge * np.diag(np.diag(covariance)), -0.5)

    def compute_moments(transitions: MidpointTransitions, parts: _Decomposition) -> Array:
        covariates = _stack_covariates(transitions, indices)
        covariates = (covariates - covariates.mean(axis=0)) @ whitening
        residuals = transitions.apply_map(parts.to_residuals)
        deltas = residuals.deltas / (residuals.deltas.std() + EPSILON)
        return np.hstack(
            [compute_second_moment(each, covariates) for each in (residuals.midpoints, deltas)]
        )

    cross_moment = compute_moments(target, target_parts) @ compute_moments(source, source_parts).T
    left_vectors, _, right_vectors = np.linalg.svd(cross_moment)
    corrections = []
    for last_sign in (1, -1):  # the last singular direction has the least evidence
        signs = np.append(np.ones(len(indices) - 1), last_sign)
        weights = left_vectors * signs @ right_vectors @ source_parts.from_residuals
        matrix = source_parts.prediction.matrix + target_parts.to_residuals.matrix @ weights
        corrections.append(AffineMap.from_arrays(matrix[:-1], matrix[-1]))
    return corrections


def _decompose(transitions: MidpointTransitions, indices: list[int]) -> _Decomposition:
    midpoints = transitions.midpoints
    selection = np.eye(transitions.dimension)[indices]
    others = np.eye(transitions.dimension) - selection.T @ selection
    regression = fit_ridge_regression(midpoints @ others, midpoints[:, indices])
    prediction = AffineMap.from_arrays(
        others + regression.weights @ selection, regression.offset @ selection
    )
    residual_weights = selection.T - regression.weights
    covariance = compute_covariance(midpoints @ residual_weights)
    return _Decomposition(
        prediction,
        transitions.make_centering_map(residual_weights @ compute_matrix_power(covariance, -0.5)),
        compute_matrix_power(covariance, 0.5) @ selection,
    )


def _stack_covariates(transitions: MidpointTransitions, indices: list[int]) -> Array:
    """Return the other sensors' midpoints and deltas, and the actions."""
    others = [
        np.delete(each, indices, axis=1) for each in (transitions.midpoints, transitions.deltas)
    ]
    return np.hstack([*others, transitions.actions])
