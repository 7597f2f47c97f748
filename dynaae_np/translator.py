"""The translator: the target's observations to the source's, and the source's actions back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from dynaae_np.controller import Controller
from dynaae_np.logs import (
    DiscreteActionEncoder,
    SensorNames,
    select_columns_by_name,
    validate_numeric_array,
)
from dynaae_np.mappings import ColumnMap, ObservationMap
from dynaae_np.mappings.stateful import StatefulMap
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

    def make_controller(self, policy: Callable[[Any], Any]) -> Controller:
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
        inverse_map = self.inverse_action_map
        if inverse_map is None:
            return actions
        actions = select_columns_by_name(actions, self.source_action_names)
        actions = validate_numeric_array("actions", actions)
        if actions.shape == inverse_map.input_shape:  # a control loop's case, with fewer calls
            translated = inverse_map.map_flat(actions.ravel()).reshape(inverse_map.output_shape)
        else:
            translated = apply_in_batches(inverse_map, "actions", actions, inverse_map.input_shape)
        return translated.astype(actions.dtype if actions.dtype.kind == "f" else np.float64)

    def validate(
        self,
        source: Any,
        target: Any,
        *,
        seed: int = 0,
        policy: Callable[[Any], Any] | None = None,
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


def _apply_to_zeros(mapping: ObservationMap | StatefulMap) -> None:
    """Apply `mapping` to one row, which raises an error if its arrays are inconsistent."""
    observations = np.zeros((1, *mapping.input_shape))
    if not isinstance(mapping, StatefulMap):
        mapping(observations)
    elif encoder := mapping.action_encoder:
        action = encoder.values[0] if isinstance(encoder, DiscreteActionEncoder) else encoder.mean
        mapping.translate_rows(observations, action[None], np.ones(1, bool))
