"""The roles of all of a table's columns, given the user's selection, and the order of its rows."""

import numpy as np

from dynaae_np.logs.names import NamePatterns, format_names, split_patterns
from dynaae_np.logs.tables import ordering, timing
from dynaae_np.logs.tables.columns import Column, ColumnType
from dynaae_np.logs.tables.name_hints import Role, Strength
from dynaae_np.logs.tables.roles import (
    TIME_ROLES,
    Finding,
    classify_ordered_column,
    classify_unordered_column,
    mark_episode_ends,
)
from dynaae_np.logs.tables.selection import find_next_columns, select_actions, select_columns
from dynaae_np.types import Array

type Findings = dict[Column, Finding | None]  # None until the rows are in order


def classify_columns(
    table: list[Column], actions: NamePatterns, sensors: NamePatterns, paired: bool
) -> tuple[dict[Role, list[Column]], Array | slice]:
    """Decide each column's role, and put the rows in time order in place.

    Args:
        table: The columns, all equally long.
        actions: Selects the action columns; if None, their names do.
        sensors: Selects the sensor columns; if None, all columns without another role are sensors.
        paired: Whether rows will be paired. If not, their order is irrelevant.

    Returns:
        The columns of each role, with those of `Role.NEXT` in the order of the sensors, and the
        index that was applied to every column's values.
    """
    patterns = split_patterns(sensors, [column.name for column in table])
    exact_names = [pattern for pattern in patterns if not {"*", "?"} & set(pattern)]
    action_columns = select_actions(actions, table, exact_names)
    findings: Findings = dict.fromkeys(action_columns, Finding(Role.ACTION))
    candidates = [column for column in table if column not in findings]
    named_sensors = select_columns("sensors", exact_names, candidates)
    findings |= dict.fromkeys(named_sensors, Finding(Role.SENSOR))
    next_columns = {
        column: next_column
        for column, next_column in find_next_columns(candidates).items()
        if next_column not in findings and next_column.hint.role is not Role.END_FLAG
    }
    findings |= dict.fromkeys(next_columns.values(), Finding(Role.UNUSED))  # until it is needed
    for column in candidates:
        if column not in findings:
            findings[column] = classify_unordered_column(column, table)

    selectable = select_columns("sensors", sensors, candidates) if sensors else candidates
    has_next = any(
        column in named_sensors or (findings[column] is None and not _may_be_time(column))
        for column in selectable
        if column in next_columns
    )
    needs_order = paired and not has_next
    row_order = _sort_rows(findings) if needs_order else slice(None)
    roles, doubtful = _classify_ordered_columns(findings, needs_order, next_columns)

    sensor_columns = _select_sensors(sensors, candidates, roles, doubtful)
    groups: dict[Role, list[Column]] = {role: [] for role in Role}
    groups[Role.SENSOR] = sensor_columns
    groups[Role.ACTION] = action_columns
    groups[Role.NEXT] = _select_next_columns(sensor_columns, next_columns)
    selected = {column for columns in groups.values() for column in columns}
    for column in table:
        if column not in selected:
            groups[Role.UNUSED if roles[column] is Role.SENSOR else roles[column]].append(column)
    return groups, row_order


def _may_be_time(column: Column) -> bool:
    is_text = column.type is ColumnType.TEXT
    return column.hint.role in (*TIME_ROLES, Role.EPISODE) and not is_text


def _get_roles(findings: Findings) -> dict[Column, Role]:
    return {column: finding.role for column, finding in findings.items() if finding}


def _sort_rows(findings: Findings) -> Array | slice:
    """Put every column's values in time order, in place, and return the index that does so."""
    table = list(findings)
    roles = _get_roles(findings)
    labels = [column for column in roles if roles[column] is Role.EPISODE]
    time_columns = [column for column in table if column not in roles and _may_be_time(column)]
    is_last = mark_episode_ends(roles, len(table[0].values))
    row_order = ordering.find_row_order(labels, time_columns, is_last)
    for column in table:
        column.values = column.values[row_order]
    return row_order


def _classify_ordered_columns(
    findings: Findings, needs_order: bool, next_columns: dict[Column, Column]
) -> tuple[dict[Column, Role], list[Column]]:
    """Classify the remaining columns, the strongest names first.

    Returns:
        Each column's role, and the columns whose role is not proven.
    """
    table = list(findings)
    is_order_certain = False
    for strength in reversed(Strength):
        columns = [each for each in table if not findings[each] and each.hint.strength is strength]
        if columns:
            is_last = mark_episode_ends(_get_roles(findings), len(table[0].values))
        for column in columns:
            finding = classify_ordered_column(column, table, is_last)
            if finding.role in TIME_ROLES:
                is_order_certain |= strength is Strength.STRONG
                if needs_order and finding.role is Role.CLOCK:
                    ordering.validate_not_interleaved(column, table)
            elif _may_be_time(column):
                if needs_order and not is_order_certain:
                    ordering.validate_not_reversed(column, is_last)
                if not needs_order and column not in next_columns and _is_shuffled_time(column):
                    finding = Finding(Role.UNUSED)
            findings[column] = finding
    doubtful = [column for column, finding in findings.items() if finding and not finding.is_proven]
    return _get_roles(findings), doubtful


def _is_shuffled_time(column: Column) -> bool:
    """Whether a column would be a clock or a counter if its values were sorted."""
    if column.hint.strength is Strength.STRONG or column.is_row_number:
        return True
    increments = np.diff(np.unique(column.values.astype(np.float64)))
    is_steady = not len(increments) or timing.is_steady(increments)
    return column.hint.strength is Strength.WEAK and is_steady


def _select_sensors(
    sensors: NamePatterns,
    candidates: list[Column],
    roles: dict[Column, Role],
    doubtful: list[Column],
) -> list[Column]:
    """Return the sensor columns. Without `sensors`, a doubtful column is an error."""
    if sensors:
        return select_columns(
            "sensors",
            sensors,
            candidates,
            lambda column: roles[column] is Role.SENSOR or column in doubtful,
        )
    if doubtful:
        column = doubtful[0]
        role = roles[column] if column.hint.role is Role.SENSOR else column.hint.role
        others = f", as may {format_names([each.name for each in doubtful[1:]])}"
        raise ValueError(
            f"column {column.name!r} may be a sensor or have the role '{role}'"
            f"{others if doubtful[1:] else ''}: its name and its values do not both prove that "
            "role. List the sensors, with or without it, in sensors= (--sensors)"
        )
    sensor_columns = [column for column in candidates if roles[column] is Role.SENSOR]
    if not sensor_columns:
        listing = format_names([column.name for column in candidates])
        raise ValueError(
            f"found no sensor among the columns {listing}; name the sensors with sensors= "
            "(--sensors)"
        )
    return sensor_columns


def _select_next_columns(sensors: list[Column], next_columns: dict[Column, Column]) -> list[Column]:
    """Return the next column of every sensor, or none."""
    unmatched = [column.name for column in sensors if column not in next_columns]
    if len(unmatched) == len(sensors):
        return []
    if unmatched:
        raise ValueError(
            f"found no next_ column for {format_names(unmatched)}; expected one for each sensor or "
            "for none. List the sensors in sensors= (--sensors)"
        )
    return [next_columns[column] for column in sensors]
