"""Validation of a command's output paths, before its work starts.

An output must be writable, must not be an input, and may replace only a file of its own kind.
"""

import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from dynaae_np.agents.samples import get_samples_path
from dynaae_np.storage.serialization import (
    AGENT_FILE,
    SAMPLES_FILE,
    TRANSLATOR_FILE,
    has_content,
    validate_replaceable,
)

# The figures of `save_all`.
FIGURE_NAMES = (
    "sensors",
    "actuators",
    "signals",
    "translations",
    "reconstructions",
    "latents",
    "curves",
)
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def validate_translator_output(path: Path, input_paths: Iterable[str]) -> None:
    """Raise a ValueError unless a translator may be saved at `path`."""
    _validate_writable(path, input_paths)
    validate_replaceable(path, TRANSLATOR_FILE)


def validate_agent_output(path: Path, input_paths: Iterable[str]) -> None:
    """Raise a ValueError unless an agent may be saved at `path`, with its samples beside it."""
    _validate_writable(path, input_paths)
    validate_replaceable(path, AGENT_FILE)
    samples_path = get_samples_path(path)
    _validate_writable(samples_path)
    validate_replaceable(samples_path, SAMPLES_FILE)


def validate_figure_outputs(prefix: str) -> None:
    """Raise a ValueError unless every figure may be written to `prefix` + name + `.png`."""
    for name in FIGURE_NAMES:
        _validate_output(Path(f"{prefix}{name}.png"), "a PNG image", _is_png_image)


def validate_metrics_output(path: Path) -> None:
    """Raise a ValueError unless the demo's metrics may be written to `path`."""
    _validate_output(path, "a demo's metrics", _is_demo_metrics)


def validate_onnx_output(path: Path) -> None:
    """Raise a ValueError unless an ONNX translator may be written to `path`."""
    from dynaae_np.storage.onnx_export import is_exported_translator

    _validate_output(path, "an exported translator", is_exported_translator)


def _validate_output(path: Path, description: str, is_same_kind: Callable[[Path], bool]) -> None:
    _validate_writable(path)
    if has_content(path) and not is_same_kind(path):
        raise ValueError(
            f"{path}: exists and is not {description}, so it is not overwritten; "
            "move it, or choose another output path"
        )


def _validate_writable(path: Path, input_paths: Iterable[str] = ()) -> None:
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


def _is_png_image(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(PNG_SIGNATURE)) == PNG_SIGNATURE


def _is_demo_metrics(path: Path) -> bool:
    try:
        metrics = json.loads(path.read_bytes())
    except ValueError:
        return False
    return isinstance(metrics, dict) and "adapted_reward" in metrics
