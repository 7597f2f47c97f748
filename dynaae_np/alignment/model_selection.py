"""The method, from top to bottom: fit the simplest map that explains the target, and measure it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dynaae_np.alignment.maps.icp import fit_icp_map, has_switched_dynamics
from dynaae_np.alignment.maps.linear import fit_mixed_sensors
from dynaae_np.alignment.maps.nonlinear import (
    fit_linearized_map,
    fit_network_map,
    fit_nonlinear_sensor_map,
)
from dynaae_np.alignment.problem import AlignmentProblem, MapType
from dynaae_np.alignment.sampling import shuffle_rows
from dynaae_np.alignment.sensors.delay import shift_actions
from dynaae_np.alignment.sensors.fitting import fit_sensor_model
from dynaae_np.alignment.sensors.gains import is_anchored, may_imitate_dense_map
from dynaae_np.alignment.sensors.survey import Survey, survey_logs
from dynaae_np.alignment.source_model import (
    MAX_STATE_DIMENSION,
    count_state_dimensions,
    get_dense_source_model,
)
from dynaae_np.alignment.timing import estimate_time_step_ratio
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.alignment.validation.checks import check_fit, run_checks
from dynaae_np.alignment.validation.metrics import compute_tail_growth
from dynaae_np.alignment.validation.result import AlignmentResult
from dynaae_np.alignment.validation.sensor_model import validate_sensor_fit
from dynaae_np.alignment.validation.smooth_dynamics import validate_fitted_map
from dynaae_np.alignment.validation.switched_dynamics import validate_icp_map
from dynaae_np.alignment.whitening import estimate_signal_subspace
from dynaae_np.types import Generator

MIN_IMAGE_DIMENSION = 64  # a linear map is always tried on this many signal dimensions
IMAGE_DIMENSION_RATIO = 2  # and on this many per state dimension, as in stacked frames


def select_alignment_map(problem: AlignmentProblem, rng: Generator) -> AlignmentResult:
    """Find a map from the target's features to the source's.

    Returns:
        The map of the first family that passes the check of fit, or else the one that is nearest to
        passing, with its validation.

    Raises:
        ValueError: If the problem's constraints do not apply to its logs.
    """
    if all(has_switched_dynamics(dataset) for dataset in problem.source_datasets):
        _validate_constraints(problem, MapType.LINEAR, "dynamics that switch with the action")
        pooled = shuffle_rows(MidpointTransitions.concatenate(problem.source_datasets), rng)
        return validate_icp_map(
            fit_icp_map(pooled, problem.split.all_but_validation, rng), problem, rng
        )

    limits = problem.settings.thresholds
    results = []
    for result in _fit_families(problem, rng):
        if check_fit(result.metrics, limits).has_passed:
            return result
        results.append(result)
    return min(results, key=lambda result: check_fit(result.metrics, limits).ratio)


def _fit_families(problem: AlignmentProblem, rng: Generator) -> Iterator[AlignmentResult]:
    """Yield a validated map of each family that may explain the target, from the simplest."""
    survey = survey_logs(problem)
    delay = survey.delay if survey else 0
    datasets = [shift_actions(dataset, delay) for dataset in problem.target_datasets]
    undelayed = replace(problem, target_datasets=datasets)
    dense_results = (
        _add_timing(result.with_metrics(action_delay=delay or None), problem, survey)
        for result in _fit_dense_families(undelayed, problem, rng)
    )
    family = problem.map_type or (problem.initial and problem.initial.map_type)
    is_dense = problem.map_type is MapType.LINEAR or family is MapType.NONLINEAR
    if not survey or is_dense or not (sensor_fit := fit_sensor_model(undelayed, survey, rng)):
        yield from dense_results
        return

    sparse = _add_timing(validate_sensor_fit(sensor_fit, problem, rng), problem, survey)
    is_chosen = family and family.is_permutation
    fit, model = sensor_fit.fit, sensor_fit.model
    has_other_cause = delay or is_anchored(fit, model) or sparse.faulty_column is not None
    if is_chosen or has_other_cause or count_state_dimensions(problem) > MAX_STATE_DIMENSION:
        yield sparse
    elif may_imitate_dense_map(fit, model, problem):
        # Only the dense search finds the competitors of such a map.
        yield next(dense_results)
        yield sparse
        yield from dense_results
    else:
        yield sparse
        if not sparse.metrics.time_step_ratio:
            # A network can absorb other physics, so against a wiring its fit alone proves nothing.
            limits = problem.settings.thresholds
            yield from (
                result
                for result in dense_results
                if result.map_type is MapType.LINEAR
                or run_checks(result.metrics, limits).is_aligned
            )


def _fit_dense_families(
    problem: AlignmentProblem, logged: AlignmentProblem, rng: Generator
) -> Iterator[AlignmentResult]:
    """Yield the validated maps that read all of the target's features: linear, then nonlinear.

    Args:
        problem: The problem to fit, whose actions are not delayed.
        logged: The same with its actions as logged. No such map compensates for a delay.
        rng: The source of all randomness.
    """
    source = get_dense_source_model(problem)
    signal_dimension = estimate_signal_subspace(problem.split.train).output_dimension
    max_sensor_dimension = max(MIN_IMAGE_DIMENSION, IMAGE_DIMENSION_RATIO * source.state_dimension)
    if signal_dimension > max_sensor_dimension and problem.map_type is not MapType.LINEAR:
        _validate_constraints(problem, MapType.NONLINEAR, "images in the target")
        fit = fit_network_map(source, problem, problem.identity_action_map, rng)
        result = validate_fitted_map(source, logged, fit, rng)
        if not len(problem.policy_states):
            # The policy may go anywhere, and a network cannot read images of unvisited states.
            result = result.with_metrics(
                tail_growth=compute_tail_growth(source.pooled_states.midpoints)
            )
        yield result
        return

    linear = fit_mixed_sensors(source, problem, rng)
    is_sensor_missing = problem.split.train.dimension < source.state_dimension
    if problem.map_type is MapType.LINEAR or (is_sensor_missing and problem.map_type is None):
        yield validate_fitted_map(source, logged, linear, rng)  # a network would invent that sensor
    elif signal_dimension > source.state_dimension and (
        linearized := fit_linearized_map(source, problem, linear, rng)
    ):
        yield validate_fitted_map(source, logged, linearized, rng)
    else:
        if problem.map_type is None:
            yield validate_fitted_map(source, logged, linear, rng)
        fit = fit_nonlinear_sensor_map(source, problem, linear, rng)
        yield validate_fitted_map(source, logged, fit, rng)


def _add_timing(
    result: AlignmentResult, problem: AlignmentProblem, survey: Survey | None
) -> AlignmentResult:
    """Explain a misfit by another control rate, if the logs' time scales differ."""
    limits = problem.settings.thresholds
    has_misfit = (result.metrics.discrepancy or 0) > limits.max_discrepancy
    if not (has_misfit and survey and survey.is_comparable):
        return result
    ratio = estimate_time_step_ratio(
        survey.source_log.select_columns(survey.source_roles.physical),
        survey.target_log.select_columns(survey.target_roles.physical),
    )
    is_different = abs(np.log(ratio)) > np.log(limits.max_time_step_factor)
    return result.with_metrics(time_step_ratio=ratio) if is_different else result


def _validate_constraints(problem: AlignmentProblem, map_type: MapType, reason: str) -> None:
    """Raise ValueError for an option that the only family for these logs would ignore."""
    is_given = {
        f"map_type={problem.map_type}": problem.map_type not in (None, map_type),
        "map_actions": problem.map_actions,
        "known_columns": problem.sensors and problem.sensors.known,
    }
    for option, given in is_given.items():
        if given:
            raise ValueError(
                f"{option}: needs state sensors with smooth dynamics, one column for each; found "
                f"{reason}"
            )
