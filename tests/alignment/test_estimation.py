"""The derivatives of the estimator's two kinds of evidence, and their combination."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dynaae_np.alignment.estimation.corrections import CorrectionSpace
from dynaae_np.alignment.estimation.dynamics_term import DynamicsTerm
from dynaae_np.alignment.estimation.evidence import Evidence, combine_evidence
from dynaae_np.alignment.estimation.moment_conditions import compare_all_rows
from dynaae_np.alignment.maps.fitting import compute_difference_matrix
from dynaae_np.alignment.problem import CandidateMap
from dynaae_np.alignment.settings import TrainingSettings
from dynaae_np.alignment.source_model import fit_source_model
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.types import TransitionBatch
from synthetic_systems import compute_central_differences, make_arm_transitions

SETTINGS = TrainingSettings(steps_per_sqrt_row=4)
TARGET = make_arm_transitions(1).select_rows(slice(600))


@pytest.fixture(scope="module")
def source_model():
    return fit_source_model(
        [make_arm_transitions(0)], np.arange(4), SETTINGS, np.random.default_rng(0)
    )


@pytest.fixture(params=[CorrectionSpace.for_columns, CorrectionSpace.for_states])
def space(request, source_model):
    return request.param(source_model)


def test_dynamics_gradient_matches_finite_differences(source_model, space, rng):
    target = TARGET.apply_map(space.from_features)
    term = DynamicsTerm(source_model.dynamics, target, space, rng)
    point = rng.normal(0, 0.1, space.parameter_count)
    expected = compute_central_differences(
        lambda parameters: term.compute_value_and_gradient(parameters)[0], point
    )
    _, gradient = term.compute_value_and_gradient(point)
    assert_allclose(gradient, expected, atol=0.05 * np.abs(expected).max())


def test_moment_jacobian_matches_finite_differences(space):
    """The Jacobian averages both samples' moments, so it is exact where they are equal."""
    target = TARGET.apply_map(space.from_features)

    def compute_conditions(parameters):
        corrected = space.apply_matrix(target, space.make_matrix(parameters))
        return compare_all_rows(corrected, target, space)

    point = np.zeros(space.parameter_count)
    expected = compute_central_differences(
        lambda parameters: compute_conditions(parameters).residuals, point, step_size=0.01
    )
    assert_allclose(compute_conditions(point).jacobian, expected.T, atol=1e-3)


def test_combined_evidence_is_the_inverse_variance_weighted_mean(rng):
    estimates = rng.standard_normal((2, 3))
    variances = rng.uniform(0.1, 1, (2, 3))
    parts = [
        Evidence.from_conditions(-estimate, np.eye(3), np.diag(variance))
        for estimate, variance in zip(estimates, variances, strict=True)
    ]
    expected = np.average(estimates, axis=0, weights=1 / variances)
    assert_allclose(combine_evidence(parts, prior_variance=np.inf).solve(), expected)


def test_difference_matrix_is_exact_under_one_hot_actions(rng):
    observations = rng.standard_normal((500, 2), np.float32)
    actions = np.eye(3, dtype=np.float32)[rng.integers(3, size=500)]
    rows = MidpointTransitions.from_batch(TransitionBatch(observations, actions, observations))
    first = CandidateMap([AffineMap.make_identity(2)], AffineMap.make_identity(3))
    second = first._replace(network=[AffineMap.from_arrays(np.diag([1.1, 0.8]), 0.3)])
    expected = np.zeros((6, 6))
    expected[[0, 1, 5, 5], [0, 1, 0, 1]] = 0.1, -0.2, 0.3, 0.3
    assert_allclose(compute_difference_matrix(first, second, rows), expected, atol=1e-4)
