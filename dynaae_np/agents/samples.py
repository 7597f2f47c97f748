"""The file beside an agent's that holds its logged rows, so that a shared agent shares none.

The file stores each set of samples under the SHA-256 digest of its arrays, and the agent's file
stores that digest. It holds one set, except while `Agent.save` replaces a pair of files.
"""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from dynaae_np.storage.serialization import (
    SAMPLES_FILE,
    Entry,
    has_content,
    open_model_file,
    serialize_record,
    validate_replaceable,
    write_model_file,
)
from dynaae_np.types import Array, FilePath, TransitionBatch


def get_samples_path(agent_path: FilePath) -> Path:
    """Return `agent.samples.npz` for `agent.npz`. A symbolic link is followed first."""
    path = Path(agent_path)
    if path.is_symlink():
        path = path.resolve()
    return path.with_name(f"{path.stem}.samples{path.suffix}")


@contextmanager
def stage_samples(
    agent_path: FilePath, samples: list[TransitionBatch], visited: Array
) -> Iterator[str]:
    """Store an agent's samples, and yield their digest to a block that writes the agent's file.

    Two files cannot be replaced in one atomic step. So the new samples are added to the old ones
    before the block, and the old ones are removed after it. Wherever a failure occurs, the agent
    at `agent_path`, old or new, finds its own samples.

    Raises:
        ValueError: If an unrelated file is at the samples' path.
    """
    path = get_samples_path(agent_path)
    validate_replaceable(path, SAMPLES_FILE)
    old_sets = _read_sample_sets(path) if has_content(path) else {}
    digest = _compute_digest([*(array for batch in samples for array in batch), visited])
    batches = {str(index): serialize_record(batch) for index, batch in enumerate(samples)}
    new_sets = {digest: {"samples": batches, "visited": visited}}

    is_new_file = not path.exists()
    _write_sample_sets(path, old_sets | new_sets)
    if is_new_file and Path(agent_path).is_file():
        shutil.copymode(agent_path, path)  # the samples of a private agent are private
    yield digest
    if old_sets.keys() - {digest}:
        _write_sample_sets(path, new_sets)


def read_samples(path: FilePath, digest: str) -> Entry:
    """Return the entry with the keys `samples` and `visited` that has this `digest`.

    Raises:
        ValueError: If the file is damaged, or belongs to another agent.
    """
    sample_sets = _read_sample_sets(path)
    if digest not in sample_sets:
        raise ValueError(
            f"{path}: belongs to another agent. Replace it by the file that was saved with this "
            "agent, or move it away to load the agent without its samples"
        )
    return sample_sets[digest]


def _compute_digest(arrays: list[Array]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(str(array.shape).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _read_sample_sets(path: FilePath) -> dict[str, Entry]:
    with open_model_file(path, SAMPLES_FILE) as entry:
        return {digest: entry[digest] for digest in entry["digests"]}


def _write_sample_sets(path: FilePath, sample_sets: dict[str, Entry]) -> None:
    write_model_file(path, SAMPLES_FILE, {"digests": list(sample_sets), **sample_sets})
