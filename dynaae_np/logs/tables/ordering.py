"""The order of a table's rows: each episode's rows together, and forwards in time."""

import numpy as np

from dynaae_np.logs.tables import timing
from dynaae_np.logs.tables.columns import Column
from dynaae_np.logs.tables.name_hints import Role, Strength
from dynaae_np.types import Array

SENSOR_ADVICE = "If it is a sensor, name it in sensors= (--sensors)"


def find_row_order(
    labels: list[Column], time_columns: list[Column], is_last: Array
) -> Array | slice:
    """Find the index that puts reversed, interleaved or shuffled rows in order.

    Args:
        labels: The episode columns.
        time_columns: The columns whose names suggest a clock or a counter. Only those with a
            strong name can reverse or shuffle rows, since a falling temperature may be named `t`.
        is_last: (n,), true where the labels or flags end an episode.

    Raises:
        ValueError: If the rows are out of order and no column determines their order.
    """
    keys = [column for column in time_columns if column.hint.strength is Strength.STRONG]
    for label in labels:
        if not label.is_constant_in_runs:  # the episodes are interleaved
            return _sort_rows(labels, keys or time_columns, label)

    increments = {each: timing.compute_increments(each.values, is_last) for each in time_columns}
    keys = [key for key in keys if increments[key].any()]
    rising = [key for key in keys if _is_advancing(key, increments[key])]
    falling = [key for key in keys if _is_advancing(key, -increments[key])]
    if rising and falling:
        raise ValueError(
            f"column {falling[0].name!r} runs backwards and {rising[0].name!r} forwards; expected "
            "rows in time order. If one is a sensor, name it in sensors= (--sensors)"
        )
    if rising or falling:
        return slice(None, None, 1 if rising else -1)
    if keys:
        return _sort_rows(labels, keys, keys[0])
    for column in time_columns:
        if _is_out_of_order(column, increments[column]):
            raise ValueError(
                f"column {column.name!r} looks like a clock or a counter that is out of order; "
                f"expected rows in time order. {SENSOR_ADVICE}"
            )
    return slice(None)


def _is_advancing(key: Column, increments: Array) -> bool:
    """A coarse clock may repeat its value, but rows that share a step are not consecutive."""
    is_repeating = key.hint.role is Role.COUNTER and np.mean(increments == 0) >= 0.5
    return timing.is_rising(increments) and not is_repeating and not _falls_twice(increments)


def _falls_twice(increments: Array) -> bool:
    """Whether the values fall twice in a row, which a restart does not explain."""
    return bool(((increments[1:] < 0) & (increments[:-1] < 0)).any())


def _is_out_of_order(column: Column, increments: Array) -> bool:
    """Whether a column would be a clock or a counter if its rows were reversed or sorted."""
    sorted_increments = np.diff(np.unique(column.values.astype(np.float64)))
    is_shuffled = _falls_twice(increments) and len(sorted_increments) >= len(increments)
    return timing.is_steady(-increments) or (is_shuffled and timing.is_regular(sorted_increments))


def _sort_rows(labels: list[Column], keys: list[Column], unordered: Column) -> Array:
    """Sort by `labels`, and if need be by a key, so that a key rises steadily in each episode."""
    label_values = [label.values for label in labels]
    candidates = [(key, label_values) for key in keys if labels]
    candidates += [(key, [key.values, *label_values]) for key in keys]
    for key, sort_values in candidates:
        order = np.lexsort(sort_values)
        is_last = np.zeros(len(order), bool)
        for values in label_values:
            is_last[:-1] |= values[order[1:]] != values[order[:-1]]
        increments = timing.compute_increments(key.values[order], is_last)
        if timing.is_steady(increments) and increments.all():
            return order
    raise ValueError(
        f"column {unordered.name!r} is out of order; expected rows in time order, or an episode "
        f"column and a step column that determine it. {SENSOR_ADVICE}"
    )
