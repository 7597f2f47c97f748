"""The arrays that hold a log's observations and actions, in a file or in an episode.

An array's key is its field, such as `observations`, and then any path within it: `obs/arm/q`.
"""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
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
        changes: dict[str, Any] = {}
        for argument, patterns, names_field, fields in (
            (
                "sensors",
                self.sensor_patterns,
                "sensor_names",
                ("observations", "next_observations"),
            ),
            ("actions", self.action_patterns, "action_names", ("actions",)),
        ):
            if not patterns:
                continue
            names = getattr(recording, names_field)
            if names is None:
                row_shape = getattr(recording, fields[0]).shape[1:]
                names = format_element_names(self.keys[fields[0]][0], row_shape)
            matches = match_patterns(argument, patterns, names)
            indices = list(dict.fromkeys(index for match in matches for index in match))
            if indices == list(range(len(names))):
                continue
            changes[names_field] = tuple(names[index] for index in indices)
            for field in fields:
                if (rows := getattr(recording, field)) is not None:
                    changes[field] = rows.reshape(len(rows), -1)[:, indices]
        return replace(recording, **changes)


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
    keys_by_path = {_get_path(key): key for key in headers}
    next_paths = [f"next_{_get_path(key)}" for key in keys["observations"]]
    if set(next_paths) <= set(keys_by_path):
        keys["next_observations"] = [keys_by_path[path] for path in next_paths]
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


def _get_path(key: str) -> str:
    """Return a key with its standard field, and without a second `next_` within that field."""
    _, separator, path = key.partition("/")
    return get_field(key) + separator + path.removeprefix("next_")


def _get_label(key: str) -> str:
    """Return the name of an array's columns. Minari calls a Tuple's parts _index_0 and so on."""
    is_nested = "/" in key and get_field(key) in FIELDS
    path = key.replace("/_index_", "/part")
    return (path.partition("/")[2] if is_nested else path).replace("/", ".")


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
                f"{argument}: no array or column matches {pattern!r}; found the keys "
                f"{format_names(list(headers), 12)} and the columns {format_names(column_names)}"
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
