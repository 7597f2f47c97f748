"""The columns of each role, given `actions=` and `sensors=`."""

import re
from collections.abc import Callable

from dynaae_np.logs.names import format_names, normalize_name
from dynaae_np.logs.patterns import NamePatterns, match_patterns, split_patterns
from dynaae_np.logs.tables.columns import Column
from dynaae_np.logs.tables.name_hints import Role, Strength, join_words
from dynaae_np.logs.tables.roles import Finding, RoleClassifier, find_time_order
from dynaae_np.types import Array

NEXT_AFFIX_PATTERN = re.compile(r"^next[\s_:./]*|[\s_:./]*next(?=[\W\d_]*$)", re.IGNORECASE)


def assign_roles(
    table: list[Column], actions: NamePatterns, sensors: NamePatterns, paired: bool
) -> tuple[dict[Role, list[Column]], Array | slice]:
    """Decide each column's role, and put the rows in time order in place; see `convert_table`.

    Returns:
        The columns of each role, with those of `Role.NEXT` in the order of the sensors, and the
        index that was applied to every column's values.
    """
    patterns = split_patterns(sensors, [column.name for column in table])
    exact_names = [pattern for pattern in patterns if not {"*", "?"} & set(pattern)]
    action_columns = _select_actions(actions, table, exact_names)
    findings = dict.fromkeys(action_columns, Finding(Role.ACTION))
    candidates = [column for column in table if column not in findings]
    named_sensors = _select_columns("sensors", exact_names, candidates)
    findings |= dict.fromkeys(named_sensors, Finding(Role.SENSOR))
    next_columns = {
        column: next_column
        for column, next_column in _find_next_columns(table).items()
        if next_column not in findings and next_column.hint.role is not Role.END_FLAG
    }
    findings |= dict.fromkeys(next_columns.values(), Finding(Role.UNUSED))  # until it is needed
    undecided = [column for column in table if column not in findings]

    has_next = any(
        column in next_columns and (column.hint.role is Role.SENSOR or column in named_sensors)
        for column in _select_columns("sensors", sensors, candidates) or candidates
    )
    needs_order = paired and not has_next
    row_order = find_time_order(undecided, table) if needs_order else slice(None)
    for column in table:
        column.values = column.values[row_order]
    unordered_columns = set() if needs_order else set(undecided) - set(next_columns)
    findings |= RoleClassifier(table, unordered_columns).classify_columns(undecided)

    groups: dict[Role, list[Column]] = {role: [] for role in Role}
    groups[Role.ACTION] = action_columns
    groups[Role.SENSOR] = _select_sensors(sensors, {each: findings[each] for each in candidates})
    groups[Role.NEXT] = _select_next_columns(groups[Role.SENSOR], next_columns)
    selected = {column for columns in groups.values() for column in columns}
    for column in table:
        role = findings[column].role
        if column not in selected:
            groups[Role.UNUSED if role is Role.SENSOR else role].append(column)
    return groups, row_order


def validate_no_doubtful_actions(doubtful: list[Column]) -> None:
    """Raise a ValueError that names the columns `doubtful`, if there are any."""
    if doubtful:
        raise ValueError(
            f"column {', '.join(repr(column.name) for column in doubtful)} may or may not be an "
            "action; name the actions with actions= (--actions)"
        )


def _select_columns(
    argument: str,
    patterns: NamePatterns,
    columns: list[Column],
    *preferences: Callable[[Column], bool],
) -> list[Column]:
    """Return the columns that `patterns` select, by their names or their lists', in that order.

    Each preference narrows a pattern's matches, unless it would leave none. So `joint*` can select
    the joints' angles without `joint_timestamp`.
    """
    names = [column.name for column in columns]
    list_names = [column.list_name or column.name for column in columns]
    selected: list[Column] = []
    for indices in match_patterns(argument, patterns, names, list_names):
        matches = [columns[index] for index in indices]
        for is_preferred in preferences:
            matches = list(filter(is_preferred, matches)) or matches
        selected += matches
    return list(dict.fromkeys(selected))


def _select_actions(
    patterns: NamePatterns, table: list[Column], sensor_names: list[str]
) -> list[Column]:
    """Return the columns that `patterns` select, or else those named as actions and not sensors."""
    if patterns:
        return _select_columns(
            "actions",
            patterns,
            table,
            lambda column: not column.is_text,
            lambda column: column.hint.role not in (Role.UNUSED, Role.CLOCK),
            lambda column: not (column.list_name or "").startswith("observation"),
        )
    sensors = _select_columns("sensors", sensor_names, table)
    actions = [each for each in table if each.hint.role is Role.ACTION and each not in sensors]
    numeric = [
        each for each in actions if not each.is_text or each.hint.strength is Strength.STRONG
    ]
    actions = numeric or actions
    if not actions:
        raise ValueError(
            f"found no action among the columns {format_names([column.name for column in table])}"
            "; name the actions with actions= (--actions)"
        )
    partial = [column for column in actions if column.hint.strength is Strength.PARTIAL]
    validate_no_doubtful_actions(partial if partial != actions else [])
    if all(column.has_name(r"act(ion)?s?_\d+") for column in actions):
        actions.sort(key=lambda column: int(join_words(column.name).partition("_")[2]))
    return actions


def _select_sensors(patterns: NamePatterns, findings: dict[Column, Finding]) -> list[Column]:
    """Return the sensor columns. Without `patterns`, a role that is not proven is an error."""
    doubtful = [column for column, finding in findings.items() if not finding.is_proven]
    sensors = [column for column, finding in findings.items() if finding.role is Role.SENSOR]
    if patterns:
        return _select_columns(
            "sensors", patterns, list(findings), {*sensors, *doubtful}.__contains__
        )
    if doubtful:
        raise ValueError(
            f"column {', '.join(repr(column.name) for column in doubtful)} may or may not be a "
            "sensor: its name and its values do not both prove another role. List the sensors, "
            "with or without it, in sensors= (--sensors)"
        )
    if not sensors:
        raise ValueError(
            f"found no sensor among the columns {format_names([each.name for each in findings])}; "
            "name the sensors with sensors= (--sensors)"
        )
    return sensors


def _find_next_columns(table: list[Column]) -> dict[Column, Column]:
    """Map each column NAME to the column `next_NAME` or `NAME_next`, if there is one."""
    columns_by_name = {normalize_name(column.name): column for column in table}
    columns_by_name |= {column.name: column for column in table}  # `t` beside `T`
    next_columns = {}
    for column in table:
        base_name, match_count = NEXT_AFFIX_PATTERN.subn("", column.name, count=1)
        base = columns_by_name.get(base_name) or columns_by_name.get(normalize_name(base_name))
        if match_count and base_name and base is not None:
            next_columns[base] = column
    return next_columns


def _select_next_columns(sensors: list[Column], next_columns: dict[Column, Column]) -> list[Column]:
    """Return the next column of every sensor, or none."""
    unmatched = [column.name for column in sensors if column not in next_columns]
    if 0 < len(unmatched) < len(sensors):
        raise ValueError(
            f"found no next_ column for {format_names(unmatched)}; expected one for each sensor or "
            "for none. List the sensors in sensors= (--sensors)"
        )
    return [] if unmatched else [next_columns[column] for column in sensors]
