"""What the dynamics say about a correction: a cost, its curvature, and its sampling error."""

from functools import cached_property

import autograd.numpy as anp
import numpy as np
from autograd import value_and_grad

from dynaae_np.alignment.dynamics import DynamicsModel
from dynaae_np.alignment.estimation.corrections import CorrectionSpace
from dynaae_np.alignment.likelihood import DynamicsLikelihood
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.linalg import append_column, compute_second_moment
from dynaae_np.numerics.resampling import compute_error_factor, split_by_group
from dynaae_np.types import Array, Generator


class DynamicsTerm:
    """The likelihood cost of one dataset, as a function of a correction's q parameters.

    Args:
        dynamics: The source's dynamics model.
        transitions: Shuffled transitions in the coordinates of `space`.
        space: The corrections.
        rng: The source of the Monte Carlo estimate of the Fisher information.
    """

    def __init__(
        self,
        dynamics: DynamicsModel,
        transitions: MidpointTransitions,
        space: CorrectionSpace,
        rng: Generator,
    ) -> None:
        self.transitions = transitions
        self.space = space
        self.likelihood = DynamicsLikelihood(dynamics, transitions, space.to_states)
        self.rng = rng

    @cached_property
    def fisher_information(self) -> Array:
        """The Gauss-Newton matrix of a row's cost, shape (q, q)."""
        rows = self.likelihood.select_fisher_rows(self.space.parameter_count)
        inputs, gradients = self._factor_scores(rows, self.rng)
        input_indices, output_indices = self.space.parameter_indices
        scores = np.sum(
            inputs.take(input_indices, axis=2) * gradients.take(output_indices, axis=2), axis=0
        )
        # In float32, rounding hides a flat valley's curvature, or even makes it negative.
        return compute_second_moment(scores.astype(np.float64) * self.space.parameter_scales)

    @cached_property
    def expected_deltas(self) -> Array:
        """The model's prediction for each row, in coordinates, shape (n, c)."""
        states = self.space.to_states(self.transitions.midpoints)
        deltas, _ = self.likelihood.dynamics.predict_delta(states, self.transitions.actions)
        return deltas @ np.linalg.pinv(self.space.to_states.weights)

    @cached_property
    def residual_sizes(self) -> Array:
        """The median absolute residual in each of the model's dimensions, shape (d,)."""
        residuals, _ = self.likelihood.compute_weighted_residuals()
        return np.median(np.abs(residuals), axis=0)

    @cached_property
    def gradient_error_factor(self) -> Array:
        """A factor of the gradient's covariance when whole episodes are resampled, shape (G, q)."""
        inputs, gradients = self._factor_scores(slice(None), None)
        groups = split_by_group(np.arange(len(self.transitions)), self.transitions.group_indices)
        sums = [
            np.sum(inputs[:, rows].mT @ gradients[:, rows], axis=0)[self.space.mask]
            for rows in groups
        ]
        sizes = np.array([len(rows) for rows in groups])
        return compute_error_factor(np.array(sums) * self.space.parameter_scales, sizes)

    def compute_term_slopes(self) -> tuple[Array, Array]:
        """Return the mean and variance of the gradient of each coordinate's weights, (c, c)."""
        inputs, gradients = (
            factor[:, :, : self.space.dimension]
            for factor in self._factor_scores(slice(None), None)
        )
        inputs[0] -= inputs[0].mean(axis=0)  # the offsets absorb the mean
        row_count = len(self.transitions)
        slopes = np.sum(inputs.mT @ gradients, axis=0) / row_count
        return slopes, np.sum(inputs.mT**2 @ gradients**2, axis=0) / row_count

    def compute_value_and_gradient(self, parameters: Array) -> tuple[float, Array]:
        """Compute the mean cost of a row, and its gradient with respect to `parameters`, (q,)."""
        coordinate_map, action_map = self.space.split_matrix(self.space.make_matrix(parameters))
        matrices = (coordinate_map.compose_with(self.space.to_states).matrix, action_map.matrix)
        evaluate = value_and_grad(self._evaluate_block)
        results = [evaluate(matrices, rows) for rows in self.likelihood.list_blocks()]
        state_gradient = np.mean([gradients[0] for _, gradients in results], axis=0)
        action_gradient = np.mean([gradients[1] for _, gradients in results], axis=0)

        # The chain rule, back through `to_states` to the entries of the correction's matrix.
        dimension = self.space.dimension
        coordinate_gradient = state_gradient @ self.space.to_states.weights.T
        gradient = np.zeros(self.space.mask.shape)
        gradient[[*range(dimension), -1], :dimension] = coordinate_gradient
        gradient[dimension:, dimension:-1] = action_gradient
        value = float(np.mean([value for value, _ in results]))
        return value, gradient[self.space.mask] * self.space.parameter_scales

    def _evaluate_block(self, matrices: tuple[Array, Array], rows: slice) -> Array:
        state_matrix, action_matrix = matrices
        actions = anp.dot(append_column(self.transitions.actions[rows], 1), action_matrix)
        return self.likelihood.compute_cost(state_matrix, rows, actions)

    def _factor_scores(self, rows: Array | slice, rng: Generator | None) -> tuple[Array, Array]:
        """Factor the gradients of `DynamicsLikelihood.compute_row_gradients` with respect to D.

        They use the expected deltas in place of the observed ones. Otherwise the size of the noise
        would count as information about a gain, although the likelihood refits that size.

        Returns:
            Inputs and gradients, each of shape (2, rows, m): for y, and for the delta. A row's
            gradient is the sum of the two outer products.
        """
        gradients = self.likelihood.compute_row_gradients(rows, rng)
        to_coordinates = self.space.to_states.weights.T
        actions = self.transitions.actions[rows]
        zeros = np.zeros_like(actions)

        values = append_column(np.hstack([self.transitions.midpoints[rows], actions]), 1)
        deltas = append_column(np.hstack([self.expected_deltas[rows], zeros]), 0)
        value_gradients = append_column(
            np.hstack([gradients.midpoints @ to_coordinates, gradients.actions]), 0
        )
        delta_gradients = append_column(np.hstack([gradients.deltas @ to_coordinates, zeros]), 0)
        return np.stack([values, deltas]), np.stack([value_gradients, delta_gradients])
