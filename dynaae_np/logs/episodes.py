"""Episode and step indices: counted from labels, split at gaps, or inferred from observations."""

import math

import numpy as np

from dynaae_np.types import Array


def count_steps(episode_index: Array) -> Array:
    """Return each row's rank (n,) among the rows with the same `episode_index` (n,)."""
    order = np.argsort(episode_index, kind="stable")
    sorted_index = episode_index[order]
    step_index = np.empty(len(order), np.int64)
    step_index[order] = np.arange(len(order)) - np.searchsorted(sorted_index, sorted_index)
    return step_index


def index_ordered_rows(is_last: Array, follows_gap: Array) -> tuple[Array, Array]:
    """Return the episode index (n,) and the step index (n,) of rows in time order.

    Args:
        is_last: (n,), true for the last row of an episode.
        follows_gap: (n,), true for a row whose previous step is missing. A gap counts as one step.
    """
    first_rows = np.flatnonzero(np.r_[True, is_last[:-1]])
    lengths = np.diff(first_rows, append=len(is_last))
    times = np.cumsum(1 + follows_gap)
    times -= np.repeat(times[first_rows] - follows_gap[first_rows], lengths)
    return np.repeat(np.arange(len(lengths)), lengths), times


def split_at_gaps(episode_index: Array, step_index: Array) -> Array:
    """Return an `episode_index` (n,) that also advances wherever `step_index` (n,) skips a step."""
    episode_changes = np.diff(episode_index)
    step_changes = np.diff(step_index)
    is_within = episode_changes == 0
    if (episode_changes < 0).any() or (is_within & (step_changes < 0)).any():
        order = np.lexsort((step_index, episode_index))
        split_index = np.empty_like(episode_index)
        split_index[order] = split_at_gaps(episode_index[order], step_index[order])
        return split_index
    is_gap = is_within & (step_changes != 1)
    return episode_index + np.r_[0, np.cumsum(is_gap)] if is_gap.any() else episode_index


def infer_episodes(
    observations: Array, next_observations: Array, is_last: Array | None = None
) -> tuple[Array, Array]:
    """Link each row to one that starts at its next observation, preferably the following row.

    Args:
        observations: (n, ...), in any order.
        next_observations: (n, ...).
        is_last: (n,), true for the rows that are known to end an episode.

    Returns:
        The episode index (n,) and the step index (n,).
    """
    dtype = np.result_type(observations, next_observations)
    keys = _hash_rows(np.ascontiguousarray(observations, dtype))
    next_keys = _hash_rows(np.ascontiguousarray(next_observations, dtype))
    is_last = np.zeros(len(keys), bool) if is_last is None else is_last

    # A run is a range of rows that are already in time order.
    first_rows = np.flatnonzero(np.r_[True, is_last[:-1] | (next_keys[:-1] != keys[1:])])
    run_lengths = np.diff(first_rows, append=len(keys))
    last_rows = first_rows + run_lengths - 1
    open_runs = np.flatnonzero(~is_last[last_rows])
    matches, continuing_runs = _match_keys(next_keys[last_rows[open_runs]], keys[first_rows])
    previous_runs = np.arange(len(first_rows))
    previous_runs[continuing_runs] = open_runs[matches]

    first_runs, first_steps = _trace_chains(previous_runs, run_lengths)
    _, run_episodes = np.unique(first_runs, return_inverse=True)
    step_index = np.arange(len(keys)) + np.repeat(first_steps - first_rows, run_lengths)
    return np.repeat(run_episodes, run_lengths), step_index


def _hash_rows(rows: Array) -> Array:
    """Return a 64-bit hash (n,) of the bytes of each row of a contiguous array."""
    word_size = math.gcd(rows[:1].nbytes, 4)  # in longer words, two sign bits would cancel
    words = rows.reshape(len(rows), -1).view(f"u{word_size}")
    multipliers = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    return np.einsum("ij,j->i", words, multipliers)


def _match_keys(keys: Array, other_keys: Array) -> tuple[Array, Array]:
    """Return the indices of pairs: each key's k-th occurrence in one array and in the other."""
    order = np.argsort(other_keys, kind="stable")
    sorted_keys = other_keys[order]
    positions = np.searchsorted(sorted_keys, keys) + count_steps(keys)
    matches = np.flatnonzero(positions < np.searchsorted(sorted_keys, keys, side="right"))
    return matches, order[positions[matches]]


def _trace_chains(previous: Array, lengths: Array) -> tuple[Array, Array]:
    """Rank linked lists by pointer jumping. A cycle is cut before its lowest node.

    Args:
        previous: (m,), each node's predecessor, or the node itself if it has none.
        lengths: (m,), each node's length.

    Returns:
        The first node (m,) of each node's list, and the total length (m,) before the node.
    """
    nodes = np.arange(len(previous))
    ancestors = previous
    lowest_ancestors = nodes
    offsets = np.where(previous == nodes, 0, lengths[previous])
    for _ in range(len(nodes).bit_length()):
        lowest_ancestors = np.minimum(lowest_ancestors, lowest_ancestors[ancestors])
        offsets = offsets + offsets[ancestors]
        ancestors = ancestors[ancestors]
    starts_cycle = (previous[ancestors] != ancestors) & (lowest_ancestors == nodes)
    if starts_cycle.any():
        return _trace_chains(np.where(starts_cycle, nodes, previous), lengths)
    return ancestors, offsets
