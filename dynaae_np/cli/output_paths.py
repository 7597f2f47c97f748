"""Validation of a command's output paths, before its work starts."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from dynaae_np.storage.serialization import FileKind, OutputKind, validate_replaceable

PNG_FILE = OutputKind("a PNG image", lambda path: Path(path).read_bytes().startswith(b"\x89PNG"))
METRICS_FILE = OutputKind(
    "a demo's metrics", lambda path: "adapted_reward" in json.loads(Path(path).read_bytes())
)


def validate_output(
    path: Path, kind: FileKind | OutputKind, input_paths: Iterable[str] = ()
) -> None:
    """Raise a ValueError unless `path` is writable, is no input, and holds no other `kind`."""
    directory = path.resolve().parent
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        raise ValueError(
            f"{path}: cannot be written: the directory {directory} is missing or read-only"
        )
    if not path.exists():
        return
    if not (path.is_file() and os.access(path, os.W_OK)):
        raise ValueError(f"{path}: cannot be written: it is read-only, a directory or a device")
    if any(Path(input_path).exists() and path.samefile(input_path) for input_path in input_paths):
        raise ValueError(f"{path}: is also an input, which the result would overwrite")
    validate_replaceable(path, kind)


def validate_figure_outputs(prefix: str) -> None:
    """Raise a ValueError unless `figures.save_all` may write any figure with this `prefix`."""
    from dynaae_np.figures import FIGURE_NAMES

    for name in FIGURE_NAMES:
        validate_output(Path(f"{prefix}{name}.png"), PNG_FILE)
