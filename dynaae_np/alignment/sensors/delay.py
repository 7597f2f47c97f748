"""How many steps later the target's actions take effect. This needs no map of the sensors."""

from dataclasses import replace

import numpy as np

from dynaae_np.alignment.episodes import find_rows_with_context, limit_history
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.linalg import compute_second_moment, standardize_columns
from dynaae_np.types import Array

MAX_DELAY = 8  # steps; more would need longer episodes than a falling robot has
MAX_ROWS = 6000  # enough to estimate the covariance of a window
MIN_INFORMATION = 0.5  # in nats; the onset of a weaker response is lost in sampling noise
ONSET_FRACTION = 0.15  # of the strongest response; a position alone responds weakly at first
VARIANCE_FLOOR = 1e-5  # one-hot actions and deterministic deltas are collinear


def estimate_delay(source: MidpointTransitions, target: MidpointTransitions) -> int:
    """Return the lag of the target's first response to an action, less that of the source's.

    Args:
        source: The physical sensors, under a behavior like the target's.
        target: The physical sensors.

    Returns:
        The steps, which are negative if a row's action is logged in a later row. They are 0 if
        either log shows no response, as when actions change too slowly to tell.
    """
    source_gains, target_gains = (
        _compute_information_gains(log, np.arange(1 + limit_history(log, MAX_DELAY)))
        for log in (source, target)
    )
    if source_gains.max() < MIN_INFORMATION:
        return 0
    if target_gains.max() > ONSET_FRACTION * MIN_INFORMATION:
        source_onset, target_onset = (
            int(np.argmax(gains > ONSET_FRACTION * gains.max()))
            for gains in (source_gains, target_gains)
        )
        return target_onset - source_onset

    lags = -np.arange(1 + limit_history(target, MAX_DELAY))
    gains = _compute_information_gains(target, lags)
    return int(lags[gains.argmax()]) if gains.max() > source_gains.max() / 2 else 0


def shift_actions(log: MidpointTransitions, delay: int) -> MidpointTransitions:
    """Give each row the action of `delay` rows earlier, or the log's mean if there is none.

    Those rows are kept, since an episode's first readings are the best evidence of an offset.
    """
    rows = find_rows_with_context(log, max(delay, 0), max(-delay, 0))
    actions = np.full_like(log.actions, log.actions.mean(axis=0))
    actions[rows] = log.actions[rows - delay]
    is_action_known = np.zeros(len(log), bool)
    is_action_known[rows] = log.is_action_known[rows - delay]
    return replace(log, actions=actions, is_action_known=is_action_known)


def _compute_information_gains(log: MidpointTransitions, lags: Array) -> Array:
    """Compute what each lagged action tells of a delta, beyond the state and the other actions.

    Returns:
        The Gaussian conditional mutual information beyond chance, in nats, for each of `lags`.
    """
    rows = find_rows_with_context(log, lags.max(), -lags.min())[:MAX_ROWS]
    actions = [log.actions[rows - lag] for lag in lags]
    deltas = log.deltas[rows]
    variables = np.hstack([*actions, log.observations[rows], deltas])
    if len(rows) < 2 * variables.shape[1]:
        return np.zeros(len(lags))
    covariance = compute_second_moment(standardize_columns(variables))
    covariance += VARIANCE_FLOOR * np.eye(len(covariance))

    # An action's conditional variance falls, when the deltas are known too, by that information.
    inputs = slice(-deltas.shape[1])
    precisions = np.linalg.inv(covariance), np.linalg.inv(covariance[inputs, inputs])
    gains = []
    for columns in np.arange(len(lags) * log.actions.shape[1]).reshape(len(lags), -1):
        block = np.ix_(columns, columns)
        with_deltas, without_deltas = (np.linalg.slogdet(each[block])[1] for each in precisions)
        gains.append((with_deltas - without_deltas) / 2)
    chance_level = log.actions.shape[1] * deltas.shape[1] / (len(rows) - len(covariance)) / 2
    return np.array(gains) - chance_level
