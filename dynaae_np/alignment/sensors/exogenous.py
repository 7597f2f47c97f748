"""Commands and clocks, which no log determines. They are passed on by their name or their order."""

from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.columns import ColumnLayout, KnownColumn
from dynaae_np.alignment.problem import AlignmentProblem
from dynaae_np.alignment.sensors.roles import ColumnRoles, select_measured_goals
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.types import EPSILON, Array

RANGE_MARGIN = 0.5  # of the source's range; a few episodes do not reach a command's limits


class ClockComparison(NamedTuple):
    """The target's column whose speed differs most from its source's, and the factor."""

    target_column: int
    factor: float


def list_passed_columns(
    problem: AlignmentProblem, source_roles: ColumnRoles, target_roles: ColumnRoles
) -> list[KnownColumn]:
    """Pair each exogenous or constant column of the source with the target's that may be the same.

    A column is left to the search if a sensor is relative to it, or if its counterpart's values
    show other units. The entries have the user's gains and offsets, or else 1 and 0.
    """
    sensors = problem.sensors
    assert sensors is not None
    source_log = MidpointTransitions.concatenate(problem.source_datasets)
    target_log = MidpointTransitions.concatenate(problem.target_datasets)
    known = {each.source_column: each for each in sensors.known}
    exogenous = np.setdiff1d(
        source_roles.exogenous, select_measured_goals(source_log, source_roles)
    )
    counterparts = _find_exogenous_counterparts(problem, source_roles, target_roles)

    passed = []
    for column, feature in enumerate(sensors.source.find_features(np.arange(len(counterparts)))):
        entry = known.get(column, KnownColumn(column, int(counterparts[column]), None, None))
        if entry.target_column < 0 or not (feature < 0 or feature in exogenous):
            continue
        target_feature = sensors.target.find_features(entry.target_column)
        if entry.gain is None and min(feature, target_feature) >= 0:
            expected = _get_readings(source_log, sensors.source, feature)
            actual = _get_readings(target_log, sensors.target, int(target_feature))
            margin = RANGE_MARGIN * np.ptp(expected)
            if actual.min() < expected.min() - margin or actual.max() > expected.max() + margin:
                continue
        passed.append(entry._replace(gain=entry.gain or 1.0, offset=entry.offset or 0.0))
    return passed


def compare_clocks(problem: AlignmentProblem, passed: list[KnownColumn]) -> ClockComparison:
    """Compare the typical step of each passed column that moves in every step of the source."""
    sensors = problem.sensors
    assert sensors is not None
    source_steps, target_steps = (
        np.r_[np.median(np.abs(max(logs, key=len).deltas), axis=0) / layout.scales, 0]
        for logs, layout in (
            (problem.source_datasets, sensors.source),
            (problem.target_datasets, sensors.target),
        )
    )
    comparisons = [ClockComparison(-1, 1)]
    for source_column, target_column, gain, _ in passed:
        if expected := source_steps[sensors.source.find_features(source_column)]:
            actual = abs(gain or 1) * target_steps[sensors.target.find_features(target_column)]
            comparisons.append(ClockComparison(target_column, float(actual / expected)))
    return max(comparisons, key=lambda each: abs(np.log(each.factor + EPSILON)))


def _find_exogenous_counterparts(
    problem: AlignmentProblem, source_roles: ColumnRoles, target_roles: ColumnRoles
) -> Array:
    """Return for each source column its counterpart, unless that has another role, or -1.

    If a missing sensor or another layout has shifted the exogenous columns, they keep their order.
    """
    sensors = problem.sensors
    assert sensors is not None
    taken = sensors.target.indices[[*target_roles.physical, *target_roles.copies]]
    taken = np.r_[taken, [each.target_column for each in sensors.known]]
    counterparts = np.where(np.isin(sensors.counterparts, taken), -1, sensors.counterparts)
    source_columns = sensors.source.indices[source_roles.exogenous]
    target_columns = sensors.target.indices[target_roles.exogenous]
    if len(source_columns) == len(target_columns) and np.any(counterparts[source_columns] < 0):
        counterparts[source_columns] = target_columns
    return counterparts


def _get_readings(log: MidpointTransitions, layout: ColumnLayout, feature: int) -> Array:
    """Return one feature in the user's units, shape (n,)."""
    return log.observations[:, feature] / layout.scales[feature] + layout.means[feature]
