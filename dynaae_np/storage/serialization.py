"""The model files: .npz archives of plain arrays and JSON text, with no pickles.

A file is read and written as nested dictionaries, called entries. Every stored key is spelled out
in this module or in a `save` method, so renaming an identifier cannot change a file.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dynaae_np.config import Config
from dynaae_np.files import open_array_file, prefix_errors, read_arrays, write_npz_atomically
from dynaae_np.logs import (
    ActionEncoder,
    ContinuousActionScaler,
    DiscreteActionEncoder,
    ObservationScaler,
    validate_numeric_array,
)
from dynaae_np.mappings import ColumnMap, LinearMap
from dynaae_np.mappings.stateful import PastColumns, StateEstimator
from dynaae_np.report import Report
from dynaae_np.types import FilePath, MLPParameters, TransitionBatch

type Entry = dict[str, Any]


class FileKind(NamedTuple):
    """A kind of model file.

    Attributes:
        description: Its name in error messages.
        identifying_key: A key that every version of this kind has, and no other kind.
        format_version: The version that is written. All earlier versions are read.
    """

    description: str
    identifying_key: str
    format_version: int


AGENT_FILE = FileKind("an agent file", "config", format_version=3)
SAMPLES_FILE = FileKind("an agent's samples file", "digests", format_version=3)
TRANSLATOR_FILE = FileKind("a translator file", "names", format_version=3)

# For each record, the stored key of each attribute.
STORED_KEYS: dict[type, dict[str, str]] = {
    ObservationScaler: {
        "mean": "mean",
        "projection": "projection",
        "inverse_projection": "restoration",
    },
    DiscreteActionEncoder: {"values": "values"},
    ContinuousActionScaler: {"mean": "mean", "std": "deviation", "low": "low", "high": "high"},
    TransitionBatch: {
        "observations": "observations",
        "actions": "actions",
        "next_observations": "next_observations",
    },
    ColumnMap: {
        "indices": "indices",
        "gains": "gains",
        "offsets": "offsets",
        "input_shape": "input_shape",
        "output_shape": "output_shape",
    },
    LinearMap: {
        "weights": "weights",
        "offsets": "offsets",
        "input_shape": "input_shape",
        "output_shape": "output_shape",
    },
    StateEstimator: {
        "input_indices": "input_indices",
        "output_indices": "output_indices",
        "mean": "mean",
        "scale": "scale",
        "decays": "decays",
        "delay": "delay",
        "action_encoder": "action_encoder",
        "linear": "linear",
        "network": "network",
    },
    PastColumns: {
        "indices": "indices",
        "origins": "origins",
        "lags": "lags",
        "gains": "gains",
        "offsets": "offsets",
        "repeats_first": "repeats_first",
        "paddings": "paddings",
    },
    Report: {
        "verdict": "verdict",
        "score": "score",
        "aligned": "aligned",
        "measures": "measures",
        "curves": "curves",
        "sensors": "sensors",
        "unused": "unused",
        "actuators": "actuators",
        "diagnoses": "diagnoses",
        "estimated_return": "estimated_return",
        "estimated_return_interval": "estimated_return_interval",
        "delay": "delay",
    },
    Config: {
        "features": "features",
        "latent_size": "latent_size",
        "width": "width",
        "encoder_width": "encoder_width",
        "tie_decoders": "tie_decoders",
        "absolute_loss": "absolute_loss",
        "source_steps": "source_steps",
        "source_batch": "source_batch",
        "source_rate": "source_rate",
        "prior_weight": "prior_weight",
        "cloning_weight": "cloning_weight",
        "cloning_batch": "cloning_batch",
        "policy_steps": "policy_steps",
        "matching": "matching",
        "target_steps": "target_steps",
        "target_batch": "target_batch",
        "target_rate": "target_rate",
        "momentum": "momentum",
        "reconstruction_weight": "reconstruction_weight",
        "adversarial_weight": "adversarial_weight",
        "dynamics_weight": "dynamics_weight",
    },
}


def serialize_record(record: Any) -> Entry:
    """Return the attributes of a record under their `STORED_KEYS`."""
    return {key: getattr(record, name) for name, key in STORED_KEYS[type(record)].items()}


def deserialize_record[T](record_type: type[T], entry: Entry) -> T:
    """Invert `serialize_record`. An attribute that an older file lacks takes its default."""
    keys = STORED_KEYS[record_type]
    return record_type(**{name: entry[key] for name, key in keys.items() if key in entry})


def serialize_as_json(record: Config | Report) -> str:
    """Return a record as the JSON text of one key."""
    return _format_json(serialize_record(record))


def deserialize_report(entry: Entry) -> Report:
    """Read a report. In its rows, a key that the file predates has the value None."""
    report = deserialize_record(Report, entry)
    if "actuators" not in entry:
        for row in report.sensors:
            row["is_assignment_certain"] = None
    if "delay" not in entry:
        for row in report.sensors:
            row.update(status=None, noise=None, filter_memory=None)
        for row in report.actuators:
            row["status"] = None
    return report


def deserialize_action_encoder(entry: Entry) -> ActionEncoder:
    """Read a discrete or a continuous action encoder."""
    if "values" in entry:
        return deserialize_record(DiscreteActionEncoder, entry)
    return deserialize_record(ContinuousActionScaler, entry)


def deserialize_names(names: list[str] | None) -> tuple[str, ...] | None:
    """Read column names, which JSON holds as a list or null."""
    return None if names is None else tuple(names)


def serialize_network(network: MLPParameters) -> Entry:
    """Return the entry `LAYER/{weights,bias}` of a multilayer perceptron."""
    return {
        str(index): {"weights": weights, "bias": bias}
        for index, (weights, bias) in enumerate(network)
    }


def deserialize_network(entry: Entry) -> MLPParameters:
    """Invert `serialize_network`."""
    layers = [entry[str(index)] for index in range(len(entry))]
    return [(layer["weights"], layer["bias"]) for layer in layers]


def write_model_file(path: FilePath, kind: FileKind, entry: Entry) -> None:
    """Write `entry` atomically, in the current format version of `kind`."""
    write_npz_atomically(path, _flatten_entry(entry) | {"format_version": kind.format_version})


@contextmanager
def open_model_file(path: FilePath, kind: FileKind) -> Iterator[Entry]:
    """Yield a file's entry. An error in the block, such as a missing key, is blamed on the file.

    Raises:
        ValueError: If the file is unreadable, of another kind, of a later version or damaged.
    """
    with prefix_errors(path), open_array_file(path) as (headers, file):
        if not _has_keys_of_kind(headers, kind):
            raise ValueError(f"not {kind.description}: found the keys {list(headers)[:8]}")
        arrays = read_arrays(headers, file)
        version = arrays["format_version"].tolist()
        if version not in range(1, kind.format_version + 1):
            raise ValueError(
                f"found format version {version}; expected {kind.format_version} or lower"
            )
        try:
            yield _parse_entry(arrays)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ValueError(f"damaged ({type(error).__name__}: {error})") from None


def has_content(path: FilePath) -> bool:
    """Return whether replacing `path` would lose anything: it exists, and is not empty."""
    return Path(path).exists() and Path(path).stat().st_size > 0


def validate_replaceable(path: FilePath, kind: FileKind) -> None:
    """Raise a ValueError if `path` holds anything but a file of this `kind`."""
    if not has_content(path):
        return
    try:
        with prefix_errors(path), open_array_file(path) as (headers, _):
            is_same_kind = _has_keys_of_kind(headers, kind)
    except ValueError:
        is_same_kind = False
    if not is_same_kind:
        raise ValueError(
            f"{path}: exists and is not {kind.description}, so it is not overwritten; "
            "move it, or choose another output path"
        )


def _has_keys_of_kind(headers: Mapping[str, Any], kind: FileKind) -> bool:
    return "format_version" in headers and kind.identifying_key in headers


def _format_json(value: Any) -> str:
    """Return `value` as JSON. NumPy scalars, which a report may hold, become Python's."""
    return json.dumps(value, default=lambda numpy_value: numpy_value.tolist())


def _flatten_entry(entry: Entry, prefix: str = "") -> dict[str, Any]:
    """Join nested keys by `/`. Arrays and JSON text are kept, and other values become JSON."""
    arrays = {}
    for key, value in entry.items():
        if isinstance(value, dict):
            arrays.update(_flatten_entry(value, f"{prefix}{key}/"))
        elif isinstance(value, np.ndarray | str):
            arrays[prefix + key] = value
        else:
            arrays[prefix + key] = _format_json(value)
    return arrays


def _parse_entry(arrays: Entry, prefix: str = "") -> Entry:
    """Parse the JSON text in nested arrays, and validate that the other arrays are finite."""
    entry: Entry = {}
    for key, value in arrays.items():
        if isinstance(value, dict):
            entry[key] = _parse_entry(value, f"{prefix}{key}/")
        elif value.dtype.kind == "U":
            entry[key] = json.loads(value.item())
        else:
            entry[key] = validate_numeric_array(prefix + key, value)
    return entry
