"""The columns that `actions=` and `sensors=` select, and the next value of each sensor."""

import re
from collections.abc import Callable

from dynaae_np.logs.names import (
    NamePatterns,
    format_names,
    match_patterns,
    normalize_name,
)
from dynaae_np.logs.tables.columns import Column, ColumnType
from dynaae_np.logs.tables.name_hints import Role, Strength, split_words

NEXT_AFFIX_PATTERN = re.compile(r"^next[\s_:./]*|[\s_:./]*next(?=[\W\d_]*$)", re.IGNORECASE)


def select_columns(
    argument: str,
    patterns: NamePatterns,
    columns: list[Column],
    *preferences: Callable[[Column], bool],
) -> list[Column]:
    """Return the columns that `patterns` select, in the order of the patterns.

    Args:
        argument: The argument's name, for the error message.
        patterns: Names or glob patterns, of columns or of the list columns that hold them.
        columns: The candidates.
        *preferences: Each narrows a pattern's matches, unless it would leave none. So `joint*`
            can select the joints' angles without `joint_timestamp`.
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


def select_actions(
    patterns: NamePatterns, columns: list[Column], sensor_names: list[str]
) -> list[Column]:
    """Return the columns that `patterns` select, or else those named as actions and not sensors."""
    if patterns:
        return select_columns(
            "actions",
            patterns,
            columns,
            lambda column: column.type is not ColumnType.TEXT,
            lambda column: column.hint.role not in (Role.UNUSED, Role.CLOCK),
            lambda column: not (column.list_name or "").startswith("observation"),
        )
    sensors = select_columns("sensors", sensor_names, columns)
    candidates = [each for each in columns if each.hint.role is Role.ACTION and each not in sensors]
    actions = [
        column
        for column in candidates
        if column.hint.strength is Strength.STRONG
        or (column.hint.strength is Strength.WEAK and column.type is not ColumnType.TEXT)
    ]
    doubtful = [
        column
        for column in candidates
        if column.hint.strength is Strength.PARTIAL and "action" in column.name.casefold()
    ]
    if actions:
        validate_no_doubtful_actions(doubtful)
    actions = actions or candidates
    if not actions:
        raise ValueError(
            f"found no action among the columns {format_names([column.name for column in columns])}"
            "; name the actions with actions= (--actions)"
        )
    if all(re.fullmatch(r"act(ion)?s?_?\d+", normalize_name(column.name)) for column in actions):
        actions.sort(key=lambda column: int(split_words(column.name)[-1]))
    return actions


def validate_no_doubtful_actions(doubtful: list[Column]) -> None:
    """Raise a ValueError that names the columns `doubtful`, if there are any."""
    if doubtful:
        raise ValueError(
            f"column {', '.join(repr(column.name) for column in doubtful)} may or may not be an "
            "action; name the actions with actions= (--actions)"
        )


def find_next_columns(columns: list[Column]) -> dict[Column, Column]:
    """Map each column NAME to the column `next_NAME` or `NAME_next`, if there is one."""
    columns_by_name = {normalize_name(column.name): column for column in columns}
    columns_by_name |= {column.name: column for column in columns}  # `t` beside `T`
    next_columns = {}
    for column in columns:
        base_name, match_count = NEXT_AFFIX_PATTERN.subn("", column.name, count=1)
        base = columns_by_name.get(base_name) or columns_by_name.get(normalize_name(base_name))
        if match_count and base_name and base is not None:
            next_columns[base] = column
    return next_columns
