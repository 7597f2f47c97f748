"""Nearest neighbors, against SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from dynaae_np.numerics.neighbors import find_nearest_neighbors, match_nearest_neighbors


@pytest.mark.parametrize("query_count", [7, 1000])
def test_nearest_neighbors_match_kd_tree(rng, query_count):
    queries = rng.standard_normal((query_count, 5))
    points = rng.standard_normal((200, 5))
    distances, indices = KDTree(points).query(queries)
    actual = find_nearest_neighbors(queries, points)
    assert_array_equal(actual.indices, indices)
    assert_allclose(actual.squared_distances, distances**2)


@pytest.mark.parametrize("discount", [0, 0.5])
def test_matches_agree_with_distance_matrix(rng, discount):
    source = rng.standard_normal((500, 5))
    target = rng.standard_normal((200, 5))
    distances = cdist(source, target, "sqeuclidean")
    source_minima = distances.min(axis=1)
    target_minima = distances.min(axis=0)
    ranking = distances - discount * (source_minima[:, None] + target_minima)

    matches = match_nearest_neighbors(source, target, discount)
    assert_array_equal(matches.source_indices, np.r_[:500, ranking.argmin(axis=0)])
    assert_array_equal(matches.target_indices, np.r_[ranking.argmin(axis=1), :200])
    assert_allclose(matches.squared_distances, np.r_[source_minima, target_minima])
