"""The entry of each kind of observation map in a translator file."""

from typing import Any

from dynaae_np.logs import ObservationScaler
from dynaae_np.mappings import ColumnMap, LinearMap, NetworkMap, ObservationMap
from dynaae_np.mappings.stateful import PastColumns, StateEstimator, StatefulMap
from dynaae_np.storage.serialization import (
    Entry,
    deserialize_action_encoder,
    deserialize_network,
    deserialize_record,
    serialize_network,
    serialize_record,
)


def serialize_observation_map(observation_map: ObservationMap | StatefulMap) -> Entry:
    """Return the entry of a map of any kind."""
    match observation_map:
        case ColumnMap():
            return {"column_map": serialize_record(observation_map)}
        case LinearMap():
            return {"linear_map": serialize_record(observation_map)}
        case NetworkMap(network, input_scaler, output_scaler):
            return {
                "network": serialize_network(network),
                "space": serialize_record(input_scaler),
                "source_space": serialize_record(output_scaler),
            }
        case StatefulMap(base, estimator, past_columns, action_encoder):
            entry = {
                "base": serialize_observation_map(base),
                "action_encoder": serialize_record(action_encoder),
            }
            if estimator:
                entry["estimator"] = serialize_record(estimator) | {
                    "action_encoder": serialize_record(estimator.action_encoder),
                    "linear": serialize_network(estimator.linear),
                    "network": serialize_network(estimator.network),
                }
            if past_columns:
                entry["past_columns"] = serialize_record(past_columns)
            return entry


def deserialize_observation_map(entry: Entry) -> ObservationMap | StatefulMap:
    """Invert `serialize_observation_map`, for every format of a translator file."""
    if "column_map" in entry:
        return deserialize_record(ColumnMap, entry["column_map"])
    if "linear_map" in entry:
        return deserialize_record(LinearMap, entry["linear_map"])
    if "network" in entry:
        return NetworkMap(
            deserialize_network(entry["network"]),
            deserialize_record(ObservationScaler, entry["space"]),
            deserialize_record(ObservationScaler, entry["source_space"]),
        )

    estimator = past_columns = None
    if stored := entry.get("estimator"):
        nested_records = {
            "action_encoder": deserialize_action_encoder(stored["action_encoder"]),
            "linear": deserialize_network(stored["linear"]),
            "network": deserialize_network(stored["network"]),
        }
        estimator = deserialize_record(StateEstimator, stored | nested_records)
    if "past_columns" in entry:
        past_columns = deserialize_record(PastColumns, entry["past_columns"])
    base: Any = deserialize_observation_map(entry["base"])
    action_encoder = deserialize_action_encoder(entry["action_encoder"])
    return StatefulMap(base, estimator, past_columns, action_encoder)
