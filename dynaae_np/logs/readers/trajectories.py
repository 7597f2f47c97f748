"""Episodes: Minari's, imitation's, robomimic's, or pairs of observations and actions."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from dynaae_np.files import prefix_errors
from dynaae_np.logs.arrays import (
    concatenate_common_arrays,
    convert_to_array,
    validate_equal_lengths,
)
from dynaae_np.logs.names import has_named_columns, iterate_leaves
from dynaae_np.logs.patterns import NamePatterns
from dynaae_np.logs.readers.fields import (
    Group,
    Selection,
    get_field,
    read_fields,
    read_step_values,
    select_fields,
)
from dynaae_np.logs.recording import FIELDS, TERMINATION_WORDS, Recording


def read_trajectories(
    episodes: Iterable[Any], actions: NamePatterns, sensors: NamePatterns
) -> Recording:
    """Read pairs (observations, actions), or objects or mappings with those fields.

    An episode has N + 1 observations, or next observations as imitation's flat `Transitions` does.
    """
    groups = {}
    # Iterating over imitation's containers gives steps.
    for index, episode in enumerate([episodes] if hasattr(episodes, "acts") else episodes):
        with prefix_errors(f"episode {index}"):
            groups[f"episode {index}"] = _convert_episode(episode)
    if not groups:
        raise ValueError("episodes: found none; expected one or more")
    fields = select_fields(groups["episode 0"], actions, sensors, {})
    return read_episodes(groups, fields, has_final_observation=True).drop_rows()


def read_episodes(
    groups: Mapping[str, Group], fields: Mapping[str, Selection], has_final_observation: bool
) -> Recording:
    """Concatenate the selected columns of episodes, and any rewards and terminations of all.

    Args:
        groups: The arrays of each episode, by a name for messages.
        fields: The same for every episode.
        has_final_observation: Whether N actions come with N + 1 observations, and not N.
    """
    parts = []
    for name, group in groups.items():
        with prefix_errors(name):
            recording = _read_episode(group, fields, has_final_observation)
        parts.append(recording.get_arrays())
    arrays = {**dict.fromkeys(parts[-1]), **concatenate_common_arrays(parts)}
    # A single episode may be a flat container of any transitions.
    return replace(recording, **arrays, is_ordered=len(parts) > 1)


def _read_episode(
    group: Group, fields: Mapping[str, Selection], has_final_observation: bool
) -> Recording:
    recording = read_fields(group, fields)
    rows = recording.observations
    step_count = len(recording.actions)
    if has_final_observation and recording.next_observations is None:
        if len(rows) != step_count + 1:
            raise ValueError(
                f"found {len(rows)} observations for {step_count} actions; expected "
                f"{step_count + 1}"
            )
        recording = replace(recording, observations=rows[:-1], next_observations=rows[1:])
    if step_count:
        validate_equal_lengths(recording.get_arrays())
    keys = [key for key in group if re.fullmatch(f"({TERMINATION_WORDS})s?", key)]
    terminations = read_step_values(group, keys[:1], (step_count,))
    return replace(
        recording,
        is_last=np.arange(step_count) == step_count - 1,
        terminated=None if terminations is None else terminations != 0,
    )


def _convert_episode(episode: Any) -> Group:
    """Return an episode's arrays by key. Other attributes than the fields may hold anything."""
    if hasattr(episode, "_asdict") and len(episode) != 2:
        episode = episode._asdict()
    is_pair = isinstance(episode, tuple | list) and len(episode) == 2
    if is_pair:
        episode = {"observations": episode[0], "actions": episode[1]}
    attributes = episode if isinstance(episode, Mapping) else getattr(episode, "__dict__", {})
    if not attributes:
        raise ValueError("expected observations and actions, or a pair")
    if np.ndim(attributes.get("dones", ())) == 0:
        raise ValueError("found a single step; expected whole episodes, or imitation's container")

    group = {}
    for key, value in attributes.items():
        name = get_field(str(key))
        if name not in FIELDS:
            with suppress(ValueError, TypeError):
                group[name] = convert_to_array(name, value)
        elif has_named_columns(value) or (isinstance(value, tuple) and not is_pair):
            group |= {x: convert_to_array(x, leaf) for x, leaf in iterate_leaves(value, f"{name}/")}
        else:
            group[name] = convert_to_array(name, value)
    return group
