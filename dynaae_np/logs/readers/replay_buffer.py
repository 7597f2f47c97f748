"""Replay buffers of Stable-Baselines3, read through their attributes alone."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dynaae_np.logs.readers.trajectories import flatten_fields
from dynaae_np.logs.recording import Recording
from dynaae_np.types import Array

BOUND_TOLERANCE = 1e-3  # of an interval's radius, for rounding to float32
MIN_INTERVAL_REACH = 0.5  # of its radius: actions nearer the centre could be in either unit


def read_replay_buffer(buffer: Any, env: Any, scaled_actions: bool | None) -> Recording:
    """Read a buffer, or a model's, one environment after another; see `Transitions.from_buffer`."""
    if hasattr(buffer, "replay_buffer"):
        model = buffer
        buffer = model.replay_buffer
        env = env or model.get_vec_normalize_env()
        scaled_actions = True if scaled_actions is None else scaled_actions
    if not hasattr(buffer, "optimize_memory_usage"):
        raise ValueError(f"buffer: found a {type(buffer).__name__}; expected a ReplayBuffer")

    # To save memory, a next observation is stored in the following row, and a reset overwrites it.
    row_offset = 1 if buffer.optimize_memory_usage else 0
    oldest_row = buffer.pos - len(buffer.actions) + row_offset if buffer.full else 0
    filled_rows = np.arange(oldest_row, buffer.pos)
    is_valid = (buffer.dones[filled_rows] == 0) | (not buffer.optimize_memory_usage)
    env_indices, step_indices = np.nonzero(is_valid.T)
    rows = filled_rows[step_indices]

    def select_rows(values: Any, space: Any, offset: int = 0) -> Any:
        if isinstance(values, Mapping):
            return {key: select_rows(part, space[key]) for key, part in values.items()}
        return values[rows + offset, env_indices].reshape(-1, *space.shape)

    stored_next = buffer.observations if buffer.optimize_memory_usage else buffer.next_observations
    fields = {
        "observations": select_rows(buffer.observations, buffer.observation_space),
        "next_observations": select_rows(stored_next, buffer.observation_space, row_offset),
    }
    if env is not None:
        if not hasattr(env, "normalize_obs"):
            raise ValueError(f"env: found a {type(env).__name__}; expected a VecNormalize")
        fields = {field: env.normalize_obs(values) for field, values in fields.items()}

    actions = select_rows(buffer.actions, buffer.action_space)
    if hasattr(buffer.action_space, "low") and len(actions):
        low = buffer.action_space.low
        high = buffer.action_space.high
        if scaled_actions is None:
            scaled_actions = _infer_is_scaled(actions, low, high)
        if scaled_actions:
            actions = low + (actions + 1) / 2 * (high - low)
    arrays, sensor_names, _ = flatten_fields(fields | {"actions": actions}, None, None)
    return Recording(
        arrays["observations"],
        arrays["actions"],
        arrays["next_observations"],
        sensor_names=sensor_names,
    )


def _infer_is_scaled(actions: Array, low: Array, high: Array) -> bool:
    """Whether actions are in [-1, 1], as the algorithms store them, or in [low, high].

    If both intervals hold them, the narrower is the likelier: exploration fills its interval.
    """
    scaled_reach = np.abs(actions).max()
    if scaled_reach > 1 + BOUND_TOLERANCE or not np.isfinite(high - low).all():
        return False
    radius = np.maximum((high - low) / 2, np.finfo(np.float32).tiny)
    unscaled_reach = (np.abs(actions - (low + high) / 2) / radius).max()
    if unscaled_reach > 1 + BOUND_TOLERANCE or ((low == -1) & (high == 1)).all():
        return True
    if max(scaled_reach, unscaled_reach) < MIN_INTERVAL_REACH:
        raise ValueError(
            "buffer: cannot infer whether its actions are scaled to [-1, 1] or in the "
            "environment's units; pass scaled_actions=True or False"
        )
    return bool(scaled_reach > unscaled_reach)
