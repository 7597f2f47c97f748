"""The entry of each kind of observation map in a translator file."""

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
            entry = {"base": serialize_observation_map(base)}
            if estimator:
                entry["estimator"] = serialize_record(estimator) | {
                    "action_encoder": serialize_record(estimator.action_encoder),
                    "linear": serialize_network(estimator.linear),
                    "network": serialize_network(estimator.network),
                }
            if past_columns:
                entry["past_columns"] = serialize_record(past_columns)
            if action_encoder:
                entry["action_encoder"] = serialize_record(action_encoder)
            return entry


def deserialize_observation_map(entry: Entry) -> ObservationMap | StatefulMap:
    """Invert `serialize_observation_map`, for every format of a translator file."""
    if "base" in entry:
        return _deserialize_stateful_map(entry)
    if "network" not in entry:
        return _deserialize_exact_map(entry)
    return NetworkMap(
        deserialize_network(entry["network"]),
        deserialize_record(ObservationScaler, entry["space"]),
        deserialize_record(ObservationScaler, entry["source_space"]),
    )


def _deserialize_exact_map(entry: Entry) -> ColumnMap | LinearMap:
    if "linear_map" in entry:
        return deserialize_record(LinearMap, entry["linear_map"])
    return deserialize_record(ColumnMap, entry["column_map"])


def _deserialize_stateful_map(entry: Entry) -> StatefulMap:
    estimator = past_columns = action_encoder = None
    if stored := entry.get("estimator"):
        nested_records = {
            "action_encoder": deserialize_action_encoder(stored["action_encoder"]),
            "linear": deserialize_network(stored["linear"]),
            "network": deserialize_network(stored["network"]),
        }
        estimator = deserialize_record(StateEstimator, stored | nested_records)
    if "past_columns" in entry:
        past_columns = deserialize_record(PastColumns, entry["past_columns"])
    if "action_encoder" in entry:
        action_encoder = deserialize_action_encoder(entry["action_encoder"])
    base = _deserialize_exact_map(entry["base"])
    return StatefulMap(base, estimator, past_columns, action_encoder)
