"""Grouping of a list of logs by behaviour, however many files each behaviour was saved in.

Adjacent logs are files of one behaviour, with two exceptions. A change-point test shows where
random actions start, stop or change. A few long logs of a policy stay apart, because the rounds of
a calibration may differ by less than any test can show.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from dynaae_np.logs.transitions import Transitions
from dynaae_np.types import Array

MIN_TRANSITION_COUNT = 10  # fewer cannot be split into training and validation rows
MAX_ROUND_COUNT = 8  # twice that of `calibrate_translator`
MIN_ROUND_LENGTH = 200  # fewer transitions determine no map
MAX_SAMPLE_ROW_COUNT = 5000  # of each log
MAX_SAMPLE_COLUMN_COUNT = 64  # of an observation or an action
CLIPPED_FRACTION = 0.02  # of each tail, since outliers are dropped only after the logs are joined
BLOCK_COUNT = 32  # enough to estimate a moment's variance; with more logs, each is one block
MAX_T_STATISTIC = 7  # chance stays below it, over hundreds of moments and every boundary
MAX_RANDOM_R_SQUARED = 0.1  # adjusted for the number of sensors
MIN_VARIANCE = 1e-6  # of a standardised value: differences below it are rounding errors


def join_behaviors(logs: Sequence[Transitions]) -> list[Transitions]:
    """Concatenate each run of adjacent logs that have one behaviour."""
    if len(logs) == 1:
        return list(logs)
    samples = [log.take(slice(None, None, 1 + len(log) // MAX_SAMPLE_ROW_COUNT)) for log in logs]
    sample = Transitions.concatenate(samples)
    inputs = np.c_[np.ones(len(sample)), _standardize_columns(sample.observations)]
    actions = _standardize_columns(sample.actions)
    log_edges = np.cumsum([0, *map(len, samples)])
    changes = np.searchsorted(log_edges, _find_changes(inputs, actions, log_edges))
    groups = [logs[start:stop] for start, stop in pairwise([0, *changes, len(logs)])]
    return [Transitions.concatenate(group) if len(group) > 1 else group[0] for group in groups]


def _find_changes(inputs: Array, actions: Array, log_edges: Array) -> list[int]:
    """Return the rows at which another behaviour starts, by binary segmentation.

    Args:
        inputs: (n, 1 + p), a constant and the observations.
        actions: (n, k).
        log_edges: The first row of each log to segment, and the end of the last.
    """
    start, stop = log_edges[[0, -1]]
    candidates = log_edges[np.minimum(log_edges - start, stop - log_edges) >= MIN_TRANSITION_COUNT]
    if not len(candidates):
        return []
    statistics = _compute_change_statistics(inputs, actions, log_edges, candidates)
    change = candidates[statistics.argmax()]
    sides = (slice(start, change), slice(change, stop))
    is_change = statistics.max() > MAX_T_STATISTIC and any(
        _is_random(inputs[rows], actions[rows]) for rows in sides
    )
    if not is_change and not _may_be_rounds(inputs, actions, log_edges):
        return []
    earlier_changes = _find_changes(inputs, actions, log_edges[log_edges <= change])
    later_changes = _find_changes(inputs, actions, log_edges[log_edges >= change])
    return [*earlier_changes, change, *later_changes]


def _compute_change_statistics(
    inputs: Array, actions: Array, log_edges: Array, candidates: Array
) -> Array:
    """Compare the rows before and after each candidate, by the residuals r of one linear policy.

    Returns:
        For each candidate, the largest t statistic among the means of r, r x and r^2.
    """
    blocks_per_log = max(BLOCK_COUNT // (len(log_edges) - 1), 1)
    edges = np.unique(np.linspace(log_edges[:-1], log_edges[1:], blocks_per_log + 1, dtype=int))
    rows = slice(edges[0], edges[-1])
    weights = np.linalg.lstsq(inputs[rows], actions[rows])[0]
    block_sums = []
    for start, stop in pairwise(edges):
        residuals = actions[start:stop] - inputs[start:stop] @ weights
        products = inputs[start:stop].T @ residuals
        block_sums.append(np.r_[products.ravel(), (residuals**2).sum(axis=0)])
    sums = np.array(block_sums)

    # Successive differences estimate the variance, and a change affects only one of them.
    sizes = np.diff(edges)[:, None]
    squares = np.diff(sums / sizes, axis=0) ** 2 / (1 / sizes[:-1] + 1 / sizes[1:])
    variances = squares.mean(axis=0) + MIN_VARIANCE

    earlier_sums = np.cumsum(sums, axis=0)[np.searchsorted(edges, candidates) - 1]
    earlier_counts = candidates[:, None] - edges[0]
    later_counts = edges[-1] - candidates[:, None]
    differences = earlier_sums / earlier_counts - (sums.sum(axis=0) - earlier_sums) / later_counts
    standard_errors = np.sqrt(variances * (1 / earlier_counts + 1 / later_counts))
    return (np.abs(differences) / standard_errors).max(axis=1)


def _may_be_rounds(inputs: Array, actions: Array, log_edges: Array) -> bool:
    """Whether the logs are few and long, and any of them follows a policy."""
    lengths = np.diff(log_edges)
    if len(lengths) > MAX_ROUND_COUNT or np.median(lengths) < MIN_ROUND_LENGTH:
        return False
    log_rows = (slice(start, stop) for start, stop in pairwise(log_edges))
    return not all(_is_random(inputs[rows], actions[rows]) for rows in log_rows)


def _is_random(inputs: Array, actions: Array) -> bool:
    """Whether a linear policy explains little more of the actions than it would by chance."""
    weights, _, rank, _ = np.linalg.lstsq(inputs, actions)
    residual_variance = np.sum((actions - inputs @ weights) ** 2) / max(len(actions) - rank, 1)
    return residual_variance > (1 - MAX_RANDOM_R_SQUARED) * actions.var(axis=0).sum()


def _standardize_columns(rows: Array) -> Array:
    """Return evenly spaced columns of `rows` (n, ...), clipped and standardised."""
    rows = rows.reshape(len(rows), -1)
    columns = rows[:, :: 1 + rows.shape[1] // MAX_SAMPLE_COLUMN_COUNT].astype(np.float64)
    columns = columns.clip(*np.quantile(columns, [CLIPPED_FRACTION, 1 - CLIPPED_FRACTION], axis=0))
    columns -= np.median(columns, axis=0)  # exactly 0 in a constant column
    scales = columns.std(axis=0)
    return columns / np.where(scales > 0, scales, 1)
