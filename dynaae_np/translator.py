"""The translator, and the controller that runs it with a policy, one step at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from dynaae_np.logs import (
    DiscreteActionEncoder,
    SensorNames,
    select_columns_by_name,
    validate_numeric_array,
)
from dynaae_np.mappings import ColumnMap, ObservationMap
from dynaae_np.mappings.stateful import StatefulMap
from dynaae_np.mappings.stepping import make_stages
from dynaae_np.policies import Policy, discard_policy_state, reset_policy, validate_callable
from dynaae_np.report import Report
from dynaae_np.storage.maps import deserialize_observation_map, serialize_observation_map
from dynaae_np.storage.serialization import (
    TRANSLATOR_FILE,
    deserialize_names,
    deserialize_record,
    deserialize_report,
    open_model_file,
    serialize_as_json,
    serialize_record,
    write_model_file,
)
from dynaae_np.types import Array, FilePath

if TYPE_CHECKING:
    from dynaae_np.alignment.settings import AlignmentSettings

INFERENCE_BATCH_SIZE = 1024  # rows at a time, so that a network's activations stay in the cache


@dataclass(frozen=True, eq=False)
class Translator:
    """Lets a policy of the source act in the target. Made by `align`, `adapt` or `load`.

        controller = translator.make_controller(policy)
        action = controller(observation)

    Attributes:
        observation_map: From the target's observations to the source's.
        names: The names of the target's sensors, in the order of the map's input.
        source_names: The names of the source's sensors, in the order of the map's output.
        report: The result of validation.
        action_map: A bijection from the target's actions to the source's, in the same direction
            as `observation_map`. None if actions mean the same in both domains.
        action_names: The names of the target's actuators.
        source_action_names: The names of the source's actuators.
    """

    observation_map: ObservationMap | StatefulMap = field(repr=False)
    names: SensorNames | None = None
    source_names: SensorNames | None = None
    report: Report = Report("")
    action_map: ColumnMap | None = field(default=None, repr=False)
    action_names: tuple[str, ...] | None = None
    source_action_names: tuple[str, ...] | None = None

    def __call__(self, observations: Any) -> Array:
        """Translate one observation of the target, or a batch. Labelled input is read by name.

        Raises:
            ValueError: If the translator is stateful. Use `make_controller`.
        """
        observations = select_columns_by_name(observations, self.names)
        shape = self.observation_map.input_shape
        return apply_in_batches(self.observation_map, "observations", observations, shape)

    @property
    def is_stateful(self) -> bool:
        """Whether it needs an episode's past observations or actions, and so a controller."""
        return isinstance(self.observation_map, StatefulMap)

    def make_controller(self, policy: Policy) -> Controller:
        """Return a function from the target's observation to its action, for one environment.

        Call its `reset` method at the start of each episode.

        Args:
            policy: From the source's observation to its action, or to (action, state).
        """
        return Controller(self, policy)

    @cached_property
    def inverse_action_map(self) -> ColumnMap | None:
        """The map from the source's actions to the target's, or None for the identity."""
        return None if self.action_map is None else self.action_map.invert()

    def translate_action(self, actions: Any) -> Any:
        """Return the target's action that has the effect of the source's action.

        Args:
            actions: One action of the source, or a batch. Labelled input is read by name.

        Returns:
            `actions` itself if there is no action map. Otherwise an array in the order of
            `action_names`, with the dtype of `actions` if that is floating, and else float64.
        """
        if self.inverse_action_map is None:
            return actions
        actions = select_columns_by_name(actions, self.source_action_names)
        return _map_actions(self.inverse_action_map, validate_numeric_array("actions", actions))

    def validate(
        self,
        source: Any,
        target: Any,
        *,
        seed: int = 0,
        policy: Policy | None = None,
        settings: AlignmentSettings | None = None,
    ) -> Report:
        """Test whether this translator, unchanged, fits a new log of the target.

        The arguments are those of `align`. With the source and the seed of an earlier call in this
        process, the source's model is not fitted again.

        Returns:
            A report like that of `align`. Read its `aligned`: a failure raises no error.
        """
        from dynaae_np.translation.revalidation import validate_translator  # it imports this module

        return validate_translator(
            self, source, target, seed=seed, policy=policy, settings=settings
        )

    def get_affine_map(self) -> tuple[Array, Array]:
        """Return the observation map as source.ravel() = target.ravel() @ weights + bias.

        Returns:
            weights (target_size, source_size) and bias (source_size,), float64, in users' units.

        Raises:
            ValueError: If the map is nonlinear or stateful.
        """
        return self.observation_map.get_affine_map()

    def export_onnx(self, path: FilePath) -> None:
        """Write both maps and the column names as an ONNX model. Needs the `onnx` extra."""
        from dynaae_np.storage.onnx_export import write_onnx_model

        column_names = {
            "names": self.names,
            "source_names": self.source_names,
            "action_names": self.action_names,
            "source_action_names": self.source_action_names,
        }
        write_onnx_model(
            path, self.observation_map, self.inverse_action_map, column_names, self.report
        )

    def save(self, path: FilePath) -> None:
        """Write an .npz file atomically."""
        entry = serialize_observation_map(self.observation_map)
        entry["names"] = [self.names, self.source_names]
        entry["action_names"] = [self.action_names, self.source_action_names]
        entry["report"] = serialize_as_json(self.report)
        if self.action_map is not None:
            entry["action_map"] = serialize_record(self.action_map)
        write_model_file(path, TRANSLATOR_FILE, entry)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a file that `save` wrote, in this release or an earlier one."""
        with open_model_file(path, TRANSLATOR_FILE) as entry:
            names, source_names = entry["names"]
            action_names, source_action_names = entry.get("action_names", [None, None])
            action_map = None
            if "action_map" in entry:
                action_map = deserialize_record(ColumnMap, entry["action_map"])
            translator = cls(
                deserialize_observation_map(entry),
                deserialize_names(names),
                deserialize_names(source_names),
                deserialize_report(entry["report"]),
                action_map,
                deserialize_names(action_names),
                deserialize_names(source_action_names),
            )
            # Apply both maps once, so that inconsistent arrays fail here and not in a control loop.
            _apply_to_zeros(translator.observation_map)
            if action_map is not None:
                translator.translate_action(np.zeros(action_map.output_shape))
        return translator


class StepTranslator:
    """Translates the observations and actions of one episode at a time, in alternation."""

    def __init__(self, translator: Translator) -> None:
        self.translator = translator
        if isinstance(mapping := translator.observation_map, StatefulMap):
            self._stages = make_stages(mapping)
            self._action_size = math.prod(mapping.action_shape)
        self.reset()

    def reset(self) -> None:
        """Start an episode."""
        self._memories: list[Array] = []  # one for each stage, after the first step
        # The flat observation that awaits its action, and the memories that include it.
        self._pending: tuple[Array, list[Array]] | None = None

    def translate_observation(self, observation: Any) -> Array:
        """Return the source's observation. The memory advances only in `translate_action`."""
        mapping = self.translator.observation_map
        if not isinstance(mapping, StatefulMap):
            return self.translator(observation)
        observation = select_columns_by_name(observation, self.translator.names)
        observation = validate_numeric_array("observation", observation)
        if observation.shape != mapping.input_shape:
            raise ValueError(
                f"observation: found shape {observation.shape}; expected {mapping.input_shape}. "
                "A stateful translator needs one controller for each environment"
            )
        row = mapping.base.map_flat(observation.ravel())
        memories = []
        for index, stage in enumerate(self._stages):
            memory = self._memories[index] if self._memories else stage.make_initial_memory(row)
            memories.append(stage.overwrite_columns(row, memory))
        self._pending = row, memories
        return row.reshape(mapping.output_shape).copy()  # a policy may overwrite its input

    def translate_action(self, action: Any) -> Any:
        """Return the target's action for the source's, which follows the last observation."""
        mapping = self.translator.observation_map
        if not isinstance(mapping, StatefulMap):
            return self.translator.translate_action(action)
        if self._pending is None:
            raise ValueError("action: found no new observation before it; expected one")
        values = select_columns_by_name(action, self.translator.source_action_names)
        values = validate_numeric_array("action", values)
        if values.size != self._action_size:
            raise ValueError(f"action: found {values.size} columns; expected {self._action_size}")
        if mapping.estimator and mapping.action_encoder.is_discrete:
            mapping.action_encoder.encode(values[None])  # raises an error for an unknown action
        inverse_map = self.translator.inverse_action_map
        target_action = _map_actions(inverse_map, values) if inverse_map else action

        row, memories = self._pending
        values = mapping.clip_actions(values.ravel())
        self._memories = [
            stage.advance_memory(memory, row, values)
            for stage, memory in zip(self._stages, memories, strict=True)
        ]
        self._pending = None
        return target_action


class Controller:
    """A policy of the source, as a policy of the target. Made by `Translator.make_controller`."""

    def __init__(self, translator: Translator, policy: Policy) -> None:
        validate_callable("policy", policy)
        self.policy = policy
        self._steps = StepTranslator(translator)
        action_names = translator.source_action_names  # a composite action always has names
        self._action_size = len(action_names) if action_names else None

    def reset(self) -> None:
        """Start an episode. A policy that has a `reset` method is reset too."""
        self._steps.reset()
        reset_policy(self.policy)

    def __call__(self, observation: Any) -> Any:
        """Return the target's action for its next observation. Labelled input is read by name."""
        output = self.policy(self._steps.translate_observation(observation))
        return self._steps.translate_action(discard_policy_state(output, self._action_size))


def apply_in_batches(
    function: Callable[[Array], Array], name: str, values: Any, item_shape: tuple[int, ...]
) -> Any:
    """Validate a user's input, and apply a function of batches to it.

    Args:
        function: Maps (n, *item_shape) to n results.
        name: The input's name in error messages.
        values: One item of shape `item_shape`, or a batch (n, *item_shape).
        item_shape: The shape of one item.

    Returns:
        One result for one item, and n results for a batch.
    """
    array = validate_numeric_array(name, values)
    if array.shape == item_shape:
        return function(array[None])[0]
    if array.ndim == 0 or array.shape[1:] != item_shape or array.size == 0:
        raise ValueError(
            f"{name}: found shape {array.shape}; expected {item_shape}, or rows of that"
        )
    starts = range(0, len(array), INFERENCE_BATCH_SIZE)
    return np.concatenate([function(array[i : i + INFERENCE_BATCH_SIZE]) for i in starts])


def _map_actions(mapping: ColumnMap, actions: Array) -> Array:
    """Map one validated action or a batch. A floating dtype is kept."""
    if actions.shape == mapping.input_shape:  # a control loop's case, with fewer calls
        results = mapping.map_flat(actions.ravel()).reshape(mapping.output_shape)
    else:
        results = apply_in_batches(mapping, "actions", actions, mapping.input_shape)
    return results.astype(actions.dtype if actions.dtype.kind == "f" else np.float64)


def _apply_to_zeros(mapping: ObservationMap | StatefulMap) -> None:
    """Apply `mapping` to one row, which raises an error if its arrays are inconsistent."""
    observations = np.zeros((1, *mapping.input_shape))
    if isinstance(mapping, StatefulMap):
        encoder = mapping.action_encoder
        action = encoder.values[0] if isinstance(encoder, DiscreteActionEncoder) else encoder.mean
        mapping.translate_rows(observations, action[None], np.ones(1, bool))
    else:
        mapping(observations)
