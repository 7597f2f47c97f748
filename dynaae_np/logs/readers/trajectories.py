"""Episodes in memory: Minari's, imitation's, or pairs of observations and actions."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from dynaae_np.logs.arrays import (
    concatenate_common_arrays,
    convert_to_array,
    validate_equal_lengths,
)
from dynaae_np.logs.names import (
    NamePatterns,
    convert_tuple_to_mapping,
    has_named_columns,
    iterate_leaves,
)
from dynaae_np.logs.readers.fields import (
    FieldSelection,
    convert_step_values,
    get_field,
    select_fields,
)
from dynaae_np.logs.recording import FIELDS, TERMINATION_WORDS, Recording
from dynaae_np.types import Array


def read_trajectories(
    episodes: Iterable[Any], actions: NamePatterns, sensors: NamePatterns
) -> Recording:
    """Read pairs (observations, actions), or objects or mappings with those fields.

    An episode has N + 1 observations, or next observations as imitation's flat `Transitions` does.
    """
    if hasattr(episodes, "acts"):  # iterating over imitation's containers gives steps
        episodes = [episodes]
    selection = None
    recordings = []
    for index, episode in enumerate(episodes):
        try:
            arrays = dict(_iterate_arrays(episode))
            selection = selection or select_fields(arrays, actions, sensors, {})
            recordings.append(
                read_episode(arrays, arrays.__getitem__, selection, has_final_observation=True)
            )
        except ValueError as error:
            raise ValueError(f"episode {index}: {error}") from None
    if selection is None:
        raise ValueError("episodes: found none; expected one or more")
    return selection.select_columns(concatenate_episodes(recordings)).drop_rows()


def read_episode(
    keys: Collection[str],
    read_array: Callable[[str], Array],
    selection: FieldSelection,
    has_final_observation: bool,
) -> Recording:
    """Read the selected arrays of one episode, and its rewards and terminations.

    Args:
        keys: Of all the episode's arrays.
        read_array: Returns the array with a key.
        selection: The same for every episode.
        has_final_observation: Whether N actions come with N + 1 observations, and not N.
    """
    missing_keys = [key for field in selection.keys.values() for key in field if key not in keys]
    if missing_keys:
        raise ValueError(f"{missing_keys[0]!r} is missing; expected the first episode's arrays")
    recording = selection.read_arrays(read_array)
    observations = recording.observations
    step_count = len(recording.actions)
    if has_final_observation and recording.next_observations is None:
        if len(observations) != step_count + 1:
            raise ValueError(
                f"found {len(observations)} observations for {step_count} actions; expected "
                f"{step_count + 1}"
            )
        recording = replace(
            recording, observations=observations[:-1], next_observations=observations[1:]
        )
    if step_count:
        validate_equal_lengths(recording.get_arrays())

    def read_step_values(pattern: str) -> Array | None:
        key = next((key for key in keys if re.fullmatch(pattern, get_field(key))), None)
        return None if key is None else convert_step_values(read_array(key), (step_count,))

    terminations = read_step_values(f"({TERMINATION_WORDS})s?")
    return replace(
        recording,
        is_last=np.arange(step_count) == step_count - 1,
        rewards=read_step_values("rewards"),
        terminated=None if terminations is None else terminations != 0,
    )


def concatenate_episodes(recordings: list[Recording]) -> Recording:
    """Join the results of `read_episode`, with the arrays that all of them have."""
    return Recording(
        **concatenate_common_arrays([recording.get_arrays() for recording in recordings]),
        is_ordered=len(recordings) > 1,  # one may be a flat container of any transitions
        sensor_names=recordings[0].sensor_names,
        action_names=recordings[0].action_names,
    )


def _iterate_arrays(episode: Any) -> Iterator[tuple[str, Array]]:
    """Yield an episode's arrays by key. Other attributes than the fields may hold anything."""
    for name, value in _get_fields(episode).items():
        if name not in FIELDS:
            with suppress(ValueError, TypeError):
                yield name, convert_to_array(name, value)
        elif has_named_columns(value):
            for key, leaf in iterate_leaves(value, f"{name}/"):
                yield key, convert_to_array(key, leaf)
        else:
            yield name, convert_to_array(name, value)


def _get_fields(episode: Any) -> dict[str, Any]:
    """Return an episode's attributes, by their standard names."""
    if hasattr(episode, "_asdict") and len(episode) != 2:
        episode = episode._asdict()
    if isinstance(episode, tuple | list):
        is_pair = len(episode) == 2
        fields = {"observations": episode[0], "actions": episode[1]} if is_pair else {}
    else:
        attributes = episode if isinstance(episode, Mapping) else getattr(episode, "__dict__", {})
        if np.ndim(attributes.get("dones", ())) == 0:
            raise ValueError(
                "found a single step; expected whole episodes, or imitation's container"
            )
        fields = {
            get_field(str(key)): (
                value if hasattr(value, "_fields") else convert_tuple_to_mapping(value)
            )
            for key, value in attributes.items()
        }
    if not fields:
        raise ValueError("expected observations and actions, or a pair")
    return fields
