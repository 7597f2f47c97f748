"""Tests on the increments of clocks and counters: their direction, regularity and gaps."""

import numpy as np

from dynaae_np.logs.resets import subsample
from dynaae_np.types import Array

MIN_CONFORMING_FRACTION = 0.75  # of the increments; the rest are restarts, gaps and lost rows
JITTER_TOLERANCE = 0.5  # of the period: an increment within it is nearer one step than none or two
ROUNDING_TOLERANCE = 0.01  # of the period: no measured quantity is this regular
GAP_DEVIATION_COUNT = 6  # median absolute deviations, or four standard deviations of the jitter
MAX_REGULAR_JITTER = 0.25  # median absolute deviation, in periods; beyond it no lost row shows
IRREGULAR_GAP_RATIO = 20  # median periods; even exponential intervals exceed it once in a million
MEDIAN_SAMPLE_SIZE = 10_000  # increments: enough for a median, and far quicker than all


def compute_increments(values: Array, is_last: Array) -> Array:
    """Return the finite differences of `values` (n,) between consecutive rows of one episode."""
    increments = np.diff(values.astype(np.float64, copy=False))
    return increments[~is_last[:-1] & np.isfinite(increments)]


def is_rising(increments: Array) -> bool:
    """Whether most changes are increases. A coarse clock may repeat its value."""
    increase_count = np.count_nonzero(increments > 0)
    change_count = np.count_nonzero(increments != 0)
    return bool(increase_count > 0 and increase_count >= MIN_CONFORMING_FRACTION * change_count)


def is_steady(increments: Array, tolerance: float = JITTER_TOLERANCE) -> bool:
    """Whether most increments are within a relative `tolerance` of one positive period."""
    if not is_rising(increments):
        return False
    sample = subsample(increments, MEDIAN_SAMPLE_SIZE)
    period = np.median(sample)
    is_near_period = np.abs(sample - period) < tolerance * period
    return bool(is_near_period.mean() >= MIN_CONFORMING_FRACTION)


def is_regular(increments: Array) -> bool:
    """Whether most increments are equal and positive, but for rounding."""
    return is_steady(increments, ROUNDING_TOLERANCE)


def detect_counter_breaks(values: Array) -> Array:
    """Mask the pairs of consecutive rows (n - 1,) in which a counter does not advance one step."""
    increments = np.diff(values.astype(np.float64, copy=False))
    return increments != increments.min(where=increments > 0, initial=np.inf)


def detect_clock_breaks(clocks: list[Array], is_last: Array) -> Array:
    """Detect gaps in clocks.

    Only the most regular clock can show a single lost row: a time of arrival beside a time of
    measurement has delays that are no gaps.

    Args:
        clocks: Rising series (n,).
        is_last: (n,), true for the rows that are known to end an episode.

    Returns:
        A boolean mask (n - 1,) of the pairs of consecutive rows that are not one step.
    """
    is_break = np.zeros(len(is_last) - 1, bool)
    regular_clocks = []
    for values in clocks:
        increments = np.diff(values.astype(np.float64, copy=False))
        is_tick = (increments > 0) & ~is_last[:-1]
        ticks = subsample(increments[is_tick], MEDIAN_SAMPLE_SIZE)
        period = np.median(ticks)
        is_break |= increments > IRREGULAR_GAP_RATIO * period
        jitter = np.median(np.abs(ticks - period)) / period
        if jitter > MAX_REGULAR_JITTER:
            continue
        max_increment = period * (1 + max(JITTER_TOLERANCE, GAP_DEVIATION_COUNT * jitter))
        is_gap = ~(increments <= max_increment)  # or a time is missing
        step_count = np.count_nonzero(~is_last[:-1])
        is_coarse = np.count_nonzero(is_tick) < MIN_CONFORMING_FRACTION * step_count
        if not is_coarse:
            is_gap |= increments == 0
        regular_clocks.append(((is_coarse, jitter), is_gap))
    if regular_clocks:
        _, is_gap = min(regular_clocks, key=lambda clock: clock[0])
        is_break |= is_gap
    return is_break
