"""A log's episodes as the alignment uses them: in time order, and grouped for resampling."""

from dataclasses import replace

import numpy as np

from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.logs import Transitions
from dynaae_np.logs.episodes import count_steps
from dynaae_np.numerics.filters import count_previous_rows
from dynaae_np.types import Array, TransitionBatch

MIN_GROUP_COUNT = 12  # fewer episodes give no usable variance, so long ones are split
MAX_GROUP_COUNT = 100  # more give little better, so short episodes are merged
MIN_EPISODE_COUNT = 10  # fewer first observations give no usable variance
MAX_INITIAL_FRACTION = 0.5  # if more rows start an episode, the rows are not episodes
MIN_WINDOW_FRACTION = 0.3  # of the rows; a window that fewer rows have would bias every statistic


def order_by_episode(log: Transitions) -> MidpointTransitions:
    """Put transitions in time order, and group them for resampling.

    A group is one episode, several short ones, or a part of one that is too long to resample.

    Args:
        log: Features and encoded actions, with rows in any order.

    Returns:
        The same transitions, with each episode's rows in sequence.
    """
    log = log.take(log.get_time_order())
    max_part_length = max(len(log) // MIN_GROUP_COUNT, 1)
    part_starts = np.arange(len(log)) - count_steps(log.episode_index) % max_part_length
    batch = TransitionBatch(log.observations, log.actions, log.next_observations)
    return replace(
        MidpointTransitions.from_batch(batch),
        group_indices=part_starts * MAX_GROUP_COUNT // len(log),
        episode_index=np.unique(log.episode_index, return_inverse=True)[1],
        is_initial=log.is_initial,
    )


def select_initial_rows(transitions: MidpointTransitions) -> MidpointTransitions | None:
    """Return each episode's first row, or None if they are few or the rows form no episodes."""
    initial = transitions.select_rows(transitions.is_initial)
    max_count = MAX_INITIAL_FRACTION * len(transitions)
    return initial if MIN_EPISODE_COUNT <= len(initial) <= max_count else None


def find_rows_with_context(log: MidpointTransitions, previous: int, following: int = 0) -> Array:
    """Return the indices of time-ordered rows that have this many neighbors in their episode."""
    return np.flatnonzero(count_previous_rows(log.is_first) >= previous + following) - following


def limit_history(log: MidpointTransitions, max_count: int) -> int:
    """Return how many previous rows, up to `max_count`, enough of the time-ordered rows have."""
    counts = count_previous_rows(log.is_first)
    return min(max_count, int(np.quantile(counts, 1 - MIN_WINDOW_FRACTION)))
