"""From users' logs to the batches that the networks see: screened, matched by name and scaled."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dynaae_np.config import Config
from dynaae_np.logs.actions import ActionEncoder, fit_action_encoder, infer_is_discrete
from dynaae_np.logs.arrays import validate_row_shape
from dynaae_np.logs.behaviors import MIN_TRANSITION_COUNT, join_behaviors
from dynaae_np.logs.outliers import detect_outlier_rows, validate_no_sentinels
from dynaae_np.logs.scaling import ObservationScaler
from dynaae_np.logs.transitions import (
    Transitions,
    get_action_names,
    get_discrete_actions,
    get_sensor_names,
)
from dynaae_np.types import Array, Generator, TransitionBatch


def prepare_datasets(name: str, datasets: Any) -> tuple[list[Transitions], str]:
    """Match the columns of one domain's logs, join those of one behaviour, and drop outliers.

    Actions are matched among these logs only. To match them with another domain's, call
    `Transitions.reorder_actions`.

    Args:
        name: The argument's name, for messages.
        datasets: One `Transitions`, or a list or tuple of them.

    Returns:
        One log for each behaviour, in order, and a sentence with a leading space that counts the
        dropped rows, or "".
    """
    logs = list(datasets) if isinstance(datasets, list | tuple) and datasets else [datasets]
    for log in logs:
        if not isinstance(log, Transitions):
            raise ValueError(f"{name}: found a {type(log).__name__}; expected Transitions")
        validate_row_shape(name, log.observations, logs[0].observations.shape[1:])
    sensor_names = get_sensor_names(logs)
    action_names = get_action_names(logs)
    logs = [log.reorder_sensors(sensor_names).reorder_actions(action_names) for log in logs]
    logs = join_behaviors(logs)
    if len(logs[0]) < MIN_TRANSITION_COUNT:
        raise ValueError(
            f"{name}: found {len(logs[0])} transitions; expected {MIN_TRANSITION_COUNT} or more"
        )
    screened_logs = [_drop_outlier_rows(name, log) for log in logs]

    message = ""
    outlier_count = sum(map(len, logs)) - sum(map(len, screened_logs))
    if outlier_count:
        message += f" Outlier rows dropped from the {name}: {outlier_count}."
    incomplete_count = sum(log.incomplete_row_count for log in logs)
    if incomplete_count:
        message += f" Incomplete rows dropped from the {name}: {incomplete_count}."
    return screened_logs, message


def fit_shared_action_encoder(logs: Sequence[Transitions]) -> ActionEncoder:
    """Fit one encoder to the actions of all logs, honouring `discrete_actions` in any of them."""
    is_discrete = get_discrete_actions(logs)
    return fit_action_encoder(*(log.actions for log in logs), is_discrete=is_discrete)


def encode_logs(
    logs: Sequence[Transitions],
    actions: ActionEncoder,
    config: Config,
    max_rows: int,
    rng: Generator,
    shuffle: bool = True,
) -> tuple[ObservationScaler, list[TransitionBatch]]:
    """Fit one scaler to the logs, and encode a random sample of each.

    Args:
        logs: The logs of one domain.
        actions: Encodes the actions.
        config: Its `features` is the largest feature count.
        max_rows: The largest sample of one log.
        rng: Draws the samples.
        shuffle: If False, each sample keeps the order of its log.

    Returns:
        The scaler, and a batch for each log.
    """
    arrays = [array for log in logs for array in (log.observations, log.next_observations)]
    scaler = ObservationScaler.fit(arrays, config.features, rng)
    batches = []
    for log in logs:
        rows = rng.permutation(len(log))[:max_rows]
        if not shuffle:
            rows = np.sort(rows)
        batch = TransitionBatch(
            scaler.transform(log.observations, rows),
            actions.encode(log.actions[rows]),
            scaler.transform(log.next_observations, rows),
        )
        batches.append(batch)
    return scaler, batches


def _drop_rows(log: Transitions, is_dropped: Array) -> Transitions:
    """Drop rows. A fall often ends in outliers, so its episode's last kept row then terminates."""
    if log.terminated is not None:
        is_fall = np.isin(log.episode_index, log.episode_index[log.terminated])
        order = log.get_time_order()
        order = order[~is_dropped[order]]
        is_last = np.zeros(len(log), bool)
        is_last[order] = np.diff(log.episode_index[order], append=np.inf) != 0
        log = log.replace(terminated=is_fall & is_last)
    return log.take(~is_dropped)


def _drop_outlier_rows(name: str, log: Transitions) -> Transitions:
    """Screen the sensors and continuous actions. A rare discrete action is valid at any value."""
    is_discrete = log.discrete_actions
    if is_discrete is None:
        is_discrete = infer_is_discrete(log.actions)
    is_outlier = detect_outlier_rows(log.observations, log.next_observations)
    if not is_discrete:
        is_outlier |= detect_outlier_rows(log.actions)
    if is_outlier.any():
        log = _drop_rows(log, is_outlier)
    validate_no_sentinels(name, log.observations)
    validate_no_sentinels(name, log.next_observations)
    if not is_discrete:
        validate_no_sentinels(name, log.actions, "action")
    return log
