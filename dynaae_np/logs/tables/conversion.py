"""Conversion of a classified table to arrays: missing values, and the ends of episodes."""

import numpy as np

from dynaae_np.files import validate_array_size
from dynaae_np.logs.actions import MAX_DISCRETE_ACTIONS
from dynaae_np.logs.names import NamePatterns
from dynaae_np.logs.recording import Recording
from dynaae_np.logs.tables import timing
from dynaae_np.logs.tables.classification import classify_columns
from dynaae_np.logs.tables.columns import Column, ColumnType
from dynaae_np.logs.tables.name_hints import split_words
from dynaae_np.logs.tables.roles import Role, mark_episode_ends
from dynaae_np.types import Array

MAX_INCOMPLETE_FRACTION = 0.1  # more suggests a slower sensor or a wrong role, not a few dropouts
BLOCK_ROW_COUNT = 2048  # transposed at a time, so that the block stays in the cache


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
    classification = classify_columns(table, actions, sensors, paired)
    columns = classification.columns
    validate_array_size("table", row_count, len(columns[Role.SENSOR]))
    _validate_cells(columns)
    if row_numbers is None:
        row_numbers = np.arange(1, row_count + 1)
    if classification.row_order is not None:
        row_numbers = row_numbers[classification.row_order]

    is_last = _mark_breaks(columns, row_count)
    is_incomplete = _detect_incomplete_rows(columns, is_last, row_numbers, paired)
    rows = slice(None) if not is_incomplete.any() else np.flatnonzero(~is_incomplete)
    if not columns[Role.NEXT]:
        is_last[:-1] |= is_incomplete[1:]
    return Recording(
        observations=_stack_columns(columns[Role.SENSOR])[rows],
        actions=_convert_actions(columns[Role.ACTION], rows),
        next_observations=_stack_columns(columns[Role.NEXT])[rows] if columns[Role.NEXT] else None,
        is_last=is_last[rows],
        sensor_names=tuple(column.name for column in columns[Role.SENSOR]),
        action_names=tuple(column.name for column in columns[Role.ACTION]),
        column_roles={
            role.value: tuple(column.name for column in columns[role])
            for role in Role
            if columns[role]
        },
        incomplete_row_count=int(is_incomplete.sum()),
    )


def _validate_cells(columns: dict[Role, list[Column]]) -> None:
    """Raise the first parsing error of a column that is used as numbers."""
    for role in Role:
        for column in columns[role] if role not in (Role.UNUSED, Role.EPISODE) else ():
            if column.error:
                advice = ". To omit the column, list the others in sensors= (--sensors)"
                raise ValueError(column.error + (advice if role is Role.SENSOR else ""))


def _mark_breaks(columns: dict[Role, list[Column]], row_count: int) -> Array:
    """Mask the rows (n,) that the following row does not continue."""
    roles = {column: role for role in Role for column in columns[role]}
    is_last = mark_episode_ends(roles, row_count)
    clocks = _combine_clock_fields(columns[Role.CLOCK])
    is_break = timing.detect_clock_breaks(clocks, is_last)
    for column in columns[Role.COUNTER]:
        is_break |= timing.detect_counter_breaks(column.values)
    is_last[:-1] |= is_break
    return is_last


def _combine_clock_fields(clocks: list[Column]) -> list[Array]:
    """Add ROS's `stamp.nanosec` to its `stamp.sec`, since alone it restarts every second."""
    values = {tuple(split_words(column.name)): column.values for column in clocks}
    for words in list(values):
        for seconds, nanoseconds in (("sec", "nanosec"), ("secs", "nsecs")):
            seconds_key = (*words[:-1], seconds)
            if words[-1:] == (nanoseconds,) and seconds_key in values:
                values[seconds_key] = values[seconds_key] + 1e-9 * values.pop(words)
    return list(values.values())


def _detect_incomplete_rows(
    columns: dict[Role, list[Column]], is_last: Array, row_numbers: Array, paired: bool
) -> Array:
    """Mask the rows (n,) to drop for a value that is missing or infinite.

    Raises:
        ValueError: If they are more than a few. The message names the worst column.
    """
    # Many logs end an episode with its final observation, which has no action and no successor.
    is_final = is_last.copy()
    is_final[-1] = True
    is_incomplete = np.zeros_like(is_last)
    is_unexpected = np.zeros_like(is_last)
    worst_count = 0
    for role in (Role.SENSOR, Role.ACTION, Role.NEXT, Role.EPISODE):
        for column in columns[role]:
            is_missing = ~np.isfinite(column.values)
            if not is_missing.any():
                continue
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


def _convert_actions(columns: list[Column], rows: Array | slice) -> Array:
    """Stack the actions with the dtype that they would have as an array.

    Returns:
        (n, len(columns)), or (n,) for one column of whole numbers.
    """
    actions = _stack_columns(columns)[rows]
    actions[~np.isfinite(actions)] = 0  # only in final rows, which start no transition
    if not all(column.is_whole for column in columns):
        return actions
    types = {column.type for column in columns}
    if types == {ColumnType.BOOLEAN}:
        actions = actions.astype(bool)
    elif types <= {ColumnType.BOOLEAN, ColumnType.INTEGER}:
        # Integers with too many levels for a choice are a quantity, such as a pulse width.
        is_quantity = any(len(np.unique(values)) > MAX_DISCRETE_ACTIONS for values in actions.T)
        actions = actions.astype(np.float64 if is_quantity else np.int64)
    return actions[:, 0] if len(columns) == 1 else actions
