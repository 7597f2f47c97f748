"""Arrays with two axes of steps: (steps, environments, ...) or (episodes, steps, ...)."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dynaae_np.logs.readers.fields import convert_step_values
from dynaae_np.logs.recording import Recording, infer_terminated
from dynaae_np.types import Array

TIME_AXIS_RATIO = 3  # rows are this many times closer along the time axis than along the other
AXIS_SAMPLE_LENGTH = 100  # of each axis: enough for a median
MIN_SENSOR_STD = 1e-9  # avoids dividing by zero for a constant sensor


def flatten_step_axes(recording: Recording, flags: Mapping[str, Array]) -> Recording:
    """Merge two axes of steps into one, in time order, and set `is_last` and `terminated`.

    Args:
        recording: Its arrays have one or two leading axes of steps.
        flags: Each has one number for each step, nonzero at the end of an episode.
    """
    observations = recording.observations
    time_axis = _infer_time_axis(recording, list(flags.values()))
    step_shape = observations.shape[: 1 if time_axis is None else 2]
    recording = replace(recording, rewards=convert_step_values(recording.rewards, step_shape))
    if not flags:
        return recording
    for name, flag in flags.items():
        if flag.size != np.prod(step_shape) or flag.dtype.kind not in "biuf":
            raise ValueError(f"{name}: expected one number for each of the {step_shape} steps")
    masks = {name: flag.reshape(step_shape) != 0 for name, flag in flags.items()}
    recording = replace(
        recording, is_last=np.any(list(masks.values()), axis=0), terminated=infer_terminated(masks)
    )
    if time_axis is None:
        return recording

    arrays = {field: x.swapaxes(time_axis, 1) for field, x in recording.get_arrays().items()}
    # A buffer is allocated whole, and short episodes are padded: both end in rows of zeros.
    step_arrays = [array for field, array in arrays.items() if field != "rewards"]
    is_nonzero = np.any([x.any(axis=tuple(range(2, x.ndim))) for x in step_arrays], axis=0)
    remaining_counts = np.cumsum(is_nonzero[:, ::-1], axis=1)[:, ::-1]
    arrays["is_last"] = arrays["is_last"] | (is_nonzero & (remaining_counts == 1))
    return replace(recording, **{field: x[remaining_counts > 0] for field, x in arrays.items()})


def _infer_time_axis(recording: Recording, flags: list[Array]) -> int | None:
    """Return 0 for (steps, environments, ...), 1 for (episodes, steps, ...), else None."""
    observations = recording.observations
    actions = recording.actions
    step_shape = observations.shape[:2]
    min_ndim = 2 if flags else 3
    if observations.ndim < min_ndim or any(x.shape[:2] != step_shape for x in (actions, *flags)):
        return None
    if flags and step_shape[1] == 1:  # one environment, or a column of flags beside (n, 1, h, w)
        return 0 if actions.ndim > 2 or observations.ndim == 3 else None

    first_distance, second_distance = _compute_axis_distances(recording)
    is_first_axis = TIME_AXIS_RATIO * first_distance < second_distance
    is_second_axis = TIME_AXIS_RATIO * second_distance < first_distance
    if flags and is_second_axis:
        return 1
    if flags and (is_first_axis or recording.next_observations is not None):
        return 0  # a replay buffer's rows need not be consecutive

    # Without flags, several environments are indistinguishable from several agents in one.
    has_action_per_column = actions.ndim > 2 or (actions.dtype.kind != "f" and step_shape[1] > 1)
    if flags or is_second_axis or (is_first_axis and has_action_per_column):
        raise ValueError(
            f"cannot infer whether the axes {observations.shape} are (steps, environments, ...), "
            "(episodes, steps, ...) or one row for each step; reshape them, and use Transitions"
        )
    return None


def _compute_axis_distances(recording: Recording) -> tuple[float, float]:
    """Return the median distance from a next observation to the following row, along each axis."""

    def take_sample(array: Array) -> Array:
        sample = array[:AXIS_SAMPLE_LENGTH, :AXIS_SAMPLE_LENGTH]
        return sample.reshape(*sample.shape[:2], -1).astype(np.float32)

    def compute_distance(differences: Array) -> float:
        return float(np.median(np.abs(differences) @ weights)) if len(differences) else np.inf

    rows = take_sample(recording.observations)
    stored_next = recording.next_observations
    next_rows = rows if stored_next is None else take_sample(stored_next)
    weights = 1 / (rows.std(axis=(0, 1)) + MIN_SENSOR_STD)
    is_nonzero = rows.any(axis=2)
    return (
        compute_distance((rows[1:] - next_rows[:-1])[is_nonzero[1:]]),
        compute_distance((rows[:, 1:] - next_rows[:, :-1])[is_nonzero[:, 1:]]),
    )
