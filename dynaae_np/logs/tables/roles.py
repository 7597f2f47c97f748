"""Columns' roles. A column leaves the sensors only if its name and its values both prove it."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from dynaae_np.logs.tables import timing
from dynaae_np.logs.tables.columns import HEAD_ROW_COUNT, Column
from dynaae_np.logs.tables.evidence import is_followed_by_resets, is_interleaved
from dynaae_np.logs.tables.name_hints import (
    FLAG_ROLES,
    ROW_NUMBER_WORDS,
    TIME_ROLES,
    UNNAMED_PATTERN,
    NameHint,
    Role,
    Strength,
)
from dynaae_np.logs.tables.ordering import find_row_order
from dynaae_np.types import Array

MARKER_ROLES = (Role.EPISODE, *FLAG_ROLES)


class Finding(NamedTuple):
    """A column's role. One that is not proven holds only if `sensors` omits the column."""

    role: Role
    is_proven: bool = True


def find_time_order(columns: list[Column], table: list[Column]) -> Array | slice:
    """Return the index that sorts the rows by the labels, flags and times among `columns`."""
    is_last = np.zeros(len(table[0].values), bool)
    labels = []
    time_columns = []
    for column in columns:
        may_be_label = column.hint.role is Role.EPISODE or column.is_text
        if may_be_label and column.hint.strength < Strength.STRONG:
            label_count = len(np.unique(column.values))
            is_cyclic = (column.values[label_count:] == column.values[:-label_count]).all()
            if is_cyclic and is_interleaved(table, label_count):  # which proves any name
                column.hint = NameHint(Role.EPISODE, Strength.STRONG)
        role, strength = column.hint
        if strength is Strength.PARTIAL:
            continue
        if role in TIME_ROLES:
            time_columns.append(column)
        elif role in MARKER_ROLES and _is_marker(column, role, strength):
            is_last |= column.mark_episode_ends(role)
            labels += [column] if role is Role.EPISODE else []
    return find_row_order(labels, time_columns, is_last)


class RoleClassifier:
    """Classifies a table's columns, with the episode ends that the stronger names have marked.

    Attributes:
        sensors: The numeric columns whose names suggest no role. They show the resets.
        has_clock: Whether a column has the strong name of a clock.
        unordered_columns: Those that may be a clock or a counter of shuffled rows.
        is_last: (n,), true where a column that was classified so far ends an episode.
    """

    def __init__(self, table: list[Column], unordered_columns: Collection[Column]) -> None:
        self.sensors = [
            each for each in table if each.hint.role is Role.SENSOR and not each.is_text
        ]
        self.has_clock = any(each.hint == (Role.CLOCK, Strength.STRONG) for each in table)
        self.unordered_columns = unordered_columns
        self.is_last = np.zeros(len(table[0].values), bool)

    def classify_columns(self, columns: list[Column]) -> dict[Column, Finding]:
        """Classify the strongest names first, and among them labels and flags before times."""
        findings = {}
        for column in sorted(columns, key=lambda x: (-x.hint.strength, x.hint.role in TIME_ROLES)):
            finding = self._classify_by_name(column) or self._classify_by_resets(column)
            findings[column] = finding
            if finding.role in (*MARKER_ROLES, *TIME_ROLES):
                self.is_last |= column.mark_episode_ends(finding.role)
        return findings

    def _classify_by_name(self, column: Column) -> Finding | None:
        """Return the role that the name suggests, or None if the values are those of a sensor."""
        role, strength = column.hint
        values = column.values
        is_strong = strength is Strength.STRONG
        if np.isnan(values[0]) and np.isnan(values).all() and not column.error:
            return Finding(Role.UNUSED)
        if role is Role.REWARD:
            return Finding(Role.UNUSED if column.error else role)
        if role is Role.UNUSED or (role is Role.ACTION and strength > Strength.PARTIAL):
            return Finding(Role.UNUSED, is_strong or column.is_text or (values == values[0]).all())
        if role in MARKER_ROLES and _is_marker(column, role, strength):
            return self._classify_marker(column)
        if role in TIME_ROLES or (role is Role.EPISODE and not is_strong and not column.is_text):
            return self._classify_time(column)  # `packet_id` may count the rows
        return Finding(Role.UNUSED, False) if is_strong else None

    def _classify_marker(self, column: Column) -> Finding | None:
        """Classify a column that has the name and the values of an episode label or a flag."""
        role, strength = column.hint
        if strength > Strength.PARTIAL or column.is_text:
            return Finding(role)
        if role is Role.EPISODE:  # `goal_index` may change with the episode, and be a sensor
            return Finding(role, False) if column.mark_episode_ends(role).any() else None
        for role in FLAG_ROLES:  # `was_reset` may precede or follow the resets
            if self._shows_resets(column, column.mark_episode_ends(role)):
                return Finding(role)
        return Finding(Role.END_FLAG, False)

    def _classify_time(self, column: Column) -> Finding | None:
        """Classify a column whose name suggests a clock or a counter."""
        named_role, strength = column.hint
        role = Role.COUNTER if column.is_whole and named_role is not Role.CLOCK else Role.CLOCK
        increments = timing.compute_increments(column.values, self.is_last)
        is_unnamed = column.has_name(UNNAMED_PATTERN)
        is_row_number = is_unnamed or (column.has_name(ROW_NUMBER_WORDS) and column.is_whole)
        is_strong = strength is Strength.STRONG or is_row_number
        if self._is_time(column, increments, is_strong):
            # The time since a contact also restarts, but the sensors do not.
            restarts = column.mark_episode_ends(role) & ~self.is_last
            is_trusted = is_strong or (strength is Strength.WEAK and not self.is_last[:-1].any())
            return Finding(
                role, is_trusted or not restarts.any() or self._shows_resets(column, restarts)
            )

        sorted_increments = np.diff(np.unique(column.values.astype(np.float64)))
        is_sortable = not len(sorted_increments) or timing.is_steady(sorted_increments)
        is_shuffled = column in self.unordered_columns and (
            is_strong or (strength is Strength.WEAK and is_sortable)
        )
        is_permutation = is_row_number and len(sorted_increments) == len(column.values) - 1
        if is_shuffled or is_permutation or is_unnamed or (is_strong and not increments.any()):
            return Finding(Role.UNUSED)
        if is_strong:
            return Finding(role if timing.is_rising(increments) else Role.UNUSED, False)
        if role is Role.COUNTER:  # an encoder at a constant speed is as steady
            return Finding(role, False) if timing.is_steady(increments) else None
        is_temperature = named_role is not Role.CLOCK and self.has_clock
        is_doubtful = _is_monotonic(increments) and not is_temperature
        return Finding(role, False) if is_doubtful else None

    def _is_time(self, column: Column, increments: Array, is_strong: bool) -> bool:
        """Whether the values rise: in any way under a clock's strong name, and else steadily."""
        if not timing.is_rising(increments):
            return False
        if column.hint.role is Role.CLOCK:
            is_only_clock = column.hint.strength is Strength.WEAK and not self.has_clock
            is_steady = timing.is_steady(increments)
            return is_strong or is_steady or (is_only_clock and _is_monotonic(increments))
        if not column.is_whole:
            return timing.is_regular(increments)
        if is_strong:  # many rows may be lost
            is_advancing = np.mean(increments > 0) >= timing.MIN_CONFORMING_FRACTION
            return is_advancing and np.mean(increments == increments[increments > 0].min()) >= 0.5
        return np.mean(increments == 1) >= timing.MIN_CONFORMING_FRACTION

    def _classify_by_resets(self, column: Column) -> Finding:
        """Under any name, a column that changes at the resets may be all that marks them."""
        roles = [role for role in MARKER_ROLES if _is_marker(column, role, Strength.PARTIAL)]
        if timing.is_regular(np.diff(column.values[:HEAD_ROW_COUNT].astype(np.float64))):
            roles.append(Role.CLOCK)
        for role in roles:
            if self._shows_resets(column, column.mark_episode_ends(role) & ~self.is_last):
                return Finding(role, column.is_text)
        return Finding(Role.UNUSED if column.is_text else Role.SENSOR)

    def _shows_resets(self, column: Column, is_marked: Array) -> bool:
        """Whether the sensors other than `column` are reset after the marked rows."""
        sensors = [each for each in self.sensors if each is not column] if is_marked.any() else []
        return is_followed_by_resets(is_marked, sensors, self.is_last)


def _is_monotonic(increments: Array) -> bool:
    return bool(increments.any() and (increments >= 0).all())


def _is_marker(column: Column, role: Role, strength: Strength) -> bool:
    """Whether the values are those of an episode label or a flag, under a name of `strength`."""
    values = column.values
    if role is Role.EPISODE and strength is Strength.STRONG:
        return column.is_whole or column.is_constant_in_runs
    if not column.is_whole:
        return False
    if role is Role.EPISODE:  # a label never returns to an earlier value, as a gear does
        run_values = values[np.r_[True, values[1:] != values[:-1]]]
        return column.is_constant_in_runs and len(np.unique(run_values)) == len(run_values)
    is_boolean = not ((values < 0) | (values > 1)).any()
    if strength is Strength.STRONG:  # or integer codes, of which most are 0
        return is_boolean or (not column.is_text and np.mean(values == 0) >= 0.5)
    is_true = values == 1
    return is_boolean and np.sum(is_true[1:] & is_true[:-1]) <= is_true.sum() / 4
