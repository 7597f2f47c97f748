"""HDF5 files: D4RL's, Minari's and robomimic's."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dynaae_np.files import ArrayHeader
from dynaae_np.logs.names import NamePatterns
from dynaae_np.logs.readers.array_layouts import read_array_layout
from dynaae_np.logs.recording import Recording


def read_hdf5(path: Path, actions: NamePatterns, sensors: NamePatterns) -> Recording:
    """Read an HDF5 file in any layout of `read_array_layout`."""
    try:
        import h5py
    except ImportError as error:
        raise ValueError(f"HDF5 needs the hdf5 extra, or h5py ({error})") from None
    with h5py.File(path) as file:
        headers = {}
        for key, dataset in _iterate_datasets(file):
            # Variable-length strings have the dtype object, but are not pickled.
            is_text = h5py.check_string_dtype(dataset.dtype)
            headers[key] = ArrayHeader(dataset.shape, np.dtype("S1") if is_text else dataset.dtype)
        return read_array_layout(headers, file, actions, sensors)


def _iterate_datasets(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every dataset with its path. Unlike `visititems`, this follows links."""
    for name, item in group.items():
        if hasattr(item, "items"):
            if item != group and item != group.file:  # a link back would recurse forever
                yield from _iterate_datasets(item, f"{prefix}{name}/")
        elif hasattr(item, "shape"):
            yield f"{prefix}{name}", item
