"""Validation of users' arrays, with errors that name the argument."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dynaae_np.types import Array

FLOAT32_MAX = float(np.finfo(np.float32).max)  # the networks compute in float32


def convert_to_array(name: str, values: Any) -> Array:
    """Convert like `np.asarray`, but stack a column of lists, and make masked values NaN."""
    if np.ma.is_masked(values):  # np.asarray would expose whatever is under the mask
        return values.astype(np.float64).filled(np.nan)
    try:
        array = np.asarray(values)
        return np.array(array.tolist()) if array.dtype == object else array
    except ValueError:
        raise ValueError(f"{name}: found rows of different shapes; expected one shape") from None


def validate_numeric_array(name: str, values: Any) -> Array:
    """Return `values` as an array of real, finite numbers within the range of float32.

    Raises:
        ValueError: For anything else. The message starts with `name`.
    """
    array = convert_to_array(name, values)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name}: found values of type {array.dtype}; expected real numbers")
    if array.dtype.kind != "f" or array.size == 0:
        return array
    # A small sum of squares clears every value in one pass, without allocating a mask.
    axes = list(range(array.ndim))
    if float(np.einsum(array, axes, array, axes, [])) < FLOAT32_MAX**2:
        return array
    is_in_range = np.abs(np.atleast_1d(array)) <= np.float64(FLOAT32_MAX)
    if not is_in_range.all():
        index = np.argwhere(~is_in_range)[0].tolist()
        if np.isfinite(array).all():
            cause = "a number beyond float32"
        else:
            cause = "a masked value" if np.ma.is_masked(values) else "NaN or infinity"
        raise ValueError(f"{name}: found {cause} at {index}; expected finite numbers below 3e38")
    return array


def validate_step_values(name: str, values: Any, row_count: int, dtype: type) -> Array:
    """Return one number for each row as an array (row_count,) of `dtype`: float, int or bool."""
    array = convert_to_array(name, values)
    if array.shape not in ((row_count,), (row_count, 1)):
        raise ValueError(f"{name}: found the shape {array.shape}; expected ({row_count},)")
    if array.dtype.kind in "biuf":
        with np.errstate(invalid="ignore"):  # NaN as an integer fails the comparison
            converted: Array = array.astype(dtype, copy=False)
        if dtype is float or (converted == array).all():
            return converted.reshape(row_count)
    raise ValueError(f"{name}: found {array.dtype} values; expected {dtype.__name__} values")


def concatenate_common_arrays(parts: Sequence[Mapping[str, Array]]) -> dict[str, Any]:
    """Concatenate, for each key that all `parts` have, their arrays."""
    keys = [key for key in parts[0] if all(key in part for part in parts)]
    return {key: np.concatenate([part[key] for part in parts]) for key in keys}


def validate_row_shape(name: str, rows: Array, shape: tuple[int, ...]) -> None:
    """Raise a ValueError that starts with `name` unless `rows` has the shape (n, *shape)."""
    if rows.shape[1:] != shape:
        raise ValueError(f"{name}: found rows of shape {rows.shape[1:]}; expected {shape}")


def validate_equal_lengths(arrays: Mapping[str, Array]) -> None:
    """Raise a ValueError that lists the row counts unless they are equal and positive."""
    lengths = {name: len(rows) if rows.ndim and rows.size else 0 for name, rows in arrays.items()}
    if len(set(lengths.values())) > 1 or 0 in lengths.values():
        listing = ", ".join(f"{name} has {length} rows" for name, length in lengths.items())
        raise ValueError(f"{listing}; expected equal lengths, and none empty")
