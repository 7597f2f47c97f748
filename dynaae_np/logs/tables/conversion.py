"""Conversion of a classified table to arrays: missing values, and the ends of episodes."""

import re

import numpy as np

from dynaae_np.files import validate_array_size
from dynaae_np.logs.actions import MAX_DISCRETE_ACTIONS
from dynaae_np.logs.patterns import NamePatterns
from dynaae_np.logs.recording import Recording, infer_terminated
from dynaae_np.logs.tables import timing
from dynaae_np.logs.tables.columns import Column, ColumnType
from dynaae_np.logs.tables.evidence import find_inert_actions, is_interleaved
from dynaae_np.logs.tables.name_hints import TIME_ROLES, Role, Strength, join_words
from dynaae_np.logs.tables.roles import MARKER_ROLES
from dynaae_np.logs.tables.selection import assign_roles, validate_no_doubtful_actions
from dynaae_np.types import Array

MAX_INCOMPLETE_FRACTION = 0.1  # more suggests a slower sensor or a wrong role, not a few dropouts
BLOCK_ROW_COUNT = 4000  # transposed at a time, so that the block stays in the cache


def convert_table(
    table: list[Column],
    actions: NamePatterns,
    sensors: NamePatterns,
    paired: bool,
    row_numbers: Array | None = None,
) -> Recording:
    """Convert named columns to a recording.

    Args:
        table: The columns, all equally long. They may be reordered in place.
        actions: Selects the action columns; if None, their names do.
        sensors: Selects the sensor columns; if None, all columns without another role are sensors.
        paired: Whether rows will be paired. If not, their order is irrelevant.
        row_numbers: (n,), each row's number in its file, for messages. From 1 if None.
    """
    row_count = len(table[0].values) if table else 0
    if not row_count:
        raise ValueError("found the table empty; expected rows of steps below its header")
    _combine_clock_fields(table)
    columns, row_order = assign_roles(table, actions, sensors, paired)
    validate_array_size("table", row_count, len(columns[Role.SENSOR]))
    _validate_cells(columns)
    if row_numbers is None:
        row_numbers = np.arange(1, row_count + 1)

    for clock in columns[Role.CLOCK] if paired and not columns[Role.NEXT] else ():
        _validate_not_interleaved(clock, table)
    is_last = np.zeros(row_count, bool)
    for role in (*MARKER_ROLES, *TIME_ROLES):
        for column in columns[role]:
            is_last |= column.mark_episode_ends(role)
    precedes_gap = _detect_gaps(columns, is_last)
    is_break = is_last | np.r_[precedes_gap, True]
    is_incomplete = _detect_incomplete_rows(columns, is_break, row_numbers[row_order], paired)
    worded_actions = [each for each in columns[Role.ACTION] if each.hint.strength is Strength.WEAK]
    if worded_actions and not actions:
        inert_actions = find_inert_actions(columns, is_break)
        validate_no_doubtful_actions([each for each in worded_actions if each in inert_actions])
    flags = {
        join_words(column.name): column.mark_episode_ends(Role.END_FLAG)
        for column in columns[Role.END_FLAG]
    }
    labels = columns[Role.EPISODE]
    return Recording(
        observations=_stack_columns(columns[Role.SENSOR]),
        actions=_convert_actions(columns[Role.ACTION]),
        next_observations=_stack_columns(columns[Role.NEXT]) if columns[Role.NEXT] else None,
        is_last=is_last,
        follows_gap=np.r_[False, precedes_gap],
        is_incomplete=is_incomplete,
        is_ordered=bool(labels) and all(label.is_constant_in_runs for label in labels),
        rewards=columns[Role.REWARD][0].values if len(columns[Role.REWARD]) == 1 else None,
        terminated=infer_terminated(flags),
        sensor_names=tuple(column.name for column in columns[Role.SENSOR]),
        action_names=tuple(column.name for column in columns[Role.ACTION]),
        column_roles={
            role.value: tuple(column.name for column in columns[role])
            for role in Role
            if columns[role]
        },
    )


def _validate_cells(columns: dict[Role, list[Column]]) -> None:
    """Raise the first parsing error of a column that is used as numbers."""
    for role in Role:
        for column in columns[role] if role not in (Role.UNUSED, Role.EPISODE) else ():
            if column.error:
                advice = ". To omit the column, list the others in sensors= (--sensors)"
                raise ValueError(column.error + (advice if role is Role.SENSOR else ""))


def _validate_not_interleaved(clock: Column, table: list[Column]) -> None:
    """Reject rows that share a time because several systems were logged, and not by rounding."""
    time_count = 1 + np.count_nonzero(clock.values[1:] != clock.values[:-1])
    cycle_length = round(len(clock.values) / time_count)
    if is_interleaved(table, cycle_length):
        raise ValueError(
            f"column {clock.name!r} repeats in {cycle_length} rows that look like different "
            "recordings; expected a column such as env_id that tells them apart"
        )


def _detect_gaps(columns: dict[Role, list[Column]], is_last: Array) -> Array:
    """Mask the pairs of consecutive rows (n - 1,) of one episode that are not one step apart."""
    is_gap = timing.detect_clock_breaks([clock.values for clock in columns[Role.CLOCK]], is_last)
    for counter in columns[Role.COUNTER]:
        is_gap |= timing.detect_counter_breaks(counter.values)
    return is_gap & ~is_last[:-1]


def _combine_clock_fields(table: list[Column]) -> None:
    """Add ROS's `stamp.sec` to its `stamp.nanosec` in place, since alone that restarts."""
    columns = {column.name: column for column in table}
    for name, column in columns.items():
        seconds_name = re.sub(r"(?:nano|n)(secs?)$", r"\1", name, flags=re.IGNORECASE)
        if seconds_name != name and seconds_name in columns and column.hint.role is Role.CLOCK:
            column.values = columns[seconds_name].values + 1e-9 * column.values


def _detect_incomplete_rows(
    columns: dict[Role, list[Column]], is_final: Array, row_numbers: Array, paired: bool
) -> Array:
    """Mask the rows (n,) to drop for a value that is missing or infinite.

    Raises:
        ValueError: If they are more than a few. The message names the worst column.
    """
    # Many logs end an episode with its final observation, which has no action and no successor.
    is_incomplete = np.zeros_like(is_final)
    is_unexpected = np.zeros_like(is_final)
    worst_count = 0
    for role in (Role.SENSOR, Role.ACTION, Role.NEXT, Role.EPISODE):
        for column in columns[role]:
            is_finite = np.isfinite(column.values)
            if is_finite.all():
                continue
            is_missing = ~is_finite
            is_expected = is_final & (role in (Role.ACTION, Role.NEXT))
            is_needed = ~is_expected | bool(columns[Role.NEXT]) | (not paired)
            is_incomplete |= is_missing & is_needed
            is_missing &= ~is_expected
            is_unexpected |= is_missing
            if is_missing.sum() > worst_count:
                worst_count = int(is_missing.sum())
                location = f"row {row_numbers[is_missing.argmax()]}, column {column.name!r}"
    if is_unexpected.mean() > MAX_INCOMPLETE_FRACTION:
        raise ValueError(
            f"{location}: found an empty, NaN or infinite value, as in {is_unexpected.mean():.0%} "
            f"of the rows; at most {MAX_INCOMPLETE_FRACTION:.0%} are dropped. Fill them in, or "
            "omit the column by listing the others in sensors= (--sensors)"
        )
    return is_incomplete


def _stack_columns(columns: list[Column]) -> Array:
    """Stack columns as a row-major array (n, len(columns)); faster than `np.column_stack`."""
    dtype = np.result_type(*{column.values.dtype for column in columns})
    array = np.empty((len(columns[0].values), len(columns)), dtype)
    for start in range(0, len(array), BLOCK_ROW_COUNT):
        block = slice(start, start + BLOCK_ROW_COUNT)
        array[block] = np.array([column.values[block] for column in columns]).T
    return array


def _convert_actions(columns: list[Column]) -> Array:
    """Stack the actions with the dtype that they would have as an array.

    Returns:
        (n, len(columns)), or (n,) for one column of whole numbers.
    """
    actions = _stack_columns(columns)
    if not all(column.is_whole for column in columns):
        return actions
    actions[~np.isfinite(actions)] = 0  # only in rows that will be dropped
    types = {column.type for column in columns}
    if types == {ColumnType.BOOLEAN}:
        actions = actions.astype(bool)
    elif types <= {ColumnType.BOOLEAN, ColumnType.INTEGER}:
        # Integers with too many levels for a choice are a quantity, such as a pulse width.
        is_quantity = any(len(np.unique(values)) > MAX_DISCRETE_ACTIONS for values in actions.T)
        actions = actions.astype(np.float64 if is_quantity else np.int64)
    return actions[:, 0] if len(columns) == 1 else actions
