"""How libraries lay a log out as the named arrays of an .npz or HDF5 file."""

import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dynaae_np.files import ArrayHeader, read_arrays, validate_array_size
from dynaae_np.logs.arrays import validate_equal_lengths
from dynaae_np.logs.names import (
    NamePatterns,
    SensorNames,
    convert_names,
    format_names,
    match_pattern,
    split_patterns,
)
from dynaae_np.logs.readers.step_axes import flatten_step_axes
from dynaae_np.logs.readers.trajectories import (
    FIELD_ALIASES,
    FIELDS,
    flatten_fields,
    read_trajectories,
)
from dynaae_np.logs.recording import STEP_FIELDS, Recording
from dynaae_np.logs.time_limits import detect_time_limits
from dynaae_np.types import Array

type Headers = Mapping[str, ArrayHeader]

FLAG_PATTERN = re.compile("(terminal|terminated|termination|timeout|truncated|truncation|done)s?")
EPISODE_KEY_PATTERN = re.compile(r"(episode_\d+|data/demo_\d+)/(.+)")  # Minari's and robomimic's
METADATA_KEYS = ("sensor_names", "action_names", "discrete_actions")
JPEG_SIGNATURE = [0xFF, 0xD8, 0xFF]
JPEG_ADVICE = (
    "found encoded images; open the dataset with minari.load_dataset, and pass it to "
    "Transitions.from_episodes"
)

logger = logging.getLogger("dynaae_np")


def read_array_layout(
    headers: Headers, file: Any, actions: NamePatterns, sensors: NamePatterns
) -> Recording:
    """Read flat arrays, or a group of arrays for each episode.

    Args:
        headers: Of all the file's arrays, by key.
        file: The open file.
        actions: Selects among the actions, if they have names.
        sensors: Selects among the sensors, if they have names.
    """
    if {"observations", "actions"} <= {_get_field(key) for key in headers}:
        recording = _read_flat_arrays(headers, file)
    else:
        recording = _read_episode_groups(headers, file, sensors)

    if sensors and recording.sensor_names:
        indices, names = _match_names("sensors", sensors, recording.sensor_names)
        recording = replace(
            recording,
            observations=_take_columns(recording.observations, indices),
            next_observations=_take_columns(recording.next_observations, indices),
            sensor_names=names,
        )
    if actions and recording.action_names:
        indices, names = _match_names("actions", actions, recording.action_names)
        if names != recording.action_names:
            selected_actions = _take_columns(recording.actions, indices)
            recording = replace(recording, actions=selected_actions, action_names=names)
    return recording


def _get_field(key: str) -> str:
    """Return the standard name of a key's first component."""
    field = key.partition("/")[0]
    return FIELD_ALIASES.get(field, field)


def _read_flat_arrays(headers: Headers, file: Any) -> Recording:
    """Read the layout of D4RL and of `Transitions.save`: one array for each field."""
    flag_keys = [key for key in headers if FLAG_PATTERN.fullmatch(key)]
    keys = [key for key in headers if _get_field(key) in (*FIELDS, *METADATA_KEYS)]
    # Flags of the shape (n, 1) may be a column, and not one environment's.
    has_two_step_axes = any(math.prod(headers[key].shape[1:]) > 1 for key in flag_keys)
    tree = read_arrays(
        {key: headers[key] for key in keys + flag_keys}, file, 2 if has_two_step_axes else 1
    )
    fields = {_get_field(key): value for key, value in tree.items()}
    arrays, sensor_names, action_names = flatten_fields(fields, None, None)
    recording = Recording(
        arrays["observations"],
        arrays["actions"],
        arrays.get("next_observations"),
        sensor_names=convert_names(np.ravel(tree.get("sensor_names", ()))) or sensor_names,
        action_names=convert_names(np.ravel(tree.get("action_names", ()))) or action_names,
        discrete_actions=bool(tree["discrete_actions"]) if "discrete_actions" in tree else None,
    )
    if "sensor_names" in tree and ("step_index" in headers or not flag_keys):  # from `save`
        step_headers = {key: headers[key] for key in STEP_FIELDS if key in headers}
        return replace(recording, step_arrays=read_arrays(step_headers, file, 1))

    flags = {key: tree[key] for key in flag_keys}
    validate_equal_lengths(arrays | flags)
    recording = flatten_step_axes(recording, flags)
    marks_time_limits = any(not key.startswith("termina") for key in flags)
    is_vector = recording.observations.ndim == 2
    if recording.is_last is None or marks_time_limits or not is_vector:
        return recording
    if recording.next_observations is not None:
        return recording
    at_time_limit = detect_time_limits(recording.observations, recording.is_last)
    return replace(recording, is_last=recording.is_last | at_time_limit)


def _read_episode_groups(headers: Headers, file: Any, sensors: NamePatterns) -> Recording:
    """Read Minari's `episode_K/` groups or robomimic's `data/demo_K/` groups.

    Their flags are not read: a group is an episode, and robomimic's `dones` mark success.
    """
    groups: dict[str, dict[str, ArrayHeader]] = defaultdict(dict)
    for key in sorted(headers, key=_pad_indices):
        match = EPISODE_KEY_PATTERN.fullmatch(key)
        if match and _get_field(match[2]) in FIELDS:
            groups[match[1]][match[2]] = headers[key]
    first_name = next(iter(groups), "")
    if not {"observations", "actions"} <= {_get_field(key) for key in groups.get(first_name, ())}:
        raise ValueError(
            f"found the keys {format_names(list(headers), 12)}; expected observations and actions"
        )
    is_robomimic = first_name.startswith("data/")
    if is_robomimic:
        skipped_keys = _find_skipped_images(groups[first_name], sensors)
        for group in groups.values():
            for key in [key for key in group if key.partition("/")[2] in skipped_keys]:
                del group[key]
    _validate_total_sizes(list(groups.values()))
    episodes = (_read_group(name, group, file) for name, group in groups.items())
    return read_trajectories(episodes, has_final_observation=not is_robomimic)


def _pad_indices(key: str) -> str:
    """Return a sort key in which `demo_10` follows `demo_9`."""
    return re.sub(r"(episode|demo|_index)_(\d+)", lambda match: match[2].zfill(12), key)


def _find_skipped_images(group: Headers, sensors: NamePatterns) -> list[str]:
    """Return the image keys of `obs/` to skip: beside vectors, all that `sensors` does not name."""
    shapes = {
        key.partition("/")[2]: header.shape
        for key, header in group.items()
        if _get_field(key) == "observations"
    }
    image_keys = [key for key, shape in shapes.items() if len(shape) > 2]
    if len(image_keys) == len(shapes) and not sensors:
        return []
    named_keys = split_patterns(sensors, image_keys)
    skipped_keys = [key for key in image_keys if key not in named_keys]
    if skipped_keys:
        logger.warning(
            "Image observations are not read unless sensors= names them: %s", skipped_keys
        )
    return skipped_keys


def _validate_total_sizes(groups: list[dict[str, ArrayHeader]]) -> None:
    """Apply the size limits to each array as it will be once the episodes are concatenated."""
    row_counts: Counter[str] = Counter()
    for group in groups:
        for key, (shape, dtype) in group.items():
            if dtype.hasobject:
                raise ValueError(f"{key}: {JPEG_ADVICE}")
            row_counts[key] += math.prod(shape[:1])
            row_size = math.prod(shape[1:])
            byte_count = row_counts[key] * row_size * dtype.itemsize
            validate_array_size(key, row_counts[key], row_size, byte_count)


def _read_group(name: str, group: Headers, file: Any) -> dict[str, Any]:
    """Read one episode's arrays, by field. A Dict's or a Tuple's are a mapping by dotted path."""
    fields: dict[str, Any] = {}
    for key in group:
        array = file[f"{name}/{key}"][...]
        is_bytes = array.dtype == np.uint8 and array.ndim == 2
        if is_bytes and array.size and array[0, : len(JPEG_SIGNATURE)].tolist() == JPEG_SIGNATURE:
            raise ValueError(f"{key}: {JPEG_ADVICE}")
        # Minari calls a Tuple's parts _index_0, _index_1 and so on.
        path = key.replace("/_index_", "/part").partition("/")[2].replace("/", ".")
        if path:
            fields.setdefault(_get_field(key), {})[path] = array
        else:
            fields[_get_field(key)] = array
    return fields


def _match_names(
    argument: str, patterns: NamePatterns, names: SensorNames
) -> tuple[list[int], SensorNames]:
    """Return the indices and the names that `patterns` select, in the order of the patterns."""
    indices = []
    for pattern in split_patterns(patterns, names):
        matches = match_pattern(pattern, names)
        if not matches:
            raise ValueError(
                f"{argument}: no column matches {pattern!r}; found {format_names(names)}"
            )
        indices += matches
    indices = list(dict.fromkeys(indices))
    return indices, tuple(names[index] for index in indices)


def _take_columns(rows: Array | None, indices: list[int]) -> Any:
    return None if rows is None else rows.reshape(len(rows), -1)[:, indices]
