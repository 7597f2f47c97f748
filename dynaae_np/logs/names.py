"""Names of sensors and actions: from a table's columns, a Dict's keys or a Tuple's parts."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from dynaae_np.logs.arrays import convert_to_array, validate_equal_lengths
from dynaae_np.types import Array

LEROBOT_STATE_KEYS = ("observation.state", "state")

type SensorNames = tuple[str, ...]


def flatten_named_columns(
    rows: Any, names: SensorNames | None = None
) -> tuple[Any, SensorNames | None]:
    """Convert labelled rows to one array.

    Args:
        rows: A DataFrame, an Arrow table, a named tuple or a nested mapping of arrays (n, ...).
            Anything else is returned unchanged.
        names: The columns to select, which may also be labelled `next_NAME`. All if None.

    Returns:
        An array (n, column_count), and the names of its columns, such as `arm.joints[0]`.
    """
    if not has_named_columns(rows):
        return rows, names
    leaves = {key: convert_to_array(f"column {key}", leaf) for key, leaf in iterate_leaves(rows)}
    validate_equal_lengths(leaves)
    labels = tuple(
        label for key, leaf in leaves.items() for label in format_element_names(key, leaf.shape[1:])
    )
    if names is not None and names != labels:
        next_names = tuple(f"next_{name}" for name in names)
        selected_names = next_names if set(next_names) <= set(labels) else names
        return select_columns_by_name(rows, selected_names), names
    for key, leaf in leaves.items():
        if leaf.dtype.kind not in "biuf":
            raise ValueError(f"column {key!r}: found text or missing values; expected real numbers")
    return np.hstack([leaf.reshape(len(leaf), -1) for leaf in leaves.values()]), labels


def has_named_columns(rows: Any) -> bool:
    """Whether `rows` is a container of labelled columns. A pandas Series labels its rows."""
    is_series = hasattr(rows, "to_frame") and getattr(rows, "ndim", None) == 1
    return not is_series and bool(_get_items(rows))


def iterate_leaves(values: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each part of a nested container with its dotted path."""
    items = _get_items(values) or _get_items(convert_tuple_to_mapping(values))
    validate_unique_names([key for key, _ in items])
    for key, part in items:
        if isinstance(part, Mapping | tuple):
            yield from iterate_leaves(part, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", part


def format_element_names(key: str, shape: tuple[int, ...]) -> list[str]:
    """Name each element of an array: `key` for a scalar, else `key[0]` or `key[0, 1]`."""
    return [f"{key}{list(index) or ''}" for index in np.ndindex(shape)]


def select_columns_by_name(values: Any, names: Sequence[str] | None) -> Any:
    """Convert one labelled observation, or rows of them, to an array (..., len(names)).

    Unlabelled values are returned unchanged, and so are all values if `names` is None. A
    LeRobot frame has no labels within its vectors, so they are taken to be in the order of `names`.
    """
    if not names:
        return values
    if names[0].startswith("part0"):
        values = convert_tuple_to_mapping(values)
    if not _get_items(values):
        return values
    leaves = dict(iterate_leaves(values))
    elements = _locate_frame_elements(leaves, names)
    get_leaf = cache(lambda key: convert_to_array(f"column {key}", leaves[key]))

    def get_column(name: str) -> Array:
        if name in leaves:
            return get_leaf(name)
        key, _, index = elements.get(name, name).removesuffix("]").rpartition("[")
        try:
            indices: Any = (..., *map(int, index.split(",")))
            return get_leaf(key)[indices]
        except LookupError, ValueError:
            listing = format_names(list(leaves))
            raise ValueError(f"found the columns {listing}; {name!r} is missing") from None

    return np.stack([get_column(name) for name in names], axis=-1)


def convert_tuple_to_mapping(values: Any) -> Any:
    """Label the parts of a Tuple space's value, so that they are not mistaken for rows."""
    if not isinstance(values, tuple):
        return values
    return {f"part{index}": part for index, part in enumerate(values)}


def convert_names(names: Iterable[Any] | None) -> SensorNames | None:
    """Convert names to a tuple of strings. HDF5 stores them as bytes."""
    if names is None:
        return None
    return tuple(name.decode() if isinstance(name, bytes) else str(name) for name in names)


def validate_unique_names(names: Sequence[str]) -> None:
    """Raise a ValueError that names a duplicate, if there is one."""
    if len(set(names)) < len(names):
        duplicate, _ = Counter(names).most_common(1)[0]
        raise ValueError(f"found the name {duplicate!r} more than once")


def normalize_name(name: str) -> str:
    """Remove differences of letter case and separators: `Arm.Joint[0]` becomes `arm_joint_0`."""
    return re.sub(r"[\s_:./()\[\]]+", "_", name.casefold()).strip("_")


def format_names(names: Sequence[str], max_count: int = 40) -> str:
    """Format a list of names for a message, abbreviated if it is long."""
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return f"{list(names[:max_count])}{suffix}"


def _locate_frame_elements(leaves: Mapping[str, Any], names: Sequence[str]) -> dict[str, str]:
    """Map the names that a LeRobot dataset gave its elements to `KEY[index]` in one of its frames.

    `KEY.NAME` belongs to the vector KEY, and a plain name to the state. The names must be as many
    as the vector's elements.
    """
    state_key = next((key for key in LEROBOT_STATE_KEYS if key in leaves), None)
    if state_key is None:
        return {}
    names_by_key = defaultdict(list)
    for name in names:
        if name not in leaves and name.rpartition("[")[0] not in leaves:
            keys = (key for key in leaves if name.startswith(f"{key}."))
            names_by_key[max(keys, key=len, default=state_key)].append(name)
    return {
        name: f"{key}[{index}]"
        for key, element_names in names_by_key.items()
        if np.shape(leaves[key])[-1:] == (len(element_names),)
        for index, name in enumerate(element_names)
    }


def _get_items(values: Any) -> list[tuple[Any, Any]]:
    """Return the (label, part) pairs of a labelled container; none for anything else."""
    if isinstance(values, tuple) and hasattr(values, "_fields"):
        return list(zip(values._fields, values, strict=True))
    if hasattr(values, "items"):  # mappings, pandas, and imitation's DictObs
        return list(values.items())
    if hasattr(values, "column_names"):  # Arrow
        return list(zip(values.column_names, values.columns, strict=True))
    return [(name, values[name]) for name in getattr(values, "columns", ())]
