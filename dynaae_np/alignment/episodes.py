"""Recover episodes from transitions, whose rows may be shuffled or interleave environments."""

from collections import defaultdict, deque
from dataclasses import replace

import numpy as np

from dynaae_np.alignment.settings import MomentConditionSettings, SamplingSettings
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.types import Array, TransitionBatch


def order_by_episode(batch: TransitionBatch, settings: SamplingSettings) -> MidpointTransitions:
    """Put transitions in time order, and group them for resampling.

    A group is one episode, several short ones, or a part of one that is too long to resample.

    Args:
        batch: Transitions in any order.
        settings: The least and the greatest number of groups.

    Returns:
        The same transitions, with each episode's rows in sequence.
    """
    episodes = link_episodes(batch.observations, batch.next_observations)
    rows = np.concatenate(episodes)
    step_indices = np.concatenate([np.arange(len(episode)) for episode in episodes])

    max_part_length = max(len(rows) // settings.min_group_count, 1)
    part_starts = np.arange(len(rows)) - step_indices % max_part_length
    return replace(
        MidpointTransitions.from_batch(batch.select_rows(rows)),
        group_indices=part_starts * settings.max_group_count // len(rows),
        is_initial=step_indices == 0,
    )


def link_episodes(observations: Array, next_observations: Array) -> list[list[int]]:
    """Chain each row to the earliest unused row that starts at its next observation.

    Args:
        observations: Shape (n, p).
        next_observations: Shape (n, p).

    Returns:
        The row indices of each episode. Every row is in exactly one.
    """
    next_keys = [row.tobytes() for row in next_observations]
    rows_by_key: dict[bytes, deque[int]] = defaultdict(deque)
    for row, observation in enumerate(observations):
        rows_by_key[observation.tobytes()].append(row)

    # Episodes start where no row leads. Rows on a cycle of states remain until after those.
    reached_keys = set(next_keys)
    episodes = []
    for start_key in sorted(rows_by_key, key=lambda key: key in reached_keys):
        while rows_by_key[start_key]:
            episode = []
            key = start_key
            while rows_by_key.get(key):
                episode.append(rows_by_key[key].popleft())
                key = next_keys[episode[-1]]
            episodes.append(episode)
    return episodes


def select_initial_rows(
    transitions: MidpointTransitions, settings: MomentConditionSettings
) -> MidpointTransitions | None:
    """Return each episode's first row, or None if they are few or the rows form no episodes."""
    initial = transitions.select_rows(transitions.is_initial)
    max_count = settings.max_initial_fraction * len(transitions)
    return initial if settings.min_episode_count <= len(initial) <= max_count else None


def find_rows_with_context(is_initial: Array, previous_count: int, next_count: int) -> Array:
    """Return the indices of time-ordered rows that have this many neighbors in their episode."""
    episode_indices = np.cumsum(is_initial)
    rows = np.arange(previous_count, len(is_initial) - next_count)
    return rows[episode_indices[rows - previous_count] == episode_indices[rows + next_count]]
