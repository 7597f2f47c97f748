"""The residuals of the source's dynamics model on mapped transitions, against a correct map's."""

import numpy as np

from dynaae_np.alignment.dynamics import DynamicsModel, train_dynamics_network
from dynaae_np.alignment.settings import TrainingSettings
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.linalg import (
    compute_covariance,
    compute_matrix_power,
    compute_second_moment,
)
from dynaae_np.numerics.regression import predict_by_regression
from dynaae_np.numerics.robust import fit_student_t
from dynaae_np.types import Array, Generator

FINE_TUNE_STEP_FRACTION = 0.1  # of a full training; it starts from the source's model
FINE_TUNE_LEARNING_RATE_SCALE = 0.25  # for the same reason
RESIDUAL_VARIANCE_TOLERANCE = 2  # correlated rows give a variance within this factor
MAX_PREDICTED_VARIANCE = 100  # an uncertain model must not excuse every residual
EXTRAPOLATION_TOLERANCE = 1e-3  # of the squared delta, times the squared radius
RESIDUAL_CLIP = 10  # on a row's standardized norm, so that one fall does not decide
ACTION_REGRESSION_RIDGE = 1e-3  # a policy's actions are nearly a function of the state
ACTION_RESIDUAL_WEIGHT = 2  # sensor noise cannot explain residuals that follow actions


def estimate_target_scatter(
    dynamics: DynamicsModel,
    train: MidpointTransitions,
    validation: MidpointTransitions,
    settings: TrainingSettings,
    rng: Generator,
) -> Array:
    """Estimate how unpredictable the mapped target is, by fine-tuning the model on it.

    Args:
        dynamics: The source's model, for states of dimension d.
        train: The mapped transitions to fine-tune on.
        validation: The mapped transitions to measure on.
        settings: The settings of the fine-tuning.
        rng: The source of the minibatches.

    Returns:
        The scatter of the fine-tuned model's residuals, shape (d, d).
    """
    model = train_dynamics_network(
        dynamics,
        train,
        settings,
        rng,
        step_fraction=FINE_TUNE_STEP_FRACTION,
        learning_rate_scale=FINE_TUNE_LEARNING_RATE_SCALE,
    )
    residuals = model.compute_residuals(validation)
    return fit_student_t(residuals, dynamics.variance_floor).scatter


def estimate_observation_noise(
    dynamics: DynamicsModel,
    source: MidpointTransitions,
    target_scatter: Array,
) -> Array:
    """Attribute the target's excess residual scatter to sensor noise.

    Args:
        dynamics: The source's model, for states of dimension d.
        source: The source's held-out transitions.
        target_scatter: The result of `estimate_target_scatter`, shape (d, d).

    Returns:
        The square root of the noise covariance of one observation, shape (d, d).
    """
    residuals = dynamics.compute_residuals(source)
    source_scatter = fit_student_t(residuals, dynamics.variance_floor).scatter
    excess = target_scatter / RESIDUAL_VARIANCE_TOLERANCE - source_scatter
    return compute_matrix_power(excess, 0.5) / 2**0.5  # a delta has the noise of two observations


def compute_residual_ratio(
    dynamics: DynamicsModel,
    source: MidpointTransitions,
    target: MidpointTransitions,
    target_scatter: Array,
    physics_tolerance: float = 0,
) -> float:
    """Compute the residual variance over what a correct map would leave, in the worst direction.

    Args:
        dynamics: The source's model, for states of dimension d.
        source: The source's held-out transitions.
        target: The target's held-out transitions, mapped to states.
        target_scatter: The result of `estimate_target_scatter`, shape (d, d).
        physics_tolerance: The fraction of each delta by which the physics may differ.

    Returns:
        The ratio, which is near or below 1 for a correct map.
    """
    floor = dynamics.variance_floor
    source = source.select_rows(fit_student_t(source.deltas, floor).inlier_mask)
    target = target.select_rows(fit_student_t(target.deltas, floor).inlier_mask)

    # A correct map leaves the target's noise, and the model's error, variance and extrapolation.
    expected_deltas, variances = dynamics.predict_delta(target.midpoints, target.actions)
    variances = variances.clip(0, MAX_PREDICTED_VARIANCE)
    mean_variance = variances.mean(axis=0)
    squared_radii = np.maximum(1, np.mean(target.midpoints**2, axis=1, keepdims=True))
    extrapolation = compute_second_moment(squared_radii * target.deltas)
    allowed = RESIDUAL_VARIANCE_TOLERANCE * target_scatter
    allowed += compute_second_moment(dynamics.compute_residuals(source))
    allowed += dynamics.residual_scale * mean_variance @ dynamics.residual_scale
    allowed += physics_tolerance**2 * compute_second_moment(target.deltas)
    allowed += EXTRAPOLATION_TOLERANCE * extrapolation + floor * np.eye(target.dimension)

    residuals = (target.deltas - expected_deltas) @ compute_matrix_power(allowed, -0.5)
    # A rare episode may leave the source's states, and the model predicts its own failure there.
    relative_variances = variances.mean(axis=1, keepdims=True) / mean_variance.mean()
    residuals /= np.sqrt(np.maximum(relative_variances, 1))
    norms = np.linalg.norm(residuals, axis=1, keepdims=True)
    residuals /= np.maximum(norms / RESIDUAL_CLIP, 1)

    # Sensor noise is independent of the actions, so residuals that follow them count extra.
    exploration = target.actions - predict_by_regression(target.midpoints, target.actions)
    action_driven = predict_by_regression(exploration, residuals, ACTION_REGRESSION_RIDGE)
    moment = compute_second_moment(residuals)
    moment += ACTION_RESIDUAL_WEIGHT * compute_covariance(action_driven)
    return float(np.linalg.norm(moment, 2))
