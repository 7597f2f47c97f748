"""Exact nearest neighbors in Euclidean distance, by matrix products."""

from typing import NamedTuple

import numpy as np

from dynaae_np.types import Array

CHUNK_SIZE = 256  # queries in one product, whose distances then fit the cache


class Neighbors(NamedTuple):
    """For each query, the index of its neighbor and the squared distance, both of shape (n,)."""

    indices: Array
    squared_distances: Array


class Matches(NamedTuple):
    """Pairs of a source row and a target row. All three arrays have one entry for each pair."""

    source_indices: Array
    target_indices: Array
    squared_distances: Array


def find_nearest_neighbors(
    queries: Array, points: Array, discounts: Array | float = 0
) -> Neighbors:
    """Find, for each query q, the point p with the least `|q - p|^2 - discount(p)`.

    Since `|q - p|^2 = |q|^2 + [q, 1] . [-2 p, |p|^2]`, one matrix product ranks all points.

    Args:
        queries: Shape (n, d).
        points: Shape (m, d).
        discounts: A scalar or shape (m,). It affects the ranking, not the returned distances.

    Returns:
        The indices into `points`, and the squared distances.
    """
    augmented_queries = np.pad(queries, ((0, 0), (0, 1)), constant_values=1)
    augmented_points = np.vstack([-2 * points.T, np.sum(points**2, axis=1) - discounts])
    chunks = np.array_split(augmented_queries, 1 + len(queries) // CHUNK_SIZE)
    indices = np.concatenate([(chunk @ augmented_points).argmin(axis=1) for chunk in chunks])
    return Neighbors(indices, np.sum((queries - points[indices]) ** 2, axis=1))


def match_nearest_neighbors(source: Array, target: Array, hubness_discount: float = 0) -> Matches:
    """Pair every source row with its nearest target row, and every target row with its nearest.

    Args:
        source: Shape (n, d).
        target: Shape (m, d).
        hubness_discount: The fraction of each point's own nearest squared distance that is
            subtracted when ranking it. Without it, central points (hubs) take most of the pairs.

    Returns:
        n + m pairs, those of the source rows first. The squared distances are always those to the
        nearest neighbors without the discount.
    """
    target_indices, source_distances = find_nearest_neighbors(source, target)
    source_indices, target_distances = find_nearest_neighbors(target, source)
    if hubness_discount:
        target_discounts = hubness_discount * target_distances
        source_discounts = hubness_discount * source_distances
        target_indices, _ = find_nearest_neighbors(source, target, target_discounts)
        source_indices, _ = find_nearest_neighbors(target, source, source_discounts)
    return Matches(
        source_indices=np.concatenate([np.arange(len(source)), source_indices]),
        target_indices=np.concatenate([target_indices, np.arange(len(target))]),
        squared_distances=np.concatenate([source_distances, target_distances]),
    )
