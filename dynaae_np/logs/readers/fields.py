"""The arrays that hold a log's observations and actions, in a file or in an episode.

An array's key is its field, such as `observations`, and then any path within it: `obs/arm.q`.
"""

import logging
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dynaae_np.logs.arrays import validate_equal_lengths
from dynaae_np.logs.names import SensorNames, format_element_names, format_names
from dynaae_np.logs.patterns import NamePatterns, match_pattern, match_patterns, split_patterns
from dynaae_np.logs.recording import FIELDS, Recording
from dynaae_np.types import Array

FIELD_ALIASES = {
    "obs": "observations",
    "acts": "actions",
    "next_obs": "next_observations",
    "rews": "rewards",
    "reward": "rewards",
}
ARGUMENTS = {"observations": "sensors", "actions": "actions"}  # that select each field

type Group = Mapping[str, Any]  # arrays by key. Those of a file are read by `array[...]`.

logger = logging.getLogger("dynaae_np")


class Selection(NamedTuple):
    """The columns of one field.

    Attributes:
        keys: Of the arrays that hold them.
        indices: Into the columns of those arrays side by side; None for one array as it is.
        names: One for each column, or None.
    """

    keys: list[str]
    indices: list[int] | None
    names: SensorNames | None


def select_fields(
    group: Group,
    actions: NamePatterns,
    sensors: NamePatterns,
    stored_names: Mapping[str, SensorNames],
    skips_images: bool = False,
    step_axis_count: int = 1,
) -> dict[str, Selection]:
    """Select the columns of `observations`, `actions` and any `next_observations`, unread.

    Args:
        group: The arrays.
        actions: Selects arrays, by key or path, or columns of them. By default, `actions`.
        sensors: Likewise. By default, the numeric arrays of `observations`.
        stored_names: The names that the file gives the columns of a field.
        skips_images: Whether images beside vectors are read only if `sensors` names them.
        step_axis_count: The number of leading axes that index steps.
    """
    fields = {}
    for field, patterns in (("observations", sensors), ("actions", actions)):
        names = stored_names.get(field, ())
        keys, patterns = _match_keys(field, patterns, group, names, skips_images)
        shapes = {key: group[key].shape[step_axis_count:] for key in keys}
        fields[field] = _select_columns(field, patterns, shapes, names)

    observations = fields["observations"]
    keys_by_path = {(get_field(key), key.partition("/")[2]): key for key in group}
    for prefix in ("next_", ""):  # a DataFrame's next columns may have it; equal paths prevail
        paths = [(f"next_{get_field(x)}", prefix + x.partition("/")[2]) for x in observations.keys]
        if set(paths) <= set(keys_by_path):
            next_keys = [keys_by_path[path] for path in paths]
            fields["next_observations"] = observations._replace(keys=next_keys)
    return fields


def read_fields(
    group: Group, fields: Mapping[str, Selection], step_axis_count: int = 1
) -> Recording:
    """Read the selected columns, and the rewards unless they are malformed."""
    arrays: dict[str, Any] = {}
    for field, (keys, indices, _) in fields.items():
        if missing_keys := [key for key in keys if key not in group]:
            raise ValueError(f"{missing_keys[0]!r} is missing; expected the first episode's arrays")
        parts = {key: np.atleast_1d(group[key][...]) for key in keys}
        arrays[field] = parts[keys[0]]
        if indices is not None:
            validate_equal_lengths(parts)
            columns = [part.reshape(*part.shape[:step_axis_count], -1) for part in parts.values()]
            arrays[field] = np.concatenate(columns, axis=-1).take(indices, axis=-1)
    step_shape = arrays["actions"].shape[:step_axis_count]
    return Recording(
        **arrays,
        rewards=read_step_values(
            group, [x for x in group if get_field(x) == "rewards"], step_shape
        ),
        sensor_names=fields["observations"].names,
        action_names=fields["actions"].names,
    )


def read_step_values(group: Group, keys: list[str], step_shape: tuple[int, ...]) -> Array | None:
    """Read the only one of `keys` in `step_shape`; None unless it has one number for each step."""
    if len(keys) != 1:
        return None
    values = group[keys[0]]
    is_valid = values.dtype.kind in "biuf" and math.prod(values.shape) == math.prod(step_shape)
    return values[...].reshape(step_shape) if is_valid else None


def get_field(key: str) -> str:
    """Return the standard name of a key's first component."""
    field = key.partition("/")[0]
    return FIELD_ALIASES.get(field, field)


def _get_label(key: str) -> str:
    """Return the name of an array's columns: its path within a field, or else its key."""
    return key.partition("/")[2] if "/" in key and get_field(key) in FIELDS else key


def _match_keys(
    field: str, patterns: NamePatterns, group: Group, stored_names: SensorNames, skips_images: bool
) -> tuple[list[str], list[str]]:
    """Return the keys of the arrays that `patterns` need, and patterns of their columns' names."""
    argument = ARGUMENTS[field]
    field_keys = [key for key in group if get_field(key) == field]
    if not patterns and not field_keys:
        raise ValueError(
            f"found the keys {format_names(list(group), 12)}; expected observations and actions, "
            f"or other keys in {argument}= (--{argument})"
        )
    if not patterns:
        keys = _prefer_vectors(field_keys, group, skips_images)
        if skipped_labels := [_get_label(key) for key in field_keys if key not in keys]:
            logger.warning("Not read unless %s= names them: %s", argument, skipped_labels)
        return keys, []

    keys = []
    column_patterns: list[str] = []
    for pattern in split_patterns(patterns, stored_names):
        if match_pattern(pattern, stored_names):
            keys += field_keys
            column_patterns.append(pattern)
        elif matches := _prefer_vectors(_match_arrays(pattern, field_keys, group), group, True):
            keys += matches
            column_patterns += map(_get_label, matches)
        elif matches := _match_arrays(pattern.partition("[")[0], field_keys, group):
            keys += matches
            column_patterns.append(pattern)
        else:
            listing = format_names([*group, *stored_names])
            raise ValueError(f"{argument}: no array or column matches {pattern!r}; found {listing}")
    is_whole = column_patterns == list(map(_get_label, keys))
    return list(dict.fromkeys(keys)), [] if is_whole else column_patterns


def _select_columns(
    field: str, patterns: list[str], shapes: Mapping[str, tuple], stored_names: SensorNames
) -> Selection:
    """Select among the columns of the arrays whose rows have `shapes`; all without `patterns`."""
    keys = list(shapes)
    is_single_array = len(keys) == 1 and "/" not in keys[0]
    own_names = (stored_names or None) if is_single_array and get_field(keys[0]) == field else None
    if is_single_array and not patterns:  # naming each pixel of an image would be slow
        return Selection(keys, None, own_names)
    names = own_names or tuple(
        name for key in keys for name in format_element_names(_get_label(key), shapes[key])
    )
    matches = match_patterns(ARGUMENTS[field], patterns or "*", names)
    indices = list(dict.fromkeys(index for match in matches for index in match))
    if is_single_array and indices == list(range(len(names))):
        return Selection(keys, None, own_names)
    return Selection(keys, indices, tuple(names[index] for index in indices))


def _match_arrays(pattern: str, field_keys: list[str], group: Group) -> list[str]:
    """Match a path within the field, or else any key, or else a key's first components."""
    keys = list(group)
    labels = [_get_label(key) for key in field_keys]
    return (
        [field_keys[index] for index in match_pattern(pattern, labels)]
        or [keys[index] for index in match_pattern(pattern, keys)]
        or [key for key in keys if key.startswith(f"{pattern}/")]
    )


def _prefer_vectors(keys: list[str], group: Group, skips_images: bool) -> list[str]:
    """Omit text, and images if `skips_images`, unless nothing else would remain."""
    keys = [key for key in keys if group[key].dtype.kind not in "SUT"] or keys
    return [key for key in keys if len(group[key].shape) <= 2 or not skips_images] or keys
