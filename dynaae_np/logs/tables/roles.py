"""The role of one column. It leaves the sensors only if its name and its values both prove it."""

import re
from typing import NamedTuple

import numpy as np

from dynaae_np.logs.tables import timing
from dynaae_np.logs.tables.columns import Column, ColumnType
from dynaae_np.logs.tables.evidence import is_followed_by_resets
from dynaae_np.logs.tables.name_hints import DIAGNOSTIC_WORDS, Role, Strength
from dynaae_np.logs.tables.ordering import is_interleaved
from dynaae_np.types import Array

FLAG_ROLES = (Role.END_FLAG, Role.START_FLAG)
TIME_ROLES = (Role.CLOCK, Role.COUNTER)


class Finding(NamedTuple):
    """A column's role. One that is not proven holds only if `sensors` omits the column."""

    role: Role
    is_proven: bool = True


def classify_unordered_column(column: Column, table: list[Column]) -> Finding | None:
    """Return the role of a column that is no action, or None if it depends on the rows' order."""
    role, strength = column.hint
    is_strong = strength is Strength.STRONG
    if column.is_empty:
        return Finding(Role.UNUSED)
    if role is Role.REWARD:
        return Finding(Role.UNUSED if column.error else role)
    if role in FLAG_ROLES and is_strong:
        return Finding(role) if _is_flag(column) else Finding(Role.UNUSED, False)
    if role is Role.EPISODE or column.type is ColumnType.TEXT:
        return _classify_label(column, table)
    if role in (Role.UNUSED, Role.NEXT) or column.name.casefold().startswith("action"):
        return None if role is Role.CLOCK else Finding(Role.UNUSED, is_strong)
    if column.phrase in ("value", "values"):  # a critic's, beside a policy's diagnostics
        has_diagnostics = any(re.search(DIAGNOSTIC_WORDS, each.phrase) for each in table)
        return Finding(Role.UNUSED) if has_diagnostics else None
    return None


def classify_ordered_column(column: Column, table: list[Column], is_last: Array) -> Finding:
    """Return the role of any other column, once the rows are in order.

    Args:
        column: One for which `classify_unordered_column` returned None.
        table: All the table's columns.
        is_last: (n,), true where columns with stronger names end an episode.
    """
    if column.type is ColumnType.TEXT:
        is_episode = _marks_unknown_resets(column, table, is_last)
        return Finding(Role.EPISODE if is_episode else Role.UNUSED)
    if column.hint.role in (*TIME_ROLES, Role.EPISODE):
        finding = _classify_time_column(column, table, is_last)
        if finding.role is not Role.SENSOR:
            return finding
    is_regular = timing.is_regular(np.diff(column.get_head()))
    if not column.is_whole and not is_regular:
        return Finding(Role.SENSOR)

    # Under any name, a column that changes at the resets may be all that marks them.
    if _is_pulse(column):
        return _classify_pulses(column, table, is_last)
    if _marks_unknown_resets(column, table, is_last):
        return Finding(Role.EPISODE, False)
    restarts = np.flatnonzero(column.values[1:] < column.values[:-1])
    if is_regular and is_followed_by_resets(column, restarts[~is_last[restarts]], table, is_last):
        return Finding(Role.CLOCK, False)
    return Finding(Role.SENSOR)


def mark_episode_ends(roles: dict[Column, Role], row_count: int) -> Array:
    """Mask the rows (n,) after which a label changes, time restarts, or a flag ends the episode."""
    is_last = np.zeros(row_count, bool)
    for column, role in roles.items():
        if role is Role.EPISODE:
            is_last[:-1] |= column.values[1:] != column.values[:-1]
        elif role is Role.END_FLAG:
            is_last |= convert_flag(column.values)
        elif role is Role.START_FLAG:
            is_last[:-1] |= convert_flag(column.values)[1:]
        elif role in TIME_ROLES:
            is_last[:-1] |= column.values[1:] < column.values[:-1]
    return is_last


def convert_flag(values: Array) -> Array:
    """Convert to booleans. An empty cell is false if false is never written, and otherwise true."""
    return values != 0 if (values == 0).any() else ~np.isnan(values)


def _is_flag(column: Column) -> bool:
    """Whether the values are booleans, or integer codes of which most are 0."""
    if column.type is ColumnType.TEXT or not column.is_whole:
        return False
    return bool(np.nanmax(np.abs(column.values)) <= 1 or np.mean(column.values == 0) >= 0.5)


def _is_pulse(column: Column) -> bool:
    """Whether the values are booleans that are rarely true in two consecutive rows."""
    is_true = column.values == 1
    is_boolean = (is_true | (column.values == 0) | np.isnan(column.values)).all()
    return bool(is_boolean and np.sum(is_true[1:] & is_true[:-1]) <= is_true.sum() / 4)


def _is_label(column: Column) -> bool:
    """Whether the values are codes in runs, and never return to an earlier one as a gear does."""
    if not column.is_whole or not column.is_constant_in_runs:
        return False
    run_values = column.values[np.r_[True, column.values[1:] != column.values[:-1]]]
    return len(np.unique(run_values)) == len(run_values)


def _marks_unknown_resets(column: Column, table: list[Column], is_last: Array) -> bool:
    """Whether a label changes at resets that no other column marks."""
    rows = np.flatnonzero((column.values[1:] != column.values[:-1]) & ~is_last[:-1])
    return _is_label(column) and is_followed_by_resets(column, rows, table, is_last)


def _classify_label(column: Column, table: list[Column]) -> Finding | None:
    """Classify text, or a column whose name suggests that it identifies episodes."""
    strength = column.hint.strength if column.hint.role is Role.EPISODE else Strength.NONE
    if strength is Strength.STRONG:
        is_discrete = column.is_whole or column.is_constant_in_runs
        return Finding(Role.EPISODE) if is_discrete else Finding(Role.UNUSED, False)
    label_count = len(np.unique(column.values))
    is_cyclic = (column.values[label_count:] == column.values[:-label_count]).all()
    if is_cyclic and is_interleaved(table, label_count):
        return Finding(Role.EPISODE)
    if strength is Strength.WEAK and _is_label(column):
        return Finding(Role.EPISODE)
    if strength is Strength.PARTIAL and label_count > 1 and _is_label(column):
        return Finding(Role.EPISODE, column.type is ColumnType.TEXT)
    return None


def _classify_pulses(column: Column, table: list[Column], is_last: Array) -> Finding:
    """Classify isolated true values, which may precede or follow the resets."""
    is_named_as_flag = column.hint.role in FLAG_ROLES
    is_true = column.values == 1
    for role, precedes_reset in zip(FLAG_ROLES, (is_true[:-1], is_true[1:]), strict=True):
        rows = np.flatnonzero(precedes_reset & (is_named_as_flag | ~is_last[:-1]))
        if is_followed_by_resets(column, rows, table, is_last):
            return Finding(role, is_named_as_flag)
    return Finding(Role.END_FLAG, False) if is_named_as_flag else Finding(Role.SENSOR)


def _classify_time_column(column: Column, table: list[Column], is_last: Array) -> Finding:
    """Classify a column whose name suggests a clock or a counter."""
    if column.is_row_number and any(each.hint == (Role.COUNTER, Strength.STRONG) for each in table):
        return Finding(Role.UNUSED)  # the step column says which rows are consecutive
    increments = timing.compute_increments(column.values, is_last)
    has_clock = any(each.hint == (Role.CLOCK, Strength.STRONG) for each in table)
    if column.hint.role is Role.CLOCK:
        role, is_proven = _classify_clock(column, increments, has_clock)
    else:
        role, is_proven = _classify_counter(column, increments, has_clock)
    # The time since a contact also restarts, but the sensors do not.
    min_strength = Strength.STRONG if is_last[:-1].any() else Strength.WEAK
    if role in TIME_ROLES and is_proven and column.hint.strength < min_strength:
        restarts = np.flatnonzero((column.values[1:] < column.values[:-1]) & ~is_last[:-1])
        is_proven = not len(restarts) or is_followed_by_resets(column, restarts, table, is_last)
    return Finding(role, is_proven or column.is_unnamed)


def _classify_clock(column: Column, increments: Array, has_clock: bool) -> Finding:
    """A clock rises: in any way under a strong name, and steadily under a partial one."""
    strength = column.hint.strength
    is_rising = timing.is_rising(increments)
    if timing.is_steady(increments) or (is_rising and strength is Strength.STRONG):
        return Finding(Role.CLOCK)
    if is_rising and (increments >= 0).all():
        return Finding(Role.CLOCK, strength is Strength.WEAK and not has_clock)
    return _classify_irregular_time(column, increments)


def _classify_counter(column: Column, increments: Array, has_clock: bool) -> Finding:
    """A counter rises by a constant, which is 1 unless its name is strong."""
    if not column.is_whole:  # a clock in other units, or a temperature `T`
        if timing.is_regular(increments):
            return Finding(Role.CLOCK)
        if timing.is_rising(increments) and not has_clock:
            return Finding(Role.CLOCK, False)
    elif timing.is_rising(increments):
        if column.hint.strength is Strength.STRONG or column.is_row_number:
            is_one_step = increments == increments[increments > 0].min()
            is_advancing = np.mean(increments > 0) >= timing.MIN_CONFORMING_FRACTION
            return Finding(Role.COUNTER, bool(is_advancing and is_one_step.mean() >= 0.5))
        if timing.is_steady(increments):  # an encoder at a constant speed is as steady
            return Finding(Role.COUNTER, timing.is_counting(increments))
    return _classify_irregular_time(column, increments)


def _classify_irregular_time(column: Column, increments: Array) -> Finding:
    """Classify a column that is named like a clock or a counter, but does not rise like one."""
    if column.hint.strength is Strength.STRONG or column.is_row_number:
        return Finding(Role.UNUSED, not increments.any())
    return Finding(Role.SENSOR)
