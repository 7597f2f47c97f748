"""One reader for each format. Each returns a `Recording`."""

import os
from pathlib import Path
from typing import Any

from dynaae_np.logs.patterns import NamePatterns
from dynaae_np.logs.readers.array_files import read_hdf5, read_npz
from dynaae_np.logs.readers.lerobot import read_lerobot
from dynaae_np.logs.readers.parquet import read_arrow_table, read_parquet
from dynaae_np.logs.readers.replay_buffer import read_replay_buffer
from dynaae_np.logs.readers.text import read_text_table
from dynaae_np.logs.readers.trajectories import read_trajectories
from dynaae_np.logs.recording import Recording

ZIP_SIGNATURE = b"PK\x03\x04"
PICKLE_SIGNATURE = b"\x80"


def read_recording(
    source: Any, actions: NamePatterns, sensors: NamePatterns, paired: bool
) -> Recording:
    """Read a file, a LeRobot directory or a table in memory; see `Transitions.load`."""
    if not isinstance(source, str | os.PathLike):
        return read_arrow_table(source, actions, sensors, paired)
    path = Path(source)
    if path.is_dir():
        return read_lerobot(path, actions, sensors, paired)
    with path.open("rb") as file:
        signature = file.read(len(ZIP_SIGNATURE))
    suffix = path.suffix.lower()
    if signature == ZIP_SIGNATURE:  # `Transitions.save` writes under any name
        suffix = ".npz"
    elif signature.startswith(PICKLE_SIGNATURE):
        suffix = ".pkl"

    match suffix:
        case ".npz":
            return read_npz(path, actions, sensors)
        case ".h5" | ".hdf5":
            return read_hdf5(path, actions, sensors)
        case ".parquet" | ".pq":
            return read_parquet(path, actions, sensors, paired)
        case ".csv" | ".tsv" | ".txt" | ".dat" | ".gz":
            return read_text_table(path, actions, sensors, paired)
    raise ValueError(
        "expected .npz, .csv, .tsv, .txt, .gz, .parquet, .h5, .hdf5 or a LeRobot directory. A "
        "pickle can run code, so load it with its own library, and pass it to "
        "Transitions.from_buffer or from_episodes"
    )
