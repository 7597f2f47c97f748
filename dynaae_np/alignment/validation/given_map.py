"""Validation of a map that is given, and must not be fitted again."""

from dataclasses import replace

import numpy as np

from dynaae_np.alignment.estimation.corrections import CorrectionSpace
from dynaae_np.alignment.maps.fitting import (
    FittedMap,
    compare_costs,
    compute_difference_matrix,
    compute_rms,
    estimate_map,
)
from dynaae_np.alignment.maps.icp import has_switched_dynamics, make_identity_fit
from dynaae_np.alignment.problem import AlignmentProblem, CandidateMap, MapType, ProblemKind
from dynaae_np.alignment.sampling import find_similar_behavior, shuffle_rows
from dynaae_np.alignment.source_model import SourceModel, get_source_model
from dynaae_np.alignment.timing import (
    estimate_action_delay,
    estimate_time_step_ratio,
    rescale_time_step,
)
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.alignment.validation.result import AlignmentResult
from dynaae_np.alignment.validation.smooth_dynamics import validate_fitted_map
from dynaae_np.alignment.validation.switched_dynamics import validate_icp_map
from dynaae_np.numerics.linalg import append_column
from dynaae_np.types import EPSILON, Generator


def validate_identity_map(
    problem: AlignmentProblem, map_type: MapType, rng: Generator
) -> AlignmentResult:
    """Test whether a target that is already translated follows the source.

    Args:
        problem: Its target datasets have the source's features.
        map_type: The family of the map that translated them, for the result.
        rng: The source of all randomness.
    """
    settings = problem.settings
    if all(has_switched_dynamics(dataset, settings) for dataset in problem.source_datasets):
        pooled = shuffle_rows(MidpointTransitions.concatenate(problem.source_datasets), rng)
        result = validate_icp_map(make_identity_fit(pooled, settings), problem, rng)
        return replace(result, map_type=map_type)

    source = get_source_model(problem.source_datasets, problem.seed, settings)
    fit = _estimate_drift(source, problem, rng)
    kind = ProblemKind.VECTOR_OBSERVATIONS
    result = validate_fitted_map(source, problem, kind, fit, problem.split.validation, rng)
    result = replace(result, map_type=map_type)
    if map_type is MapType.NONLINEAR or source.is_image:
        return result.with_metrics(discrepancy=None)  # a network's own errors are systematic too
    if fit.discrepancy <= settings.thresholds.max_discrepancy:
        return result
    return _test_timing(source, problem, fit, result)


def _estimate_drift(source: SourceModel, problem: AlignmentProblem, rng: Generator) -> FittedMap:
    """Return the identity, whose error is the part of the best correction that is not chance."""
    space = (
        CorrectionSpace.for_states(source)
        if source.is_image
        else CorrectionSpace.for_columns(source)
    )
    identity = CandidateMap(space.from_features, problem.identity_action_map)
    best = estimate_map(source, problem, MapType.IDENTITY, space, identity, rng)

    train = problem.split.train
    difference = compute_difference_matrix(identity, best.candidate, train)
    mapped = identity.apply(train)
    inputs = append_column(np.hstack([mapped.midpoints, mapped.actions]), 1)
    chance_levels = problem.settings.selection.significance_level * best.compute_column_errors(
        train
    )
    sizes = compute_rms(inputs @ difference)[:-1] + EPSILON
    difference[:, :-1] *= np.sqrt(np.maximum(1 - (chance_levels / sizes) ** 2, 0))

    action_sizes = compute_rms(best.candidate.action_map(train.actions) - train.actions)
    if np.any(action_sizes > chance_levels[space.dimension :]):
        identity = identity._replace(action_map=best.candidate.action_map)
    return replace(best, candidate=identity, error_matrices=difference[None])


def _test_timing(
    source: SourceModel, problem: AlignmentProblem, fit: FittedMap, result: AlignmentResult
) -> AlignmentResult:
    """Add to `result` a delay or another control rate, if one explains its misfit."""
    settings = problem.settings
    target = max(problem.target_datasets, key=len)
    similar = problem.source_datasets[find_similar_behavior(problem.source_datasets, target)]
    delay = estimate_action_delay(similar, target, settings)
    if delay.evidence > settings.thresholds.max_delay_evidence:
        return result.with_delay(delay)

    ratio = estimate_time_step_ratio(similar, target, settings)
    unchanged = fit.candidate._replace(action_map=problem.identity_action_map)
    states = unchanged.apply(problem.split.selection).apply_map(fit.space.to_states)
    if compare_costs(source, problem, rescale_time_step(states, ratio), states).is_significant:
        return result.with_metrics(time_step_ratio=ratio)
    return result
