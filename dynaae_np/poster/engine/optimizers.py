"""Adam (Kingma and Ba, arXiv:1412.6980) in its plain form, and its learning-rate schedule."""

import numpy as np

from dynaae_np.poster.types import Array

ADAM_EPSILON = 1e-8  # bounds the step where the gradient is zero
WARMUP_STEP_COUNT = 100  # Adam's first steps rest on few gradients, so they are kept short


def compute_adam_step(
    theta: Array, g: Array, m: Array, v: Array, t: int, alpha: float, beta1: float, beta2: float
) -> tuple[Array, Array, Array]:
    """Take one step of Adam, in its paper's symbols. All arrays are (parameter_count,).

    Args:
        theta: The parameters.
        g: The loss's gradient at `theta`.
        m: The moving average of g, initially zero.
        v: The moving average of g^2, initially zero.
        t: The number of this step, from 1.
        alpha: The learning rate.
        beta1: The decay rate of `m`.
        beta2: The decay rate of `v`.

    Returns:
        The next theta, m and v.
    """
    m = beta1 * m + (1 - beta1) * g
    v = beta2 * v + (1 - beta2) * g**2
    m_hat = m / (1 - beta1**t)
    v_hat = v / (1 - beta2**t)
    theta = theta - alpha * m_hat / (np.sqrt(v_hat) + ADAM_EPSILON)
    return theta, m, v


def compute_learning_rate(
    step: int, step_count: int, peak_learning_rate: float, decay_fraction: float
) -> float:
    """Warm up linearly, and decay linearly to zero over the last `decay_fraction` of the steps."""
    warmup_factor = (step + 1) / WARMUP_STEP_COUNT
    decay_factor = (1 - step / step_count) / decay_fraction
    return peak_learning_rate * min(warmup_factor, 1, decay_factor)
