"""Match two sets of columns up to order and sign, from their pairwise statistics.

This is a quadratic assignment problem. Graduated assignment (Gold and Rangarajan, 1996) relaxes the
permutation to a doubly stochastic matrix, and sharpens it as an inverse temperature rises. Here
each pair of columns has two entries, one for each sign.
"""

from itertools import permutations
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from dynaae_np.numerics.assignment import solve_linear_assignment
from dynaae_np.types import Array, Generator

ITERATIONS = 40  # faster cooling freezes similar limbs in the wrong order
DAMPING = 0.5  # undamped updates oscillate between two assignments
START_COUNT = 16  # enough to reach several members of a robot's symmetry group
INITIAL_INVERSE_TEMPERATURE = 0.2  # the soft assignment is still nearly uniform
FINAL_INVERSE_TEMPERATURE = 3  # and here it is nearly a permutation
MAX_BIAS_STD = 1  # a random bias of each start, in log weight, breaks ties differently
SINKHORN_ITERATIONS = 5  # the weights change little between iterations
COMPOSED_COUNT = 8  # the best solutions, whose compositions reach the rest of their group
SIGNS = np.array([1, -1], np.float32)  # the order of the first axis of `allowed`
MIN_LOG_WEIGHT = -30  # the exponential of less would be slow denormal numbers in float32 products


class ColumnStatistics(NamedTuple):
    """Statistics of n columns, grouped by how they change when a column is negated.

    Attributes:
        odd_pairs: (count, n, n), which change sign with either column, as a correlation does.
        even_pairs: (count, n, n), which change with neither.
        mixed_pairs: (count, n, n), which change sign with the second column only.
        odd_singles: (count, n), which change sign with their column.
        even_singles: (count, n), which do not.
    """

    odd_pairs: Array
    even_pairs: Array
    mixed_pairs: Array
    odd_singles: Array
    even_singles: Array

    @classmethod
    def from_matrices(
        cls, odd: Array, even: Array, mixed: Array, even_singles: Array
    ) -> ColumnStatistics:
        """Move the diagonals of pairwise statistics (count, n, n) to the single-column ones."""
        off_diagonal = 1 - np.eye(odd.shape[1])
        diagonals = [np.diagonal(pairs, axis1=1, axis2=2) for pairs in (odd, even)]
        statistics = [
            odd * off_diagonal,
            even * off_diagonal,
            mixed * off_diagonal,
            np.diagonal(mixed, axis1=1, axis2=2),
            np.vstack([even_singles, *diagonals]),
        ]
        return cls(*(statistic.astype(np.float32) for statistic in statistics))

    def select_columns(self, indices: Array, signs: Array) -> ColumnStatistics:
        """Return the statistics of the columns `signs * columns[indices]`."""
        pairs = (slice(None), indices[:, None], indices)
        return ColumnStatistics(
            self.odd_pairs[pairs] * np.outer(signs, signs),
            self.even_pairs[pairs],
            self.mixed_pairs[pairs] * signs,
            self.odd_singles[:, indices] * signs,
            self.even_singles[:, indices],
        )


class SignedAssignment(NamedTuple):
    """Source column j is `signs[j]` times target column `indices[j]`, at the given cost."""

    indices: Array
    signs: Array
    cost: float


def compute_assignment_cost(
    source: ColumnStatistics, target: ColumnStatistics, indices: Array, signs: Array
) -> float:
    """Sum the squared differences between the source's statistics and the assigned target's."""
    pairs = zip(source, target.select_columns(indices, signs), strict=True)
    return sum(float(np.sum((actual - expected) ** 2)) for expected, actual in pairs)


def solve_signed_assignment(
    source: ColumnStatistics,
    target: ColumnStatistics,
    allowed: Array,
    rng: Generator,
) -> list[SignedAssignment]:
    """Find local minima of `compute_assignment_cost`.

    Args:
        source: The statistics of n columns.
        target: The statistics of m >= n columns.
        allowed: Whether each (sign, target column, source column) may be used, shape (2, m, n).
        rng: The source of each start's bias.

    Returns:
        The distinct solutions of all starts, the compositions of the best ones, and the best one
        with each single sign reversed, by increasing cost.
    """
    solutions = {}

    def add_solution(indices: Array, signs: Array) -> None:
        if allowed[(signs < 0).astype(int), indices, np.arange(len(indices))].all():
            cost = compute_assignment_cost(source, target, indices, signs)
            solutions[*indices, *signs] = SignedAssignment(indices, signs, cost)

    def add_with_improved_signs(indices: Array, signs: Array) -> None:
        is_free = allowed[:, indices, np.arange(len(indices))].all(axis=0)
        assigned = target.select_columns(indices, np.ones_like(signs))
        # Odd pairs cannot tell a solution from its negative, so annealing may have settled on that.
        for initial_signs in (signs, np.where(is_free, -signs, signs)):
            add_solution(indices, _improve_signs(source, assigned, initial_signs, is_free))

    for weights in _anneal_soft_assignments(source, target, allowed, rng):
        forbidden_cost = -MIN_LOG_WEIGHT * weights.size  # above any total of allowed entries
        costs = np.where(allowed.any(axis=0), -np.log(weights.sum(axis=0)), forbidden_cost)
        indices = solve_linear_assignment(costs.T)
        sign_indices = (weights * allowed)[:, indices, np.arange(len(indices))].argmax(axis=0)
        add_with_improved_signs(indices, SIGNS[sign_indices])

    # Solutions that tie differ by a symmetry, and a product of symmetries is another one.
    leading = sorted(solutions.values(), key=attrgetter("cost"))[:COMPOSED_COUNT]
    for first, second in permutations(leading, 2):
        if set(first.indices) == set(second.indices):
            add_with_improved_signs(*_apply_symmetry(leading[0], first, second))

    best = min(solutions.values(), key=attrgetter("cost"))
    for flips in 1 - 2 * np.eye(len(best.signs), dtype=np.float32):
        add_solution(best.indices, best.signs * flips)
    return sorted(solutions.values(), key=attrgetter("cost"))


def _apply_symmetry(
    solution: SignedAssignment, first: SignedAssignment, second: SignedAssignment
) -> tuple[Array, Array]:
    """Return the indices and signs of `solution`, permuted as `second` must be to give `first`."""
    order = np.argmax(first.indices[:, None] == second.indices, axis=1)
    return solution.indices[order], solution.signs[order] * second.signs[order] * first.signs


def _anneal_soft_assignments(
    source: ColumnStatistics,
    target: ColumnStatistics,
    allowed: Array,
    rng: Generator,
) -> Array:
    """Return each start's final weights, shape (start_count, 2, m, n)."""
    _, target_count, source_count = allowed.shape
    shape = (START_COUNT, 2, target_count, target_count)
    # Target columns in excess go to dummy source columns, which cost nothing.
    padding = ((0, 0), (0, 0), (0, target_count - source_count))
    is_allowed = np.pad(allowed, padding, constant_values=True)
    bias_stds = np.linspace(0, MAX_BIAS_STD, START_COUNT, dtype=np.float32)
    biases = bias_stds[:, None, None, None] * rng.standard_normal(shape, np.float32)
    weights = _normalize_log_weights(rng.standard_normal(shape, np.float32), is_allowed)

    inverse_temperatures = np.geomspace(
        INITIAL_INVERSE_TEMPERATURE,
        FINAL_INVERSE_TEMPERATURE,
        ITERATIONS,
        dtype=np.float32,
    )
    for iteration, inverse_temperature in enumerate(inverse_temperatures):
        benefits = _compute_benefits(source, target, weights[..., :source_count])
        log_weights = inverse_temperature * np.pad(benefits, ((0, 0), *padding))
        log_weights += (1 - iteration / ITERATIONS) * biases
        new_weights = _normalize_log_weights(log_weights, is_allowed)
        weights = DAMPING * weights + (1 - DAMPING) * new_weights
    return weights[..., :source_count]


def _compute_benefits(source: ColumnStatistics, target: ColumnStatistics, weights: Array) -> Array:
    """Compute the gradient of -cost / 2 with respect to `weights`, shape (start_count, 2, m, n)."""
    signed = weights[:, 0] - weights[:, 1]
    unsigned = weights[:, 0] + weights[:, 1]

    def sum_products(target_pairs: Array, matrices: Array, source_pairs: Array) -> Array:
        """Compute the sum over k of `target_pairs[k] @ matrix @ source_pairs[k].T` for each."""
        left = target_pairs.swapaxes(0, 1).reshape(-1, matrices.shape[1])
        right = source_pairs.mT.reshape(-1, matrices.shape[2])
        return (left @ matrices).reshape(*matrices.shape[:2], -1) @ right

    odd = target.odd_singles.T @ source.odd_singles
    odd = odd + sum_products(target.odd_pairs, signed, source.odd_pairs)
    odd += sum_products(target.odd_pairs.mT, signed, source.odd_pairs.mT)
    odd += sum_products(target.mixed_pairs.mT, unsigned, source.mixed_pairs.mT)

    even = target.even_singles.T @ source.even_singles
    even = even + sum_products(target.even_pairs, unsigned, source.even_pairs)
    even += sum_products(target.even_pairs.mT, unsigned, source.even_pairs.mT)
    even += sum_products(target.mixed_pairs, signed, source.mixed_pairs)

    # The target's own squared statistics count only for the columns that are in use.
    all_pairs = np.concatenate([target.odd_pairs, target.even_pairs, target.mixed_pairs])
    squared_pairs = np.sum(all_pairs**2, axis=0)
    squared_singles = np.sum(np.vstack([target.odd_singles, target.even_singles]) ** 2, axis=0)
    usage = unsigned.sum(axis=2)
    even -= (usage @ (squared_pairs + squared_pairs.T) + squared_singles)[:, :, None] / 2
    return np.stack([even + odd, even - odd], axis=1)


def _normalize_log_weights(log_weights: Array, is_allowed: Array) -> Array:
    """Exponentiate (start_count, 2, m, m), and balance rows and columns by Sinkhorn's iteration."""
    log_weights = np.where(is_allowed, log_weights, -np.inf)
    log_weights -= log_weights.max(axis=(1, 3), keepdims=True)
    log_weights -= log_weights.max(axis=(1, 2), keepdims=True)
    weights = np.exp(np.maximum(log_weights, MIN_LOG_WEIGHT))
    for _ in range(SINKHORN_ITERATIONS):
        weights /= weights.sum(axis=(1, 2), keepdims=True)
        weights /= weights.sum(axis=(1, 3), keepdims=True)
    return weights


def _improve_signs(
    source: ColumnStatistics, assigned: ColumnStatistics, signs: Array, is_free: Array
) -> Array:
    """Reverse one free sign at a time, while that lowers the cost of already ordered columns."""
    couplings = np.sum(assigned.odd_pairs * source.odd_pairs, axis=0, dtype=np.float64)
    couplings = couplings + couplings.T
    preferences = np.sum(assigned.mixed_pairs * source.mixed_pairs, axis=(0, 1))
    preferences += np.sum(assigned.odd_singles * source.odd_singles, axis=0)
    signs = signs.copy()
    while True:
        agreements = np.where(is_free, signs * (couplings @ signs + preferences), 0)
        if not agreements.min() < 0:
            return signs
        signs[agreements.argmin()] *= -1
