"""The dynamics model's heteroscedastic MLP, and its loss.

At these sizes, tracing an operation costs autograd more than its arithmetic. So each elementwise
formula is one primitive with its own derivative.
"""

from collections.abc import Callable
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.extend import defvjp, defvjp_argnums, primitive

from dynaae_np.poster import apply_dense_layer
from dynaae_np.types import Array, MLPParameters


def apply_dynamics_network(
    network: MLPParameters, inputs: Array, min_variance: float
) -> tuple[Array, Array]:
    """Map inputs (n, d + k) to means (n, d) and log variances within +-log(min_variance)."""
    activations = inputs
    for weights, bias in network[:-1]:
        activations = apply_smooth_relu(apply_dense_layer(activations, weights, bias, False))
    outputs = apply_dense_layer(activations, *network[-1], False)
    mean, unbounded = anp.split(outputs, 2, axis=1)
    return mean, apply_soft_clip(unbounded, -float(np.log(min_variance)))


@primitive
def apply_smooth_relu(inputs: Array) -> Array:
    """Compute `x + x^2 / sqrt(1 + x^2)` elementwise, a smooth version of `2 relu(x)`.

    BFGS follows the model's gradient with respect to its inputs, which must be continuous.
    """
    outputs = np.square(inputs)
    denominator = outputs + 1
    outputs /= np.sqrt(denominator, out=denominator)
    outputs += inputs
    return outputs


def _make_smooth_relu_vjp(outputs: Array, inputs: Array) -> Callable[[Array], Array]:
    """The derivative is `1 + s (2 - s^2)`, with `s = x / sqrt(1 + x^2)`."""

    def compute_vjp(upstream: Array) -> Array:
        soft_sign = np.square(inputs)
        soft_sign += 1
        np.divide(inputs, np.sqrt(soft_sign, out=soft_sign), out=soft_sign)
        gradient = np.square(soft_sign)
        np.subtract(2, gradient, out=gradient)
        gradient *= soft_sign
        gradient += 1
        gradient *= upstream
        return gradient

    return compute_vjp


@primitive
def apply_soft_clip(inputs: Array, bound: float) -> Array:
    """Compute `x / sqrt(1 + (x / bound)^2)` elementwise, which stays within +-bound."""
    return inputs / np.sqrt(1 + np.square(inputs / bound))


def _make_soft_clip_vjp(outputs: Array, inputs: Array, bound: float) -> Callable[[Array], Array]:
    """The derivative is `(1 + (x / bound)^2)^(-3/2)`."""
    base = 1 + np.square(inputs / bound)
    return lambda upstream: upstream / (base * np.sqrt(base))


@primitive
def compute_student_t_loss(mean: Array, log_variance: Array, targets: Array, nu: float) -> Array:
    """Compute twice the mean negative log-likelihood of `targets`, up to a constant.

    All arrays have the shape (n, d). With nu degrees of freedom, a row's loss is

        (nu + d) log(nu + sum((target - mean)^2 / variance)) + sum(log variance)
    """
    row_count, dimension = targets.shape
    distances = np.sum(np.square(mean - targets) / np.exp(log_variance), axis=1)
    return ((nu + dimension) * np.log(nu + distances).sum() + log_variance.sum()) / row_count


def _make_student_t_vjp(
    argnums: tuple[int, ...], loss: Array, args: Any, kwargs: Any
) -> Callable[[Array], list[Array]]:
    """Make the vector-Jacobian product for `mean` and `log_variance`, which share their terms."""
    mean, log_variance, targets, nu = args
    row_count, dimension = targets.shape

    def compute_vjp(upstream: Array) -> list[Array]:
        residuals = mean - targets
        scores = residuals / np.exp(log_variance)
        distances = np.vecdot(scores, residuals)
        scores *= ((nu + dimension) / (nu + distances))[:, None]
        gradients = [2 * scores, 1 - scores * residuals]
        return [gradients[argnum] * (upstream / row_count) for argnum in argnums]

    return compute_vjp


defvjp(apply_smooth_relu, _make_smooth_relu_vjp)
defvjp(apply_soft_clip, _make_soft_clip_vjp)
defvjp_argnums(compute_student_t_loss, _make_student_t_vjp)
