"""A piecewise linear model of the action that caused a transition.

A mirrored or rolled camera may show only frames that the source has. What gives it away is that its
transitions imply other actions than the logged ones. And unlike a forward model's error, this error
does not fall when a map shrinks the states.
"""

from dataclasses import dataclass

import numpy as np

from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.neighbors import find_nearest_neighbors
from dynaae_np.types import Array

ROWS_PER_CELL = 128  # small cells are nearly flat, and still determine a linear model
CELL_OVERLAP = 2  # a model is fitted on this many times its cell's rows, for its edges
CLUSTERING_ITERATIONS = 5  # of k-means; the cells need only be of similar size
CELL_RIDGE = 1e-3  # thinner directions hold aliasing that no map reproduces


@dataclass(frozen=True)
class InverseDynamicsModel:
    """In the cell c of its midpoint, a transition z has `action = z @ weights[c] + offsets[c]`.

    Attributes:
        centers: The center of each of m cells, among midpoints of dimension d, shape (m, d).
        weights: Shape (m, 2 d, k), for z = [midpoint, delta].
        offsets: Shape (m, k).
        precisions: The inverse covariance of z in each cell, shape (m, 2 d, 2 d).
        action_range: The least and the greatest action, each of shape (k,).
    """

    centers: Array
    weights: Array
    offsets: Array
    precisions: Array
    action_range: tuple[Array, Array]

    def find_cells(self, states: MidpointTransitions) -> Array:
        """Return the index of each transition's cell, shape (n,)."""
        return find_nearest_neighbors(states.midpoints, self.centers).indices

    def predict_actions(self, states: MidpointTransitions) -> Array:
        """Return each transition's action, shape (n, k), clipped to the logged range."""
        cells = self.find_cells(states)
        actions = np.vecmat(np.hstack([states.midpoints, states.deltas]), self.weights[cells])
        return np.clip(actions + self.offsets[cells], *self.action_range)


def fit_inverse_dynamics(states: MidpointTransitions) -> InverseDynamicsModel:
    """Partition shuffled `states` by k-means, and fit a ridge regression around each center."""
    centers = _cluster_points(states.midpoints)
    neighbor_count = min(CELL_OVERLAP * ROWS_PER_CELL, len(states))
    scores = np.sum(states.midpoints**2, axis=1) - 2 * centers @ states.midpoints.T
    neighbors = np.argpartition(scores, neighbor_count - 1, axis=1)[:, :neighbor_count]

    inputs = np.hstack([states.midpoints, states.deltas])[neighbors].astype(np.float64)
    actions = states.actions[neighbors]
    input_means = inputs.mean(axis=1)
    inputs -= input_means[:, None]
    covariances = inputs.mT @ inputs / neighbor_count
    precisions = np.linalg.inv(covariances + CELL_RIDGE * np.eye(inputs.shape[2]))
    weights = precisions @ (inputs.mT @ actions / neighbor_count)
    offsets = actions.mean(axis=1) - np.vecmat(input_means, weights)
    action_range = states.actions.min(axis=0), states.actions.max(axis=0)
    return InverseDynamicsModel(centers, weights, offsets, precisions, action_range)


def _cluster_points(points: Array) -> Array:
    """Return the centers (m, d) of Lloyd's k-means on shuffled `points` (n, d)."""
    centers = points[::ROWS_PER_CELL]
    for _ in range(CLUSTERING_ITERATIONS):
        cells = find_nearest_neighbors(points, centers).indices
        centers = np.array([points[cells == cell].mean(axis=0) for cell in np.unique(cells)])
    return centers
