"""Replay buffers of Stable-Baselines3, read through their attributes alone."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dynaae_np.logs.names import flatten_named_columns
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
    if not len(filled_rows):
        raise ValueError("buffer: found it empty; expected one step or more")
    env_indices, step_indices = np.indices(buffer.dones[filled_rows].T.shape).reshape(2, -1)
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
    if hasattr(buffer.action_space, "low"):
        actions = _unscale_actions(actions, buffer.action_space, scaled_actions)
    observations, sensor_names = flatten_named_columns(fields["observations"])
    next_observations, _ = flatten_named_columns(fields["next_observations"], sensor_names)
    is_done = buffer.dones[rows, env_indices] != 0
    terminated = None
    if getattr(buffer, "handle_timeout_termination", False):
        terminated = is_done & (buffer.timeouts[rows, env_indices] == 0)
    recording = Recording(
        observations,
        actions,
        next_observations,
        is_last=is_done | (step_indices == len(filled_rows) - 1),
        follows_gap=(step_indices == 0) & buffer.full,
        rewards=buffer.rewards[rows, env_indices] if hasattr(buffer, "rewards") else None,
        terminated=terminated,
        sensor_names=sensor_names,
    )
    return recording.drop_rows(is_done & buffer.optimize_memory_usage)


def _unscale_actions(actions: Array, space: Any, scaled_actions: bool | None) -> Array:
    """Return actions in the units of a Box `space`."""
    if scaled_actions is None:
        scaled_actions = _infer_is_scaled(actions, space.low, space.high)
    return space.low + (actions + 1) / 2 * (space.high - space.low) if scaled_actions else actions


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
