"""The arrays that hold a log's observations and actions, in a file or in an episode.

An array's key is its field, such as `observations`, and then any path within it: `obs/arm.q`.
"""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dynaae_np.logs.names import (
    NamePatterns,
    SensorNames,
    flatten_named_columns,
    format_element_names,
    format_names,
    match_pattern,
    match_patterns,
    split_patterns,
)
from dynaae_np.logs.recording import FIELDS, Recording
from dynaae_np.types import Array

FIELD_ALIASES = {
    "obs": "observations",
    "acts": "actions",
    "next_obs": "next_observations",
    "rews": "rewards",
    "reward": "rewards",
}
ARGUMENT_FIELDS = {"sensors": "observations", "actions": "actions"}

logger = logging.getLogger("dynaae_np")


@dataclass(frozen=True)
class FieldSelection:
    """The arrays that `actions=` and `sensors=` select, and the columns within them.

    Attributes:
        keys: The keys of the arrays of `observations`, `actions` and any `next_observations`.
        sensor_patterns: Select among the columns of those arrays; all if empty.
        action_patterns: Likewise.
    """

    keys: dict[str, list[str]]
    sensor_patterns: list[str]
    action_patterns: list[str]

    def read_arrays(self, read_array: Callable[[str], Array]) -> Recording:
        """Read each field's arrays as one. A single array without a path has no column names."""
        arrays: dict[str, Any] = {}
        names: dict[str, SensorNames | None] = {}
        for field, keys in self.keys.items():
            if len(keys) == 1 and "/" not in keys[0]:
                arrays[field], names[field] = np.atleast_1d(read_array(keys[0])), None
            else:
                leaves = {_get_label(key): read_array(key) for key in keys}
                arrays[field], names[field] = flatten_named_columns(leaves)
        return Recording(
            **arrays, sensor_names=names["observations"], action_names=names["actions"]
        )

    def select_columns(self, recording: Recording) -> Recording:
        """Keep the columns that the patterns select, in the order of the patterns."""
        if self.sensor_patterns:
            select = partial(
                _select_columns,
                "sensors",
                self.sensor_patterns,
                self.keys["observations"][0],
                recording.sensor_names,
            )
            observations, names = select(recording.observations)
            recording = replace(recording, observations=observations, sensor_names=names)
            if recording.next_observations is not None:
                recording = replace(
                    recording, next_observations=select(recording.next_observations)[0]
                )
        if self.action_patterns:
            actions, names = _select_columns(
                "actions",
                self.action_patterns,
                self.keys["actions"][0],
                recording.action_names,
                recording.actions,
            )
            recording = replace(recording, actions=actions, action_names=names)
        return recording


def select_fields(
    headers: Mapping[str, Any],
    actions: NamePatterns,
    sensors: NamePatterns,
    names: Mapping[str, SensorNames],
    skips_images: bool = False,
) -> FieldSelection:
    """Choose the arrays to read, before any is read.

    Args:
        headers: The shape and dtype of each array, by key.
        actions: Selects arrays, by key or path, or columns of them. By default, `actions`.
        sensors: Likewise. By default, the numeric arrays of `observations`.
        names: The names that the file gives the columns of a field.
        skips_images: Whether images beside vectors are read only if `sensors` names them.
    """
    sensor_keys, sensor_patterns = _match_keys("sensors", sensors, headers, names, skips_images)
    action_keys, action_patterns = _match_keys("actions", actions, headers, names, skips_images)
    keys = {"observations": sensor_keys, "actions": action_keys}
    keys_by_path = {(get_field(key), key.partition("/")[2]): key for key in headers}
    for prefix in ("next_", ""):  # a DataFrame's next columns may have it; equal paths prevail
        paths = [(f"next_{get_field(key)}", prefix + key.partition("/")[2]) for key in sensor_keys]
        if set(paths) <= set(keys_by_path):
            keys["next_observations"] = [keys_by_path[path] for path in paths]
    return FieldSelection(keys, sensor_patterns, action_patterns)


def get_field(key: str) -> str:
    """Return the standard name of a key's first component."""
    field = key.partition("/")[0]
    return FIELD_ALIASES.get(field, field)


def convert_step_values(values: Array | None, step_shape: tuple[int, ...]) -> Array | None:
    """Return optional values, such as rewards, in `step_shape`; None if they are malformed."""
    if values is None or values.dtype.kind not in "biuf" or values.size != math.prod(step_shape):
        return None
    return values.reshape(step_shape)


def _select_columns(
    argument: str, patterns: list[str], key: str, names: SensorNames | None, rows: Array
) -> tuple[Array, SensorNames | None]:
    """Return some columns of `rows` and their names. Unnamed ones are `key[0]` and so on."""
    all_names = names or format_element_names(key, rows.shape[1:])
    matches = match_patterns(argument, patterns, all_names)
    indices = list(dict.fromkeys(index for match in matches for index in match))
    if indices == list(range(len(all_names))):
        return rows, names
    return rows.reshape(len(rows), -1)[:, indices], tuple(all_names[index] for index in indices)


def _get_label(key: str) -> str:
    """Return the name of an array's columns: its path within a field, or else its key."""
    return key.partition("/")[2] if "/" in key and get_field(key) in FIELDS else key


def _match_keys(
    argument: str,
    patterns: NamePatterns,
    headers: Mapping[str, Any],
    stored_names: Mapping[str, SensorNames],
    skips_images: bool,
) -> tuple[list[str], list[str]]:
    """Return the keys of the arrays that `patterns` need, and any patterns for their columns."""
    field = ARGUMENT_FIELDS[argument]
    field_keys = [key for key in headers if get_field(key) == field]
    if not patterns and not field_keys:
        raise ValueError(
            f"found the keys {format_names(list(headers), 12)}; expected observations and actions, "
            f"or other keys in {argument}= (--{argument})"
        )
    if not patterns:
        keys = _prefer_vectors(field_keys, headers, skips_images)
        if skipped_labels := [_get_label(key) for key in field_keys if key not in keys]:
            logger.warning("Not read unless %s= names them: %s", argument, skipped_labels)
        return keys, []

    keys = []
    column_patterns: list[str] = []
    selects_columns = False
    column_names = stored_names.get(field, ())
    for pattern in split_patterns(patterns, column_names):
        if match_pattern(pattern, column_names):
            matches = field_keys
        elif matches := _match_arrays(pattern, field_keys, list(headers)):
            matches = _prefer_vectors(matches, headers, skips_images=True)
            keys += matches
            column_patterns += map(_get_label, matches)
            continue
        elif not (matches := _match_arrays(pattern.partition("[")[0], field_keys, list(headers))):
            raise ValueError(
                f"{argument}: no array or column matches {pattern!r}; found "
                f"{format_names([*headers, *column_names])}"
            )
        keys += matches
        column_patterns.append(pattern)
        selects_columns = True
    return list(dict.fromkeys(keys)), column_patterns if selects_columns else []


def _match_arrays(pattern: str, field_keys: list[str], keys: list[str]) -> list[str]:
    """Match a path within the field, or else any key, or else a group."""
    labels = [_get_label(key) for key in field_keys]
    return (
        [field_keys[index] for index in match_pattern(pattern, labels)]
        or [keys[index] for index in match_pattern(pattern, keys)]
        or [key for key in keys if key.startswith(f"{pattern}/")]
    )


def _prefer_vectors(keys: list[str], headers: Mapping[str, Any], skips_images: bool) -> list[str]:
    """Omit text, and images if `skips_images`, unless nothing else would remain."""
    keys = [key for key in keys if headers[key].dtype.kind not in "SUT"] or keys
    return [key for key in keys if len(headers[key].shape) <= 2 or not skips_images] or keys
