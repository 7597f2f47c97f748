"""The search from several starts, on maps of one number."""

import numpy as np
import pytest

from dynaae_np.alignment.maps.search import (
    MAX_ROUNDS,
    MIN_ROUNDS,
    Candidate,
    Pruning,
    run_multistart,
)
from dynaae_np.numerics.affine import AffineMap


def make_candidate(gain, cost=0):
    return Candidate(AffineMap.from_arrays(np.array([[gain]])), cost)


def get_gain(candidate):
    return candidate.affine_map.weights.item()


def is_distinct(candidate, other):
    return abs(get_gain(candidate) - get_gain(other)) > 0.5


def test_pruning_drops_duplicates_and_costly_candidates():
    candidates = [make_candidate(*pair) for pair in [(-1, 0.1), (1.1, 0.05), (1, 0), (5, 3)]]
    survivors = Pruning(is_distinct, 5, max_excess_cost=1).select_survivors(candidates)
    assert list(map(get_gain, survivors)) == [1, -1]


@pytest.mark.parametrize(("count", "expected_count"), [(12, 6), (5, 3), (2, 2)])
def test_pruning_halves_down_to_its_minimum(count, expected_count):
    candidates = [make_candidate(gain, cost=-gain) for gain in range(count)]
    survivors = Pruning(is_distinct, 3).select_survivors(candidates)
    assert list(map(get_gain, survivors)) == list(reversed(range(count)))[:expected_count]


@pytest.mark.parametrize(("tolerance", "round_count"), [(0, MAX_ROUNDS), (0.01, MIN_ROUNDS)])
def test_search_keeps_one_candidate_of_each_basin(tolerance, round_count):
    round_numbers = []

    def improve(candidates, round_number):
        round_numbers.append(round_number)
        gains = [(gain + 1 / gain) / 2 for gain in map(get_gain, candidates)]  # towards 1 or -1
        return [make_candidate(gain, cost=(gain**2 - 1) ** 2 - 0.1 * gain) for gain in gains]

    starts = [make_candidate(gain) for gain in (-2, -0.5, 0.3, 4)]
    survivors = run_multistart(starts, improve, Pruning(is_distinct, 3), tolerance)
    assert list(map(get_gain, survivors)) == pytest.approx([1, -1], abs=1e-3)
    assert round_numbers == list(range(1, round_count + 1))
