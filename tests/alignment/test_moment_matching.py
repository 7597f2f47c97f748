"""Moment matching, on planted orthogonal matrices."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.stats import ortho_group

from dynaae_np.alignment.moment_matching import (
    Moments,
    compute_smooth_dynamics_moments,
    compute_switched_dynamics_moments,
    solve_orthogonal_alignment,
)
from dynaae_np.alignment.whitening import fit_exact_whitening
from dynaae_np.numerics.affine import AffineMap
from synthetic_systems import make_arm_transitions


def test_moment_matching_recovers_rotation(rng):
    source = Moments(rng.standard_normal((3, 6, 6)), rng.standard_normal((2, 6)))
    rotation = ortho_group.rvs(6, random_state=rng)
    target = Moments(rotation @ source.matrices @ rotation.T, source.vectors @ rotation.T)
    (actual,) = solve_orthogonal_alignment(source, target)
    assert_allclose(actual, rotation, atol=1e-3)


def test_moment_matching_returns_reflection_if_symmetric(rng):
    moments = Moments(rng.standard_normal((3, 6, 6)), rng.standard_normal((2, 6)))
    moments.matrices[:, :5, 5] = 0  # nothing determines the sign of the last axis
    moments.matrices[:, 5, :5] = 0
    moments.vectors[:, 5] = 0
    solution, reflected = solve_orthogonal_alignment(moments, moments)
    assert_allclose(solution.T @ reflected, np.diag([1, 1, 1, 1, 1, -1]), atol=1e-3)


def test_moments_are_equivariant_under_orthogonal_maps(rng):
    transitions = make_arm_transitions(0)
    transitions = transitions.apply_map(fit_exact_whitening(transitions))
    rotation = ortho_group.rvs(4, random_state=rng)
    rotated = transitions.apply_map(AffineMap.from_arrays(rotation))
    groups = transitions.group_by_action(4)
    for compute_moments in (
        lambda dataset: compute_smooth_dynamics_moments(dataset),
        lambda dataset: compute_switched_dynamics_moments(dataset, groups, use_higher_moments=True),
    ):
        original = compute_moments(transitions)
        actual = compute_moments(rotated)
        assert_allclose(actual.matrices, rotation.T @ original.matrices @ rotation, atol=1e-3)
        assert_allclose(actual.vectors, original.vectors @ rotation, atol=1e-3)
