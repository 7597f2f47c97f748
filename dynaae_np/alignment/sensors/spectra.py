"""Each sensor's filter and noise, from the covariance of its consecutive deltas.

A filter removes fast changes, and noise adds them. For a window of deltas, the target's covariance
should be

    gain^2 * (the source's covariance behind a filter + noise^2 * that of white noise)

The gain is free. The memory and the noise are those of the greatest Gaussian likelihood.
"""

from dataclasses import replace

import numpy as np

from dynaae_np.alignment.episodes import find_rows_with_context, limit_history
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.filters import apply_low_pass
from dynaae_np.types import EPSILON, Array, Generator

WINDOW_LENGTH = 6  # deltas; enough to tell a filter's roll-off from the floor of noise
MAX_ROWS = 6000  # more do not change a spectrum's shape
MEMORIES = np.r_[0, np.arange(0.3, 0.96, 0.05)]  # slower physics imitate a weaker filter
NOISE_VARIANCES = np.r_[0, np.geomspace(1e-4, 1e4, 80)]  # over the source's variance of a delta
MIN_GAIN = 0.03  # in nats a delta; other physics, and logs of one robot, differ by less


def estimate_filters_and_noise(
    source: MidpointTransitions, target: MidpointTransitions
) -> tuple[Array, Array]:
    """Compare the p assigned sensors of two logs of like behavior.

    Returns:
        Each sensor's filter memory, and its noise's standard deviation in the source's units, both
        of shape (p,). They are 0 unless they raise the likelihood by `MIN_GAIN`.
    """
    length = 1 + min(limit_history(log, WINDOW_LENGTH - 1) for log in (source, target))
    source, target = (log.select_rows(slice(MAX_ROWS)) for log in (source, target))
    differences = np.diff(np.eye(length + 1), axis=0)
    # In these coordinates white noise has the identity as its covariance.
    whitening = np.linalg.inv(np.linalg.cholesky(differences @ differences.T))
    observed = whitening @ _compute_window_covariances(target, length) @ whitening.T
    units = np.var(source.deltas, axis=0, dtype=np.float64) + EPSILON**2

    costs = []
    for memory in MEMORIES:
        covariances = _compute_window_covariances(filter_sensors(source, memory), length)
        signal, axes = np.linalg.eigh(whitening @ covariances @ whitening.T / units[:, None, None])
        powers = np.sum(axes * (observed @ axes), axis=1)  # (p, length)
        expected = signal.clip(EPSILON) + NOISE_VARIANCES[:, None, None]
        squared_gains = np.mean(powers / expected, axis=2) + EPSILON**4
        costs.append((np.log(expected).mean(axis=2) + np.log(squared_gains)) / 2)

    penalties = MIN_GAIN * np.add.outer(1.0 * (MEMORIES > 0), NOISE_VARIANCES > 0)
    totals = np.array(costs) + penalties[:, :, None]  # (memories, noise variances, p)
    indices = totals.min(axis=1).argmin(axis=0)
    noise_indices = totals[indices, :, np.arange(len(indices))].argmin(axis=1)
    return MEMORIES[indices], np.sqrt(NOISE_VARIANCES[noise_indices] * units)


def filter_sensors(log: MidpointTransitions, memory: Array | float) -> MidpointTransitions:
    """Pass each sensor of a time-ordered log through `apply_low_pass`, with its memory."""
    inputs = log.next_observations.copy()
    inputs[log.is_first] -= memory * log.deltas[log.is_first]  # its first step is filtered too
    return _chain_rows(log, log.observations, apply_low_pass(inputs, memory, log.is_first))


def add_sensor_noise(log: MidpointTransitions, stds: Array, rng: Generator) -> MidpointTransitions:
    """Add white noise to each reading. Consecutive rows share the one between them."""
    noise = stds.astype(np.float32) * rng.standard_normal((2, *log.deltas.shape), np.float32)
    return _chain_rows(log, log.observations + noise[0], log.next_observations + noise[1])


def _chain_rows(log: MidpointTransitions, firsts: Array, nexts: Array) -> MidpointTransitions:
    """Return rows that end at `nexts`, and start where their predecessor ends or at `firsts`."""
    observations = np.where(log.is_first[:, None], firsts, np.roll(nexts, 1, axis=0))
    return replace(log, midpoints=(observations + nexts) / 2, deltas=nexts - observations)


def _compute_window_covariances(log: MidpointTransitions, length: int) -> Array:
    """Return each sensor's covariance of `length` consecutive deltas, (p, length, length)."""
    rows = find_rows_with_context(log, length - 1)
    deltas = np.ascontiguousarray((log.deltas - log.deltas.mean(axis=0)).T, np.float64)
    windows = deltas.take(rows - np.arange(length)[:, None], axis=1)
    return windows @ windows.mT / len(rows)
