"""Ridge regression and Student's t, against SciPy."""

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from numpy.testing import assert_allclose

from dynaae_np.numerics.regression import fit_ridge_regression
from dynaae_np.numerics.robust import fit_robust_regression, fit_student_t


@pytest.mark.parametrize("ridge", [0, 0.3])
def test_weighted_ridge_regression_matches_scipy(rng, ridge):
    inputs = rng.normal(2, 1, (100, 4))
    outputs = rng.normal(-1, 1, (100, 3))
    weights = rng.uniform(0.1, 5, 100)
    scales = np.sqrt(weights / weights.sum())[:, None]
    design = np.vstack([scales * np.c_[inputs, np.ones(100)], ridge**0.5 * np.eye(4, 5)])
    expected, *_ = scipy.linalg.lstsq(design, np.vstack([scales * outputs, np.zeros((4, 3))]))
    assert_allclose(fit_ridge_regression(inputs, outputs, ridge, weights).matrix, expected, 1e-5)


def test_student_t_scatter_matches_scipy_maximum_likelihood(rng, monkeypatch):
    monkeypatch.setattr("dynaae_np.numerics.robust.EM_ITERATIONS", 30)
    residuals = 3 * rng.standard_t(4, (2000, 1))
    _, _, scale = scipy.stats.t.fit(residuals, fdf=4, floc=0)
    fit = fit_student_t(residuals, 0.0)
    assert fit.scatter.item() == pytest.approx(scale**2, rel=1e-3)


def test_student_t_likelihood_matches_scipy_up_to_constant(rng):
    differences = []
    for scale in (0.1, 1, 30):
        residuals = scale * rng.standard_t(3, (500, 3)) @ rng.standard_normal((3, 3))
        fit = fit_student_t(residuals, 0.0)
        expected = -scipy.stats.multivariate_t(shape=fit.scatter, df=4).logpdf(residuals).mean()
        differences.append(fit.negative_log_likelihood - expected)
    assert np.ptp(differences) < 1e-4


def test_fit_student_t_estimates_inlier_scatter(rng):
    residuals = np.float32(rng.standard_normal((4000, 3)) * [1, 2, 3])
    residuals[:100] *= 50
    fit = fit_student_t(residuals, 0.0)
    assert_allclose(np.diag(fit.scatter) / [1, 4, 9], 0.85, atol=0.15)
    assert fit.inlier_mask[:100].mean() < 0.05
    assert fit.inlier_mask[100:].mean() > 0.99


def test_variance_floor_is_scatter_of_zero_residuals():
    fit = fit_student_t(np.zeros((10, 2)), 0.01)
    assert_allclose(fit.scatter, 0.01 * np.eye(2))


def test_robust_regression_ignores_outliers(rng):
    inputs = rng.standard_normal((1000, 3))
    weights = rng.standard_normal((3, 2))
    outputs = inputs @ weights + rng.normal(0, 0.01, (1000, 2))
    outputs[:50] += 20
    regression, _ = fit_robust_regression(inputs, outputs, 0.0)
    assert_allclose(regression.matrix, np.vstack([weights, [0, 0]]), atol=0.01)
    assert fit_ridge_regression(inputs, outputs).offset.min() > 0.5
