"""What the logs show before any sensor is assigned: the columns' roles, and the delay."""

from typing import NamedTuple

from dynaae_np.alignment.problem import AlignmentProblem
from dynaae_np.alignment.sampling import find_similar_behavior, is_random_behavior
from dynaae_np.alignment.sensors.delay import estimate_delay, shift_actions
from dynaae_np.alignment.sensors.roles import ColumnRoles, find_column_roles
from dynaae_np.alignment.transitions import MidpointTransitions

MAX_SENSOR_COUNT = 128  # the search for a wiring takes a time cubic in this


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
    source_roles, target_roles = (
        find_column_roles(logs, has_continuous_actions=problem.actuators is not None)
        for logs in (problem.source_datasets, problem.target_datasets)
    )
    if not (0 < len(source_roles.physical) <= MAX_SENSOR_COUNT and len(target_roles.physical)):
        return None
    # Behind a wrong map, a policy's statistics are not the source's. Random actions have no map.
    target = max(problem.target_datasets, key=lambda log: (is_random_behavior(log), len(log)))
    source = problem.source_datasets[find_similar_behavior(problem.source_datasets, target)]
    delay = estimate_delay(
        source.select_columns(source_roles.physical), target.select_columns(target_roles.physical)
    )
    is_comparable = is_random_behavior(source) == is_random_behavior(target)
    target = shift_actions(target, delay)
    return Survey(source_roles, target_roles, delay, source, target, is_comparable)
