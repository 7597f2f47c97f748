"""Validation of a map that was fitted through the source's dynamics model."""

from dataclasses import replace

import numpy as np

from dynaae_np.alignment.maps.fitting import ROUNDING_ERROR, FittedMap
from dynaae_np.alignment.prediction_error import find_nearest_dataset
from dynaae_np.alignment.problem import AlignmentProblem, MapType
from dynaae_np.alignment.sampling import (
    MAX_EVALUATION_STATES,
    drop_extreme_actions,
    sample_nonstationary_mask,
)
from dynaae_np.alignment.source_model import SourceModel
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.alignment.validation.ambiguity import measure_ambiguity
from dynaae_np.alignment.validation.metrics import (
    ValidationMetrics,
    compute_known_column_error,
)
from dynaae_np.alignment.validation.residuals import (
    compute_residual_ratio,
    estimate_observation_noise,
    estimate_target_scatter,
)
from dynaae_np.alignment.validation.result import AlignmentResult
from dynaae_np.alignment.validation.stretches import compare_stretches, measure_jumps
from dynaae_np.numerics.linalg import append_column, compute_rms
from dynaae_np.numerics.neighbors import find_nearest_neighbors
from dynaae_np.types import EPSILON, Array, Generator

SUPPORT_DISTANCE_QUANTILE = 0.99  # of held-out rows; farther states are extrapolated
MAX_DENSE_DISCREPANCY = 0.15  # in nats; beyond this, the weights absorb enough to harm a policy


def validate_fitted_map(
    source: SourceModel,
    problem: AlignmentProblem,
    fit: FittedMap,
    rng: Generator,
    physics_tolerance: float = 0,
) -> AlignmentResult:
    """Measure a map's residuals and ambiguity, and simulate its errors where the policy goes.

    Args:
        source: The source's model.
        problem: The target's transitions, the policy's states and the distance function.
        fit: The map, its estimated errors and its competitors.
        rng: The source of the fine-tuning and of the simulated noise.
        physics_tolerance: See `compute_residual_ratio`.

    Returns:
        The map to the source's features, with its metrics.
    """
    settings = problem.settings
    dynamics = source.dynamics
    held_out = problem.split.validation
    train = fit.map_to_states(problem.split.train)
    mapped = drop_extreme_actions(fit.map_to_states(held_out), source.feature_datasets)
    source_rows = source.validation_datasets[find_nearest_dataset(source.train_datasets, train)]
    scatter = estimate_target_scatter(dynamics, train, mapped, settings.training, rng)
    noise_scale = estimate_observation_noise(dynamics, source_rows, scatter)
    sampler = _ErrorSampler(fit, noise_scale, rng)

    features = _select_evaluation_states(source, problem, rng)
    coordinates = fit.space.from_features(features)
    biases = sampler.sample_map_errors(coordinates)
    errors = sampler.add_noise(biases)
    if fit.map_type is MapType.NONLINEAR:
        errors += _estimate_extrapolation_errors(coordinates, train, mapped)

    # A camera's or a network's errors pass for those of an actuator, or for other physics.
    is_exact = fit.map_type is not MapType.NONLINEAR
    target = fit.candidate.apply(held_out)
    action_errors = sampler.sample_action_errors(target.actions)
    differences = (target.actions - held_out.actions) * (is_exact and not problem.map_actions)
    differences *= np.abs(differences).max() > ROUNDING_ERROR
    # Two unrelated standardized actions differ by the root of 2. A motor that is known to differ
    # counts in full, since its error has the same direction in every step.
    action_error = (
        np.mean(np.square(action_errors * problem.map_actions / 2**0.5 + differences)) ** 0.5
    )

    ambiguity, ties = measure_ambiguity(source, problem, fit, features, rng)
    metrics = ValidationMetrics(
        validation_row_count=min(len(mapped), len(source_rows)),
        residual_ratio=compute_residual_ratio(
            dynamics, source_rows, mapped, scatter, physics_tolerance
        ),
        ambiguity=ambiguity,
        policy_error=_measure_distance(problem, fit, features, errors),
        policy_bias=float(
            np.hypot(_measure_distance(problem, fit, features, biases), action_error)
        ),
        discrepancy_ratio=fit.discrepancy / MAX_DENSE_DISCREPANCY if is_exact else None,
        discrepancy=fit.discrepancy if is_exact else None,
        action_difference=float(compute_rms(differences).max()) if differences.any() else None,
    )
    outputs = fit.space.to_features(target.midpoints)
    if problem.sensors and problem.sensors.known_features and not fit.map_type.is_permutation:
        error = compute_known_column_error(
            held_out.midpoints, outputs, problem.sensors.known_features
        )
        metrics = replace(metrics, known_column_error=error)

    perturbed = target.midpoints + sampler.add_noise(sampler.sample_map_errors(target.midpoints))
    feature_errors = fit.space.to_features(perturbed) - outputs
    candidate = fit.candidate._replace(network=fit.feature_network)
    all_errors = np.hstack([feature_errors, action_errors])
    result = AlignmentResult(fit.map_type, candidate, metrics, all_errors, ties, fit.unchanged)
    return _add_local_misfits(result, source, problem, fit) if is_exact else result


def _add_local_misfits(
    result: AlignmentResult, source: SourceModel, problem: AlignmentProblem, fit: FittedMap
) -> AlignmentResult:
    """Add the target's worst stretch and its largest jump, beyond those of the source's logs."""
    ratio, start = max(
        compare_stretches(source, fit.map_to_states(log)) for log in problem.target_datasets
    )
    source_logs = [log.apply_map(source.state_encoder) for log in problem.source_datasets]
    source_ratio, _ = max(compare_stretches(source, log) for log in source_logs)
    result = result.with_metrics(stretch_ratio=ratio / max(source_ratio, 1), stretch_start=start)
    if problem.sensors is None:
        return result
    features = np.flatnonzero(fit.candidate.network[0][0].any(axis=1))
    jumps = measure_jumps(max(problem.target_datasets, key=len).select_columns(features))
    source_jump = max(
        measure_jumps(log.select_columns(source.columns)).max() for log in problem.source_datasets
    )
    size = float(max(jumps.max() - source_jump, 0))
    if size > problem.settings.thresholds.max_jump_size:
        result = replace(
            result, faulty_column=int(problem.sensors.target.indices[features[jumps.argmax()]])
        )
    return result.with_metrics(jump_size=size)


class _ErrorSampler:
    """Gives each row another draw of a map's error, and adds the target's sensor noise.

    Args:
        fit: The map and the draws of its error.
        noise_scale: The square root of the noise covariance of a state, shape (d, d).
        rng: The source of the noise.
    """

    def __init__(self, fit: FittedMap, noise_scale: Array, rng: Generator) -> None:
        self.error_matrices = fit.error_matrices
        self.dimension = fit.space.dimension
        self.noise_weights = noise_scale @ np.linalg.pinv(fit.space.to_states.weights)
        self.rng = rng

    def sample_map_errors(self, coordinates: Array) -> Array:
        """Return one error of the map for each row of `coordinates`, shape (n, c)."""
        return self._apply_draws(coordinates, np.arange(self.dimension))

    def add_noise(self, errors: Array) -> Array:
        """Add the target's sensor noise to the result of `sample_map_errors`."""
        noise = self.rng.standard_normal((len(errors), len(self.noise_weights)))
        return errors + (noise @ self.noise_weights).astype(np.float32)

    def sample_action_errors(self, actions: Array) -> Array:
        """Return one error for each row of `actions`, shape (n, k)."""
        return self._apply_draws(actions, self.dimension + np.arange(actions.shape[1]))

    def _apply_draws(self, values: Array, columns: Array) -> Array:
        inputs = append_column(values, 1)
        errors = np.empty_like(values)
        for index, matrix in enumerate(self.error_matrices):
            rows = slice(index, None, len(self.error_matrices))
            errors[rows] = inputs[rows] @ matrix[np.ix_([*columns, -1], columns)]
        return errors


def _select_evaluation_states(
    source: SourceModel, problem: AlignmentProblem, rng: Generator
) -> Array:
    """Return the policy's states as features, shape (n, p), or else any of the source's."""
    states = problem.policy_states
    if not len(states):
        states = source.pooled_features.observations[:MAX_EVALUATION_STATES]
    return states[sample_nonstationary_mask(states, rng)]


def _measure_distance(
    problem: AlignmentProblem, fit: FittedMap, features: Array, errors: Array
) -> float:
    """Apply the distance function to `features`, and their round trip with `errors` added."""
    coordinates = fit.space.from_features(features)
    return problem.distance_function(features, fit.space.to_features(coordinates + errors))


def _estimate_extrapolation_errors(
    states: Array,
    train: MidpointTransitions,
    validation: MidpointTransitions,
) -> Array:
    """Return the displacements, shape (n, d), that move `states` into the mapped rows' support."""
    indices, distances = find_nearest_neighbors(states, train.midpoints)
    _, held_out_distances = find_nearest_neighbors(validation.midpoints, train.midpoints)
    support_distance = np.quantile(held_out_distances, SUPPORT_DISTANCE_QUANTILE)
    excess_fractions = 1 - np.minimum(1, support_distance / (distances + EPSILON)) ** 0.5
    return (train.midpoints[indices] - states) * excess_fractions[:, None]
