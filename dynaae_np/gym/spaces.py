"""Conversions between the elements of Gymnasium's spaces and arrays.

A Dict or Tuple space is composite. Its leaves are the other spaces in it, in depth-first order, and
its flat form is their flattened values side by side. A Discrete leaf is one column.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import ActionWrapper, Space, Wrapper
from gymnasium.spaces import Box, Dict, Tuple
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorActionWrapper, VectorWrapper
from gymnasium.vector.utils import (
    batch_differing_spaces,
    batch_space,
    concatenate,
    create_empty_array,
)
from gymnasium.wrappers import ClipAction

from dynaae_np.logs import convert_tuple_to_mapping
from dynaae_np.logs.names import flatten_named_columns
from dynaae_np.types import Array


def is_composite(space: Space) -> bool:
    """Return whether `space` is a Dict or a Tuple."""
    return isinstance(space, Dict | Tuple)


def get_leaves(space: Space) -> list[Space]:
    """Return the leaves of a composite space, or `[space]` for any other."""
    if not is_composite(space):
        return [space]
    subspaces = space.values() if isinstance(space, Dict) else space
    return [leaf for subspace in subspaces for leaf in get_leaves(subspace)]


def stack_elements(space: Space, elements: Sequence[Any]) -> Any:
    """Return elements of `space` as rows for `Transitions`: labelled, if it is composite."""
    if not is_composite(space):
        return elements
    batch = concatenate(space, elements, create_empty_array(space, len(elements)))
    return convert_tuple_to_mapping(batch)


def get_column_names(space: Space) -> tuple[str, ...]:
    """Return the names that a log gives to the flat form's columns, for a composite space."""
    rows = convert_tuple_to_mapping(create_empty_array(space, 1))
    _, names = flatten_named_columns(rows, None)
    return names or ()


def flatten_element(space: Space, element: Any) -> Array:
    """Return the flat form of an element of `space`, as float64."""
    if not is_composite(space):
        return np.asarray(element, np.float64).ravel()
    keys = space.keys() if isinstance(space, Dict) else range(len(space))
    return np.concatenate([flatten_element(space[key], element[key]) for key in keys])


def get_flat_size(space: Space) -> int:
    """Return the number of columns in the flat form of `space`."""
    return sum(math.prod(leaf.shape or ()) for leaf in get_leaves(space))


def get_applied_action_space(env: Any) -> Space:
    """Return the action space of `env`, or the bounded one that a ClipAction wrapper hides."""
    space = env.action_space
    if not isinstance(space, Box) or space.is_bounded():
        return space
    if isinstance(env, Wrapper | VectorWrapper):
        is_clipping = isinstance(getattr(env, "wrapper", env), ClipAction)  # vectorized, or single
        changes_actions = isinstance(env, ActionWrapper | VectorActionWrapper)
        if is_clipping or (space is env.env.action_space and not changes_actions):
            return get_applied_action_space(env.env)
    if isinstance(env, SyncVectorEnv):
        return batch_differing_spaces([get_applied_action_space(each) for each in env.envs])
    if isinstance(env, AsyncVectorEnv):  # its workers' wrappers are in other processes
        with env.env_fns[0]() as local_env:
            return batch_space(get_applied_action_space(local_env), env.num_envs)
    return space


def copy_element(element: Any) -> Any:
    """Return a deep copy of an element of a space. An array skips the overhead of `deepcopy`."""
    return element.copy() if isinstance(element, np.ndarray) else deepcopy(element)


def unflatten_action(space: Space, action: Any) -> Any:
    """Nest a flat action as a composite `space` is nested. Any other action is returned as it is.

    Args:
        space: The action space of one environment.
        action: If flat, (size,) or (environment_count, size).
    """
    if not is_composite(space) or isinstance(action, Mapping | tuple):
        return action
    leaf_sizes = [math.prod(leaf.shape) for leaf in get_leaves(space)]
    columns = np.atleast_1d(action)
    if columns.shape[-1] != sum(leaf_sizes):
        raise ValueError(
            f"policy: found an action of shape {columns.shape}; expected {sum(leaf_sizes)} "
            f"columns, or an element of {space}"
        )
    leaf_values = np.split(columns, np.cumsum(leaf_sizes)[:-1], axis=-1)
    return _nest_leaves(space, iter(leaf_values))


def convert_action(space: Space, action: Any) -> Any:
    """Return a policy's action as a new element of `space`, clipped to the bounds of any Box.

    Args:
        space: An action space, which may be batched.
        action: An array-like of the space's size. For a composite space, a mapping or a tuple of
            them with the space's structure.

    Raises:
        ValueError: If the action has another size, is NaN, or is not in a discrete space.
    """
    if not is_composite(space):
        return _convert_leaf_action(space, action)
    if isinstance(space, Dict) and isinstance(action, Mapping) and set(action) == set(space):
        return {key: convert_action(subspace, action[key]) for key, subspace in space.items()}
    if isinstance(space, Tuple) and isinstance(action, tuple) and len(action) == len(space):
        return tuple(map(convert_action, space, action, strict=True))
    raise ValueError(f"policy: found the action {action}; expected one of {space}")


def _convert_leaf_action(space: Space, action: Any) -> Any:
    values = np.asarray(action)
    if values.size == math.prod(space.shape):
        values = values.reshape(space.shape)
        if isinstance(space, Box) and space.dtype.kind == "f":
            element = np.asarray(np.minimum(np.maximum(values, space.low), space.high), space.dtype)
            is_valid = bool(np.isfinite(element).all())
        else:
            element = values.astype(space.dtype)[()]  # a scalar, if the space is Discrete
            is_valid = bool((element == values).all()) and element in space
        if is_valid:
            return element
    raise ValueError(f"policy: found the action {values.tolist()}; expected one of {space}")


def _nest_leaves(space: Space, leaf_values: Iterator[Array]) -> Any:
    if isinstance(space, Dict):
        return {key: _nest_leaves(subspace, leaf_values) for key, subspace in space.items()}
    if isinstance(space, Tuple):
        return tuple(_nest_leaves(subspace, leaf_values) for subspace in space)
    return next(leaf_values)
