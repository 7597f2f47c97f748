"""A log of transitions, validated on arrival so that no later code meets invalid input."""

import copy
import logging
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from dynaae_np.files import prefix_errors, validate_array_size, write_npz_atomically
from dynaae_np.logs import readers
from dynaae_np.logs.arrays import (
    concatenate_common_arrays,
    validate_equal_lengths,
    validate_numeric_array,
    validate_row_shape,
    validate_step_values,
)
from dynaae_np.logs.episodes import count_steps, infer_episodes, split_at_gaps
from dynaae_np.logs.names import (
    SensorNames,
    convert_names,
    flatten_named_columns,
    format_names,
    normalize_name,
    select_columns_by_name,
    validate_unique_names,
)
from dynaae_np.logs.patterns import NamePatterns
from dynaae_np.logs.recording import FIELDS, STEP_FIELDS, Recording
from dynaae_np.types import Array, FilePath

logger = logging.getLogger("dynaae_np")


class Transitions:
    """One row for each step: an observation, the action taken, and the next observation.

    Each of the three may be an array, a DataFrame, an Arrow table or a mapping of arrays.
    Labelled columns supply the names, or are selected by the names if those are given.

    Rows with the same `episode_index` are consecutive steps, in the order of `step_index`, which
    defaults to the order of the rows. Where a step is missing, `episode_index` advances but
    `step_index` does not restart, so only a row with `is_initial` follows a reset. Without
    `episode_index`, both are inferred: a row continues one whose next observation equals its
    observation, so rows may be shuffled or interleaved.

    `get_time_order` sorts the rows by episode and step. `take`, `replace` and `concatenate` make
    other logs that keep the episodes, `rewards` and `terminated`.

    Attributes:
        observations: (n, *observation_shape).
        actions: (n, *action_shape).
        next_observations: (n, *observation_shape).
        names: One for each element of an observation, or None.
        action_names: One for each element of an action, or None.
        discrete_actions: Whether actions are discrete; if None, their dtype and values decide.
        rewards: Floats (n,), with NaN where one is unknown; or None.
        terminated: Booleans (n,), true where the step ended its episode by termination and not by
            a time limit; or None. If a file has no next observation for that step, the episode's
            last transition is marked.
        episode_index: Integers (n,).
        step_index: Integers (n,), 0 only in the first row after a reset.
        column_roles: For a log loaded from a table, the column names of each role.
        incomplete_row_count: The number of that table's rows dropped for a missing value.
    """

    def __init__(
        self,
        observations: Any,
        actions: Any,
        next_observations: Any,
        names: Iterable[str] | None = None,
        action_names: Iterable[str] | None = None,
        discrete_actions: bool | None = None,
        rewards: Any = None,
        terminated: Any = None,
        episode_index: Any = None,
        step_index: Any = None,
    ) -> None:
        observations, names = flatten_named_columns(observations, convert_names(names))
        next_observations, _ = flatten_named_columns(next_observations, names)
        actions, action_names = flatten_named_columns(actions, convert_names(action_names))
        self.observations = validate_numeric_array("observations", observations)
        self.actions = validate_numeric_array("actions", actions)
        self.next_observations = validate_numeric_array("next_observations", next_observations)
        self.names: SensorNames | None = names
        self.action_names: SensorNames | None = action_names
        self.discrete_actions = discrete_actions
        self.column_roles: dict[str, SensorNames] = {}
        self.incomplete_row_count = 0

        validate_equal_lengths({field: getattr(self, field) for field in FIELDS})
        validate_array_size("log", len(self), max(self.observations[0].size, self.actions[0].size))
        validate_row_shape("next_observations", self.next_observations, self.observations.shape[1:])
        _validate_names("names", names, self.observations)
        _validate_names("action_names", action_names, self.actions)
        if discrete_actions not in (None, True, False):
            raise ValueError(f"discrete_actions: found {discrete_actions!r}; expected a boolean")

        self.rewards: Array | None = None
        self.terminated: Array | None = None
        if rewards is not None:
            self.rewards = validate_step_values("rewards", rewards, len(self), float)
        if terminated is not None:
            self.terminated = validate_step_values("terminated", terminated, len(self), bool)
        self.episode_index, self.step_index = self._index_steps(episode_index, step_index)

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def is_initial(self) -> Array:
        """A mask (n,) of the rows that follow a reset, and not a step, a gap or a dropped row."""
        return self.step_index == 0

    def get_time_order(self) -> Array:
        """Return the row indices (n,) sorted by episode, and by step within each episode."""
        return np.lexsort((self.step_index, self.episode_index))

    @classmethod
    def load(
        cls,
        path: Any,
        actions: NamePatterns = None,
        sensors: NamePatterns = None,
        *,
        paired: bool = True,
        discrete_actions: bool | None = None,
    ) -> Self:
        """Read a log. Nothing is unpickled.

        Args:
            path: A text table, a Parquet, .npz or HDF5 file, or a LeRobot directory. A DataFrame or
                an Arrow table is read like a Parquet file.
            actions: The action columns or arrays, as names or glob patterns: a list, or one
                comma-separated string. By default, the columns whose names start with `action`.
            sensors: The sensor columns, likewise. By default, those that have no other role.
            paired: If False, every row is kept and is its own next observation.
            discrete_actions: Overrides the kind of the actions.

        Raises:
            ValueError: If the file cannot be read unambiguously. The message starts with `path`.
        """
        label = path if isinstance(path, str | os.PathLike) else type(path).__name__
        with prefix_errors(label):
            recording = readers.read_recording(path, actions, sensors, paired)
            if paired:
                recording = recording.pair_rows()
            else:
                recording = recording.drop_rows()
                recording = copy.replace(recording, next_observations=recording.observations)
            if discrete_actions is not None:
                recording = copy.replace(recording, discrete_actions=discrete_actions)
            log = cls._from_recording(recording)
        if log.column_roles:
            roles = log.column_roles.items()
            listing = "; ".join(f"{role} columns {format_names(names)}" for role, names in roles)
            logger.info("%s: %s", label, listing)
        if log.incomplete_row_count:
            logger.warning("%s: incomplete rows dropped: %d", label, log.incomplete_row_count)
        return log

    @classmethod
    def from_episodes(
        cls, episodes: Iterable[Any], actions: NamePatterns = None, sensors: NamePatterns = None
    ) -> Self:
        """Read Minari's or imitation's episodes, or pairs (N + 1 observations, N actions).

        `actions` and `sensors` select arrays or columns, as in `load`.
        """
        return cls._from_recording(readers.read_trajectories(episodes, actions, sensors))

    @classmethod
    def from_buffer(
        cls, buffer: Any, env: Any = None, *, scaled_actions: bool | None = None
    ) -> Self:
        """Read a Stable-Baselines3 replay buffer, with its actions in the environment's units.

        Args:
            buffer: The buffer, or the model that filled it, which supplies the other arguments.
            env: A `VecNormalize`, to normalise the observations as the policy expects them.
            scaled_actions: Whether the buffer holds actions scaled to [-1, 1], as the algorithms
                store them. If None, their range decides.
        """
        return cls._from_recording(readers.read_replay_buffer(buffer, env, scaled_actions))

    @classmethod
    def concatenate(cls, logs: Sequence[Transitions]) -> Self:
        """Join logs in order, with their columns matched by name and their episodes kept apart.

        The result has `rewards` or `terminated` only if every log has.
        """
        if not logs:
            raise ValueError("logs: found none; expected one or more")
        names = get_sensor_names(logs)
        action_names = get_action_names(logs)
        logs = [log.reorder_sensors(names).reorder_actions(action_names) for log in logs]
        parts = []
        episode_count = 0
        for log in logs:
            validate_row_shape("observations", log.observations, logs[0].observations.shape[1:])
            actions = log.actions
            if actions[0].size == logs[0].actions[0].size == 1:  # (n,) beside (n, 1)
                actions = actions.reshape(-1, *logs[0].actions.shape[1:])
            validate_row_shape("actions", actions, logs[0].actions.shape[1:])
            labels, episode_index = np.unique(log.episode_index, return_inverse=True)
            arrays = log._get_arrays() | {
                "actions": actions,
                "episode_index": episode_count + episode_index,
            }
            episode_count += len(labels)
            parts.append(arrays)
        joined = cls(
            **concatenate_common_arrays(parts),
            names=names,
            action_names=action_names,
            discrete_actions=get_discrete_actions(logs),
        )
        joined.incomplete_row_count = sum(log.incomplete_row_count for log in logs)
        return joined

    def save(self, path: FilePath) -> None:
        """Write an .npz file atomically. `load` restores all that the constructor takes."""
        arrays = self._get_arrays()
        arrays["sensor_names"] = np.array(self.names or (), str)
        if self.action_names is not None:
            arrays["action_names"] = np.array(self.action_names, str)
        if self.discrete_actions is not None:
            arrays["discrete_actions"] = np.array(self.discrete_actions)
        write_npz_atomically(path, arrays)

    def take(self, rows: Array | slice) -> Self:
        """Return the log of some rows: indices, a boolean mask or a slice."""
        log = copy.copy(self)
        for field, array in self._get_arrays().items():
            setattr(log, field, array[rows])
        log.episode_index = split_at_gaps(log.episode_index, log.step_index)
        return log

    def replace(self, **changes: Any) -> Self:
        """Return the same steps with other values for some of the constructor's arguments.

        New `observations` discard `names`, and new `actions` discard `action_names` and
        `discrete_actions`, unless those are passed too.
        """
        arguments: dict[str, Any] = self._get_arrays()
        if "observations" not in changes:
            arguments["names"] = self.names
        if "actions" not in changes:
            arguments["action_names"] = self.action_names
            arguments["discrete_actions"] = self.discrete_actions
        if "episode_index" in changes:
            del arguments["step_index"]
        return type(self)(**arguments | changes)

    def reorder_sensors(self, names: Sequence[str] | None) -> Self:
        """Return the log with exactly these sensors in this order, if both have names."""
        if names is None or self.names is None or self.names == tuple(names):
            return self
        log = copy.copy(self)
        log.observations = _select_columns(self.observations, self.names, names)
        log.next_observations = _select_columns(self.next_observations, self.names, names)
        log.names = tuple(names)
        return log

    def reorder_actions(self, names: Sequence[str] | None) -> Self:
        """Return the log with its actions in the order of `names`, if both have names.

        Letter case, separators and the prefix `action` may differ. Entirely different names are
        matched by position.

        Raises:
            ValueError: If the names agree only in part.
        """
        if names is None or self.action_names is None or self.action_names == tuple(names):
            return self
        for get_key in (str, _strip_action_prefix):
            own_keys = [get_key(name) for name in self.action_names]
            keys = [get_key(name) for name in names]
            if sorted(own_keys) == sorted(set(keys)) and len(own_keys) == len(keys):
                log = copy.copy(self)
                if own_keys != keys:
                    log.actions = _select_columns(self.actions, own_keys, keys)
                log.action_names = tuple(names)
                return log
        # A shared index alone is no agreement: action[1] may well be action_2.
        shared_words = {key for key in set(own_keys) & set(keys) if key and not key.isdigit()}
        if shared_words or set(names) & set(self.action_names):
            raise ValueError(
                f"actions: found the names {list(self.action_names)}, which agree only in part "
                f"with {list(names)}; expected the same names, or entirely different ones"
            )
        return self

    def _get_arrays(self) -> dict[str, Array]:
        arrays = {field: getattr(self, field) for field in (*FIELDS, *STEP_FIELDS)}
        return {field: array for field, array in arrays.items() if array is not None}

    def _index_steps(self, episode_index: Any, step_index: Any) -> tuple[Array, Array]:
        """Validate the constructor's indices, and supply those that are None."""
        if episode_index is None:
            if step_index is not None:
                raise ValueError("step_index: expected episode_index too")
            return infer_episodes(self.observations, self.next_observations, self.terminated)
        episode_index = validate_step_values("episode_index", episode_index, len(self), int)
        if step_index is None:
            return episode_index, count_steps(episode_index)
        step_index = validate_step_values("step_index", step_index, len(self), int)
        return split_at_gaps(episode_index, step_index), step_index

    @classmethod
    def _from_recording(cls, recording: Recording) -> Self:
        log = cls(
            recording.observations,
            recording.actions,
            recording.next_observations,
            recording.sensor_names,
            recording.action_names,
            recording.discrete_actions,
            **{field: getattr(recording, field) for field in STEP_FIELDS},
        )
        log.column_roles = recording.column_roles
        if recording.is_incomplete is not None:
            log.incomplete_row_count = int(recording.is_incomplete.sum())
        return log


def get_sensor_names(logs: Sequence[Transitions]) -> SensorNames | None:
    """Return the sensor names of the first log that has them."""
    return next((log.names for log in logs if log.names), None)


def get_action_names(logs: Sequence[Transitions]) -> SensorNames | None:
    """Return the action names of the first log that has them."""
    return next((log.action_names for log in logs if log.action_names), None)


def get_discrete_actions(logs: Sequence[Transitions]) -> bool | None:
    """Return the `discrete_actions` that any of the logs declares, or None."""
    declared_kinds = {log.discrete_actions for log in logs} - {None}
    if len(declared_kinds) > 1:
        raise ValueError("discrete_actions: found True in one log and False in another")
    return next(iter(declared_kinds), None)


def _validate_names(argument: str, names: SensorNames | None, rows: Array) -> None:
    if names is not None and len(names) != rows[0].size:
        raise ValueError(f"{argument}: found {len(names)}; expected {rows[0].size}")
    validate_unique_names(names or ())


def _select_columns(rows: Array, names: Sequence[str], selected_names: Sequence[str]) -> Array:
    columns = dict(zip(names, rows.reshape(len(rows), -1).T, strict=True))
    return select_columns_by_name(columns, selected_names)


def _strip_action_prefix(name: str) -> str:
    return re.sub(r"^actions?_?", "", normalize_name(name))
