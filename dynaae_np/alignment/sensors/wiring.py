"""Which of the target's columns is which of the source's, and with which sign.

Standardizing a column removes its gain and offset, and leaves a signed permutation. That is found
by matching statistics of the columns.
"""

from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.maps.column_statistics import compute_column_statistics
from dynaae_np.alignment.problem import AlignmentProblem
from dynaae_np.alignment.sensors.responses import compute_responses
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.graduated_assignment import (
    SignedAssignment,
    solve_signed_assignment,
)
from dynaae_np.numerics.linalg import compute_second_moment, standardize_columns
from dynaae_np.types import Array, Generator

MAX_ROWS = 10_000  # more barely change a correlation
MIN_RELIABILITY = 0.7  # a weaker response is too uncertain to contradict an assignment
MIN_RESPONSE_COSINE = 0.4  # other physics stay above this, and an unrelated sensor below
MIN_COUPLING = 0.8  # a position's delta and its velocity correlate more, even through impacts
MIN_KEPT_COUNT = 5  # a random order leaves one column in its position, and rarely this many
MIN_KEPT_FRACTION = 0.25  # the symmetries of a large robot give chance several attempts
MIN_CHANGE_RATIO = 2  # faults come in groups, so a narrow majority of columns proves nothing


class Wiring(NamedTuple):
    """An assignment, for the source's q features followed by its k actions.

    Attributes:
        inputs: The index of the target's feature or action, or -1 if it has none, (q + k,).
        signs: Shape (q + k,).
    """

    inputs: Array
    signs: Array

    def split(self, feature_count: int) -> list[tuple[Array, Array, Array]]:
        """Return the assigned outputs, their inputs and their signs: of sensors, then actions."""
        parts = zip(*(np.split(array, [feature_count]) for array in self), strict=True)
        return [
            (np.flatnonzero(inputs >= 0), inputs[inputs >= 0], signs[inputs >= 0])
            for inputs, signs in parts
        ]

    def is_equal(self, other: Wiring, columns: slice = slice(None)) -> bool:
        """Test whether another wiring agrees in these columns."""
        return all(np.array_equal(a[columns], b[columns]) for a, b in zip(self, other, strict=True))

    def find_changes(self, counterparts: Array) -> Array:
        """Return whether each column is moved, and whether it is negated, shape (2, q + k)."""
        return np.array([self.inputs != counterparts, self.signs < 0]) & (self.inputs >= 0)


class WiringSearch:
    """The statistics of the sensors of two logs of like behavior.

    Args:
        problem: The user's constraints.
        source: The source's log, in time order.
        target: The target's, whose actions are not delayed.
        source_columns: The source's features to find.
        target_columns: The target's features among which to look. There may be fewer.
    """

    def __init__(
        self,
        problem: AlignmentProblem,
        source: MidpointTransitions,
        target: MidpointTransitions,
        source_columns: Array,
        target_columns: Array,
    ) -> None:
        self.problem = problem
        self.source_columns = source_columns
        self.target_columns = target_columns
        self.feature_count = source.dimension
        logs = [
            log.select_rows(slice(MAX_ROWS)).select_columns(columns)
            for log, columns in ((source, source_columns), (target, target_columns))
        ]
        self.couplings = [_correlate_deltas_with_values(log) for log in logs]
        self.responses, self.reliabilities = compute_responses(*logs)
        self.is_sensor_missing = len(target_columns) < len(source_columns)
        self.statistics = [
            compute_column_statistics(log, is_sensor_missing=self.is_sensor_missing) for log in logs
        ]

    def list_wirings(
        self, moves_actuators: bool, rng: Generator, excluded: Wiring | None = None
    ) -> list[tuple[float, Wiring]]:
        """Return the local minima of the statistics' mismatch, by increasing cost.

        Args:
            moves_actuators: Whether the actuators may have another order and other signs.
            rng: The source of the starts.
            excluded: A wiring from which each actuator must differ, unless it is known.
        """
        allowed = self._list_allowed_pairs(moves_actuators)
        if excluded is not None:
            inputs, signs = (array[self.feature_count :] for array in excluded)
            block = allowed[:, -len(inputs) :, -len(inputs) :]
            is_free = block.sum(axis=(0, 1)) > 1
            block[(signs < 0).astype(int)[is_free], inputs[is_free], is_free] = False
        source, target = self.statistics
        if not self.is_sensor_missing:
            solutions = solve_signed_assignment(source, target, allowed, rng)
        else:  # each of the target's sensors is then looked for among the source's
            solutions = solve_signed_assignment(target, source, allowed.mT, rng)
            solutions = [_invert_assignment(each, allowed.shape[2]) for each in solutions]
        return [(each.cost, self._make_wiring(each)) for each in solutions]

    def find_contradicted_sensors(self, wiring: Wiring) -> Array:
        """Return the source's features that respond quite unlike the target's assigned to them.

        Other physics change a response too, but not the coupling of a position with its velocity.
        """
        inputs, signs = (array[self.source_columns] for array in wiring)
        action_inputs, action_signs = (array[self.feature_count :] for array in wiring)
        indices = np.searchsorted(self.target_columns, inputs)
        responses = self.responses[1][indices][:, :, action_inputs] * action_signs
        cosines = signs * np.sum(responses * self.responses[0], axis=(1, 2))
        expected = np.sqrt(self.reliabilities[0] * self.reliabilities[1][indices])
        is_contradicted = (expected > MIN_RELIABILITY) & (cosines < MIN_RESPONSE_COSINE * expected)
        couplings = self.couplings[1][np.ix_(indices, indices)] * np.outer(signs, signs)
        is_coupled = couplings * self.couplings[0] > MIN_COUPLING**2
        is_confirmed = np.any(is_coupled | is_coupled.T, axis=1, where=inputs >= 0)
        return self.source_columns[is_contradicted & ~is_confirmed & (inputs >= 0)]

    def _list_allowed_pairs(self, moves_actuators: bool) -> Array:
        """Return the `allowed` of `solve_signed_assignment`, for sensors followed by actions."""
        problem = self.problem
        assert problem.sensors is not None
        count = problem.identity_action_map.output_dimension
        allowed = problem.sensors.list_allowed_pairs()
        allowed = allowed[:, self.target_columns][:, :, self.source_columns]
        allowed = np.pad(allowed, ((0, 0), (0, count), (0, count)))
        if moves_actuators and problem.actuators:
            allowed[:, -count:, -count:] = problem.actuators.list_allowed_pairs()
        else:
            allowed[0, -count:, -count:] = np.eye(count, dtype=bool)
        return allowed

    def _make_wiring(self, assignment: SignedAssignment) -> Wiring:
        """Convert from the compared columns to all features."""
        actions = np.arange(len(assignment.indices) - len(self.source_columns))
        outputs = np.r_[self.source_columns, self.feature_count + actions]
        inputs = np.full(self.feature_count + len(actions), -1)
        signs = np.ones(len(inputs))
        inputs[outputs] = np.r_[self.target_columns, actions, -1][assignment.indices]
        signs[outputs] = assignment.signs
        return Wiring(inputs, signs)


def find_counterparts(problem: AlignmentProblem, wiring: Wiring) -> Array:
    """Return the `inputs` that change nothing: by name, or else in the order of those in use."""
    sensors = problem.sensors
    assert sensors is not None
    inputs, action_inputs = np.split(wiring.inputs.copy(), [len(sensors.source)])
    if sensors.is_named:
        inputs = sensors.target.find_features(sensors.counterparts[sensors.source.indices])
    else:
        inputs[inputs >= 0] = np.sort(inputs[inputs >= 0])
    actions = np.arange(len(action_inputs))
    if problem.map_actions and problem.actuators:
        actions = problem.actuators.counterparts
    return np.r_[inputs, actions]


def is_layout_kept(wiring: Wiring, counterparts: Array, feature_count: int) -> bool:
    """Test whether more of the sensors keep their name or their order than chance would leave."""
    inputs = wiring.inputs[:feature_count]
    is_kept = (inputs == counterparts[:feature_count])[inputs >= 0]
    return bool(
        is_kept.all() or is_kept.sum() >= max(MIN_KEPT_COUNT, MIN_KEPT_FRACTION * len(is_kept))
    )


def changes_far_less(wiring: Wiring, other: Wiring, counterparts: Array) -> bool:
    """Test whether `wiring` changes far fewer of the columns in which the two disagree."""
    changes, other_changes = (each.find_changes(counterparts) for each in (wiring, other))
    return bool(
        np.sum(other_changes & ~changes) > MIN_CHANGE_RATIO * np.sum(changes & ~other_changes)
    )


def _correlate_deltas_with_values(log: MidpointTransitions) -> Array:
    """Correlate each sensor's delta with each sensor's midpoint, shape (p, p)."""
    return compute_second_moment(*map(standardize_columns, (log.deltas, log.midpoints)))


def _invert_assignment(assignment: SignedAssignment, count: int) -> SignedAssignment:
    """Swap the two sides. Of the `count` columns, one that is not assigned gets the index -1."""
    indices = np.full(count, -1)
    signs = np.ones(count)
    indices[assignment.indices] = np.arange(len(assignment.indices))
    signs[assignment.indices] = assignment.signs
    return SignedAssignment(indices, signs, assignment.cost)
