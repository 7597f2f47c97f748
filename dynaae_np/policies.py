"""A user's policy, whatever its interface, as a function from a row of a log to an action of it."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from dynaae_np.logs import (
    SensorNames,
    Transitions,
    convert_tuple_to_mapping,
    get_action_names,
    get_sensor_names,
    select_columns_by_name,
    validate_numeric_array,
)
from dynaae_np.types import Array

type Policy = Callable[[Any], Any]  # from an observation to an action, or to (action, state)


@dataclass(frozen=True)
class FlatPolicy:
    """A policy that takes one observation as a log holds it, and returns one action likewise.

    Attributes:
        policy: The user's function.
        convert_observation: From a row of the log to the input of `policy`.
        action_shape: The shape of one logged action.
        action_names: They select the columns of a labelled action.
    """

    policy: Policy
    convert_observation: Callable[[Array], Any]
    action_shape: tuple[int, ...]
    action_names: SensorNames | None

    def __call__(self, observation: Array) -> Array:
        """Return the action, of shape `action_shape`. `policy` receives a copy of `observation`."""
        action_size = math.prod(self.action_shape)
        output = self.policy(self.convert_observation(np.array(observation)))
        action = select_columns_by_name(
            discard_policy_state(output, action_size), self.action_names
        )
        action = validate_numeric_array("action", action)
        if action.size != action_size:
            raise ValueError(f"action: found shape {action.shape}; expected {self.action_shape}")
        return action.reshape(self.action_shape).copy()

    def reset(self) -> None:
        """Start an episode."""
        reset_policy(self.policy)


def make_flat_policy(policy: Policy, logs: list[Transitions]) -> FlatPolicy:
    """Find the form of observation that `policy` accepts, by calling it on one row of `logs`.

    The forms are the row itself; a mapping of its named arrays; and that mapping nested at the dots
    of its keys, which is an element of the Dict or Tuple space that named the columns.

    Raises:
        ValueError: If `policy` returns an action like those of `logs` for no form.
    """
    validate_callable("policy", policy)
    names = get_sensor_names(logs)
    converters: dict[str, Callable[[Array], Any]] = {"an array": np.asarray}
    if names:
        converters["a mapping"] = partial(_gather_columns, names)
        converters["a nested mapping"] = lambda row: _nest_arrays(_gather_columns(names, row))

    errors = {}
    for form, converter in converters.items():
        flat_policy = FlatPolicy(
            policy, converter, logs[0].actions.shape[1:], get_action_names(logs)
        )
        try:
            flat_policy(logs[0].observations[0])
        except Exception as error:  # a function rejects another form with any type of exception
            errors[form] = error
        else:
            return flat_policy
    listing = "; ".join(f"as {form}, {error!r}" for form, error in errors.items())
    raise ValueError(f"policy: failed on a source observation: {listing}") from errors["an array"]


def discard_policy_state(output: Any, action_size: int | None) -> Any:
    """Return the action of an (action, state) pair, as Stable-Baselines3's `predict` returns.

    An action may itself be a tuple of two parts. Then neither part has all `action_size` numbers.
    If `action_size` is None, the action is known to be flat, so its second part would be a number.
    """
    if not isinstance(output, tuple) or len(output) != 2:
        return output
    action, state = output
    if action_size is None:
        return output if np.isscalar(state) else action
    return action if state is None or _count_numbers(action) == action_size else output


def reset_policy(policy: Policy | None) -> None:
    """Call the `reset` method of a stateful policy. A policy without one is left unchanged."""
    if reset := getattr(policy, "reset", None):
        reset()


def validate_callable(name: str, value: Any) -> None:
    """Raise ValueError unless the argument `name` is callable."""
    if not callable(value):
        raise ValueError(f"{name}: found a {type(value).__name__}; expected a function")


def _count_numbers(value: Any) -> int:
    if isinstance(value, Mapping):
        value = tuple(value.values())
    if isinstance(value, tuple):
        return sum(map(_count_numbers, value))
    return math.prod(np.shape(value))


@lru_cache
def _group_columns(names: SensorNames) -> dict[str, Array]:
    """Return the column indices of each array `key`, from names such as `key` and `key[0, 1]`."""
    elements: dict[str, dict[tuple[int, ...], int]] = {}
    for column, name in enumerate(names):
        match = re.fullmatch(r"(.*)\[(\d+(?:, \d+)*)\]", name)
        key, index = (match[1], tuple(map(int, match[2].split(",")))) if match else (name, ())
        elements.setdefault(key, {})[index] = column
    groups = {}
    for key, columns in elements.items():
        indices = sorted(columns)
        shape = [len(set(axis_indices)) for axis_indices in zip(*indices, strict=True)]
        groups[key] = np.reshape([columns[index] for index in indices], shape)
    return groups


def _gather_columns(names: SensorNames, row: Array) -> dict[str, Array]:
    return {key: row.ravel()[columns] for key, columns in _group_columns(names).items()}


def _nest_arrays(arrays: dict[str, Any]) -> Any:
    """Nest arrays at the dots of their keys. The keys `part0`, `part1`, ... form a tuple."""
    children: dict[str, dict[str, Any]] = {}
    for key, array in arrays.items():
        head, _, tail = key.partition(".")
        children.setdefault(head, {})[tail] = array
    nested = {
        key: child[""] if "" in child else _nest_arrays(child) for key, child in children.items()
    }
    parts = tuple(nested.values())
    return parts if list(nested) == list(convert_tuple_to_mapping(parts)) else nested
