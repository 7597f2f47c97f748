"""The options of `align`, and their validation, which needs none of the target's steps."""

from dataclasses import asdict, dataclass
from numbers import Integral
from typing import Any

from dynaae_np.alignment.problem import MapType
from dynaae_np.alignment.settings import AlignmentSettings
from dynaae_np.config import Config
from dynaae_np.logs import DiscreteActionEncoder, Transitions
from dynaae_np.policies import Policy
from dynaae_np.translation.domains import (
    EncodedDomain,
    KnownColumns,
    may_be_sensors,
    validate_known_columns,
)
from dynaae_np.translator import Translator

CHECKED_ACTION_ROWS = 1000  # for an early error; the rows in use are checked as they are encoded


@dataclass(frozen=True)
class AlignOptions:
    """The keyword arguments of `align`. An invalid one raises ValueError."""

    seed: int = 0
    policy: Policy | None = None
    map_type: str = "auto"
    map_actions: bool = False
    known_columns: KnownColumns | None = None
    initial: Translator | None = None
    config: Config | None = None
    settings: AlignmentSettings | None = None

    def __post_init__(self) -> None:
        validate_integer("seed", self.seed, minimum=0)
        _validate_optional_type("initial", self.initial, Translator)
        _validate_optional_type("config", self.config, Config)
        _validate_optional_type("settings", self.settings, AlignmentSettings)
        map_types = ["auto", *map(str, MapType)]
        if self.map_type not in map_types:
            raise ValueError(f"map_type: found {self.map_type!r}; expected one of {map_types}")
        if self.map_actions not in (None, True, False):
            raise ValueError(f"map_actions: found {self.map_actions!r}; expected a boolean")
        if self.initial and self.initial.action_map and not self.map_actions:
            raise ValueError("initial: found a translator with an action map; pass map_actions too")
        if self.config:
            _validate_config(self.config)

    def order_target_columns(
        self, source: EncodedDomain, target_logs: list[Transitions]
    ) -> list[Transitions]:
        """Order the target's sensors as `initial` does, and its actions as the source's.

        Raises:
            ValueError: If an option does not fit the columns. Their values do not matter.
        """
        initial = self.initial
        sensor_names = initial.names if initial else None
        action_names = source.action_names
        if self.map_actions:  # the target's actuators then keep their own names and order
            action_names = initial.action_names if initial else None
        logs = [
            log.reorder_sensors(sensor_names).reorder_actions(action_names) for log in target_logs
        ]

        if self.map_actions and isinstance(source.action_encoder, DiscreteActionEncoder):
            raise ValueError("map_actions: found discrete actions; expected continuous ones")
        if self.map_actions and not may_be_sensors(logs[0]):
            raise ValueError("map_actions: needs state sensors; found frames in the target")
        # This rejects another shape or set of actions.
        source.action_encoder.encode(logs[0].actions[:CHECKED_ACTION_ROWS])
        if self.known_columns is not None:
            validate_known_columns(self.known_columns, source, logs, self.map_actions)
        if initial:
            shapes = (initial.observation_map.input_shape, initial.observation_map.output_shape)
            expected = (logs[0].observations.shape[1:], source.scaler.shape)
            if shapes != expected:
                raise ValueError(
                    f"initial: maps shape {shapes[0]} to {shapes[1]}; expected {expected[0]} to "
                    f"{expected[1]}"
                )
        return logs


def validate_integer(name: str, value: Any, minimum: int) -> None:
    """Raise ValueError unless the argument `name` is an integer of at least `minimum`."""
    if not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name}: found {value!r}; expected an integer of {minimum} or more")


def _validate_optional_type(name: str, value: Any, expected_type: type) -> None:
    if value is not None and not isinstance(value, expected_type):
        raise ValueError(
            f"{name}: found a {type(value).__name__}; expected {expected_type.__name__} or None"
        )


def _validate_config(config: Config) -> None:
    defaults = asdict(config.replace_adaptation_settings(Config()))
    changes = [f"{key}={value}" for key, value in asdict(config).items() if value != defaults[key]]
    if changes:
        raise ValueError(f"config: {', '.join(changes)} set stage 3, which only `adapt` runs")
