"""The reflections and rotations that let a linear map leave a wrong local minimum."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dynaae_np.alignment.maps.column_statistics import compute_correlation_costs
from dynaae_np.alignment.maps.reflection_search import try_reflected_sensors
from dynaae_np.alignment.maps.reflections import (
    list_modes,
    list_orthogonal_corrections,
    make_reflection,
)
from dynaae_np.alignment.maps.search import Candidate
from dynaae_np.alignment.settings import TrainingSettings
from dynaae_np.alignment.source_model import fit_source_model
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.types import TransitionBatch

SETTINGS = TrainingSettings()
PLANE = [4, 5]


def make_transitions(seed, row_count=4000):
    """Two oscillators, of which the second is driven weakly, and a weakly driven plane."""
    rng = np.random.default_rng(seed)
    states = rng.standard_normal((row_count, 6), np.float32)
    actions = rng.standard_normal((row_count, 2), np.float32)
    deltas = 0.05 * rng.standard_normal(states.shape, np.float32)
    deltas[:, [0, 2]] += 0.2 * states[:, [1, 3]]
    deltas[:, [1, 3]] += actions * np.float32([0.3, 0.03]) - 0.1 * states[:, [0, 2]]
    deltas[:, PLANE] += 0.02 * actions
    return MidpointTransitions.from_batch(TransitionBatch(states, actions, states + deltas))


def make_plane_map(angle, handedness):
    weights = np.eye(6)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    weights[np.ix_(PLANE, PLANE)] = rotation * [1, handedness]
    return AffineMap.from_arrays(weights)


SOURCE = make_transitions(0)
TARGET = make_transitions(1)


def test_modes_pair_each_position_with_its_velocity():
    assert sorted(list_modes(SOURCE))[:2] == [[0, 1], [2, 3]]


def test_reflection_preserves_the_covariance_and_is_its_own_inverse(rng):
    rows = TARGET.apply_map(AffineMap.from_arrays(rng.standard_normal((6, 6)) + 3 * np.eye(6), 1))
    reflection = make_reflection(rows, [2, 3])
    reflected = reflection(rows.midpoints)
    assert np.abs(reflected - rows.midpoints)[:, [2, 3]].mean() > 1
    assert_allclose(np.cov(reflected.T), np.cov(rows.midpoints.T), atol=1e-2)
    assert_allclose(reflection(reflected), rows.midpoints, atol=1e-3)


@pytest.mark.parametrize("handedness", [1, -1])
def test_orthogonal_correction_brings_a_rotated_plane_into_its_basin(handedness):
    wrong_map = make_plane_map(2, handedness)
    best, opposite = list_orthogonal_corrections(SOURCE, TARGET.apply_map(wrong_map), PLANE, 1e-3)
    assert np.diag(wrong_map.compose_with(best).weights).min() > 0.9
    assert np.linalg.det(wrong_map.compose_with(opposite).weights) < 0


@pytest.mark.slow
def test_search_leaves_a_reflected_mode_and_a_reflected_plane(rng):
    source = fit_source_model([SOURCE], np.arange(SOURCE.dimension), SETTINGS, rng)
    mode_reflection = AffineMap.from_arrays(np.diag([1, 1, -1, -1, 1, 1]))
    wrong_map = make_plane_map(2, -1).compose_with(mode_reflection)
    encoder = source.state_encoder
    start = Candidate(wrong_map.compose_with(encoder), 0, AffineMap.make_identity(2))
    best, *_ = try_reflected_sensors(source, TARGET, [start], rng)
    feature_map = best.affine_map.compose_with(source.state_decoder)
    assert_allclose(feature_map.weights, np.eye(6), atol=0.2)


def test_correlation_costs_ignore_gains_and_prefer_the_true_sign():
    def compute_mean_cost(gains):
        rows = TARGET.apply_map(AffineMap.from_arrays(np.diag(gains), 1))
        return compute_correlation_costs(SOURCE, [rows])[0].mean()

    true_cost = compute_mean_cost(np.ones(6))
    assert compute_mean_cost([2, 0.5, 1, 3, 1, 1]) == pytest.approx(true_cost, abs=1e-4)
    assert compute_mean_cost([1, 1, 1, 1, -1, 1]) > true_cost + 0.1
