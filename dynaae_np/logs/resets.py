"""Detection of resets from the observations alone.

A reset moves the sensors unusually far or, in a fast system, unusually near their first values.
"""

import numpy as np

from dynaae_np.types import Array

RESET_SCORE_RATIO = 2  # of the median score: few ordinary steps reach it
MIN_START_DISTANCE = 0.1  # of the mean distance: bounds the score at a fixed start
RESET_SAMPLE_SIZE = 500  # rows: enough for a high quantile
TIME_LIMIT_SAMPLE_SIZE = 50_000  # rows: many times any usual limit
MIN_JUMP_COUNT = 2  # a single jump shows no period
MIN_RETURN_COUNT = 4  # a system with few sensors often passes its start by chance


def are_resets(observations: Array, next_observations: Array, rows: Array, steps: Array) -> bool:
    """Whether most of `rows` are resets, in comparison with the ordinary rows `steps`."""
    if not len(rows) or not len(steps):
        return False
    row_sample = subsample(rows, RESET_SAMPLE_SIZE)
    sample = np.r_[row_sample, subsample(steps, RESET_SAMPLE_SIZE)]
    is_marked = np.arange(len(sample)) < len(row_sample)
    all_scores = _score_rows(observations[sample], next_observations[sample], observations[0])
    fraction = len(rows) / (len(rows) + len(steps))
    return any(_are_highest(scores, is_marked, fraction) for scores in all_scores)


def detect_time_limits(observations: Array, is_terminal: Array) -> Array:
    """Mask the rows that reach a time limit L that no flag marks, as in D4RL without `timeouts`.

    Args:
        observations: (n, sensor_count), in time order.
        is_terminal: (n,), true for the rows that are known to end an episode.

    Returns:
        A mask (n,) of every L-th row after each terminal row; all false if there is no limit.
    """
    row_indices = np.arange(len(is_terminal))
    last_terminal = np.maximum.accumulate(np.where(is_terminal, row_indices, -1))
    step_counts = row_indices - np.r_[-1, last_terminal[:-1]]  # 1 in an episode's first row
    rows = np.flatnonzero(~is_terminal[:-1])[:TIME_LIMIT_SAMPLE_SIZE]
    if len(rows) < MIN_JUMP_COUNT:
        return np.zeros_like(is_terminal)
    jumps, returns = _score_rows(observations[rows], observations[rows + 1], observations[0])
    for scores, min_count in ((jumps, MIN_JUMP_COUNT), (returns, MIN_RETURN_COUNT)):
        limit = _find_period(scores, step_counts[rows], min_count)
        is_marked = step_counts[rows] % limit == 0
        if not is_marked.all() and _are_highest(scores, is_marked, is_marked.mean()):
            return step_counts % limit == 0
    return np.zeros_like(is_terminal)


def subsample(values: Array, max_count: int) -> Array:
    """Return at most `max_count` values. A regular stride could alias with episodes."""
    if len(values) <= max_count:
        return values
    return values[np.random.default_rng(0).integers(len(values), size=max_count)]


def _find_period(scores: Array, step_counts: Array, min_count: int) -> int:
    """Return the L for which the scores (m,) at the multiples of L have the largest t statistic."""
    sums = np.bincount(step_counts, scores - scores.mean())
    counts = np.bincount(step_counts)
    periods = [x for x in np.flatnonzero(sums > 0) if counts[x::x].sum() >= min_count]
    return max(periods, key=lambda x: sums[x::x].sum() / np.sqrt(counts[x::x].sum()), default=1)


def _score_rows(observations: Array, next_observations: Array, start: Array) -> tuple[Array, Array]:
    """Return each row's distance (m,) to its next observation, and that one's nearness to `start`.

    A distance is a mean of logarithms over the sensors, so that one sensor cannot dominate it.
    """

    def compute_distances(origins: Array) -> Array:
        with np.errstate(invalid="ignore"):  # in incomplete rows
            differences = np.subtract(next_observations, origins, dtype=np.float64)
        distances = np.nan_to_num(np.abs(differences), posinf=0).reshape(len(differences), -1)
        # A command is constant in most steps, but so is every pixel of a rendered image.
        is_moving = np.mean(distances > 0, axis=0) > 0.5
        distances = distances[:, is_moving if is_moving.any() else distances.any(axis=0)]
        logarithms = np.log1p(distances / distances.mean(axis=0))
        return np.expm1(logarithms.sum(axis=1) / max(distances.shape[1], 1))

    return compute_distances(observations), 1 / (compute_distances(start) + MIN_START_DISTANCE)


def _are_highest(scores: Array, is_marked: Array, fraction: float) -> bool:
    """Whether most marked scores exceed all others but `fraction`, the marked part of the log."""
    median, high_score = np.quantile(scores[~is_marked], [0.5, 1 - fraction])
    marked_score = np.quantile(scores[is_marked], 0.5, method="lower")
    return bool(marked_score > max(high_score, RESET_SCORE_RATIO * median))
