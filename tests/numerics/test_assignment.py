"""The Hungarian method against SciPy, and graduated assignment on planted signed permutations."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.optimize import linear_sum_assignment

from dynaae_np.numerics.assignment import solve_linear_assignment
from dynaae_np.numerics.graduated_assignment import (
    ColumnStatistics,
    solve_signed_assignment,
)


def make_random_statistics(column_count, rng):
    pairs = rng.standard_normal((3, 2, column_count, column_count)) / 2
    return ColumnStatistics.from_matrices(*pairs, rng.standard_normal((2, column_count)) / 2)


def plant_assignment(source_count, target_count, rng):
    """Return both sides' statistics, and the indices and signs that relate them."""
    target = make_random_statistics(target_count, rng)
    indices = rng.permutation(target_count)[:source_count]
    signs = rng.choice(np.float32([-1, 1]), source_count)
    return target.select_columns(indices, signs), target, indices, signs


def find_solutions(source, target, rng, allowed=True):
    shape = (2, target.odd_singles.shape[1], source.odd_singles.shape[1])
    allowed = np.broadcast_to(allowed, shape)
    return solve_signed_assignment(source, target, allowed, rng)


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (7, 7), (6, 11), (25, 25)])
def test_hungarian_method_matches_scipy(shape, rng):
    for costs in rng.standard_normal((10, *shape)):
        assert_array_equal(solve_linear_assignment(costs), linear_sum_assignment(costs)[1])


def test_hungarian_method_is_optimal_with_tied_costs(rng):
    for costs in rng.integers(3, size=(30, 8, 9)):
        columns = solve_linear_assignment(costs)
        assert len(set(columns)) == 8
        assert costs[np.arange(8), columns].sum() == costs[linear_sum_assignment(costs)].sum()


@pytest.mark.parametrize(("source_count", "target_count"), [(1, 1), (4, 4), (17, 17), (8, 12)])
def test_graduated_assignment_recovers_planted_permutation(source_count, target_count, rng):
    source, target, indices, signs = plant_assignment(source_count, target_count, rng)
    noisy_source = ColumnStatistics(*(np.float32(rng.normal(each, 0.05)) for each in source))
    solutions = find_solutions(noisy_source, target, rng)
    assert_array_equal(solutions[0].indices, indices)
    assert_array_equal(solutions[0].signs, signs)
    costs = [solution.cost for solution in solutions]
    assert costs == sorted(costs)


@pytest.mark.parametrize("is_planted_allowed", [True, False])
def test_graduated_assignment_avoids_forbidden_entries(is_planted_allowed, rng):
    source, target, indices, signs = plant_assignment(6, 8, rng)
    columns = np.arange(6)
    allowed = rng.random((2, 8, 6)) < 0.6
    allowed[np.int_(signs < 0), indices, columns] = True
    allowed[:, indices[0], 0] &= is_planted_allowed
    solutions = find_solutions(source, target, rng, allowed)
    for solution in solutions:
        assert allowed[np.int_(solution.signs < 0), solution.indices, columns].all()
        assert len(set(solution.indices)) == 6
    assert (solutions[0].cost == 0) == is_planted_allowed


@pytest.mark.parametrize(
    ("indices", "signs"),
    [([3, 4, 5, 0, 1, 2], [1] * 6), ([0, 1, 2, 3, 4, 5], [-1] * 6)],
    ids=["exchanged limbs", "negated columns"],
)
def test_graduated_assignment_returns_both_members_of_a_symmetry(indices, signs, rng):
    original = make_random_statistics(6, rng)
    mirrored = original.select_columns(np.array(indices), np.float32(signs))
    symmetric = ColumnStatistics(*map(np.add, original, mirrored, strict=True))
    solutions = find_solutions(symmetric, symmetric, rng)
    exact = {(*each.indices, *each.signs) for each in solutions if each.cost < 1e-9}
    assert exact == {(*range(6), *[1] * 6), (*indices, *signs)}


def test_compositions_reach_more_members_of_a_symmetry_group_than_there_are_starts(
    rng, monkeypatch
):
    limb_count, start_count = 8, 4
    original = make_random_statistics(2 * limb_count, rng)
    columns = np.arange(2 * limb_count)
    signs = np.ones(len(columns), np.float32)
    rotated = [original.select_columns(np.roll(columns, 2 * i), signs) for i in range(limb_count)]
    symmetric = ColumnStatistics(*(sum(parts) / 2 for parts in zip(*rotated, strict=True)))
    allowed = np.ones((2, len(columns), len(columns)), bool)
    monkeypatch.setattr("dynaae_np.numerics.graduated_assignment.START_COUNT", start_count)
    solutions = solve_signed_assignment(symmetric, symmetric, allowed, rng)
    assert start_count < sum(each.cost < 1e-6 for each in solutions) <= limb_count
