"""Run a translator step by step, with the memory that a stateful one needs."""

from typing import TYPE_CHECKING, Any

import numpy as np

from dynaae_np.logs import select_columns_by_name, validate_numeric_array
from dynaae_np.mappings.stateful import StatefulMap
from dynaae_np.mappings.stepping import EstimatorStepper, PastColumnsStepper
from dynaae_np.policies import Policy, discard_policy_state, reset_policy, validate_callable
from dynaae_np.types import Array

if TYPE_CHECKING:
    from dynaae_np.translator import Translator


class StepTranslator:
    """Translates the observations and actions of one episode at a time, in alternation."""

    def __init__(self, translator: Translator) -> None:
        self.translator = translator
        self._steppers: list[EstimatorStepper | PastColumnsStepper] = []
        mapping = translator.observation_map
        if isinstance(mapping, StatefulMap):
            if mapping.estimator:
                self._steppers.append(EstimatorStepper(mapping.estimator))
            if mapping.past_columns:
                self._steppers.append(PastColumnsStepper(mapping.past_columns))
        self.reset()

    def reset(self) -> None:
        """Start an episode."""
        self._is_first = True
        self._row: Array | None = None  # the flat observation that awaits its action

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
        for stepper in self._steppers:
            stepper.overwrite_columns(row, self._is_first)
        self._row = row
        return row.reshape(mapping.output_shape).copy()  # a policy may overwrite its input

    def translate_action(self, action: Any) -> Any:
        """Return the target's action for the source's, which follows the last observation."""
        mapping = self.translator.observation_map
        target_action = self.translator.translate_action(action)
        if isinstance(mapping, StatefulMap):
            if self._row is None:
                raise ValueError("action: found no new observation before it; expected one")
            action = select_columns_by_name(action, self.translator.source_action_names)
            if self.translator.action_map is None:  # otherwise it was validated above
                action = validate_numeric_array("action", action)
            action = mapping.clip_actions(np.asarray(action).ravel())
            for stepper in self._steppers:
                stepper.record_step(self._row, action)
            self._is_first = False
            self._row = None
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
