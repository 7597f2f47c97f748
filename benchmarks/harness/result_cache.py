"""Disk caches, so that an interrupted benchmark resumes and no baseline is computed twice."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import dynaae_np as dynaae
from dynaae_np.poster.types import Array

PACKAGE_DIRECTORY = Path(dynaae.__file__).parent
TASKS_DIRECTORY = Path(__file__).parent.parent / "tasks"
# The code that determines a trained source agent. It excludes the alignment.
TRAINING_CODE = tuple(
    PACKAGE_DIRECTORY / name
    for name in (
        "poster",
        "logs",
        "experiments",
        "training.py",
        "agents/cloning.py",
        "agents/perturbation.py",
        "config.py",
    )
)
LOG_FIELDS = (
    "observations",
    "actions",
    "next_observations",
    "rewards",
    "terminated",
    "episode_index",
)

type Row = dict[str, Any]


@dataclass(frozen=True)
class ResultCache:
    """A directory with one file for each key. Writes are atomic, so processes can share it."""

    directory: Path

    @classmethod
    def open(cls, parent: Path, name: str, *dependencies: Any) -> ResultCache:
        """Open the cache `parent`/`name`-DIGEST, where DIGEST is a hash of `dependencies`.

        Args:
            parent: The directory that holds all caches.
            name: A label for the cache.
            *dependencies: All that the entries depend on, besides their keys. A file contributes
                its bytes, a directory its Python files, an array its data, and any other value
                its `repr`.
        """
        directory = parent / f"{name}-{compute_digest(*dependencies)}"
        directory.mkdir(parents=True, exist_ok=True)
        return cls(directory)

    def get_or_compute_value[T](self, key: Iterable, compute: Callable[[], T]) -> T:
        """Return the JSON value stored under `key`, calling `compute` if there is none."""
        path = self._get_path(key, ".json")
        if not path.exists():
            _write_atomically(path, json.dumps(compute()), Path.write_text)
        return json.loads(path.read_text())

    def get_or_compute_row(self, key: Row, compute: Callable[[], Row]) -> Row:
        """Return one run's result row: the columns of `key`, then those of `compute()`."""
        return self.get_or_compute_value(("row", *key.values()), lambda: key | compute())

    def has_row(self, key: Row) -> bool:
        """Return whether the run `key` has finished."""
        return self._get_path(("row", *key.values()), ".json").exists()

    def get_or_compute_arrays(
        self, key: Iterable, compute: Callable[[], Iterable[Array]]
    ) -> list[Array]:
        """Return the arrays stored under `key`, calling `compute` if there are none."""
        path = self._get_path(key, ".npz")
        if not path.exists():
            _write_atomically(path, compute(), _save_arrays)
        with np.load(path) as file:
            return list(file.values())

    def get_or_collect_transitions(
        self, key: Iterable, collect: Callable[[], dynaae.Transitions]
    ) -> dynaae.Transitions:
        """Return the transitions stored under `key`, calling `collect` if there are none."""
        path = self._get_path(key, ".npz")
        if not path.exists():
            _write_atomically(path, collect(), _save_transitions)
        with np.load(path) as file:
            arrays = dict(file)
        return dynaae.Transitions(names=arrays.pop("names").tolist() or None, **arrays)

    def get_or_train_agent(self, key: Iterable, train: Callable[[], dynaae.Agent]) -> dynaae.Agent:
        """Return the agent stored under `key`, calling `train` if there is none."""
        path = self._get_path(key, ".npz")
        if not path.exists():
            train().save(path)
        return dynaae.Agent.load(path)

    def read_rows(self) -> list[Row]:
        """Return the rows of all finished runs."""
        return [json.loads(path.read_text()) for path in self.directory.glob("row-*.json")]

    def _get_path(self, key: Iterable, suffix: str) -> Path:
        stem = "-".join(map(str, key)).replace(" ", "_").replace("/", "-")
        return self.directory / (stem + suffix)


def compute_digest(*dependencies: Any) -> str:
    """Return a short hash of `dependencies`, which are as in `ResultCache.open`."""
    return hashlib.sha256(b"".join(map(_serialize_dependency, dependencies))).hexdigest()[:10]


def _serialize_dependency(dependency: Any) -> bytes:
    match dependency:
        case Path() if dependency.is_dir():
            return b"".join(path.read_bytes() for path in sorted(dependency.rglob("*.py")))
        case Path():
            return dependency.read_bytes()
        case np.ndarray():
            return dependency.tobytes()
        case _:
            return repr(dependency).encode()


def _save_arrays(path: Path, arrays: Iterable[Array]) -> None:
    np.savez(path, *arrays)


def _save_transitions(path: Path, log: dynaae.Transitions) -> None:
    """Save a simulator's log, compressed because rendered frames are mostly background."""
    arrays = {field: getattr(log, field) for field in LOG_FIELDS}
    np.savez_compressed(path, names=np.array(log.names or (), str), **arrays)


def _write_atomically[T](path: Path, value: T, write: Callable[[Path, T], Any]) -> None:
    temporary_path = path.with_name(f".{os.getpid()}-{path.name}")
    write(temporary_path, value)
    temporary_path.replace(path)
