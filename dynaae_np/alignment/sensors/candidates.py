"""The wirings that the statistics allow, and the one that changes nothing."""

import numpy as np

from dynaae_np.alignment.columns import KnownColumn
from dynaae_np.alignment.problem import AlignmentProblem, MapType
from dynaae_np.alignment.sampling import is_random_behavior
from dynaae_np.alignment.sensors.exogenous import list_passed_columns
from dynaae_np.alignment.sensors.roles import ColumnRoles
from dynaae_np.alignment.sensors.survey import Survey
from dynaae_np.alignment.sensors.wiring import (
    Wiring,
    WiringSearch,
    find_counterparts,
    is_layout_kept,
)
from dynaae_np.types import Array, Generator

MAX_COST_RATIO = 2  # a wiring's cost is mostly sampling noise, which varies within this factor
MIN_WIRING_COUNT = 6  # a mirror image may have worse statistics, if the behavior is one-sided
MAX_WIRING_COUNT = 24  # the statistics have more symmetries than the dynamics


def list_candidate_wirings(
    problem: AlignmentProblem, survey: Survey, rng: Generator
) -> tuple[list[KnownColumn], list[Wiring], Array]:
    """Decide which columns are passed on, and search for the others.

    Returns:
        The columns that are passed on; the wirings, best first; and `find_counterparts` of those.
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
    return passed, _add_unchanged_wiring(problem, wirings, counterparts), counterparts


def _list_wirings(
    problem: AlignmentProblem, survey: Survey, passed: list[KnownColumn], rng: Generator
) -> list[Wiring]:
    """List the wirings whose statistics match about as well as the best one's, best first."""
    sensors = problem.sensors
    assert sensors is not None
    source_columns = list_unexplained_features(problem, survey.source_roles, passed)
    if problem.map_type is MapType.IDENTITY:
        return [_make_identity_wiring(problem, source_columns, survey.target_roles)]
    target_columns = survey.target_roles.physical
    if np.isin(source_columns, survey.source_roles.exogenous).any():
        passed_features = sensors.target.find_features(
            np.array([each.target_column for each in passed], int)
        )
        unused = np.setdiff1d(survey.target_roles.exogenous, passed_features)
        target_columns = np.union1d(target_columns, unused)
    search = WiringSearch(
        problem, survey.source_log, survey.target_log, source_columns, target_columns
    )

    # Actuators are searched even if they may not move, so that no sensor takes a motor's blame.
    options = {problem.map_actions, problem.actuators is not None}
    results = [search.list_wirings(moves_actuators, rng) for moves_actuators in sorted(options)]
    if problem.map_actions:  # a one-sided behavior can hide a mirror image from every start
        _, best = results[0][0]
        results.append(search.list_wirings(True, rng, excluded=best))
    ranked = []
    for solutions in results:
        ranked += [
            (cost, wiring)
            for index, (cost, wiring) in enumerate(solutions)
            if cost <= MAX_COST_RATIO * solutions[0][0] or index < MIN_WIRING_COUNT
        ]
    ranked.sort(key=lambda pair: pair[0])
    if search.is_sensor_missing:  # the first wiring says which, so prefer a tie that moves nothing
        max_cost = MAX_COST_RATIO * ranked[0][0]
        ranked.sort(key=lambda pair: pair[0] > max_cost or _has_changes(problem, pair[1]))
    wirings = _drop_repetitions([wiring for _, wiring in ranked])[:MAX_WIRING_COUNT]

    # A spare sensor takes the position of a missing one, and then responds unlike it.
    if survey.is_comparable and is_random_behavior(survey.target_log):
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
    """Keep the wirings that lack what the first lacks, and add the one that changes nothing."""
    is_measured = wirings[0].inputs >= 0
    wirings = [each for each in wirings if np.array_equal(each.inputs >= 0, is_measured)]
    unchanged = Wiring(np.where(is_measured, counterparts, -1), np.ones(len(counterparts)))
    has_known_columns = any(each and each.known for each in (problem.sensors, problem.actuators))
    if np.all(counterparts[is_measured] >= 0) and not has_known_columns:
        wirings = [*wirings, unchanged]
    return _drop_repetitions(wirings)


def _has_changes(problem: AlignmentProblem, wiring: Wiring) -> bool:
    return bool(wiring.find_changes(find_counterparts(problem, wiring)).any())


def _drop_repetitions(wirings: list[Wiring]) -> list[Wiring]:
    return list({np.array(each).tobytes(): each for each in wirings}.values())


def list_unexplained_features(
    problem: AlignmentProblem, roles: ColumnRoles, passed: list[KnownColumn]
) -> Array:
    """Return the source's features that are neither copies nor passed on."""
    assert problem.sensors is not None
    passed_features = problem.sensors.source.find_features(
        np.array([each.source_column for each in passed], int)
    )
    return np.setdiff1d(np.union1d(roles.physical, roles.exogenous), passed_features)
