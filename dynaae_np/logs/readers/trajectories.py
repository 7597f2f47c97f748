"""Episodes in memory: Minari's, imitation's, or pairs of observations and actions."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from dynaae_np.logs.arrays import convert_to_array, validate_equal_lengths
from dynaae_np.logs.names import SensorNames, convert_tuple_to_mapping, flatten_named_columns
from dynaae_np.logs.recording import Recording
from dynaae_np.types import Array

FIELD_ALIASES = {"obs": "observations", "acts": "actions", "next_obs": "next_observations"}
FIELDS = tuple(FIELD_ALIASES.values())


def read_trajectories(episodes: Iterable[Any], has_final_observation: bool = True) -> Recording:
    """Concatenate episodes.

    Args:
        episodes: Pairs (observations, actions), or objects or mappings with those fields. An
            episode may also have next observations, as imitation's flat `Transitions` does.
        has_final_observation: Whether N actions come with N + 1 observations, and not N.
    """
    if hasattr(episodes, "acts"):  # iterating over imitation's containers gives steps
        episodes = [episodes]
    parts: dict[str, list[Array]] = {field: [] for field in FIELDS}
    sensor_names: SensorNames | None = None
    action_names: SensorNames | None = None
    for index, episode in enumerate(episodes):
        try:
            arrays, sensor_names, action_names = flatten_fields(
                _get_fields(episode), sensor_names, action_names
            )
            if has_final_observation and "next_observations" not in arrays:
                arrays = _split_final_observation(arrays["observations"], arrays["actions"])
            if len(arrays["actions"]):
                validate_equal_lengths(arrays)
        except ValueError as error:
            raise ValueError(f"episode {index}: {error}") from None
        for field, array in arrays.items():
            parts[field].append(array)
    if not parts["actions"]:
        raise ValueError("episodes: found none; expected one or more")

    observations = np.concatenate(parts["observations"])
    actions = np.concatenate(parts["actions"])
    if len(parts["next_observations"]) == len(parts["actions"]):
        next_observations = np.concatenate(parts["next_observations"])
        return Recording(observations, actions, next_observations, None, sensor_names, action_names)
    is_last = np.zeros(len(actions), bool)
    is_last[np.cumsum([len(part) for part in parts["actions"]]) - 1] = True
    return Recording(observations, actions, None, is_last, sensor_names, action_names)


def flatten_fields(
    fields: Mapping[str, Any], sensor_names: SensorNames | None, action_names: SensorNames | None
) -> tuple[dict[str, Array], SensorNames | None, SensorNames | None]:
    """Convert observations, actions and any next observations to arrays.

    Returns:
        The arrays by field, the sensor names and the action names. Labelled columns are put in
        the order of the given names, and define the names if those are None.
    """
    arrays = {}
    arrays["observations"], sensor_names = flatten_named_columns(
        fields["observations"], sensor_names
    )
    arrays["actions"], action_names = flatten_named_columns(fields["actions"], action_names)
    if "next_observations" in fields:
        arrays["next_observations"], _ = flatten_named_columns(
            fields["next_observations"], sensor_names
        )
    arrays = {field: np.atleast_1d(convert_to_array(field, rows)) for field, rows in arrays.items()}
    return arrays, sensor_names, action_names


def _get_fields(episode: Any) -> dict[str, Any]:
    """Return an episode's observations, actions and any next observations, by field."""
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
            FIELD_ALIASES.get(key, str(key)): (
                value if hasattr(value, "_fields") else convert_tuple_to_mapping(value)
            )
            for key, value in attributes.items()
        }
    if not {"observations", "actions"} <= set(fields):
        raise ValueError("expected observations and actions, or a pair")
    return fields


def _split_final_observation(observations: Array, actions: Array) -> dict[str, Array]:
    if len(observations) != len(actions) + 1:
        raise ValueError(
            f"found {len(observations)} observations for {len(actions)} actions; expected "
            f"{len(actions) + 1}"
        )
    return dict(zip(FIELDS, (observations[:-1], actions, observations[1:]), strict=True))
