"""Transitions in the coordinates that the alignment uses: midpoint and delta."""

from dataclasses import dataclass, replace
from functools import cached_property

import autograd.numpy as anp
import numpy as np

from dynaae_np.numerics.affine import AffineMap
from dynaae_np.numerics.linalg import compute_covariance, compute_second_moment
from dynaae_np.poster import forward
from dynaae_np.types import Array, MLPParameters, TransitionBatch


@dataclass(frozen=True)
class MidpointTransitions:
    """Transitions (x, a, x') as midpoints, deltas and actions.

    Sensor noise in a delta is correlated with the noise in x, which biases a regression on x. It is
    uncorrelated with the noise in the midpoint.

    Attributes:
        midpoints: (x + x') / 2, shape (n, p).
        deltas: x' - x, shape (n, p).
        actions: One-hot or standardized, shape (n, k).
        group_indices: The episode, or part of one, that is resampled with each row, shape (n,).
        episode_index: Equal in consecutive steps, and at least 0, shape (n,).
        is_initial: Whether each row follows a reset, shape (n,).
        is_action_known: False where a delay hides the action that took effect, shape (n,).
    """

    midpoints: Array
    deltas: Array
    actions: Array
    group_indices: Array
    episode_index: Array
    is_initial: Array
    is_action_known: Array

    @classmethod
    def from_batch(cls, batch: TransitionBatch) -> MidpointTransitions:
        """Convert from observations, actions and next observations, as independent rows."""
        observations, actions, next_observations = batch
        midpoints = (observations + next_observations) / 2
        deltas = next_observations - observations
        rows = np.arange(len(actions))
        all_rows = np.ones(len(actions), bool)
        return cls(midpoints, deltas, actions, rows, rows, all_rows, all_rows)

    @classmethod
    def concatenate(cls, datasets: list[MidpointTransitions]) -> MidpointTransitions:
        """Join the rows of several datasets, in order."""
        return cls(
            np.concatenate([dataset.midpoints for dataset in datasets]),
            np.concatenate([dataset.deltas for dataset in datasets]),
            np.concatenate([dataset.actions for dataset in datasets]),
            _concatenate_labels([dataset.group_indices for dataset in datasets]),
            _concatenate_labels([dataset.episode_index for dataset in datasets]),
            np.concatenate([dataset.is_initial for dataset in datasets]),
            np.concatenate([dataset.is_action_known for dataset in datasets]),
        )

    def __len__(self) -> int:
        return len(self.midpoints)

    @property
    def dimension(self) -> int:
        """The length p of a midpoint."""
        return self.midpoints.shape[1]

    @cached_property
    def observations(self) -> Array:
        """The first observation x of each transition, shape (n, p)."""
        return self.midpoints - self.deltas / 2

    @cached_property
    def next_observations(self) -> Array:
        """The second observation x' of each transition, shape (n, p)."""
        return self.midpoints + self.deltas / 2

    @cached_property
    def is_first(self) -> Array:
        """For rows in time order, whether each follows a reset or a gap, shape (n,)."""
        return np.diff(self.episode_index, prepend=-1) != 0

    @cached_property
    def batch(self) -> TransitionBatch:
        """The same transitions as observations, actions and next observations."""
        return TransitionBatch(self.observations, self.actions, self.next_observations)

    @cached_property
    def covariance(self) -> Array:
        """The covariance of x and x' pooled, shape (p, p)."""
        delta_moment = compute_second_moment(self.deltas.astype(np.float64))
        return compute_covariance(self.midpoints) + delta_moment / 4

    @cached_property
    def input_moments(self) -> tuple[Array, Array]:
        """The mean (p + k,) and the covariance of [midpoint, action]."""
        inputs = np.hstack([self.midpoints, self.actions])
        return inputs.mean(axis=0), compute_covariance(inputs)

    def select_rows(self, rows: Array | slice) -> MidpointTransitions:
        """Select transitions by indices, a mask or a slice."""
        return MidpointTransitions(
            self.midpoints[rows],
            self.deltas[rows],
            self.actions[rows],
            self.group_indices[rows],
            self.episode_index[rows],
            self.is_initial[rows],
            self.is_action_known[rows],
        )

    def select_columns(self, columns: Array) -> MidpointTransitions:
        """Keep the features of these indices."""
        return replace(self, midpoints=self.midpoints[:, columns], deltas=self.deltas[:, columns])

    def group_by_action(self, group_count: int) -> list[Array]:
        """Partition the rows by discrete action, or by a continuous action's largest component.

        Args:
            group_count: The number of groups. Further actions share groups, modulo this.

        Returns:
            The row indices of each group, which may be empty.
        """
        labels = np.hstack([self.actions, -self.actions]).argmax(axis=1) % group_count
        return [np.flatnonzero(labels == label) for label in range(group_count)]

    def apply_map(self, affine_map: AffineMap) -> MidpointTransitions:
        """Map both observations of each transition by an affine map."""
        deltas = self.deltas @ affine_map.weights  # a difference of outputs would lose precision
        return replace(self, midpoints=affine_map(self.midpoints), deltas=deltas)

    def apply_action_map(self, action_map: AffineMap) -> MidpointTransitions:
        """Map the action of each transition."""
        return replace(self, actions=action_map(self.actions))

    def apply_network(self, network: MLPParameters) -> MidpointTransitions:
        """Map both observations of each transition by an MLP. Autograd can differentiate this."""
        if len(network) == 1:
            return self.apply_map(AffineMap(*network[0]))
        inputs = np.concatenate([self.observations, self.next_observations])
        outputs, next_outputs = anp.split(forward(network, inputs), 2)
        return replace(self, midpoints=(outputs + next_outputs) / 2, deltas=next_outputs - outputs)

    def make_centering_map(self, weights: Array, output_mean: Array | float = 0) -> AffineMap:
        """Make the map with `weights`, shape (p, q), that takes the mean to `output_mean`."""
        mean = self.midpoints.mean(axis=0, dtype=np.float64)
        return AffineMap.from_arrays(weights, output_mean - mean @ weights)


def _concatenate_labels(arrays: list[Array]) -> Array:
    """Join arrays of non-negative integers, with offsets so that no two arrays share a label."""
    label_count = 1 + max(labels.max(initial=0) for labels in arrays)
    return np.concatenate([labels + index * label_count for index, labels in enumerate(arrays)])
