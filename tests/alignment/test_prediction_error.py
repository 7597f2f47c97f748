"""The dynamics model, the prediction-error objective and the linear search, on a two-joint arm."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dynaae_np.alignment.dynamics import fit_dynamics_model
from dynaae_np.alignment.maps.linear_search import (
    find_local_minima,
    generate_initial_maps,
)
from dynaae_np.alignment.maps.search import Candidate
from dynaae_np.alignment.prediction_error import (
    GaussianDivergence,
    PredictionErrorObjective,
    minimize_prediction_error,
)
from dynaae_np.alignment.settings import TrainingSettings
from dynaae_np.alignment.source_model import fit_source_model
from dynaae_np.alignment.whitening import estimate_signal_subspace
from dynaae_np.numerics.affine import AffineMap
from synthetic_systems import (
    compute_central_differences,
    make_arm_transitions,
    observe_linear_mixture,
)

SETTINGS = TrainingSettings()
SOURCE = make_arm_transitions(0)
TARGET = make_arm_transitions(1)
UNCHANGED_ACTIONS = AffineMap.make_identity(TARGET.actions.shape[1])


@pytest.fixture(scope="module")
def dynamics():
    """A model of transitions of which one in 20 is an episode reset."""
    deltas = SOURCE.deltas.copy()
    deltas[::20] = (SOURCE.midpoints[::-1] - SOURCE.midpoints)[::20]
    return fit_dynamics_model(replace(SOURCE, deltas=deltas), SETTINGS, np.random.default_rng(0))


def test_dynamics_model_is_robust_to_reset_outliers(dynamics):
    assert np.mean(dynamics.compute_residuals(TARGET) ** 2) < 1e-3 * np.mean(TARGET.deltas**2)


def test_dynamics_model_is_less_certain_outside_its_data(dynamics):
    _, variances = dynamics.predict_delta(TARGET.midpoints, TARGET.actions)
    _, distant_variances = dynamics.predict_delta(TARGET.midpoints + 5, TARGET.actions)
    assert np.median(distant_variances) > 3 * np.median(variances)


def test_gaussian_divergence_matches_closed_form(rng):
    affine_map = AffineMap.from_arrays(np.eye(4) + rng.normal(0, 0.2, (4, 4)), 0.3)
    mapped = np.hstack([affine_map(TARGET.midpoints), TARGET.actions])
    reference = np.hstack([SOURCE.midpoints, SOURCE.actions])
    precision = np.linalg.inv(np.cov(reference.T, bias=True))
    ratio = precision @ np.cov(mapped.T, bias=True)
    shift = mapped.mean(axis=0) - reference.mean(axis=0)
    expected = (np.trace(ratio) - np.log(np.linalg.det(ratio)) - 6 + shift @ precision @ shift) / 2
    assert GaussianDivergence(SOURCE, TARGET, 0)(affine_map.matrix) == pytest.approx(expected, 1e-4)


def test_objective_gradient_matches_finite_differences(dynamics, rng):
    initial_map = AffineMap.from_arrays(np.eye(4) + rng.normal(0, 0.1, (4, 4)))
    objective = PredictionErrorObjective(dynamics, SOURCE, TARGET, initial_map)
    point = initial_map.matrix.ravel()
    expected = compute_central_differences(
        lambda parameters: objective.compute_value_and_gradient(parameters)[0], point
    )
    value, gradient = objective.compute_value_and_gradient(point)
    assert value == pytest.approx(objective.compute_row_costs().mean(), abs=0.01)
    assert_allclose(gradient, expected, atol=0.05 * np.abs(expected).max())


def test_bfgs_converges_to_identity_from_perturbed_map(dynamics, rng):
    weights = np.eye(4) + rng.normal(0, 0.15, (4, 4))
    affine_map = AffineMap.from_arrays(weights, rng.normal(0, 0.1, 4))
    for _ in range(2):
        objective = PredictionErrorObjective(dynamics, SOURCE, TARGET, affine_map)
        affine_map, _ = minimize_prediction_error(objective, rng)
    assert_allclose(affine_map.matrix, np.eye(5, 4), atol=0.03)


def test_linear_search_inverts_sensor_mixture_with_default_settings(rng):
    source = fit_source_model([SOURCE], np.arange(SOURCE.dimension), SETTINGS, rng)
    mixed = make_arm_transitions(1, observe_linear_mixture)
    target = mixed.apply_map(estimate_signal_subspace(mixed))
    initial_maps = generate_initial_maps(source.train_datasets[0], target, rng)
    candidates = [Candidate(initial_map, 0, UNCHANGED_ACTIONS) for initial_map in initial_maps]
    best, *_ = find_local_minima(source, target, candidates, rng)
    estimates = source.state_decoder(best.affine_map(target.midpoints))
    assert np.sqrt(np.mean((estimates - TARGET.midpoints) ** 2)) < 0.02
