"""The functions that run one case and return its result columns. cases.py lists the cases."""

from pathlib import Path
from typing import NamedTuple


class RunContext(NamedTuple):
    """A run's seed, the external data if there are any, and the cache of logs and baselines."""

    seed: int
    data_directory: Path | None
    cache_directory: Path
