"""Conjugate gradients and BFGS, against SciPy."""

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.sparse.linalg
from numpy.testing import assert_allclose

from dynaae_np.numerics.solvers import (
    minimize_bfgs,
    solve_conjugate_gradient,
    update_inverse_hessian,
)

MATRIX = scipy.linalg.toeplitz([4.0, 2, 1, 0.5, 0, 0])
VECTOR = np.arange(1.0, 7)


def evaluate_rosenbrock(point):
    return scipy.optimize.rosen(point), scipy.optimize.rosen_der(point)


def run_bfgs(function, point, inverse_hessian, max_iterations=500):
    return minimize_bfgs(
        function,
        point,
        inverse_hessian,
        step_lengths=np.geomspace(1, 1e-6, 20),
        tolerance=1e-14,
        max_iterations=max_iterations,
    )


@pytest.mark.parametrize("iteration_count", [1, 3, 6])
def test_conjugate_gradient_iterates_match_scipy(iteration_count):
    expected, _ = scipy.sparse.linalg.cg(
        MATRIX, VECTOR, np.ones(6), maxiter=iteration_count, rtol=0
    )
    result = solve_conjugate_gradient(MATRIX.dot, VECTOR, np.ones(6), iteration_count)
    assert_allclose(result, expected, atol=1e-9)


def test_conjugate_gradient_stays_at_exact_solution():
    result = solve_conjugate_gradient(MATRIX.dot, MATRIX @ VECTOR, VECTOR, 5)
    assert_allclose(result, VECTOR)


def test_bfgs_finds_scipy_minimum_of_rosenbrock():
    point = np.array([0.5, 1.5, 0.8])
    expected = scipy.optimize.minimize(evaluate_rosenbrock, point, jac=True, method="BFGS")
    result = run_bfgs(evaluate_rosenbrock, point, 1e-3 * np.eye(3))
    assert_allclose(result.point, expected.x, atol=1e-4)


def test_bfgs_returns_its_best_point_at_the_iteration_limit():
    result = run_bfgs(evaluate_rosenbrock, np.zeros(3), 1e-3 * np.eye(3), max_iterations=2)
    assert 0 < result.value < scipy.optimize.rosen(np.zeros(3))
    assert result.value == scipy.optimize.rosen(result.point)


def test_bfgs_stays_at_the_start_on_wrong_gradient():
    result = run_bfgs(lambda point: (point @ point, -point), VECTOR, np.eye(6))
    assert_allclose(result.point, VECTOR)


def test_bfgs_stays_in_range_of_singular_inverse_hessian():
    def evaluate_quadratic(point):
        return point @ MATRIX @ point / 2 - VECTOR @ point, MATRIX @ point - VECTOR

    result = run_bfgs(evaluate_quadratic, np.zeros(6), np.diag([1.0, 1, 1, 0, 0, 0]))
    expected = scipy.linalg.solve(MATRIX[:3, :3], VECTOR[:3])
    assert_allclose(result.point, [*expected, 0, 0, 0], atol=1e-6)


def test_inverse_hessian_update_matches_scipy(rng):
    step = rng.standard_normal(6)
    oracle = scipy.optimize.BFGS(init_scale=2.0)
    oracle.initialize(6, "inv_hess")
    oracle.update(step, MATRIX @ step)
    actual = update_inverse_hessian(2 * np.eye(6), step, MATRIX @ step)
    assert_allclose(actual, oracle.get_matrix(), atol=1e-12)


def test_update_skips_negative_curvature():
    assert_allclose(update_inverse_hessian(MATRIX, VECTOR, -VECTOR), MATRIX)
