"""Scalar losses. Each is a negative log-likelihood or a divergence, averaged over a minibatch.

A mean is written as a sum over a count, because autograd's gradient of `mean` is float64.
"""

import autograd.numpy as anp
from autograd.tracer import getval as stop_gradient

from dynaae_np.poster.types import Array


def compute_mse(predictions: Array, targets: Array) -> Array:
    """Mean squared error of two arrays of one shape: -log p of a Gaussian, up to constants."""
    return anp.sum(anp.square(predictions - targets)) / targets.size


def compute_mae(predictions: Array, targets: Array) -> Array:
    """Mean absolute error of two arrays of one shape: -log p of a Laplace, up to constants."""
    return anp.sum(anp.abs(predictions - targets)) / targets.size


def compute_cross_entropy(logits: Array, one_hot_targets: Array) -> Array:
    """Mean over rows of -log softmax(logits)[target class]. Both arrays are (n, classes)."""
    logits = logits - stop_gradient(logits).max(axis=1, keepdims=True)  # or exp may overflow
    log_normalizers = anp.log(anp.sum(anp.exp(logits), axis=1, keepdims=True))
    return anp.sum(one_hot_targets * (log_normalizers - logits)) / len(one_hot_targets)


def compute_logistic_loss(logits: Array) -> Array:
    """Mean of -log sigmoid(logits), the binary cross-entropy of the positive class.

    For the negative class, negate the logits: 1 - sigmoid(x) = sigmoid(-x).
    """
    return anp.sum(anp.logaddexp(0, -logits)) / logits.size


def compute_kl_to_standard_normal(mean: Array, log_std: Array) -> Array:
    """Mean over rows of KL(N(mean, std^2) || N(0, I)). Both arrays are (n, dimensions).

    KL = sum over dimensions of (mean^2 + std^2 - 1) / 2 - log std
    """
    variance = anp.exp(2 * log_std)
    return anp.sum((anp.square(mean) + variance - 1) / 2 - log_std) / len(mean)
