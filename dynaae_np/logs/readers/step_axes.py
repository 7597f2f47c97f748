"""Arrays with two axes of steps: (steps, environments, ...) or (episodes, steps, ...)."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dynaae_np.logs.readers.fields import Group, get_field
from dynaae_np.logs.recording import Recording, infer_terminated
from dynaae_np.types import Array

TIME_AXIS_RATIO = 3  # rows are this many times closer along the time axis than along the other
AXIS_SAMPLE_LENGTH = 100  # of each axis: enough for a median
MIN_SENSOR_STD = 1e-9  # avoids dividing by zero for a constant sensor
AXES_MESSAGE = (
    "cannot infer whether the axes {} are (steps, environments, ...), (episodes, steps, ...) or "
    "one row for each step; reshape them, and use Transitions"
)


def count_step_axes(group: Group, flag_keys: list[str]) -> int:
    """Return the number of leading axes that index steps, from the shapes of the arrays."""
    flag_shape = group[flag_keys[0]].shape if flag_keys else ()
    if flag_shape[1:] != (1,):
        return 2 if len(flag_shape) > 1 else 1
    # Flags (n, 1) are one environment's, or a column beside rows such as images (n, 1, h, w).
    shapes = {get_field(key): array.shape for key, array in group.items()}
    observation_shape, action_shape = (shapes.get(x, ()) for x in ("observations", "actions"))
    has_axis = observation_shape[:2] == action_shape[:2] == flag_shape
    return 2 if has_axis and (len(action_shape) > 2 or len(observation_shape) == 3) else 1


def flatten_step_axes(
    recording: Recording, flags: Mapping[str, Array], axis_count: int
) -> Recording:
    """Merge two axes of steps into one, in time order, and set `is_last` and `terminated`.

    Args:
        recording: Its arrays have `axis_count` leading axes of steps.
        flags: Each has one number for each step, nonzero at the end of an episode.
        axis_count: 1 or 2.
    """
    if not flags:
        _validate_one_step_axis(recording)
        return recording
    step_shape = recording.actions.shape[:axis_count]
    for name, flag in flags.items():
        if flag.size != np.prod(step_shape) or flag.dtype.kind not in "biuf":
            raise ValueError(f"{name}: expected one number for each of the {step_shape} steps")
    masks = {name: flag.reshape(step_shape) != 0 for name, flag in flags.items()}
    recording = replace(
        recording, is_last=np.any(list(masks.values()), axis=0), terminated=infer_terminated(masks)
    )
    if axis_count == 1:
        return recording

    time_axis = _infer_time_axis(recording)
    if time_axis is None and recording.next_observations is None:
        raise ValueError(AXES_MESSAGE.format(recording.observations.shape))
    # A replay buffer's rows need not be consecutive.
    arrays = {field: x.swapaxes(time_axis or 0, 1) for field, x in recording.get_arrays().items()}
    # A buffer is allocated whole, and short episodes are padded: both end in rows of zeros.
    step_arrays = [array for field, array in arrays.items() if field != "rewards"]
    is_nonzero = np.any([x.any(axis=tuple(range(2, x.ndim))) for x in step_arrays], axis=0)
    remaining_counts = np.cumsum(is_nonzero[:, ::-1], axis=1)[:, ::-1]
    arrays["is_last"] = arrays["is_last"] | (is_nonzero & (remaining_counts == 1))
    return replace(recording, **{field: x[remaining_counts > 0] for field, x in arrays.items()})


def _validate_one_step_axis(recording: Recording) -> None:
    """Without flags, several environments are indistinguishable from several agents in one."""
    shape = recording.observations.shape
    actions = recording.actions
    if len(shape) > 2 and actions.shape[:2] == shape[:2]:
        time_axis = _infer_time_axis(recording)
        has_action_per_column = actions.ndim > 2 or (actions.dtype.kind != "f" and shape[1] > 1)
        if time_axis == 1 or (time_axis == 0 and has_action_per_column):
            raise ValueError(AXES_MESSAGE.format(shape))


def _infer_time_axis(recording: Recording) -> int | None:
    """Return the axis along which a row is clearly nearer to the next observation before it."""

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
    first = compute_distance((rows[1:] - next_rows[:-1])[is_nonzero[1:]])
    second = compute_distance((rows[:, 1:] - next_rows[:, :-1])[is_nonzero[:, 1:]])
    return (
        int(second < first) if TIME_AXIS_RATIO * min(first, second) < max(first, second) else None
    )
