"""A domain's logs as the alignment's features, and the way between those and the user's columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np

from dynaae_np.alignment.columns import ColumnLayout, ColumnPairing, KnownColumn
from dynaae_np.alignment.episodes import order_by_episode
from dynaae_np.alignment.sampling import sample_row_blocks
from dynaae_np.alignment.settings import SamplingSettings
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.logs import (
    ActionEncoder,
    ContinuousActionScaler,
    ObservationScaler,
    SensorNames,
    Transitions,
    get_action_names,
    get_sensor_names,
)
from dynaae_np.types import Array, Generator

type KnownColumns = Mapping[str, str | tuple[str, float]]


@dataclass(frozen=True)
class EncodedDomain:
    """The logs of one domain as features.

    Attributes:
        datasets: The transitions of each log, from `order_by_episode`.
        scaler: From observations to features.
        action_encoder: From actions to features. Both domains use the source's.
        names: The names of the sensors, if the logs have them.
        action_names: The names of the actuators, if the logs have them.
    """

    datasets: list[MidpointTransitions]
    scaler: ObservationScaler
    action_encoder: ActionEncoder
    names: SensorNames | None
    action_names: SensorNames | None

    @classmethod
    def from_logs(
        cls,
        logs: Sequence[Transitions],
        action_encoder: ActionEncoder,
        max_feature_count: int,
        settings: SamplingSettings,
        rng: Generator,
    ) -> Self:
        """Fit one scaler to the logs, and encode each, or random blocks of a long one."""
        arrays = [array for log in logs for array in (log.observations, log.next_observations)]
        scaler = ObservationScaler.fit(arrays, max_feature_count, rng)
        domain = cls([], scaler, action_encoder, get_sensor_names(logs), get_action_names(logs))
        for log in logs:
            rows = sample_row_blocks(len(log), settings, rng)
            domain.datasets.append(domain.encode_log(log, settings, rows))
        return domain

    def encode_log(
        self, log: Transitions, settings: SamplingSettings, rows: Array | None = None
    ) -> MidpointTransitions:
        """Encode the given rows of one of this domain's logs, or all, by `order_by_episode`."""
        selection = slice(None) if rows is None else rows
        encoded_log = Transitions(
            self.scaler.transform(log.observations, rows),
            self.action_encoder.encode(log.actions[selection]),
            self.scaler.transform(log.next_observations, rows),
            episode_index=log.episode_index[selection],
            step_index=log.step_index[selection],
        )
        return order_by_episode(encoded_log, settings)

    @property
    def sensor_keys(self) -> SensorNames:
        """The name of each sensor in `known_columns`."""
        return _make_keys(self.names, "observation", self.scaler.mean.size)

    @property
    def action_keys(self) -> SensorNames:
        """The name of each continuous action column in `known_columns`."""
        if not isinstance(self.action_encoder, ContinuousActionScaler):
            return ()
        return _make_keys(self.action_names, "action", self.action_encoder.mean.size)

    @property
    def is_constant(self) -> Array:
        """Whether each sensor has a single value in the logs, shape (sensor_count,)."""
        return ~self.scaler.projection.any(axis=1)

    @property
    def sensor_layout(self) -> ColumnLayout | None:
        """The sensor of each feature, or None if the features are principal components."""
        projection = self.scaler.projection
        if np.count_nonzero(projection) > projection.shape[1]:
            return None
        indices = projection.argmax(axis=0)
        scales = projection.max(axis=0).astype(np.float64)
        return ColumnLayout(indices, self.scaler.mean.ravel()[indices], scales)

    @property
    def action_layout(self) -> ColumnLayout | None:
        """The scaling of each action column, or None if actions are discrete."""
        encoder = self.action_encoder
        if not isinstance(encoder, ContinuousActionScaler):
            return None
        return ColumnLayout(
            np.arange(encoder.mean.size), encoder.mean.ravel(), 1 / encoder.std.ravel()
        )

    def decode_observations(self, features: Array) -> Array:
        """Convert features (n, p) to flat observations in the user's units, (n, sensor_count)."""
        return self.scaler.inverse_transform(features).reshape(len(features), -1)


def pair_sensors(
    target: EncodedDomain, source: EncodedDomain, known_columns: KnownColumns
) -> ColumnPairing | None:
    """Relate both domains' sensors, or return None if either has principal components."""
    entries = _select_entries(known_columns, source.sensor_keys, target.sensor_keys)
    target_layout = target.sensor_layout
    source_layout = source.sensor_layout
    if target_layout is None or source_layout is None:
        if entries:
            raise ValueError(
                "known_columns: found a sensor, but a domain has more varying sensors than "
                "config.features, so they are reduced by PCA"
            )
        return None

    # A constant sensor has no feature. Naming it only tells that no varying one is it.
    for source_column, target_column, _ in entries:
        if source.is_constant[source_column] != target.is_constant[target_column]:
            raise ValueError(
                f"known_columns: {source.sensor_keys[source_column]!r} and "
                f"{target.sensor_keys[target_column]!r} cannot be related, because only one varies"
            )
    varying = [entry for entry in entries if not source.is_constant[entry.source_index]]

    same_columns = None
    feature_keys = [target.sensor_keys[column] for column in target_layout.indices]
    source_keys = [source.sensor_keys[column] for column in source_layout.indices]
    if target.names and source.names and set(source_keys) <= set(feature_keys):
        same_columns = np.array([feature_keys.index(key) for key in source_keys])
    elif (
        target.scaler.shape == source.scaler.shape
        and not target.is_constant[source_layout.indices].any()
    ):
        same_columns = np.searchsorted(target_layout.indices, source_layout.indices)
    known = _convert_entries(varying, source_layout, target_layout)
    return ColumnPairing(target_layout, source_layout, known, same_columns)


def pair_actuators(
    target: EncodedDomain, source: EncodedDomain, known_columns: KnownColumns
) -> ColumnPairing | None:
    """Relate both domains' action columns, or return None if actions are discrete."""
    layout = source.action_layout
    if layout is None:
        return None
    sensor_keys = set(source.sensor_keys)
    remaining = {key: value for key, value in known_columns.items() if key not in sensor_keys}
    entries = _select_entries(remaining, source.action_keys, target.action_keys)
    return ColumnPairing(layout, layout, _convert_entries(entries, layout, layout))


def validate_known_columns(
    known_columns: Any,
    source_logs: list[Transitions],
    target_logs: list[Transitions],
    map_actions: bool,
) -> None:
    """Raise ValueError unless each entry relates two columns of the logs, and has an effect."""
    if not isinstance(known_columns, Mapping):
        raise ValueError(f"known_columns: found a {type(known_columns).__name__}; expected a dict")
    sensor_keys, action_keys = _make_log_keys(source_logs)
    target_sensor_keys, target_action_keys = _make_log_keys(target_logs)
    actuators = {key: value for key, value in known_columns.items() if key not in sensor_keys}
    for key in actuators:
        if key not in action_keys:
            keys = [*sensor_keys, *action_keys]
            raise ValueError(f"known_columns: found the key {key!r}; expected one of {keys}")
        if not map_actions:
            raise ValueError(f"known_columns: found the actuator {key!r}, which needs map_actions")
    _select_entries(known_columns, sensor_keys, target_sensor_keys)
    _select_entries(actuators, action_keys, target_action_keys)


def _make_log_keys(logs: list[Transitions]) -> tuple[SensorNames, SensorNames]:
    """Return the names in `known_columns` of the logs' sensors, and of their action columns."""
    return (
        _make_keys(get_sensor_names(logs), "observation", logs[0].observations[0].size),
        _make_keys(get_action_names(logs), "action", logs[0].actions[0].size),
    )


def _make_keys(names: SensorNames | None, prefix: str, count: int) -> SensorNames:
    return names or tuple(f"{prefix}[{index}]" for index in range(count))


def _select_entries(
    known_columns: KnownColumns, source_keys: SensorNames, target_keys: SensorNames
) -> list[KnownColumn]:
    """Parse the entries for `source_keys`, to column indices and gains in the user's units."""
    entries: list[KnownColumn] = []
    value: Any
    for key, value in known_columns.items():
        if key not in source_keys:
            continue
        match value:
            case str():
                name = value
                gain = None
            case [str(), Real()] if 0 < abs(value[1]) < np.inf:
                name = value[0]
                gain = float(value[1])
            case _:
                raise ValueError(
                    f"known_columns[{key!r}]: found {value!r}; expected a target column's name, "
                    "or a pair of that and a gain other than 0"
                )
        if name not in target_keys:
            raise ValueError(
                f"known_columns[{key!r}]: found {name!r}; expected one of {list(target_keys)}"
            )
        if any(entry.target_index == target_keys.index(name) for entry in entries):
            raise ValueError(f"known_columns: found the target's column {name!r} more than once")
        entries.append(KnownColumn(source_keys.index(key), target_keys.index(name), gain))
    return entries


def _convert_entries(
    entries: list[KnownColumn], source: ColumnLayout, target: ColumnLayout
) -> tuple[KnownColumn, ...]:
    """Convert entries from the user's columns and units to features."""
    known = []
    for source_column, target_column, gain in entries:
        source_index = int(np.searchsorted(source.indices, source_column))
        target_index = int(np.searchsorted(target.indices, target_column))
        if gain is not None:
            gain *= source.scales[source_index] / target.scales[target_index]
        known.append(KnownColumn(source_index, target_index, gain))
    return tuple(known)
