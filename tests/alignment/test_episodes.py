"""Ordering and grouping the episodes of rows in any order."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dynaae_np.alignment.episodes import (
    MAX_GROUP_COUNT,
    MIN_GROUP_COUNT,
    find_rows_with_context,
    order_by_episode,
)
from dynaae_np.logs import Transitions


def make_counter_episodes(episode_count, length):
    """Return episodes in sequence. An observation, like its action, is (episode, step)."""
    observations = np.indices((episode_count, length), float).reshape(2, -1).T
    return Transitions(observations, observations, observations + [0, 1])


@pytest.mark.parametrize("order", ["sequential", "interleaved", "shuffled"])
def test_episodes_are_recovered_from_any_row_order(order, rng):
    rows = {
        "sequential": np.arange(200),
        "interleaved": np.arange(200).reshape(20, 10).T.ravel(),
        "shuffled": rng.permutation(200),
    }[order]
    ordered = order_by_episode(make_counter_episodes(20, 10).take(rows))
    assert_array_equal(ordered.actions, ordered.observations)
    episodes, steps = ordered.observations.T
    assert_array_equal(steps, np.tile(np.arange(10), 20))
    assert_array_equal(episodes, episodes[::10].repeat(10))
    assert_array_equal(ordered.is_initial, steps == 0)
    assert_array_equal(np.diff(ordered.group_indices) > 0, np.diff(episodes) != 0)


@pytest.mark.parametrize(
    ("episode_count", "length", "expected_count"),
    [(1, 600, MIN_GROUP_COUNT), (600, 2, MAX_GROUP_COUNT)],
)
def test_long_episodes_are_split_and_short_ones_merged(episode_count, length, expected_count):
    ordered = order_by_episode(make_counter_episodes(episode_count, length))
    assert len(set(ordered.group_indices)) == expected_count
    assert ordered.is_initial.sum() == episode_count


def test_given_episodes_are_kept_although_no_observations_match(rng):
    arrays = rng.normal(size=(3, 12, 1))
    ordered = order_by_episode(Transitions(*arrays, episode_index=[7, -3] * 6))
    assert_array_equal(ordered.actions, np.vstack([arrays[1, 1::2], arrays[1, ::2]]))
    assert np.flatnonzero(ordered.is_initial).tolist() == [0, 6]


def test_row_after_a_dropped_row_has_no_context_and_is_not_initial():
    ordered = order_by_episode(make_counter_episodes(1, 6).take(np.array([0, 1, 3, 4])))
    assert ordered.is_initial.tolist() == [True, False, False, False]
    assert find_rows_with_context(ordered, 1, 0).tolist() == [1, 3]


def test_context_does_not_cross_an_episode_boundary(rng):
    log = Transitions(*rng.normal(size=(3, 11, 1)), episode_index=np.repeat([0, 1, 2], [5, 2, 4]))
    assert find_rows_with_context(order_by_episode(log), 2, 1).tolist() == [2, 3, 9]
