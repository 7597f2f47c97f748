"""What equal means and covariances say about a correction, and how far to trust them.

Two datasets have equal moments only if the same behavior produced them. So each condition has two
variances: one from sampling, and one for a bias, which is estimated from how much worse than
sampling allows the other conditions hold.
"""

from dataclasses import dataclass

import numpy as np

from dynaae_np.alignment.episodes import select_initial_rows
from dynaae_np.alignment.estimation.corrections import CorrectionSpace
from dynaae_np.alignment.estimation.evidence import Evidence, compute_design_effect
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.linalg import append_column, compute_covariance, compute_matrix_power
from dynaae_np.numerics.resampling import compute_error_factor, split_by_group
from dynaae_np.types import EPSILON, Array

COVARIANCE_REGULARIZATION = 1e-3  # of each pooled variance; resets may be deterministic
SAMPLING_TOLERANCE = 2  # a variance from few episodes is known within this factor
MAX_STANDARDIZED_RESIDUAL = 2  # a condition that fails by more is down-weighted


@dataclass(frozen=True)
class MomentConditions:
    """The r linearized conditions `residuals + jacobian @ parameters = 0`.

    Attributes:
        residuals: The target's moments minus the source's, shape (r,).
        jacobian: Their derivatives in the q parameters of a correction, shape (r, q).
        error_factor: A factor of their covariance when episodes are resampled, shape (G, r).
        bias_variances: Shape (r,).
    """

    residuals: Array
    jacobian: Array
    error_factor: Array
    bias_variances: Array

    def weigh(self, extra_variance: float = 0) -> Evidence:
        """Reduce the conditions to evidence, with `extra_variance` added to each one's bias.

        Weighted least squares treats them as independent, but the same few episodes disturb them
        all. So its gradient gets the covariance that resampling shows.
        """
        sampling_variances = np.sum(self.error_factor**2, axis=0) + EPSILON
        variances = sampling_variances + self.bias_variances + extra_variance
        weighted_jacobian = self.jacobian / variances[:, None]
        hessian = weighted_jacobian.T @ self.jacobian
        factor = self.error_factor @ weighted_jacobian
        design_effect = compute_design_effect(factor, sampling_variances @ weighted_jacobian**2)
        covariance = factor.T @ factor + design_effect * hessian + np.eye(len(hessian))
        return Evidence.from_conditions(self.residuals @ weighted_jacobian, hessian, covariance)


@dataclass(frozen=True)
class _Sample:
    """Coordinates (n, c), other variables (n, k) to correlate them with, and groups (n,)."""

    coordinates: Array
    covariates: Array
    group_indices: Array


def compare_all_rows(
    target: MidpointTransitions,
    source: MidpointTransitions,
    space: CorrectionSpace,
) -> MomentConditions:
    """Equate the states' means, their covariances, and their correlations with the actions.

    Args:
        target: The target's transitions, in the coordinates of `space`.
        source: The source's transitions under the most similar behavior, in the same coordinates.
        space: The corrections.
    """

    def make_sample(transitions: MidpointTransitions) -> _Sample:
        actions = transitions.actions - transitions.actions.mean(axis=0)
        actions /= actions.std(axis=0) + EPSILON
        return _Sample(transitions.midpoints, actions, transitions.group_indices)

    # Stronger or weaker actions are another behavior, even if a gain then equates the states.
    action_variances = [each.actions.var(axis=0) + EPSILON for each in (target, source)]
    mean_differences = target.actions.mean(axis=0) - source.actions.mean(axis=0)
    differences = np.log(action_variances[0] / action_variances[1]) ** 2 + mean_differences**2
    min_bias_variance = float(differences.mean())
    return _compare(make_sample(target), make_sample(source), min_bias_variance, space)


def compare_initial_rows(
    target: MidpointTransitions,
    source: MidpointTransitions,
    space: CorrectionSpace,
) -> MomentConditions | None:
    """Equate the moments of the episodes' first observations, which no behavior affects.

    The arguments are those of `compare_all_rows`. Returns None if either side has few episodes, or
    if its rows do not form episodes.
    """
    samples = []
    for transitions in (target, source):
        initial = select_initial_rows(transitions)
        if initial is None:
            return None
        samples.append(_Sample(initial.observations, initial.actions[:, :0], initial.group_indices))
    return _compare(samples[0], samples[1], 0, space)


def _compare(
    target: _Sample,
    source: _Sample,
    min_bias_variance: float,
    space: CorrectionSpace,
) -> MomentConditions:
    """Equate the second moments of v = [whitened coordinates, covariates, 1] of two samples."""
    dimension = space.dimension
    pooled_covariance = space.pooled_covariance
    regularization = COVARIANCE_REGULARIZATION * np.diag(np.diag(pooled_covariance))
    # Both samples set the whitening and the Jacobian equally. Otherwise their noise would correlate
    # with that of the residuals, and shrink the gains.
    covariance = (
        compute_covariance(target.coordinates) + compute_covariance(source.coordinates)
    ) / 2
    whitening = compute_matrix_power(covariance + regularization, -0.5)
    center = (target.coordinates.mean(axis=0) + source.coordinates.mean(axis=0)) / 2

    # Each condition is one entry (first, second) of the upper triangle, in a coordinate's row.
    variable_count = dimension + source.covariates.shape[1] + 1
    first, second = np.triu_indices(dimension, m=variable_count)

    def compute_moments(sample: _Sample) -> tuple[Array, Array, Array]:
        """Return the mean of outer(y, v), the conditions' moments, and their error factor."""
        whitened = (sample.coordinates - center) @ whitening
        variables = append_column(np.hstack([whitened, sample.covariates]), 1)
        groups = split_by_group(variables, sample.group_indices)
        sums = np.array([(group.T @ group)[first, second] for group in groups])
        sizes = np.array([len(group) for group in groups])
        cross_moments = np.zeros((len(space.mask), variable_count))
        cross_moments[:dimension] = sample.coordinates.T @ variables / len(variables)
        cross_moments[-1] = variables.mean(axis=0)
        return cross_moments, sums.sum(axis=0) / len(variables), compute_error_factor(sums, sizes)

    target_cross_moments, target_moments, target_factor = compute_moments(target)
    source_cross_moments, source_moments, source_factor = compute_moments(source)
    residuals = target_moments - source_moments
    error_factor = np.vstack([target_factor, source_factor])

    # Parameter (i, j) adds y_i * whitening[j] to v, and the product rule gives the rest.
    input_indices, output_indices = space.parameter_indices
    cross_moments = (target_cross_moments + source_cross_moments) / 2
    directions = np.zeros_like(cross_moments)
    directions[:dimension, :dimension] = whitening
    cross_moments = cross_moments[input_indices].T
    directions = directions[output_indices].T * space.parameter_scales
    jacobian = cross_moments[first] * directions[second] + cross_moments[second] * directions[first]

    # Another behavior may move a mean anywhere in the range of all the source's datasets.
    is_mean = second == variable_count - 1
    mean_scales = np.diag(whitening @ pooled_covariance @ whitening)
    sampling_variances = np.sum(error_factor**2, axis=0)
    excess = residuals**2 - SAMPLING_TOLERANCE * sampling_variances
    shape_bias = max(min_bias_variance, excess[~is_mean].mean(), 0)
    mean_bias = max(shape_bias, np.mean(excess[is_mean] / mean_scales))
    bias_variances = np.where(is_mean, mean_bias * mean_scales[first], shape_bias)

    outlier_variances = (residuals / MAX_STANDARDIZED_RESIDUAL) ** 2 - sampling_variances
    bias_variances = np.maximum(bias_variances, outlier_variances)
    return MomentConditions(residuals, jacobian, error_factor, bias_variances)
