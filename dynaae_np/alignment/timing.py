"""Tests for delayed actions and for another control rate. Neither needs a map of the sensors."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.episodes import find_rows_with_context
from dynaae_np.alignment.settings import AlignmentSettings, TimingSettings
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.alignment.whitening import estimate_signal_subspace
from dynaae_np.numerics.linalg import compute_covariance
from dynaae_np.numerics.regression import fit_ridge_regression, predict_by_regression
from dynaae_np.numerics.robust import fit_student_t
from dynaae_np.types import EPSILON, Array


class ActionDelay(NamedTuple):
    """The likeliest delay in steps, negative if actions act before their row, and its evidence."""

    steps: int
    evidence: float


def estimate_action_delay(
    source: MidpointTransitions, target: MidpointTransitions, settings: AlignmentSettings
) -> ActionDelay:
    """Find the neighboring row whose action explains a delta better than the row's own does.

    Args:
        source: Transitions in time order, under a behavior like the target's.
        target: Transitions in time order.
        settings: Its `timing` and `whitening` parts are used.

    Returns:
        The delay. Its evidence is the information in the delayed action over that in the row's
        own, divided by the same ratio in the source if that exceeds 1.
    """
    options = settings.timing
    delays = np.arange(-options.max_delay, options.max_delay + 1)
    ratios = []
    for dataset in (target, source):
        signal = dataset.apply_map(estimate_signal_subspace(dataset, settings.whitening))
        gains = _compute_information_gains(signal, delays, options) + options.min_information_gain
        ratios.append(gains / gains[delays == 0])
    evidence = ratios[0] / np.maximum(ratios[1], 1)
    return ActionDelay(int(delays[evidence.argmax()]), float(evidence.max()))


def shift_actions(transitions: MidpointTransitions, delay: int) -> MidpointTransitions:
    """Give each of time-ordered rows the action from `delay` rows earlier, if it has one."""
    rows = find_rows_with_context(transitions.episode_index, max(delay, 0), max(-delay, 0))
    return replace(transitions.select_rows(rows), actions=transitions.actions[rows - delay])


def estimate_time_step_ratio(
    source: MidpointTransitions, target: MidpointTransitions, settings: AlignmentSettings
) -> float:
    """Estimate the target's time step over the source's.

    For each eigenvalue of a linear model x' = x A + a B, the logarithm is proportional to the time
    step. No invertible mixing of the sensors changes the eigenvalues.

    Args:
        source: Transitions in time order, under a behavior like the target's.
        target: Transitions in time order.
        settings: Its `timing`, `whitening` and `student_t` parts are used.

    Returns:
        The ratio of the sums of the logarithms' magnitudes, over the dimensions that both have.
    """
    spectra = [_estimate_mode_rates(dataset, settings) for dataset in (target, source)]
    count = min(len(spectrum) for spectrum in spectra)
    floor = settings.timing.variance_floor
    target_sum, source_sum = (spectrum[:count].sum() + floor for spectrum in spectra)
    return float(target_sum / source_sum)


def _estimate_mode_rates(transitions: MidpointTransitions, settings: AlignmentSettings) -> Array:
    """Return the sorted magnitudes of the logarithms of a linear model's eigenvalues.

    Sensor noise in x would pass for fast decay. So x is replaced by its prediction from the
    previous step, as in two-stage least squares, unless the rows do not form episodes.
    """
    options = settings.timing
    signal = transitions.apply_map(estimate_signal_subspace(transitions, settings.whitening))
    is_inlier = fit_student_t(signal.deltas, options.variance_floor, settings.student_t).inlier_mask
    observations, actions, next_observations = signal.batch
    inputs = np.hstack([observations, actions])

    rows = find_rows_with_context(signal.episode_index, 1, 0)
    rows = rows[is_inlier[rows] & is_inlier[rows - 1]]
    instruments = np.hstack([inputs[rows - 1], actions[rows]])
    if len(rows) < options.min_rows_per_variable * instruments.shape[1]:
        model = fit_ridge_regression(inputs[is_inlier], next_observations[is_inlier])
    else:
        predicted_inputs = predict_by_regression(instruments, inputs[rows])
        model = fit_ridge_regression(predicted_inputs, next_observations[rows])
    eigenvalues = np.linalg.eigvals(model.weights[: signal.dimension]).astype(complex)
    rates = np.abs(np.log(eigenvalues + EPSILON))
    return np.sort(rates).clip(max=np.pi)  # no log resolves a faster mode


def rescale_time_step(transitions: MidpointTransitions, ratio: float) -> MidpointTransitions:
    """Approximate the transitions of a time step `ratio` times shorter."""
    return replace(transitions, deltas=transitions.deltas / ratio)


def _compute_information_gains(
    transitions: MidpointTransitions, delays: Array, settings: TimingSettings
) -> Array:
    """Compute what each delayed action tells of a delta, beyond the state and the other actions.

    Returns:
        The Gaussian conditional mutual information in nats, one for each of `delays`. It is 0 if
        too few rows have enough neighbors.
    """
    rows = find_rows_with_context(transitions.episode_index, settings.max_delay, settings.max_delay)
    actions = [transitions.actions[rows - delay] for delay in delays]
    variables = np.hstack([*actions, transitions.observations[rows], transitions.deltas[rows]])
    if len(rows) < settings.min_rows_per_variable * variables.shape[1]:
        return np.zeros(len(delays))
    covariance = compute_covariance(variables)
    covariance += settings.variance_floor * np.diag(np.diag(covariance) + settings.variance_floor)

    # An action's conditional variance falls, when the deltas are known too, by that information.
    inputs = slice(-transitions.dimension)
    precisions = np.linalg.inv(covariance), np.linalg.inv(covariance[inputs, inputs])
    gains = []
    for columns in np.arange(len(delays) * actions[0].shape[1]).reshape(len(delays), -1):
        block = np.ix_(columns, columns)
        with_deltas, without_deltas = (np.linalg.slogdet(each[block])[1] for each in precisions)
        gains.append((with_deltas - without_deltas) / 2)
    return np.array(gains)
