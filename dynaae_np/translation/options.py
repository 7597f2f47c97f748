"""Validation of the options of `align`. It needs the target's columns, but none of its steps."""

from dataclasses import asdict
from numbers import Integral
from typing import Any

from dynaae_np.alignment.problem import MapType
from dynaae_np.alignment.settings import AlignmentSettings
from dynaae_np.config import Config
from dynaae_np.files import prefix_errors
from dynaae_np.logs import (
    Transitions,
    fit_shared_action_encoder,
    get_action_names,
)
from dynaae_np.policies import Policy, make_flat_policy
from dynaae_np.translation.domains import KnownColumns, validate_known_columns
from dynaae_np.translator import Translator


def validate_align_options(
    source_logs: list[Transitions],
    target_logs: list[Transitions],
    *,
    seed: int = 0,
    policy: Policy | None = None,
    map_type: str = "auto",
    map_actions: bool = False,
    known_columns: KnownColumns | None = None,
    initial: Translator | None = None,
    config: Config | None = None,
    settings: AlignmentSettings | None = None,
) -> None:
    """Validate the arguments of `align`. The target's observations may hold any values.

    Raises:
        TypeError: If `align` has no option of a given name.
        ValueError: If an option is invalid, would be ignored, or does not fit the logs' columns.
    """
    validate_integer("seed", seed, minimum=0)
    validate_optional_type("initial", initial, Translator)
    validate_optional_type("config", config, Config)
    validate_optional_type("settings", settings, AlignmentSettings)
    map_types = ["auto", *map(str, MapType)]
    if map_type not in map_types:
        raise ValueError(f"map_type: found {map_type!r}; expected one of {map_types}")
    if map_actions not in (None, True, False):
        raise ValueError(f"map_actions: found {map_actions!r}; expected a boolean")
    if initial and initial.action_map and not map_actions:
        raise ValueError("initial: found a translator with an action map; pass map_actions too")
    if config:
        _validate_config(config)

    action_encoder = fit_shared_action_encoder(source_logs)
    if map_actions and action_encoder.is_discrete:
        raise ValueError("map_actions: found discrete actions; expected continuous ones")
    target_logs = reorder_target_columns(source_logs, target_logs, map_actions, initial)
    max_rows = (settings or AlignmentSettings()).sampling.max_rows
    action_encoder.encode(target_logs[0].actions[:max_rows])  # rejects another shape or action set
    if known_columns is not None:
        validate_known_columns(known_columns, source_logs, target_logs, map_actions)
    if initial:
        _validate_initial_shapes(initial, source_logs[0], target_logs[0])
    if policy is not None:
        actions = make_flat_policy(policy, source_logs)(source_logs[0].observations[0])
        with prefix_errors("policy"):
            action_encoder.encode(actions[None])


def reorder_target_columns(
    source_logs: list[Transitions],
    target_logs: list[Transitions],
    map_actions: bool,
    initial: Translator | None,
) -> list[Transitions]:
    """Order the target's sensors as `initial` does, and its actions as the source's."""
    sensor_names = initial.names if initial else None
    action_names = get_action_names(source_logs)
    if map_actions:  # the target's actuators then keep their own names and order
        action_names = initial.action_names if initial else None
    return [log.reorder_sensors(sensor_names).reorder_actions(action_names) for log in target_logs]


def validate_integer(name: str, value: Any, minimum: int) -> None:
    """Raise ValueError unless the argument `name` is an integer of at least `minimum`."""
    if not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name}: found {value!r}; expected an integer of {minimum} or more")


def validate_optional_type(name: str, value: Any, expected_type: type) -> None:
    """Raise ValueError unless the argument `name` is None or an instance of `expected_type`."""
    if value is not None and not isinstance(value, expected_type):
        raise ValueError(
            f"{name}: found a {type(value).__name__}; expected {expected_type.__name__} or None"
        )


def _validate_config(config: Config) -> None:
    defaults = asdict(config.replace_adaptation_settings(Config()))
    changes = [f"{key}={value}" for key, value in asdict(config).items() if value != defaults[key]]
    if changes:
        raise ValueError(f"config: {', '.join(changes)} set stage 3, which only `adapt` runs")


def _validate_initial_shapes(initial: Translator, source: Transitions, target: Transitions) -> None:
    shapes = (initial.observation_map.input_shape, initial.observation_map.output_shape)
    expected = (target.observations.shape[1:], source.observations.shape[1:])
    if shapes != expected:
        raise ValueError(
            f"initial: maps shape {shapes[0]} to {shapes[1]}; expected {expected[0]} to "
            f"{expected[1]}"
        )
