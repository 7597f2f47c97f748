"""The method, from top to bottom: fit the simplest map that explains the target, and measure it."""

from dataclasses import replace
from functools import partial

import numpy as np

from dynaae_np.alignment.estimation.unchanged import EntryKind
from dynaae_np.alignment.families import fit_dense_map, try_richer_map
from dynaae_np.alignment.maps.fitting import FittedMap, is_adequate
from dynaae_np.alignment.maps.icp import fit_icp_map, has_switched_dynamics
from dynaae_np.alignment.maps.nonlinear import fit_encoded_image_map, fit_network_map
from dynaae_np.alignment.problem import AlignmentProblem, MapType, ProblemKind
from dynaae_np.alignment.sampling import shuffle_rows
from dynaae_np.alignment.sensors.delay import shift_actions
from dynaae_np.alignment.sensors.fitting import SensorFit, fit_sensor_model
from dynaae_np.alignment.sensors.survey import Survey, survey_logs
from dynaae_np.alignment.source_model import MAX_STATE_DIMENSION, SourceModel, get_source_model
from dynaae_np.alignment.timing import estimate_time_step_ratio
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.alignment.validation.checks import check_fit, run_checks
from dynaae_np.alignment.validation.result import AlignmentResult
from dynaae_np.alignment.validation.sensor_model import validate_sensor_fit
from dynaae_np.alignment.validation.smooth_dynamics import validate_fitted_map
from dynaae_np.alignment.validation.switched_dynamics import validate_icp_map
from dynaae_np.alignment.whitening import estimate_signal_subspace
from dynaae_np.types import Generator

MIN_IMAGE_DIMENSION = 64  # a linear map is always tried on this many signal dimensions
IMAGE_DIMENSION_RATIO = 2  # or on this many per state dimension, as in stacked frames
MAX_REMAINING_MISFIT = 0.25  # a dense map that only absorbs other physics leaves more than this


def select_alignment_map(
    problem: AlignmentProblem, rng: Generator
) -> tuple[ProblemKind, AlignmentResult]:
    """Find a map from the target's features to the source's.

    Returns:
        The kind of problem, and the selected map with its validation, whether or not it passes.

    Raises:
        ValueError: If the problem's constraints do not apply to its kind.
    """
    if all(has_switched_dynamics(dataset) for dataset in problem.source_datasets):
        kind = ProblemKind.SWITCHED_DYNAMICS
        _validate_constraints(problem, kind)
        pooled = shuffle_rows(MidpointTransitions.concatenate(problem.source_datasets), rng)
        icp_fit = fit_icp_map(pooled, problem.split.all_but_validation, rng)
        return kind, validate_icp_map(icp_fit, problem, rng)

    if survey := survey_logs(problem):
        result = _align_state_sensors(problem, survey, rng)
        return ProblemKind.VECTOR_OBSERVATIONS, _add_time_step_ratio(result, problem, survey)
    return _align_mixed_sensors(problem, problem, rng)


def _align_state_sensors(
    problem: AlignmentProblem, survey: Survey, rng: Generator
) -> AlignmentResult:
    """Model each sensor from a few of the source's, and mix them all only if that fails."""
    datasets = [shift_actions(dataset, survey.delay) for dataset in problem.target_datasets]
    undelayed = replace(problem, target_datasets=datasets)
    is_sparse = problem.map_type is None or problem.map_type.is_permutation
    sensor_fit = fit_sensor_model(undelayed, survey, rng) if is_sparse else None
    if sensor_fit is None:
        _, result = _align_mixed_sensors(undelayed, problem, rng)
        return result.with_metrics(action_delay=survey.delay or None)

    sparse = validate_sensor_fit(sensor_fit, problem, rng)
    if not _may_be_mixed(sensor_fit, sparse, problem):
        return sparse
    _, dense = _align_mixed_sensors(undelayed, problem, rng)
    is_aligned = run_checks(dense.metrics, problem.settings.thresholds).is_aligned
    if is_aligned and _may_hide_mixing(sensor_fit, sparse):
        return dense
    if dense.metrics.discrepancy is None:  # a network can absorb any physics, so it proves nothing
        return dense if is_aligned or sensor_fit.model.has_spare_sensors else sparse
    max_discrepancy = max(
        MAX_REMAINING_MISFIT * sensor_fit.fit.discrepancy,
        problem.settings.thresholds.max_discrepancy,
    )
    return dense if dense.metrics.discrepancy <= max_discrepancy else sparse


def _may_hide_mixing(sensor_fit: SensorFit, result: AlignmentResult) -> bool:
    """Test whether a model that changes every gain fits only by using more than a wiring.

    With further terms, or with spare sensors and other actuators, it can imitate a dense map. Only
    the dense search then finds that map's competitors.
    """
    model, fit = sensor_fit.model, sensor_fit.fit
    weights, _ = fit.candidate.network[0]
    has_terms = np.count_nonzero(weights) > len(model.measured)
    is_flexible = has_terms or (
        model.has_spare_sensors and result.metrics.action_difference is not None
    )
    return bool(is_flexible) and EntryKind.SENSOR_GAIN not in fit.unchanged_kinds


def _may_be_mixed(
    sensor_fit: SensorFit, sparse: AlignmentResult, problem: AlignmentProblem
) -> bool:
    """Test whether a dense map could remove a sparse map's misfit, and may replace it."""
    model = sensor_fit.model
    settings = problem.settings
    is_decided = problem.map_type or (problem.initial and problem.initial.map_type.is_permutation)
    is_too_large = len(model.measured) > MAX_STATE_DIMENSION
    if is_decided or is_too_large or model.delay or sensor_fit.is_anchored:
        return False
    if sparse.faulty_column is not None:  # a network would only hide that fault
        return False
    has_misfit = not check_fit(sparse.metrics, settings.thresholds).has_passed
    has_misfit |= model.has_spare_sensors and not is_adequate(sensor_fit.fit, problem)
    return has_misfit or _may_hide_mixing(sensor_fit, sparse)


def _align_mixed_sensors(
    problem: AlignmentProblem, logged: AlignmentProblem, rng: Generator
) -> tuple[ProblemKind, AlignmentResult]:
    """Fit a map that reads all of the target's features.

    Args:
        problem: The problem to fit, whose actions are not delayed.
        logged: The same with its actions as logged. No such map compensates for a delay.
        rng: The source of all randomness.
    """
    source = get_source_model(problem.source_datasets, problem.seed, problem.settings.training)
    kind = _classify_problem(source, problem)
    _validate_constraints(problem, kind)
    if kind is ProblemKind.VECTOR_OBSERVATIONS:
        fit = fit_dense_map(source, problem, rng)
    elif kind is ProblemKind.IMAGE_TARGET:  # no linear map reads a state from images
        fit = fit_network_map(source, problem, problem.identity_action_map, rng)
    else:
        fit = _select_image_map(source, problem, rng)
    return kind, validate_fitted_map(source, logged, kind, fit, logged.split.validation, rng)


def _add_time_step_ratio(
    result: AlignmentResult, problem: AlignmentProblem, survey: Survey
) -> AlignmentResult:
    """Explain a misfit by another control rate, if the logs' time scales differ."""
    limits = problem.settings.thresholds
    if (result.metrics.discrepancy or 0) <= limits.max_discrepancy or not survey.is_comparable:
        return result
    ratio = estimate_time_step_ratio(
        survey.source_log.select_columns(survey.source_roles.physical),
        survey.target_log.select_columns(survey.target_roles.physical),
    )
    is_different = abs(np.log(ratio)) > np.log(limits.max_time_step_factor)
    return result.with_metrics(time_step_ratio=ratio) if is_different else result


def _classify_problem(source: SourceModel, problem: AlignmentProblem) -> ProblemKind:
    """Decide which domain of a problem with smooth dynamics has images."""
    if source.is_image:
        return ProblemKind.IMAGE_SOURCE
    signal = estimate_signal_subspace(problem.split.train)
    relative_limit = IMAGE_DIMENSION_RATIO * source.state_dimension
    is_image = signal.output_dimension > max(MIN_IMAGE_DIMENSION, relative_limit)
    if is_image and problem.map_type in (None, MapType.NONLINEAR):
        return ProblemKind.IMAGE_TARGET
    return ProblemKind.VECTOR_OBSERVATIONS


def _validate_constraints(problem: AlignmentProblem, kind: ProblemKind) -> None:
    """Raise ValueError for an option that the fit of this kind of problem would ignore."""
    is_vector = kind is ProblemKind.VECTOR_OBSERVATIONS
    own_types = {
        ProblemKind.VECTOR_OBSERVATIONS: (MapType.LINEAR, MapType.NONLINEAR),
        ProblemKind.SWITCHED_DYNAMICS: (MapType.LINEAR,),
    }.get(kind, (MapType.NONLINEAR,))
    is_given = {
        f"map_type={problem.map_type}": problem.map_type not in (None, *own_types),
        "map_actions": problem.map_actions and not is_vector,
        "known_columns": problem.sensors and problem.sensors.known and not is_vector,
    }
    for option, given in is_given.items():
        if given:
            raise ValueError(
                f"{option}: needs state sensors with smooth dynamics, one column for each; found a "
                f"problem of the kind {kind}"
            )


def _select_image_map(source: SourceModel, problem: AlignmentProblem, rng: Generator) -> FittedMap:
    """Try a linear map between the images followed by the source's encoder, and then an MLP."""
    fit = fit_encoded_image_map(source, problem, rng)
    fit_richer_map = partial(fit_network_map, source, problem, problem.identity_action_map, rng)
    return try_richer_map(source, problem, ProblemKind.IMAGE_SOURCE, fit, fit_richer_map, rng)
