"""A wrapper that presents the target's environment as the source's."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.utils import RecordConstructorArgs
from numpy.typing import DTypeLike

from dynaae_np.gym.spaces import (
    convert_action,
    get_column_names,
    get_leaves,
    is_composite,
    unflatten_action,
)
from dynaae_np.mappings import ColumnMap
from dynaae_np.translator import StepTranslator, Translator
from dynaae_np.types import Array


class Translated(gymnasium.Wrapper, RecordConstructorArgs):
    """The target with the source's observations and actions, for the source's policy to run in.

    With an action map, the action space is the image of the target's under that map. Translated
    actions are clipped to the target's space. A stateful translator's memory is cleared by `reset`.

    Args:
        env: The target's environment.
        translate: The translator from that environment to the source.
        dtype: Observations are rounded to it after translation. A source whose readings have a
            large offset needs float64.
    """

    def __init__(
        self, env: gymnasium.Env, translate: Translator, dtype: DTypeLike = np.float32
    ) -> None:
        RecordConstructorArgs.__init__(
            self, translate=translate, dtype=dtype, _disable_deepcopy=True
        )
        gymnasium.Wrapper.__init__(self, env)
        self.translator = translate
        self.step_translator = StepTranslator(translate)
        self.observation_space = Box(-np.inf, np.inf, translate.observation_map.output_shape, dtype)
        if translate.action_map is not None:
            column_indices = _find_action_columns(env.action_space, translate)
            self._space_order = np.argsort(column_indices)
            self.action_space = _map_action_space(
                env.action_space, column_indices, translate.action_map
            )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Reset the target, and translate its observation."""
        observation, info = self.env.reset(seed=seed, options=options)
        self.step_translator.reset()
        return self.translate_observation(observation), info

    def step(self, action: Any) -> tuple[Array, Any, bool, bool, dict[str, Any]]:
        """Apply an action of the source in the target, and translate the next observation."""
        target_action = self.translate_action(action)
        observation, reward, terminated, truncated, info = self.env.step(target_action)
        return self.translate_observation(observation), reward, terminated, truncated, info

    def translate_observation(self, observation: Any) -> Array:
        """Return the source's observation for one of the target."""
        source_observation = self.step_translator.translate_observation(observation)
        return np.asarray(source_observation, self.observation_space.dtype)

    def translate_action(self, action: Any) -> Any:
        """Return the element of the target's action space for an action of the source."""
        action = self.step_translator.translate_action(action)
        if self.translator.action_map is not None:
            action = action.ravel()[self._space_order]
        target_space = self.env.action_space
        return convert_action(target_space, unflatten_action(target_space, action))


def _find_action_columns(space: gymnasium.Space, translator: Translator) -> Array:
    """Return the index in the flat form of `space` of each input column of the action map.

    The columns of a composite space are matched by name, if the translator has names.
    """
    leaves = get_leaves(space)
    if not all(isinstance(leaf, Box) and leaf.dtype.kind == "f" for leaf in leaves):
        raise ValueError(f"env: an action map needs Box actions of floats; found {space}")
    column_count = sum(leaf.low.size for leaf in leaves)
    assert translator.action_map is not None
    if column_count != len(translator.action_map.indices):
        raise ValueError(
            f"env: found {column_count} action columns; "
            f"the action map has {len(translator.action_map.indices)}"
        )
    if translator.action_names is None or not is_composite(space):
        return np.arange(column_count)
    space_names = get_column_names(space)
    if set(space_names) != set(translator.action_names):
        raise ValueError(
            f"env: found the actions {list(space_names)}; expected {list(translator.action_names)}"
        )
    return np.array([space_names.index(name) for name in translator.action_names])


def _map_action_space(space: gymnasium.Space, column_indices: Array, action_map: ColumnMap) -> Box:
    """Return the Box of source actions that `action_map` makes of the target's `space`.

    Args:
        space: The target's action space, whose leaves are Boxes.
        column_indices: (size,), the result of `_find_action_columns`.
        action_map: From the target's actions to the source's.
    """
    leaves = get_leaves(space)
    low = np.concatenate([leaf.low.ravel() for leaf in leaves])
    high = np.concatenate([leaf.high.ravel() for leaf in leaves])
    bounds = action_map(np.stack([low[column_indices], high[column_indices]])).astype(low.dtype)
    # A negative gain exchanges a column's two bounds.
    return Box(bounds.min(axis=0), bounds.max(axis=0), action_map.output_shape, low.dtype)
