"""Logs in .npz and HDF5 files: those of `Transitions.save`, D4RL, Minari and robomimic."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dynaae_np.files import open_array_file, validate_array_size
from dynaae_np.logs.arrays import validate_equal_lengths
from dynaae_np.logs.names import convert_names
from dynaae_np.logs.patterns import NamePatterns
from dynaae_np.logs.readers.fields import Group, Selection, read_fields, select_fields
from dynaae_np.logs.readers.step_axes import count_step_axes, flatten_step_axes
from dynaae_np.logs.readers.trajectories import read_episodes
from dynaae_np.logs.recording import END_WORDS, STEP_FIELDS, Recording
from dynaae_np.logs.resets import detect_time_limits
from dynaae_np.types import Array

EPISODE_KEY_PATTERN = re.compile(r"(episode_\d+|data/demo_\d+)/(.+)")  # Minari's and robomimic's
NAME_KEYS = {"observations": "sensor_names", "actions": "action_names"}
JPEG_SIGNATURE = b"\xff\xd8\xff"


@dataclass(frozen=True)
class StoredArray:
    """An array of an open file. Indexing reads it, within the size limit and never unpickling."""

    file: Any
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, index: Any) -> Array:
        if self.dtype.hasobject:
            raise ValueError(f"{self.key}: found pickled or encoded objects; expected numbers")
        validate_array_size(self.key, 0, 0, math.prod(self.shape) * self.dtype.itemsize)
        return self.file[self.key][index]


def read_npz(path: Path, actions: NamePatterns, sensors: NamePatterns) -> Recording:
    """Read an .npz file."""
    with open_array_file(path) as (headers, file):
        arrays = [StoredArray(file, key, *header) for key, header in headers.items()]
        return _read_arrays(arrays, actions, sensors)


def read_hdf5(path: Path, actions: NamePatterns, sensors: NamePatterns) -> Recording:
    """Read an HDF5 file."""
    try:
        import h5py
    except ImportError as error:
        raise ValueError(f"HDF5 needs the hdf5 extra, or h5py ({error})") from None

    def iterate_arrays(group: Any, prefix: str) -> Iterator[StoredArray]:
        for name, item in group.items():  # unlike `visititems`, this follows links
            if isinstance(item, h5py.Dataset):
                # Variable-length strings have the dtype object, but are not pickled.
                dtype = np.dtype("S1") if h5py.check_string_dtype(item.dtype) else item.dtype
                yield StoredArray(file, prefix + name, item.shape, dtype)
            elif isinstance(item, h5py.Group) and item not in (group, file):
                yield from iterate_arrays(item, f"{prefix}{name}/")

    with h5py.File(path) as file:
        return _read_arrays(list(iterate_arrays(file, "")), actions, sensors)


def _read_arrays(
    arrays: list[StoredArray], actions: NamePatterns, sensors: NamePatterns
) -> Recording:
    """Read a group of arrays for each episode, or else one array for each field."""
    episodes: dict[str, dict[str, StoredArray]] = defaultdict(dict)
    for array in sorted(arrays, key=lambda array: _pad_indices(array.key)):
        if match := EPISODE_KEY_PATTERN.fullmatch(array.key):
            episodes[match[1]][_format_key(match[2])] = array
    if not episodes:
        return _read_flat_group({_format_key(each.key): each for each in arrays}, actions, sensors)

    # A group is an episode, so robomimic's `dones`, which mark success, are not read.
    first_name, first_group = next(iter(episodes.items()))
    is_robomimic = first_name.startswith("data/")
    fields = select_fields(first_group, actions, sensors, {}, skips_images=is_robomimic)
    _validate_sizes(list(episodes.values()), fields, 1)
    for key in fields["observations"].keys:
        _validate_not_encoded(first_group[key])
    return read_episodes(episodes, fields, has_final_observation=not is_robomimic)


def _read_flat_group(group: Group, actions: NamePatterns, sensors: NamePatterns) -> Recording:
    """Read the layout of D4RL and of `Transitions.save`."""
    flag_keys = [key for key in group if re.fullmatch(END_WORDS, key)]
    axis_count = count_step_axes(group, flag_keys)
    names = {
        field: convert_names(np.ravel(group[key][...])) or ()
        for field, key in NAME_KEYS.items()
        if key in group
    }
    fields = select_fields(group, actions, sensors, names, step_axis_count=axis_count)
    _validate_sizes([group], fields, axis_count)
    recording = read_fields(group, fields, axis_count)
    if "discrete_actions" in group:
        recording = replace(recording, discrete_actions=bool(group["discrete_actions"][...]))
    # `save` writes sensor_names, and either step_index or, before it had one, no step data at all.
    step_keys = [key for key in STEP_FIELDS if key in group]
    if "sensor_names" in group and ("step_index" in group or not flag_keys + step_keys):
        return replace(recording, **{key: group[key][...] for key in step_keys})

    flags = {key: group[key][...] for key in flag_keys}
    validate_equal_lengths(recording.get_arrays() | flags)
    recording = flatten_step_axes(recording, flags, axis_count)
    is_last = recording.is_last
    if "episode_index" in group and group["episode_index"].shape == recording.actions.shape[:1]:
        labels = group["episode_index"][...]
        is_change = np.r_[labels[1:] != labels[:-1], True]
        is_last = is_change if is_last is None else is_last | is_change
        return replace(recording, is_last=is_last, is_ordered=bool(is_change.mean() <= 0.5))
    is_paired_by_order = recording.next_observations is None and recording.observations.ndim == 2
    if is_last is not None and is_paired_by_order and all("termina" in key for key in flags):
        is_last = is_last | detect_time_limits(recording.observations, is_last)
    return replace(recording, is_last=is_last)


def _format_key(file_key: str) -> str:
    """Join a path within a field by dots. Minari calls a Tuple's parts _index_0 and so on."""
    field, separator, path = file_key.replace("/_index_", "/part").partition("/")
    return field + separator + path.replace("/", ".")


def _pad_indices(key: str) -> str:
    """Return a sort key in which `demo_10` follows `demo_9`."""
    return re.sub(r"(episode|demo|_index)_(\d+)", lambda match: match[2].zfill(12), key)


def _validate_sizes(groups: list[Group], fields: Mapping[str, Selection], axis_count: int) -> None:
    """Apply the size limits to each selected array as it will be once `groups` are concatenated."""
    for key in (key for selection in fields.values() for key in selection.keys):
        arrays = [group[key] for group in groups if key in group]
        row_count = sum(math.prod(array.shape[:axis_count]) for array in arrays)
        row_size = max(math.prod(array.shape[axis_count:]) for array in arrays)
        validate_array_size(
            key, row_count, row_size, row_count * row_size * arrays[0].dtype.itemsize
        )


def _validate_not_encoded(array: StoredArray) -> None:
    """Reject Minari's JPEG frames. Those of equal length look like a matrix of bytes."""
    is_bytes = array.dtype == np.uint8 and len(array.shape) == 2 and all(array.shape)
    if array.dtype.hasobject or (is_bytes and array[0].tobytes().startswith(JPEG_SIGNATURE)):
        raise ValueError(
            f"{array.key}: found encoded images; open the dataset with minari.load_dataset, and "
            "pass it to Transitions.from_episodes"
        )
