"""Validation of a map that was fitted by iterative closest point."""

from dataclasses import replace

import numpy as np

from dynaae_np.alignment.maps.icp import ICPFit, match_transitions
from dynaae_np.alignment.problem import AlignmentProblem, CandidateMap, MapType
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.alignment.validation.metrics import ValidationMetrics, compute_ambiguity
from dynaae_np.alignment.validation.result import AlignmentResult
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.numerics.linalg import compute_matrix_power, solve_orthogonal_procrustes
from dynaae_np.types import Array, Generator

MIN_MATCHING_MARGIN = 0.1  # sampling alone separates two ICP solutions by less
MAX_MATCHING_ROWS = 2000  # matching is quadratic in this
LOG_DISTANCE_OFFSET = 0.01  # the matches of discrete states are exact
MIN_REFERENCE_CONTRAST = 0.01  # a corruption may have no effect on the source


def validate_icp_map(fit: ICPFit, problem: AlignmentProblem, rng: Generator) -> AlignmentResult:
    """Measure how much better the mapped transitions match the source than corrupted ones do.

    A contrast is the increase in log matching distance after a random rotation, or after shuffling
    the actions. The matching score is the lesser of the target's two contrasts, each as a fraction
    of the source's own.

    Args:
        fit: The map and its competitors.
        problem: The held-out transitions and the distance function.
        rng: The source of the random rotation.

    Returns:
        The map to the source's features, with its metrics.
    """
    source = fit.source_states
    row_count = min(len(problem.split.validation), len(source) // 2, MAX_MATCHING_ROWS)
    validation = problem.split.validation.select_rows(slice(row_count))
    reference = source.select_rows(slice(-row_count, None))
    rotation = _sample_covariance_preserving_map(source.covariance, rng)

    def compute_log_distances(datasets: list[MidpointTransitions]) -> Array:
        matches = [match_transitions(reference, dataset) for dataset in datasets]
        distances = np.array([float(each.squared_distances.mean()) for each in matches])
        return np.log(distances + LOG_DISTANCE_OFFSET)

    def compute_contrasts(dataset: MidpointTransitions) -> Array:
        corrupted = [dataset.apply_map(rotation), replace(dataset, actions=dataset.actions[::-1])]
        return compute_log_distances(corrupted) - compute_log_distances([dataset])

    contrasts = compute_contrasts(validation.apply_map(fit.state_map))
    source_contrasts = compute_contrasts(source.select_rows(slice(row_count)))
    scores = contrasts / np.maximum(source_contrasts, MIN_REFERENCE_CONTRAST)

    candidates = [validation.apply_map(candidate) for candidate in fit.candidate_maps]
    outputs = [fit.state_decoder(candidate.observations) for candidate in candidates]
    cost_unit = max(contrasts.mean(), MIN_REFERENCE_CONTRAST)
    costs = compute_log_distances(candidates) / cost_unit
    ambiguity = max(
        compute_ambiguity(
            (cost - costs[0]) / MIN_MATCHING_MARGIN,
            problem.distance_function(outputs[0], output),
        )
        for cost, output in zip(costs, outputs, strict=True)
    )

    # The remaining error is estimated as half of the change that refinement made.
    feature_map = fit.state_map.compose_with(fit.state_decoder)
    features = feature_map(validation.observations)
    metrics = ValidationMetrics(
        validation_row_count=row_count,
        ambiguity=ambiguity,
        policy_error=problem.distance_function(features, (features + outputs[0]) / 2),
        matching_score=float(scores.min()),
    )
    candidate = CandidateMap([feature_map], problem.identity_action_map)
    errors = np.hstack([(outputs[0] - features) / 2, np.zeros_like(validation.actions)])
    return AlignmentResult(MapType.LINEAR, candidate, metrics, errors, errors[:0] != 0)


def _sample_covariance_preserving_map(covariance: Array, rng: Generator) -> AffineMap:
    """Sample the map that whitens, applies a random orthogonal matrix, and restores the scale."""
    rotation = solve_orthogonal_procrustes(rng.standard_normal(covariance.shape))
    whitening = compute_matrix_power(covariance, -0.5)
    return AffineMap.from_arrays(whitening @ rotation @ compute_matrix_power(covariance, 0.5))
