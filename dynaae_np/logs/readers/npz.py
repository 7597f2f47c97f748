"""NumPy's .npz files: those of `Transitions.save`, and other libraries' arrays."""

from pathlib import Path

from dynaae_np.files import open_array_file
from dynaae_np.logs.names import NamePatterns
from dynaae_np.logs.readers.array_layouts import read_array_layout
from dynaae_np.logs.recording import Recording


def read_npz(path: Path, actions: NamePatterns, sensors: NamePatterns) -> Recording:
    """Read an .npz file in any layout of `read_array_layout`."""
    with open_array_file(path) as (headers, file):
        return read_array_layout(headers, file, actions, sensors)
