"""Causal filters over rows in time order, which start afresh in each episode."""

import numpy as np

from dynaae_np.types import EPSILON, Array


def apply_low_pass(values: Array, memory: Array | float, is_first: Array) -> Array:
    """Compute `y[t] = memory * y[t - 1] + (1 - memory) * x[t]`, with y = x in a first row.

    The recursion is unrolled by doubling, so it takes a few passes over the whole array.

    Args:
        values: The rows x, shape (n, p).
        memory: From 0 for no filter, to under 1. A scalar, or shape (p,).
        is_first: Whether each row starts an episode, shape (n,). Row 0 must.
    """
    factors = (memory * ~is_first[:, None]).astype(values.dtype)
    outputs = (1 - factors) * values
    lag = 1
    while factors.max() > EPSILON:
        outputs[lag:] += factors[lag:] * outputs[:-lag]
        factors[lag:] *= factors[:-lag]
        lag *= 2
    return outputs


def count_previous_rows(is_first: Array) -> Array:
    """Return the number of earlier rows in each row's episode, shape (n,)."""
    rows = np.arange(len(is_first))
    return rows - np.maximum.accumulate(rows * is_first)


def delay_rows(values: Array, lag: int, is_first: Array) -> Array:
    """Return for each row of `values` (n, p) the one `lag` rows earlier in its episode, or 0."""
    has_predecessor = count_previous_rows(is_first) >= lag
    return np.roll(values, lag, axis=0) * has_predecessor[:, None]
