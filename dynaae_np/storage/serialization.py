"""The model files: .npz archives of plain arrays and JSON text, with no pickles.

A file is read and written as nested dictionaries, called entries. A record's keys are the names of
its fields, except for `STORED_KEYS`. The tests compare them with those of released files.
"""

import json
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dynaae_np.files import open_array_file, prefix_errors, read_arrays, write_npz_atomically
from dynaae_np.logs import (
    ActionEncoder,
    ContinuousActionScaler,
    DiscreteActionEncoder,
    validate_numeric_array,
)
from dynaae_np.report import Report
from dynaae_np.types import FilePath, MLPParameters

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

    def has_keys(self, keys: Container[str]) -> bool:
        """Return whether a file with these keys is of this kind."""
        return "format_version" in keys and self.identifying_key in keys

    def matches(self, path: FilePath) -> bool:
        """Return whether the .npz file at `path` is of this kind."""
        with open_array_file(path) as (headers, _):
            return self.has_keys(headers)


class OutputKind(NamedTuple):
    """A kind of file that is only written, with the same two members as `FileKind`."""

    description: str
    matches: Callable[[FilePath], bool]


AGENT_FILE = FileKind("an agent file", "config", format_version=3)
SAMPLES_FILE = FileKind("an agent's samples file", "digests", format_version=3)
TRANSLATOR_FILE = FileKind("a translator file", "names", format_version=3)

# The key of each field that is stored under another name.
STORED_KEYS = {"inverse_projection": "restoration", "std": "deviation"}


def serialize_record(record: Any) -> Entry:
    """Return the fields of a dataclass or a named tuple, by their stored keys."""
    return {STORED_KEYS.get(name, name): getattr(record, name) for name in record.__match_args__}


def deserialize_record(record_type: Any, entry: Entry) -> Any:
    """Invert `serialize_record`. A field that an older file lacks takes its default."""
    keys = {name: STORED_KEYS.get(name, name) for name in record_type.__match_args__}
    return record_type(**{name: entry[key] for name, key in keys.items() if key in entry})


def serialize_as_json(record: Any) -> str:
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
        if not kind.has_keys(headers):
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


def validate_replaceable(path: FilePath, kind: FileKind | OutputKind) -> None:
    """Raise a ValueError if `path` holds anything but a file of this `kind`."""
    if not has_content(path):
        return
    with suppress(Exception):  # parsers raise many exception types on another format's bytes
        if kind.matches(path):
            return
    raise ValueError(
        f"{path}: exists and is not {kind.description}, so it is not overwritten; "
        "move it, or choose another output path"
    )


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
