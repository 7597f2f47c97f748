"""The ratio of two logs' control rates, which needs no map of the sensors."""

import numpy as np

from dynaae_np.alignment.episodes import find_rows_with_context
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.alignment.whitening import estimate_signal_subspace
from dynaae_np.numerics.regression import fit_ridge_regression, predict_by_regression
from dynaae_np.numerics.robust import fit_student_t
from dynaae_np.types import EPSILON, Array

MIN_ROWS_PER_VARIABLE = 5  # with fewer, an instrument predicts by chance
VARIANCE_FLOOR = 1e-5  # one-hot actions and deterministic deltas are collinear


def estimate_time_step_ratio(source: MidpointTransitions, target: MidpointTransitions) -> float:
    """Estimate the target's time step over the source's.

    For each eigenvalue of a linear model x' = x A + a B, the logarithm is proportional to the time
    step. No invertible mixing of the sensors changes the eigenvalues.

    Args:
        source: Transitions in time order, under a behavior like the target's.
        target: Transitions in time order.

    Returns:
        The ratio of the sums of the logarithms' magnitudes, over the dimensions that both have.
    """
    spectra = [_estimate_mode_rates(dataset) for dataset in (target, source)]
    count = min(len(spectrum) for spectrum in spectra)
    target_sum, source_sum = (spectrum[:count].sum() + VARIANCE_FLOOR for spectrum in spectra)
    return float(target_sum / source_sum)


def _estimate_mode_rates(transitions: MidpointTransitions) -> Array:
    """Return the sorted magnitudes of the logarithms of a linear model's eigenvalues.

    Sensor noise in x would pass for fast decay. So x is replaced by its prediction from the
    previous step, as in two-stage least squares, unless the rows do not form episodes.
    """
    signal = transitions.apply_map(estimate_signal_subspace(transitions))
    is_inlier = fit_student_t(signal.deltas, VARIANCE_FLOOR).inlier_mask
    observations, actions, next_observations = signal.batch
    inputs = np.hstack([observations, actions])

    rows = find_rows_with_context(signal, 1)
    rows = rows[is_inlier[rows] & is_inlier[rows - 1]]
    instruments = np.hstack([inputs[rows - 1], actions[rows]])
    if len(rows) < MIN_ROWS_PER_VARIABLE * instruments.shape[1]:
        model = fit_ridge_regression(inputs[is_inlier], next_observations[is_inlier])
    else:
        predicted_inputs = predict_by_regression(instruments, inputs[rows])
        model = fit_ridge_regression(predicted_inputs, next_observations[rows])
    eigenvalues = np.linalg.eigvals(model.weights[: signal.dimension]).astype(complex)
    rates = np.abs(np.log(eigenvalues + EPSILON))
    return np.sort(rates).clip(max=np.pi)  # no log resolves a faster mode
