"""Fit the sensor model: the roles, the delay, the wiring, filters and noise, and then the gains."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.columns import KnownColumn
from dynaae_np.alignment.estimation.unchanged import EntryKind
from dynaae_np.alignment.maps.fitting import FittedMap
from dynaae_np.alignment.problem import AlignmentProblem, MapType
from dynaae_np.alignment.sampling import find_similar_behavior, is_random_behavior
from dynaae_np.alignment.sensors.delay import estimate_delay, shift_actions
from dynaae_np.alignment.sensors.exogenous import list_passed_columns
from dynaae_np.alignment.sensors.gains import estimate_sparse_map
from dynaae_np.alignment.sensors.model import SensorModel
from dynaae_np.alignment.sensors.responses import estimate_memories
from dynaae_np.alignment.sensors.roles import ColumnRoles, find_column_roles
from dynaae_np.alignment.sensors.selection import select_wiring
from dynaae_np.alignment.sensors.spectra import MEMORIES, estimate_filters_and_noise
from dynaae_np.alignment.sensors.wiring import (
    Wiring,
    WiringSearch,
    find_counterparts,
    is_layout_kept,
)
from dynaae_np.alignment.source_model import SourceModel, get_source_model
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.types import Array, Generator

MAX_SENSOR_COUNT = 128  # the search for a wiring takes a time cubic in this
MAX_MEMORY_ERROR = 0.16  # one sensor's spectrum gives its filter's memory to within this
WIDESPREAD_FRACTION = 0.75  # of the sensors; a robot's velocities alone are fewer
MAX_FILTER_MISFIT = 0.5  # in nats; the error of a true filter's memory leaves less
MAX_COST_RATIO = 2  # a wiring's cost is mostly sampling noise, which varies within this factor
MIN_WIRING_COUNT = 6  # a mirror image may have worse statistics, if the behavior is one-sided
MAX_WIRING_COUNT = 24  # the statistics have more symmetries than the dynamics


class SensorFit(NamedTuple):
    """A fitted sensor model, and the problem that remains once it is applied to the source.

    Attributes:
        model: The model.
        problem: Its source's logs are degraded, and its target's actions are no longer delayed.
        source: The model of that source's measured features.
        fit: The map from the target's features to those.
        is_assumed: For each feature and each action, whether only its name or order
            settled it.
    """

    model: SensorModel
    problem: AlignmentProblem
    source: SourceModel
    fit: FittedMap
    is_assumed: Array

    @property
    def is_anchored(self) -> bool:
        """Whether sensors kept their layout and a gain, so that a misfit is not the map's fault."""
        return self.model.is_layout_kept and EntryKind.SENSOR_GAIN in self.fit.unchanged_kinds


class Survey(NamedTuple):
    """What each domain's logs show before any sensor is assigned.

    Attributes:
        source_roles: The roles of the source's features.
        target_roles: Those of the target's.
        delay: See `estimate_delay`.
        source_log: The source's log of the behavior most like that of `target_log`.
        target_log: The target's log to compare, with its actions shifted by the delay.
        is_comparable: Whether both logs are random, or both follow a policy.
    """

    source_roles: ColumnRoles
    target_roles: ColumnRoles
    delay: int
    source_log: MidpointTransitions
    target_log: MidpointTransitions
    is_comparable: bool


def survey_logs(problem: AlignmentProblem) -> Survey | None:
    """Find the columns' roles and the delay, or return None if there are no state sensors."""
    if problem.sensors is None:
        return None
    sampling = problem.settings.sampling
    source_roles, target_roles = (
        find_column_roles(logs, has_continuous_actions=problem.actuators is not None)
        for logs in (problem.source_datasets, problem.target_datasets)
    )
    if not (0 < len(source_roles.physical) <= MAX_SENSOR_COUNT and len(target_roles.physical)):
        return None
    # Behind a wrong map, a policy's statistics are not the source's. Random actions have no map.
    target = max(
        problem.target_datasets, key=lambda log: (is_random_behavior(log, sampling), len(log))
    )
    source = problem.source_datasets[find_similar_behavior(problem.source_datasets, target)]
    delay = estimate_delay(
        source.select_columns(source_roles.physical), target.select_columns(target_roles.physical)
    )
    is_comparable = is_random_behavior(source, sampling) == is_random_behavior(target, sampling)
    target = shift_actions(target, delay)
    return Survey(source_roles, target_roles, delay, source, target, is_comparable)


def fit_sensor_model(problem: AlignmentProblem, survey: Survey, rng: Generator) -> SensorFit | None:
    """Explain each target sensor by a few of the source's.

    Args:
        problem: Its target's actions are already shifted by the survey's delay.
        survey: The result of `survey_logs`.
        rng: The source of all randomness.

    Returns:
        The fit, or None if no wiring predicts the target's motion even roughly.
    """
    assert problem.sensors is not None
    feature_count = len(problem.sensors.source)
    passed = list_passed_columns(problem, survey.source_roles, survey.target_roles)
    wirings = _list_wirings(problem, survey, passed, rng)
    counterparts = find_counterparts(problem, wirings[0])
    is_kept = any(
        is_layout_kept(each, counterparts, feature_count) for each in wirings[:MIN_WIRING_COUNT]
    )
    if passed and not (is_kept or problem.sensors.is_named):  # their order means nothing either
        known_columns = [each.source_column for each in problem.sensors.known]
        passed = [each for each in passed if each.source_column in known_columns]
        wirings = _list_wirings(problem, survey, passed, rng)
        counterparts = find_counterparts(problem, wirings[0])
    wirings = _add_unchanged_wiring(problem, wirings, counterparts)

    model = _make_model(problem, survey, passed, wirings[0])
    degraded, source = _degrade_source(problem, model)
    selection = select_wiring(source, degraded, wirings, counterparts, rng)
    if selection is None:
        return None
    is_kept = is_layout_kept(selection.wiring, counterparts, feature_count)
    fit = estimate_sparse_map(source, degraded, selection, is_kept, rng)

    # A rotated frame passes for noise until it is undone, and a mirrored limb has other filters.
    mapped = fit.candidate._replace(network=fit.feature_network).apply(survey.target_log)
    first_model = model
    model = _add_filters_and_noise(replace(model, is_layout_kept=is_kept), problem, survey, mapped)
    # Slower motors or another control rate smooth nearly every sensor too, but leave a misfit.
    is_widespread = np.mean(model.memories[model.measured] > 0) > WIDESPREAD_FRACTION
    if is_widespread and fit.discrepancy > MAX_FILTER_MISFIT:
        model = replace(model, memories=np.zeros_like(model.memories))
    if np.any((model.memories > 0) != (first_model.memories > 0)):
        degraded, source = _degrade_source(problem, model)
        selection = select_wiring(source, degraded, wirings, counterparts, rng) or selection
        fit = estimate_sparse_map(source, degraded, selection, is_kept, rng)
    return SensorFit(model, degraded, source, fit, selection.is_assumed)


def _list_wirings(
    problem: AlignmentProblem, survey: Survey, passed: list[KnownColumn], rng: Generator
) -> list[Wiring]:
    """List the wirings whose statistics match about as well as the best one's, best first."""
    sensors = problem.sensors
    assert sensors is not None
    source_columns = _list_unexplained_features(problem, survey.source_roles, passed)
    if problem.map_type is MapType.IDENTITY:
        return [_make_identity_wiring(problem, source_columns, survey.target_roles)]
    target_columns = survey.target_roles.physical
    if np.isin(source_columns, survey.source_roles.exogenous).any():
        passed_features = sensors.target.find_features(np.array([each[1] for each in passed], int))
        unused = np.setdiff1d(survey.target_roles.exogenous, passed_features)
        target_columns = np.union1d(target_columns, unused)
    search = WiringSearch(
        problem, survey.source_log, survey.target_log, source_columns, target_columns
    )

    # Actuators are searched even if they may not move, so that no sensor takes a motor's blame.
    options = {problem.map_actions, problem.actuators is not None}
    ranked = []
    for moves_actuators in sorted(options):
        solutions = search.list_wirings(moves_actuators, rng)
        max_cost = MAX_COST_RATIO * solutions[0][0]
        ranked += [
            (cost, wiring)
            for index, (cost, wiring) in enumerate(solutions)
            if cost <= max_cost or index < MIN_WIRING_COUNT
        ]
    ranked.sort(key=lambda pair: pair[0])
    if search.is_sensor_missing:  # the first wiring says which, so prefer a tie that moves nothing
        max_cost = MAX_COST_RATIO * ranked[0][0]
        ranked.sort(key=lambda pair: pair[0] > max_cost or _has_changes(problem, pair[1]))
    wirings = _drop_repetitions([wiring for _, wiring in ranked])[:MAX_WIRING_COUNT]

    # A spare sensor takes the position of a missing one, and then responds unlike it.
    if survey.is_comparable and is_random_behavior(survey.target_log, problem.settings.sampling):
        contradicted = search.find_contradicted_sensors(wirings[0])
        contradicted = np.setdiff1d(contradicted, survey.source_roles.exogenous)  # none responds
        if problem.map_type is None and len(contradicted) < len(source_columns) / 4:
            for wiring in wirings:
                wiring.inputs[contradicted] = -1
                wiring.signs[contradicted] = 1
    return wirings


def _make_identity_wiring(
    problem: AlignmentProblem, source_columns: Array, target_roles: ColumnRoles
) -> Wiring:
    """Assign to each of some source features its counterpart, unless that is a copy or constant."""
    sensors = problem.sensors
    assert sensors is not None
    features = sensors.target.find_features(sensors.counterparts[sensors.source.indices])
    is_assigned = np.isin(np.arange(len(features)), source_columns)
    is_assigned &= ~np.isin(features, list(target_roles.copies))
    if not np.any(is_assigned & (features >= 0)):
        raise ValueError("map_type=identity: needs the same names, or equally many sensors")
    actions = np.arange(problem.identity_action_map.output_dimension)
    inputs = np.r_[np.where(is_assigned, features, -1), actions]
    return Wiring(inputs, np.ones(len(inputs)))


def _add_unchanged_wiring(
    problem: AlignmentProblem, wirings: list[Wiring], counterparts: Array
) -> list[Wiring]:
    """Add the wiring that changes nothing, which needs no like behavior, and drop repetitions."""
    is_measured = wirings[0].inputs >= 0
    unchanged = Wiring(np.where(is_measured, counterparts, -1), np.ones(len(counterparts)))
    has_known_columns = any(each and each.known for each in (problem.sensors, problem.actuators))
    if np.all(counterparts[is_measured] >= 0) and not has_known_columns:
        wirings = [*wirings, unchanged]
    return _drop_repetitions(wirings)


def _has_changes(problem: AlignmentProblem, wiring: Wiring) -> bool:
    return bool(wiring.find_changes(find_counterparts(problem, wiring)).any())


def _drop_repetitions(wirings: list[Wiring]) -> list[Wiring]:
    return list({np.array(each).tobytes(): each for each in wirings}.values())


def _list_unexplained_features(
    problem: AlignmentProblem, roles: ColumnRoles, passed: list[KnownColumn]
) -> Array:
    """Return the source's features that are neither copies nor passed on."""
    assert problem.sensors is not None
    passed_features = problem.sensors.source.find_features(
        np.array([each[0] for each in passed], int)
    )
    return np.setdiff1d(np.union1d(roles.physical, roles.exogenous), passed_features)


def _make_model(
    problem: AlignmentProblem, survey: Survey, passed: list[KnownColumn], wiring: Wiring
) -> SensorModel:
    """Make the model of the sensors that `wiring` assigns."""
    inputs = wiring.inputs[: survey.source_log.dimension]
    measured = np.flatnonzero(inputs >= 0)
    unexplained = _list_unexplained_features(problem, survey.source_roles, passed)
    model = SensorModel(
        survey.source_roles,
        survey.target_roles,
        passed,
        measured,
        missing=np.setdiff1d(unexplained, measured),
        delay=survey.delay,
        memories=np.zeros(len(inputs)),
        noise=np.zeros(len(inputs)),
    )
    actions = slice(len(inputs), None)
    signs = wiring.signs[actions].astype(np.float32)
    readings = survey.target_log.select_columns(inputs)
    readings = replace(readings, actions=readings.actions[:, wiring.inputs[actions]] * signs)
    return _add_filters_and_noise(model, problem, survey, readings)


def _add_filters_and_noise(
    model: SensorModel, problem: AlignmentProblem, survey: Survey, readings: MidpointTransitions
) -> SensorModel:
    """Estimate both from the survey's target log, with its columns in the source's order."""
    if not survey.is_comparable:
        return model
    physical = np.intersect1d(model.measured, survey.source_roles.physical)
    memories, noise = np.zeros((2, readings.dimension))
    memories[physical], noise[physical] = estimate_filters_and_noise(
        survey.source_log.select_columns(physical), readings.select_columns(physical)
    )
    if len(filtered := np.flatnonzero(memories)):
        # A spectrum detects a filter reliably, but gives its memory only roughly. Sensors share
        # one filter unless they differ, and their responses to random actions are more precise.
        estimates = memories[filtered]
        if is_random_behavior(survey.source_log, problem.settings.sampling):
            estimates = estimate_memories(
                *(log.select_columns(filtered) for log in (survey.source_log, readings))
            )
        shared = np.clip(np.median(estimates), MEMORIES[1], MEMORIES[-1])
        memories[np.abs(memories - shared) < MAX_MEMORY_ERROR] = shared
    return replace(model, memories=memories, noise=noise)


def _degrade_source(
    problem: AlignmentProblem, model: SensorModel
) -> tuple[AlignmentProblem, SourceModel]:
    """Apply the model to the source's logs, and fit the dynamics of their measured features."""
    rng = np.random.default_rng(problem.seed)
    logs = [model.degrade_log(log, rng) for log in problem.source_datasets]
    is_measured = np.isin(np.arange(logs[0].dimension), model.measured)

    def compute_distance(features: Array, estimates: Array) -> float:
        return problem.distance_function(features, np.where(is_measured, estimates, features))

    options = problem.settings.source_model
    max_dimension = max(options.max_state_dimension, len(model.measured))  # they are no image
    settings = replace(
        problem.settings, source_model=replace(options, max_state_dimension=max_dimension)
    )
    source = get_source_model(logs, problem.seed, settings, model.measured)
    return replace(problem, source_datasets=logs, distance_function=compute_distance), source
