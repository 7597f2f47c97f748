"""The pairing of rows into transitions, for every format. No transition spans a reset."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from dynaae_np.logs.names import SensorNames
from dynaae_np.types import Array

STEP_FIELDS = ("rewards", "terminated", "episode_index", "step_index")
COMPACTION_BLOCK_BYTES = 2**18  # stays in the cache
RESET_SAMPLE_SIZE = 200  # enough rows to compare two mean increments
MIN_RESET_COUNT = 9  # the mean increment of fewer rows is too noisy to identify resets
RESET_INCREMENT_RATIO = 2  # resets move the observation this many times farther than steps do


@dataclass(frozen=True)
class Recording:
    """What a reader returns: one row for each step, in time order.

    Attributes:
        observations: (n, ...).
        actions: (n, ...).
        next_observations: (n, ...), or None if each row is followed by the next row.
        is_last: (n,), true for the last row of an episode; None if nothing marks episodes.
        sensor_names: One for each element of an observation.
        action_names: One for each element of an action.
        discrete_actions: The kind of the actions, if the file states it.
        column_roles: For a table, the column names of each role.
        incomplete_row_count: The number of rows that the reader dropped for a missing value.
        step_arrays: Those of `STEP_FIELDS` that the source has, each (n,).
    """

    observations: Array
    actions: Array
    next_observations: Array | None = None
    is_last: Array | None = None
    sensor_names: SensorNames | None = None
    action_names: SensorNames | None = None
    discrete_actions: bool | None = None
    column_roles: dict[str, SensorNames] = field(default_factory=dict)
    incomplete_row_count: int = 0
    step_arrays: dict[str, Array] = field(default_factory=dict)

    def pair_rows(self) -> Self:
        """Return the transitions: rows that have next observations and are not resets.

        This overwrites `observations`, so that a large log is copied once and not twice.
        """
        if self.is_last is None:
            if self.next_observations is None:
                raise ValueError("expected next_observations, or flags such as terminals or dones")
            return self

        if self.next_observations is None:
            arrays = [self.observations[:-1], self.actions[:-1], self.observations[1:]]
            is_reset = self.is_last[:-1].copy()
        else:
            arrays = [self.observations, self.actions, self.next_observations]
            is_reset = _detect_logged_resets(arrays[0], arrays[2], self.is_last)

        # A vector environment resets one row after its flag, and some loggers flag one row late.
        flagged_rows = np.flatnonzero(is_reset[1:-1]) + 1
        for adjacent_rows in (flagged_rows - 1, flagged_rows + 1):
            if _has_larger_increments(arrays[0], arrays[2], adjacent_rows, flagged_rows):
                is_reset[adjacent_rows] = True

        if is_reset.all():
            raise ValueError(
                f"all {len(self.actions)} rows end an episode; expected consecutive steps in "
                "time order"
            )
        observations, actions, next_observations = arrays
        if is_reset.any():
            rows = np.flatnonzero(~is_reset)
            actions = actions.take(rows, axis=0)
            next_observations = next_observations.take(rows, axis=0)
            observations = _compact_rows(observations, rows)  # last: the others may be its views
        return replace(
            self,
            observations=observations,
            actions=actions,
            next_observations=next_observations,
            is_last=None,
        )


def _compact_rows(array: Array, rows: Array) -> Array:
    """Return `array[rows]` for ascending `rows`, in the memory of `array`."""
    block_size = max(COMPACTION_BLOCK_BYTES // array[:1].nbytes, 1)
    for start in range(0, len(rows), block_size):
        block_rows = rows[start : start + block_size]
        array[start : start + len(block_rows)] = array[block_rows]
    return array[: len(rows)]


def _detect_logged_resets(observations: Array, next_observations: Array, is_last: Array) -> Array:
    """Mask the last rows whose next observation is the start of another episode.

    Some loggers store the final observation there, and others the observation after the reset.
    The latter equals the following row or, in a shuffled log, is far from its own row.
    """

    def matches_next_row(rows: Array) -> Array:
        is_equal = next_observations[rows] == observations[rows + 1]
        return is_equal.all(axis=tuple(range(1, is_equal.ndim)))

    last_rows = np.flatnonzero(is_last[:-1])
    inner_rows = np.flatnonzero(~is_last[:-1])[:RESET_SAMPLE_SIZE]
    is_reset = np.zeros_like(is_last)
    is_reset[last_rows] = matches_next_row(last_rows)
    if is_reset.sum() > len(last_rows) / 2:
        return is_last.copy()
    is_shuffled = matches_next_row(inner_rows).sum() < len(inner_rows) / 2
    if is_shuffled and _has_larger_increments(
        observations, next_observations, last_rows, inner_rows
    ):
        return is_last.copy()
    return is_reset


def _has_larger_increments(
    observations: Array, next_observations: Array, rows: Array, reference_rows: Array
) -> bool:
    """Whether the observation clearly moves farther in `rows` than in `reference_rows`."""

    def compute_mean_increment(indices: Array) -> float:
        sample = indices[:RESET_SAMPLE_SIZE]
        return np.abs(next_observations[sample].astype(np.float64) - observations[sample]).mean()

    if min(len(rows), len(reference_rows)) < MIN_RESET_COUNT:
        return False
    reference_increment = compute_mean_increment(reference_rows)
    return compute_mean_increment(rows) > RESET_INCREMENT_RATIO * reference_increment
