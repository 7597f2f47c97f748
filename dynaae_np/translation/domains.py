"""A domain's logs as the alignment's features, and the way between those and the user's columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from dynaae_np.alignment.columns import ColumnLayout, ColumnPairing, KnownColumn
from dynaae_np.alignment.episodes import order_by_episode
from dynaae_np.alignment.sampling import sample_row_blocks
from dynaae_np.alignment.sensors.roles import find_copies
from dynaae_np.alignment.settings import SamplingSettings
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.config import Config
from dynaae_np.logs import (
    ActionEncoder,
    ContinuousActionScaler,
    ObservationScaler,
    SensorNames,
    Transitions,
    get_action_names,
    get_sensor_names,
)
from dynaae_np.logs.scaling import MAX_VECTOR_DIMENSION, is_vector_shape
from dynaae_np.types import Array, Generator, TransitionBatch

MAX_STACK_AXES = 2  # frames and sensors; a stack of images has more
MAX_STACK_SIZE = 1024  # ten frames of a humanoid; finding copies takes a time quadratic in this
STACK_TEST_ROWS = 1000  # a copy is exact, so few rows show it

type KnownColumns = Mapping[str, str | tuple[str, float] | tuple[str, float, float]]


@dataclass(frozen=True)
class EncodedDomain:
    """The logs of one domain as features.

    Attributes:
        datasets: The transitions of each log, from `order_by_episode`.
        scaler: From observations to features.
        action_encoder: From actions to features. Both domains use the source's.
        names: The names of the sensors, if the logs have them.
        action_names: The names of the actuators, if the logs have them.
        is_vector: Whether an observation is individual sensors, and not an image.
    """

    datasets: list[MidpointTransitions]
    scaler: ObservationScaler
    action_encoder: ActionEncoder
    names: SensorNames | None
    action_names: SensorNames | None
    is_vector: bool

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
        names = get_sensor_names(logs), get_action_names(logs)
        domain = cls([], scaler, action_encoder, *names, scaler.is_vector)
        for log in logs:
            rows = sample_row_blocks(len(log), settings, rng)
            domain.datasets.append(domain.encode_log(log, rows))
        return domain

    def encode_log(self, log: Transitions, rows: Array | None = None) -> MidpointTransitions:
        """Encode the given rows of one of this domain's logs, or all, by `order_by_episode`."""
        selection = slice(None) if rows is None else rows
        encoded_log = Transitions(
            self.scaler.transform(log.observations, rows),
            self.action_encoder.encode(log.actions[selection]),
            self.scaler.transform(log.next_observations, rows),
            episode_index=log.episode_index[selection],
            step_index=log.step_index[selection],
        )
        return order_by_episode(encoded_log)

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


def encode_domain(
    logs: Sequence[Transitions],
    action_encoder: ActionEncoder,
    config: Config,
    settings: SamplingSettings,
    rng: Generator,
) -> EncodedDomain:
    """Encode sensors column by column, and reduce images to `config.features` components."""
    log = logs[0]
    size = log.observations[0].size
    sensor_count = size
    if may_be_sensors(log):
        arrays = (log.observations, log.actions, log.next_observations)
        batch = TransitionBatch(
            *(each[:STACK_TEST_ROWS].reshape(-1, each[0].size) * 1.0 for each in arrays)
        )
        sensor_count -= len(find_copies(MidpointTransitions.from_batch(batch), False))
    is_stack = sensor_count <= min(size / 2, MAX_VECTOR_DIMENSION)
    is_vector = is_stack or is_vector_shape(log.observations.shape[1:])
    feature_count = size if is_vector else config.features
    domain = EncodedDomain.from_logs(logs, action_encoder, feature_count, settings, rng)
    return replace(domain, is_vector=is_vector)


def may_be_sensors(log: Transitions) -> bool:
    """Test whether an observation has the shape of sensors, or of a stack of their past values."""
    observation = log.observations[0]
    return observation.ndim <= MAX_STACK_AXES and observation.size <= MAX_STACK_SIZE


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
                "known_columns: found a sensor, but a domain has images, which are reduced by PCA"
            )
        return None

    # A constant sensor has no feature, so only the user can give its gain.
    for source_column, target_column, gain, _ in entries:
        if gain is None and source.is_constant[source_column] != target.is_constant[target_column]:
            raise ValueError(
                f"known_columns: {source.sensor_keys[source_column]!r} and "
                f"{target.sensor_keys[target_column]!r} cannot be related without a gain, because "
                "only one varies"
            )
    counterparts = _find_counterparts(source.sensor_keys, target.sensor_keys, bool(source.names))
    return ColumnPairing(target_layout, source_layout, *counterparts, tuple(entries))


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
    is_named = bool(source.action_names)
    counterparts = _find_counterparts(source.action_keys, target.action_keys, is_named)
    return ColumnPairing(layout, layout, *counterparts, tuple(entries))


def _find_counterparts(
    source_keys: SensorNames, target_keys: SensorNames, has_names: bool
) -> tuple[Array, bool]:
    """Return the `counterparts` and `is_named` of a `ColumnPairing`."""
    target_columns = {key: column for column, key in enumerate(target_keys)}
    counterparts = np.array([target_columns.get(key, -1) for key in source_keys])
    if has_names and np.mean(counterparts >= 0) > 1 / 2:
        return counterparts, True
    positions = np.arange(len(source_keys))
    return np.where(len(source_keys) == len(target_keys), positions, -1), False


def validate_known_columns(
    known_columns: Any,
    source: EncodedDomain,
    target_logs: list[Transitions],
    map_actions: bool,
) -> None:
    """Raise ValueError unless each entry relates two columns of the logs, and has an effect."""
    if not isinstance(known_columns, Mapping):
        raise ValueError(f"known_columns: found a {type(known_columns).__name__}; expected a dict")
    sensor_keys, action_keys = source.sensor_keys, source.action_keys
    log = target_logs[0]
    target_sensor_keys = _make_keys(
        get_sensor_names(target_logs), "observation", log.observations[0].size
    )
    target_action_keys = _make_keys(get_action_names(target_logs), "action", log.actions[0].size)
    actuators = {key: value for key, value in known_columns.items() if key not in sensor_keys}
    for key in actuators:
        if key not in action_keys:
            keys = [*sensor_keys, *action_keys]
            raise ValueError(f"known_columns: found the key {key!r}; expected one of {keys}")
        if not map_actions:
            raise ValueError(f"known_columns: found the actuator {key!r}, which needs map_actions")
    _select_entries(known_columns, sensor_keys, target_sensor_keys)
    _select_entries(actuators, action_keys, target_action_keys)


def _make_keys(names: SensorNames | None, prefix: str, count: int) -> SensorNames:
    return names or tuple(f"{prefix}[{index}]" for index in range(count))


def _select_entries(
    known_columns: KnownColumns, source_keys: SensorNames, target_keys: SensorNames
) -> list[KnownColumn]:
    """Parse the entries for `source_keys`, in the user's columns and units."""
    entries: list[KnownColumn] = []
    value: Any
    for key, value in known_columns.items():
        if key not in source_keys:
            continue
        match value:
            case str():
                name, gain, offset = value, None, None
            case [str(), Real()] if 0 < abs(value[1]) < np.inf:
                name, gain, offset = value[0], float(value[1]), None
            case [str(), Real(), Real()] if value[1] and np.isfinite(value[1:]).all():
                name, gain, offset = value[0], float(value[1]), float(value[2])
            case _:
                raise ValueError(
                    f"known_columns[{key!r}]: found {value!r}; expected a target column's name, "
                    "or a tuple of that, a gain other than 0 and optionally an offset"
                )
        if name not in target_keys:
            raise ValueError(
                f"known_columns[{key!r}]: found {name!r}; expected one of {list(target_keys)}"
            )
        if any(entry.target_column == target_keys.index(name) for entry in entries):
            raise ValueError(f"known_columns: found the target's column {name!r} more than once")
        entries.append(KnownColumn(source_keys.index(key), target_keys.index(name), gain, offset))
    return entries
