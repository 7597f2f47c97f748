"""The residuals of the source's dynamics model on mapped transitions, against a correct map's."""

import numpy as np

from dynaae_np.alignment.dynamics import DynamicsModel, train_dynamics_network
from dynaae_np.alignment.settings import AlignmentSettings
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.linalg import (
    compute_covariance,
    compute_matrix_power,
    compute_second_moment,
)
from dynaae_np.numerics.regression import predict_by_regression
from dynaae_np.numerics.robust import fit_student_t
from dynaae_np.types import Array, Generator


def estimate_target_scatter(
    dynamics: DynamicsModel,
    train: MidpointTransitions,
    validation: MidpointTransitions,
    settings: AlignmentSettings,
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
        step_fraction=settings.metrics.fine_tune_step_fraction,
        learning_rate_scale=settings.metrics.fine_tune_learning_rate_scale,
    )
    residuals = model.compute_residuals(validation)
    return fit_student_t(residuals, dynamics.variance_floor, settings.student_t).scatter


def estimate_observation_noise(
    dynamics: DynamicsModel,
    source: MidpointTransitions,
    target_scatter: Array,
    settings: AlignmentSettings,
) -> Array:
    """Attribute the target's excess residual scatter to sensor noise.

    Args:
        dynamics: The source's model, for states of dimension d.
        source: The source's held-out transitions.
        target_scatter: The result of `estimate_target_scatter`, shape (d, d).
        settings: The tolerance within which two scatters count as equal.

    Returns:
        The square root of the noise covariance of one observation, shape (d, d).
    """
    residuals = dynamics.compute_residuals(source)
    source_scatter = fit_student_t(residuals, dynamics.variance_floor, settings.student_t).scatter
    excess = target_scatter / settings.metrics.residual_variance_tolerance - source_scatter
    return compute_matrix_power(excess, 0.5) / 2**0.5  # a delta has the noise of two observations


def compute_residual_ratio(
    dynamics: DynamicsModel,
    source: MidpointTransitions,
    target: MidpointTransitions,
    target_scatter: Array,
    settings: AlignmentSettings,
    physics_tolerance: float = 0,
) -> float:
    """Compute the residual variance over what a correct map would leave, in the worst direction.

    Args:
        dynamics: The source's model, for states of dimension d.
        source: The source's held-out transitions.
        target: The target's held-out transitions, mapped to states.
        target_scatter: The result of `estimate_target_scatter`, shape (d, d).
        settings: Its `metrics` and `student_t` parts are used.
        physics_tolerance: The fraction of each delta by which the physics may differ.

    Returns:
        The ratio, which is near or below 1 for a correct map.
    """
    options = settings.metrics
    floor = dynamics.variance_floor
    source = source.select_rows(fit_student_t(source.deltas, floor, settings.student_t).inlier_mask)
    target = target.select_rows(fit_student_t(target.deltas, floor, settings.student_t).inlier_mask)

    # A correct map leaves the target's noise, and the model's error, variance and extrapolation.
    expected_deltas, variances = dynamics.predict_delta(target.midpoints, target.actions)
    variances = variances.clip(0, options.max_predicted_variance)
    mean_variance = variances.mean(axis=0)
    squared_radii = np.maximum(1, np.mean(target.midpoints**2, axis=1, keepdims=True))
    extrapolation = compute_second_moment(squared_radii * target.deltas)
    allowed = options.residual_variance_tolerance * target_scatter
    allowed += compute_second_moment(dynamics.compute_residuals(source))
    allowed += dynamics.residual_scale * mean_variance @ dynamics.residual_scale
    allowed += physics_tolerance**2 * compute_second_moment(target.deltas)
    allowed += options.extrapolation_tolerance * extrapolation + floor * np.eye(target.dimension)

    residuals = (target.deltas - expected_deltas) @ compute_matrix_power(allowed, -0.5)
    # A rare episode may leave the source's states, and the model predicts its own failure there.
    relative_variances = variances.mean(axis=1, keepdims=True) / mean_variance.mean()
    residuals /= np.sqrt(np.maximum(relative_variances, 1))
    norms = np.linalg.norm(residuals, axis=1, keepdims=True)
    residuals /= np.maximum(norms / options.residual_clip, 1)

    # Sensor noise is independent of the actions, so residuals that follow them count extra.
    exploration = target.actions - predict_by_regression(target.midpoints, target.actions)
    action_driven = predict_by_regression(exploration, residuals, options.action_regression_ridge)
    moment = compute_second_moment(residuals)
    moment += options.action_residual_weight * compute_covariance(action_driven)
    return float(np.linalg.norm(moment, 2))
