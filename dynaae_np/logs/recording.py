"""The pairing of rows into transitions, for every format. No transition spans a reset."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from dynaae_np.logs.arrays import validate_row_shape
from dynaae_np.logs.episodes import index_ordered_rows, infer_episodes
from dynaae_np.logs.names import SensorNames
from dynaae_np.logs.resets import RESET_SAMPLE_SIZE, are_resets
from dynaae_np.types import Array

FIELDS = ("observations", "actions", "next_observations")
STEP_FIELDS = ("rewards", "terminated", "episode_index", "step_index")
TERMINATION_WORDS = "terminal|terminated|termination"
TRUNCATION_WORDS = "time_?out|truncated|truncation"
END_WORDS = f"({TERMINATION_WORDS}|{TRUNCATION_WORDS}|done)s?"
COMPACTION_BLOCK_BYTES = 2**18  # stays in the cache
MIN_FLAG_COUNT = 9  # fewer flagged rows are too noisy a reference to identify resets


@dataclass(frozen=True)
class Recording:
    """What a reader returns: one row for each step. An array that the source lacks is None.

    Attributes:
        observations: (n, ...).
        actions: (n, ...).
        next_observations: (n, ...). Without them, the rows are in time order.
        is_last: (n,), true for the last row of an episode.
        follows_gap: (n,), true for a row whose previous step was not recorded.
        is_incomplete: (n,), true for a row that lacks a value.
        is_ordered: Whether the source says that rows with next observations are in time order.
        rewards: (n,).
        terminated: (n,).
        episode_index: (n,), once the rows are transitions.
        step_index: (n,), likewise.
        sensor_names: One for each element of an observation.
        action_names: One for each element of an action.
        discrete_actions: The kind of the actions, if the file states it.
        column_roles: For a table, the column names of each role.
    """

    observations: Array
    actions: Array
    next_observations: Array | None = None
    is_last: Array | None = None
    follows_gap: Array | None = None
    is_incomplete: Array | None = None
    is_ordered: bool = False
    rewards: Array | None = None
    terminated: Array | None = None
    episode_index: Array | None = None
    step_index: Array | None = None
    sensor_names: SensorNames | None = None
    action_names: SensorNames | None = None
    discrete_actions: bool | None = None
    column_roles: dict[str, SensorNames] = field(default_factory=dict)

    def pair_rows(self) -> Self:
        """Return the transitions: complete rows that have next observations and are not resets."""
        if self.is_last is None:
            if self.next_observations is None:
                raise ValueError("expected next_observations, or flags such as terminals or dones")
            return self

        is_last = self.is_last.copy()
        follows_gap = self._copy_mask(self.follows_gap)
        is_break = is_last | np.r_[follows_gap[1:], False]
        if self.next_observations is None:
            next_observations = self.observations[1:]
            is_dropped = is_break | np.r_[self._copy_mask(self.is_incomplete)[1:], True]
        else:
            next_observations = self.next_observations
            is_dropped = _detect_logged_resets(self.observations, next_observations, is_break)

        # A vector environment resets one row after its flag, and some loggers flag one row late.
        flagged_rows = np.flatnonzero((is_dropped & is_break)[1 : len(next_observations) - 1]) + 1
        for offset in (-1, 1) if len(flagged_rows) >= MIN_FLAG_COUNT else ():
            rows = flagged_rows + offset
            if are_resets(self.observations, next_observations, rows, flagged_rows):
                is_dropped[rows] = is_last[rows] = True
                follows_gap[flagged_rows + 1] |= offset < 0
                break

        if is_dropped.all():
            raise ValueError(
                f"all {len(self.actions)} rows end an episode; expected consecutive steps in "
                "time order"
            )
        recording = replace(self, is_last=is_last, follows_gap=follows_gap)
        return recording.drop_rows(is_dropped, uses_following_rows=self.next_observations is None)

    def get_arrays(self) -> dict[str, Any]:
        """Return the attributes that are arrays, by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def drop_rows(self, is_dropped: Array | None = None, uses_following_rows: bool = False) -> Self:
        """Index the steps, and remove some rows and the incomplete ones.

        This overwrites `observations`, so that a large log is copied once and not twice.

        Args:
            is_dropped: (n,). A termination in such a row passes to the row before it.
            uses_following_rows: Whether each row's next observation is that of the following row.
        """
        is_dropped = self._copy_mask(is_dropped)
        arrays = {name: getattr(self, name) for name in (*FIELDS[1:], *STEP_FIELDS)}
        if uses_following_rows:
            arrays["next_observations"] = self.observations[1:]
        if self.episode_index is None:
            arrays["episode_index"], arrays["step_index"] = self._index_steps(is_dropped)
        is_kept = ~(is_dropped | self._copy_mask(self.is_incomplete))
        if is_kept.all():
            return replace(self, **arrays)

        if self.terminated is not None:
            terminated = arrays["terminated"] = self.terminated.copy()
            for _ in range(2):  # a flag that is one row late follows two dropped rows
                terminated[:-1] |= (terminated & is_dropped)[1:]
        rows = np.flatnonzero(is_kept)
        arrays = {name: x if x is None else x.take(rows, axis=0) for name, x in arrays.items()}
        # Last, since the next observations may be a view of the observations.
        return replace(self, **arrays, observations=_compact_rows(self.observations, rows))

    def _index_steps(self, is_dropped: Array) -> tuple[Array, Array]:
        """Return the episode index and the step index of all rows."""
        is_last = self._copy_mask(self.is_last)
        follows_gap = self._copy_mask(self.follows_gap)
        if self.next_observations is None:
            return index_ordered_rows(is_last, follows_gap)

        validate_row_shape("next_observations", self.next_observations, self.observations.shape[1:])
        is_linked = _compare_rows(self.next_observations[:-1], self.observations[1:])
        if not self.is_ordered and is_linked.sum() <= len(is_linked) / 2:
            is_end = is_dropped | self._copy_mask(self.terminated)
            return infer_episodes(self.observations, self.next_observations, is_end)
        if not is_last[:-1].any():  # nothing else marks the episodes
            is_explained = follows_gap[1:] | self._copy_mask(self.is_incomplete)[:-1]
            is_last[:-1] = ~is_linked & ~is_explained & is_linked.any()
        if is_linked.any():  # otherwise each observation was measured twice
            follows_gap[1:] |= ~is_linked & ~is_last[:-1]
        return index_ordered_rows(is_last, follows_gap)

    def _copy_mask(self, mask: Array | None) -> Array:
        return np.zeros(len(self.actions), bool) if mask is None else mask.copy()


def infer_terminated(flags: Mapping[str, Array]) -> Array | None:
    """Return `terminated` from end flags by lower-case name; None if only `done` is among them."""
    terminations = [flags[name] for name in flags if re.search(TERMINATION_WORDS, name)]
    truncations = [flags[name] for name in flags if re.search(TRUNCATION_WORDS, name)]
    if terminations:
        return np.any(terminations, axis=0)
    if 0 < len(truncations) < len(flags):
        return np.any(list(flags.values()), axis=0) & ~np.any(truncations, axis=0)
    return None


def _compare_rows(rows: Array, other_rows: Array) -> Array:
    """Return a mask (n,) of the equal rows of two arrays (n, ...)."""
    return (rows == other_rows).all(axis=tuple(range(1, rows.ndim)))


def _compact_rows(array: Array, rows: Array) -> Array:
    """Return `array[rows]` for ascending `rows`, in the memory of `array`."""
    block_size = max(COMPACTION_BLOCK_BYTES // array[:1].nbytes, 1)
    for start in range(0, len(rows), block_size):
        block_rows = rows[start : start + block_size]
        array[start : start + len(block_rows)] = array.take(block_rows, axis=0)
    return array[: len(rows)]


def _detect_logged_resets(observations: Array, next_observations: Array, is_last: Array) -> Array:
    """Mask the last rows whose next observation is the start of another episode.

    Some loggers store the final observation there, and others the observation after the reset.
    The latter equals the following row or, in a shuffled log, is far from its own row.
    """

    def matches_next_row(rows: Array) -> Array:
        return _compare_rows(next_observations[rows], observations[rows + 1])

    last_rows = np.flatnonzero(is_last[:-1])
    inner_rows = np.flatnonzero(~is_last[:-1])[:RESET_SAMPLE_SIZE]
    is_reset = np.zeros_like(is_last)
    is_reset[last_rows] = matches_next_row(last_rows)
    is_shuffled = matches_next_row(inner_rows).sum() < len(inner_rows) / 2
    if is_shuffled and len(last_rows) >= MIN_FLAG_COUNT:
        is_reset |= is_last & are_resets(observations, next_observations, last_rows, inner_rows)
    return is_last.copy() if is_reset.sum() > len(last_rows) / 2 else is_reset
