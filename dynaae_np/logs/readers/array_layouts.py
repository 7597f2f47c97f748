"""How libraries lay a log out as the named arrays of an .npz or HDF5 file."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial, reduce
from operator import getitem
from typing import Any

import numpy as np

from dynaae_np.files import ArrayHeader, prefix_errors, read_arrays, validate_array_size
from dynaae_np.logs.arrays import validate_equal_lengths
from dynaae_np.logs.names import NamePatterns, convert_names
from dynaae_np.logs.readers.fields import get_field, select_fields
from dynaae_np.logs.readers.step_axes import flatten_step_axes
from dynaae_np.logs.readers.trajectories import concatenate_episodes, read_episode
from dynaae_np.logs.recording import END_WORDS, STEP_FIELDS, Recording
from dynaae_np.logs.time_limits import detect_time_limits
from dynaae_np.types import Array

type Headers = Mapping[str, ArrayHeader]

EPISODE_KEY_PATTERN = re.compile(r"(episode_\d+|data/demo_\d+)/(.+)")  # Minari's and robomimic's
NAME_KEYS = {"observations": "sensor_names", "actions": "action_names"}
JPEG_SIGNATURE = b"\xff\xd8\xff"


def read_array_layout(
    headers: Headers, file: Any, actions: NamePatterns, sensors: NamePatterns
) -> Recording:
    """Read flat arrays, or a group of arrays for each episode.

    Args:
        headers: Of all the file's arrays, by key.
        file: The open file.
        actions: Selects arrays, or columns of them.
        sensors: Likewise.
    """
    if any(map(EPISODE_KEY_PATTERN.fullmatch, headers)):
        return _read_episode_groups(headers, file, actions, sensors)
    return _read_flat_arrays(headers, file, actions, sensors)


def _read_flat_arrays(
    headers: Headers, file: Any, actions: NamePatterns, sensors: NamePatterns
) -> Recording:
    """Read the layout of D4RL and of `Transitions.save`: one array for each field."""
    flag_keys = [key for key in headers if re.fullmatch(END_WORDS, key)]
    # Flags of the shape (n, 1) may be a column, and not one environment's.
    has_two_step_axes = any(math.prod(headers[key].shape[1:]) > 1 for key in flag_keys)

    file_keys = {_format_key(key): key for key in headers}
    headers = {key: headers[file_key] for key, file_key in file_keys.items()}

    def read_array(key: str) -> Array:
        file_key = file_keys[key]
        tree: Any = read_arrays({file_key: headers[key]}, file, 2 if has_two_step_axes else 1)
        return reduce(getitem, file_key.split("/"), tree)

    names = {
        field: convert_names(np.ravel(read_array(key))) or ()
        for field, key in NAME_KEYS.items()
        if key in headers
    }
    selection = select_fields(headers, actions, sensors, names)
    recording = selection.read_arrays(read_array)
    metadata: dict[str, Any] = {
        key: names[field]
        for field, key in NAME_KEYS.items()
        if names.get(field) and list(map(get_field, selection.keys[field])) == [field]
    }
    if "discrete_actions" in headers:
        metadata["discrete_actions"] = bool(read_array("discrete_actions"))
    recording = replace(recording, **metadata)
    # `save` writes sensor_names, and either step_index or, before it had one, no step data at all.
    has_step_data = bool(flag_keys) or any(key in headers for key in STEP_FIELDS)
    if "sensor_names" in headers and ("step_index" in headers or not has_step_data):
        arrays: dict[str, Any] = {key: read_array(key) for key in STEP_FIELDS if key in headers}
        return selection.select_columns(replace(recording, **arrays))

    flags = {key: read_array(key) for key in flag_keys}
    validate_equal_lengths(recording.get_arrays() | flags)
    for key, header in headers.items():
        if get_field(key) == "rewards" and "/" not in key and not header.dtype.hasobject:
            recording = replace(recording, rewards=read_array(key))
    recording = flatten_step_axes(recording, flags)
    if "episode_index" in headers and headers["episode_index"].shape == recording.actions.shape[:1]:
        recording = _mark_labeled_episodes(recording, read_array("episode_index"))
    elif all(key.startswith("termina") for key in flags):
        recording = _mark_time_limits(recording)
    return selection.select_columns(recording)


def _mark_labeled_episodes(recording: Recording, labels: Array) -> Recording:
    """Also end an episode wherever `labels` (n,) change."""
    is_last = np.r_[labels[1:] != labels[:-1], True]
    is_ordered = bool(is_last.mean() <= 0.5)
    if recording.is_last is not None:
        is_last |= recording.is_last
    return replace(recording, is_last=is_last, is_ordered=is_ordered)


def _mark_time_limits(recording: Recording) -> Recording:
    """Also end an episode at a time limit that no flag marks, if rows are paired by their order."""
    is_vector = recording.observations.ndim == 2
    if recording.is_last is None or recording.next_observations is not None or not is_vector:
        return recording
    at_time_limit = detect_time_limits(recording.observations, recording.is_last)
    return replace(recording, is_last=recording.is_last | at_time_limit)


def _read_episode_groups(
    headers: Headers, file: Any, actions: NamePatterns, sensors: NamePatterns
) -> Recording:
    """Read Minari's `episode_K/` groups or robomimic's `data/demo_K/` groups.

    A group is an episode, so robomimic's `dones`, which mark success, are not read.
    """
    groups: dict[str, dict[str, str]] = defaultdict(dict)  # the file's key of each episode's key
    for file_key in sorted(headers, key=_pad_indices):
        if match := EPISODE_KEY_PATTERN.fullmatch(file_key):
            groups[match[1]][_format_key(match[2])] = file_key
    first_name, first_group = next(iter(groups.items()))
    is_robomimic = first_name.startswith("data/")
    first_headers = {key: headers[file_key] for key, file_key in first_group.items()}
    selection = select_fields(first_headers, actions, sensors, {}, skips_images=is_robomimic)
    for keys in selection.keys.values():
        for key in keys:
            _validate_total_size(
                key, [headers[each[key]] for each in groups.values() if key in each]
            )
            _validate_not_encoded(first_group[key], first_headers[key], file)

    recordings = []
    for name, group in groups.items():
        keys = [key for key in group if not headers[group[key]].dtype.hasobject]
        read_array = partial(_read_group_array, file, group)
        with prefix_errors(name):
            recordings.append(read_episode(keys, read_array, selection, not is_robomimic))
    return selection.select_columns(concatenate_episodes(recordings))


def _read_group_array(file: Any, group: Mapping[str, str], key: str) -> Array:
    return file[group[key]][...]


def _format_key(file_key: str) -> str:
    """Join a path within a field by dots. Minari calls a Tuple's parts _index_0 and so on."""
    field, separator, path = file_key.replace("/_index_", "/part").partition("/")
    return field + separator + path.replace("/", ".")


def _pad_indices(key: str) -> str:
    """Return a sort key in which `demo_10` follows `demo_9`."""
    return re.sub(r"(episode|demo|_index)_(\d+)", lambda match: match[2].zfill(12), key)


def _validate_total_size(key: str, headers: list[ArrayHeader]) -> None:
    """Apply the size limits to an array as it will be once the episodes are concatenated."""
    row_count = sum(math.prod(shape[:1]) for shape, _ in headers)
    row_size = max(math.prod(shape[1:]) for shape, _ in headers)
    byte_count = sum(math.prod(shape) * dtype.itemsize for shape, dtype in headers)
    validate_array_size(key, row_count, row_size, byte_count)


def _validate_not_encoded(key: str, header: ArrayHeader, file: Any) -> None:
    """Reject Minari's JPEG frames. Those of equal length look like a matrix of bytes."""
    is_bytes = header.dtype == np.uint8 and len(header.shape) == 2 and all(header.shape)
    if header.dtype.hasobject or (is_bytes and file[key][0].tobytes().startswith(JPEG_SIGNATURE)):
        raise ValueError(
            f"{key}: found encoded images; open the dataset with minari.load_dataset, and pass it "
            "to Transitions.from_episodes"
        )
