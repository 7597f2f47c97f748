"""The order of a table's rows: each episode's rows together, and forwards in time."""

import numpy as np

from dynaae_np.logs.tables import timing
from dynaae_np.logs.tables.columns import Column, ColumnType
from dynaae_np.logs.tables.name_hints import Role, Strength
from dynaae_np.types import Array

INTERLEAVING_RATIO = 2  # independent noise has the ratio 1, and smooth motion less
INTERLEAVING_CYCLE_COUNT = 1000  # enough for a mean
SENSOR_ADVICE = "If it is a sensor, name it in sensors= (--sensors)"


def is_interleaved(table: list[Column], cycle_length: int) -> bool:
    """Whether most measurements change far less over `cycle_length` rows than over one row."""

    def compute_mean_change(column: Column, lag: int) -> float:
        values = column.values[: INTERLEAVING_CYCLE_COUNT * cycle_length].astype(np.float64)
        return float(np.nansum(np.abs(values[lag:] - values[:-lag]))) / (len(values) - lag)

    if not 1 < cycle_length <= len(table[0].values) / 2:
        return False
    votes = [
        INTERLEAVING_RATIO * compute_mean_change(column, cycle_length)
        < compute_mean_change(column, 1)
        for column in table
        if column.hint.role is Role.SENSOR and column.type is ColumnType.FLOAT
    ]
    return sum(votes) > len(votes) / 2


def validate_not_interleaved(clock: Column, table: list[Column]) -> None:
    """Reject rows that share a time because several systems were logged, and not by rounding."""
    time_count = 1 + np.count_nonzero(clock.values[1:] != clock.values[:-1])
    cycle_length = round(len(clock.values) / time_count)
    if is_interleaved(table, cycle_length):
        raise ValueError(
            f"column {clock.name!r} repeats in {cycle_length} rows that look like different "
            "recordings; expected a column such as env_id that tells them apart"
        )


def find_row_order(
    labels: list[Column], time_columns: list[Column], is_last: Array
) -> Array | slice:
    """Find the permutation that puts reversed, interleaved or shuffled rows in order.

    Args:
        labels: The episode columns.
        time_columns: The columns whose names suggest a clock or a counter. Only those with a
            strong name can reorder rows, since a falling temperature may be named `t`.
        is_last: (n,), true where the labels or flags end an episode.

    Returns:
        An index of the rows: `slice(None)` if they are in order.

    Raises:
        ValueError: If the rows are out of order and no column determines their order.
    """
    keys = [column for column in time_columns if column.hint.strength is Strength.STRONG]
    interleaved = [column for column in labels if not column.is_constant_in_runs]
    if interleaved:
        return _group_episodes(interleaved[0], labels, keys, time_columns)

    increments = {key: timing.compute_increments(key.values, is_last) for key in keys}
    keys = [key for key in keys if increments[key].any()]
    rising = [key for key in keys if _is_advancing(key, increments[key])]
    falling = [key for key in keys if _is_advancing(key, -increments[key])]
    if rising and falling:
        raise ValueError(
            f"column {falling[0].name!r} runs backwards and {rising[0].name!r} forwards; expected "
            "rows in time order. If one is a sensor, name it in sensors= (--sensors)"
        )
    if not keys or any(not timing.has_reversed_rows(increments[key]) for key in rising):
        return slice(None)
    if falling:
        return slice(None, None, -1)
    for key in keys:
        order = _sort_rows([key, *labels])
        if _is_steady_in_order(key, labels, order):
            return order
    raise ValueError(
        f"column {keys[0].name!r} does not rise from row to row; expected rows in time order, "
        f"with a column that tells episodes apart. {SENSOR_ADVICE}"
    )


def validate_not_reversed(column: Column, is_last: Array) -> None:
    """Reject a column that would be a clock or a counter if the rows were in another order."""
    increments = timing.compute_increments(column.values, is_last)
    sorted_increments = np.diff(np.unique(column.values.astype(np.float64)))
    is_reversed = timing.is_steady(-increments)
    is_shuffled = (
        timing.has_reversed_rows(increments)
        and len(sorted_increments) >= len(increments)  # no value repeats
        and timing.is_regular(sorted_increments)
    )
    if is_reversed or is_shuffled:
        raise ValueError(
            f"column {column.name!r} looks like a clock or a counter that is out of order; "
            f"expected rows in time order. {SENSOR_ADVICE}"
        )


def _is_advancing(key: Column, increments: Array) -> bool:
    """A coarse clock may repeat its value, but rows that share a step are not consecutive."""
    is_repeating = key.hint.role is Role.COUNTER and np.mean(increments == 0) >= 0.5
    return timing.is_rising(increments) and not is_repeating


def _group_episodes(
    interleaved: Column, labels: list[Column], keys: list[Column], time_columns: list[Column]
) -> Array:
    """Gather each episode's rows, if a clock or a counter confirms that they are consecutive."""
    grouped_order = _sort_rows(labels)
    for column in keys or time_columns:
        if _is_steady_in_order(column, labels, grouped_order):
            return grouped_order
    for column in keys or time_columns:
        order = _sort_rows([column, *labels])
        if _is_steady_in_order(column, labels, order):
            return order
    raise ValueError(
        f"column {interleaved.name!r} names episodes but changes in most rows; expected each "
        f"episode's rows together and in time order, or a step column. {SENSOR_ADVICE}"
    )


def _sort_rows(columns: list[Column]) -> Array:
    """Return the stable order by the last column, then by the one before it, and so on."""
    return np.lexsort([column.values for column in columns])


def _is_steady_in_order(column: Column, labels: list[Column], order: Array) -> bool:
    """Whether `column` rises steadily within each episode, and never repeats, in this order."""
    is_last = np.zeros(len(order), bool)
    for label in labels:
        values = label.values[order]
        is_last[:-1] |= values[1:] != values[:-1]
    increments = timing.compute_increments(column.values[order], is_last)
    return timing.is_steady(increments) and bool(increments.all())
