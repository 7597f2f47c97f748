"""Detection of outliers and sentinel values, such as -999 for a sensor that dropped out.

One such value would set its column's scale, and compress all the valid values into a point.
"""

import numpy as np

from dynaae_np.types import Array

GAP_RATIO = 10  # smooth distributions, even heavy-tailed or saturated, leave no gap this wide
MAX_OUTLIER_FRACTION = 0.01  # of a column; anything more frequent may be a valid state
TAIL_FRACTION = 0.02  # the quantiles that measure the spread lie inside all outliers
MAX_DROPPED_FRACTION = 0.2  # in more rows, extreme values are the domain's own noise
QUANTILE_SAMPLE_SIZE = 400  # enough rows to estimate the quantiles
MIN_SENTINEL_FRACTION = 0.005  # overlaps the outlier test's range, despite sampling error
MAX_SENTINEL_FRACTION = 0.5  # the most frequent value is a resting state, as of a contact force
MAX_CATEGORY_COUNT = 32  # a column of so few values holds codes, which may be far apart
SENTINEL_SAMPLE_SIZE = 2000  # holds ten rows of the rarest sentinel


def detect_outlier_rows(*arrays: Array) -> Array:
    """Mask the rows (n,) in which any array (n, ...) has a value beyond a wide gap."""
    is_outlier = np.any([_detect_gap_outliers(array) for array in arrays], axis=0)
    return is_outlier & (is_outlier.mean() <= MAX_DROPPED_FRACTION)


def _detect_gap_outliers(array: Array) -> Array:
    """Mask the rows whose distance from a column's median is `GAP_RATIO` times the next one's."""
    array = array[:, None]  # so that a scalar observation has a column index too
    sample = np.sort(array[:: 1 + len(array) // QUANTILE_SAMPLE_SIZE], axis=0)
    tail_count = int(TAIL_FRACTION * len(sample))
    low, median, high = sample[[tail_count, len(sample) // 2, -1 - tail_count]].astype(np.float64)
    is_varying = high > low
    is_outlier = np.zeros(len(array), bool)
    if not is_varying.any():
        return is_outlier

    # A column that rarely varies, such as a corner pixel, may reach as far as the others do.
    spread = np.maximum(high - median, median - low)
    spread = np.maximum(spread, np.median(spread[is_varying]))
    max_distance = np.maximum(array.max(axis=0) - median, median - array.min(axis=0))
    is_suspect = is_varying & (max_distance > GAP_RATIO * spread)

    # A valid excursion passes through the intermediate values, so it leaves no gap.
    candidate_count = 2 + int(MAX_OUTLIER_FRACTION * len(array))
    for column in map(tuple, np.argwhere(is_suspect)):
        distances = np.abs(np.moveaxis(array, 0, -1)[column] - median[column])
        largest = np.sort(np.maximum(distances, spread[column]))[-candidate_count:]
        follows_gap = largest[1:] > GAP_RATIO * largest[:-1]
        is_outlier |= distances >= largest[1:][follows_gap].min(initial=np.inf)
    return is_outlier


def validate_no_sentinels(name: str, array: Array, column_kind: str = "sensor") -> None:
    """Reject an extreme value that is too frequent to drop: it may be a dropout or a valid state.

    Args:
        name: Starts the error message.
        array: (n, ...). Images are accepted, since a bright object on a dark background is valid.
        column_kind: What the message calls a column.
    """
    if array.ndim > 2:
        return
    rows = array.reshape(len(array), -1)
    ascending = np.sort(rows[:: 1 + len(rows) // SENTINEL_SAMPLE_SIZE], axis=0)
    is_continuous = (ascending[1:] != ascending[:-1]).sum(axis=0) > MAX_CATEGORY_COUNT
    for sample in (ascending, ascending[::-1]):
        extreme_counts = (sample == sample[0]).sum(axis=0)
        fractions = extreme_counts / len(sample)
        is_frequent = (fractions > MIN_SENTINEL_FRACTION) & (fractions < MAX_SENTINEL_FRACTION)
        for column in np.flatnonzero(is_continuous & is_frequent):
            indices = [0, extreme_counts[column], -1]
            extreme, nearest, farthest = sample[indices, column].astype(np.float64)
            if abs(extreme - nearest) > GAP_RATIO * abs(nearest - farthest):
                raise ValueError(
                    f"{name}: found {extreme:g} in {fractions[column]:.0%} of the values of "
                    f"{column_kind} {column}, far from all its others ({nearest:.3g} to "
                    f"{farthest:.3g}); remove those rows if it marks a dropout, or move it near "
                    "the others"
                )
