"""Iterative solvers: conjugate gradients and BFGS."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dynaae_np.types import EPSILON, Array

STEP_LENGTHS = np.geomspace(1, 0.01, 4)  # each costs a gradient, and a shorter step is unreliable


def solve_conjugate_gradient(
    apply_operator: Callable[[Array], Array],
    right_hand_side: Array,
    initial_solution: Array,
    iteration_count: int,
) -> Array:
    """Solve `A x = b` by a fixed number of conjugate gradient iterations.

    Args:
        apply_operator: The product `x -> A x`, for a symmetric positive definite A.
        right_hand_side: b, of any shape. Inner products run over all of its entries.
        initial_solution: The first estimate of x, with the shape of b.
        iteration_count: The number of iterations. `b.size` of them solve the system exactly.

    Returns:
        The last estimate.
    """
    solution = initial_solution
    residual = right_hand_side - apply_operator(solution)
    direction = residual
    squared_norm = np.vdot(residual, residual)
    for _ in range(iteration_count):
        product = apply_operator(direction)
        previous_squared_norm = squared_norm + EPSILON**2  # the residual may be exactly zero
        step_length = previous_squared_norm / (np.vdot(direction, product) + EPSILON**2)
        solution = solution + step_length * direction
        residual = residual - step_length * product
        squared_norm = np.vdot(residual, residual)
        direction = residual + squared_norm / previous_squared_norm * direction
    return solution


class MinimizationResult(NamedTuple):
    """The best point of `minimize_bfgs`, shape (p,), and its value."""

    point: Array
    value: float


def minimize_bfgs(
    compute_value_and_gradient: Callable[[Array], tuple[float, Array]],
    initial_point: Array,
    inverse_hessian: Array,
    *,
    tolerance: float,
    max_iterations: int,
    step_lengths: Array = STEP_LENGTHS,
) -> MinimizationResult:
    """Minimize a function by BFGS with a backtracking line search.

    Args:
        compute_value_and_gradient: Maps a point, shape (p,), to its value and gradient.
        initial_point: Shape (p,). Every later point has its dtype.
        inverse_hessian: The first estimate, shape (p, p).
        tolerance: A step is tried only if its predicted decrease, `-step @ gradient`, is greater.
        max_iterations: The maximum number of accepted steps.
        step_lengths: Descending multiples of the quasi-Newton step. The first that decreases the
            value is accepted.
    """
    point = initial_point
    value, gradient = compute_value_and_gradient(point)
    for _ in range(max_iterations):
        direction = -inverse_hessian @ gradient
        steps = np.outer(step_lengths, direction).astype(point.dtype)
        for step in steps[-steps @ gradient > tolerance]:
            new_value, new_gradient = compute_value_and_gradient(point + step)
            if new_value < value:
                break
        else:  # it has converged, or no trial step decreases the value
            break

        inverse_hessian = update_inverse_hessian(inverse_hessian, step, new_gradient - gradient)
        point = point + step
        value = new_value
        gradient = new_gradient
    return MinimizationResult(point, value)


def update_inverse_hessian(inverse_hessian: Array, step: Array, gradient_change: Array) -> Array:
    """Apply the self-scaling BFGS update, after which the secant condition `H y = s` holds.

    H is first scaled by `max(1, s.y / y.H.y)`, in case its steps are too short. The update

        H <- (I - s y^T / s.y) H (I - y s^T / s.y) + s s^T / s.y

    is then computed in O(p^2), as `H + u s^T + s u^T`.

    Args:
        inverse_hessian: H, shape (p, p).
        step: s, shape (p,).
        gradient_change: y, shape (p,).

    Returns:
        The new H, or the old one if the curvature s.y is not positive.
    """
    curvature = step @ gradient_change
    if not curvature > 0:
        return inverse_hessian
    scale = max(1, curvature / (gradient_change @ inverse_hessian @ gradient_change))
    inverse_hessian = inverse_hessian * scale

    secant_error = (step - inverse_hessian @ gradient_change) / curvature
    u = secant_error - step * (secant_error @ gradient_change) / curvature / 2
    inverse_hessian += np.column_stack([u, step]) @ np.column_stack([step, u]).T
    return inverse_hessian
