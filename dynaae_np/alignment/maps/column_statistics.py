"""Statistics that identify a column whatever its gain and offset, for the assignment."""

import numpy as np

from dynaae_np.alignment.moment_matching import compute_smooth_dynamics_moments
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.alignment.whitening import fit_exact_whitening
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.numerics.graduated_assignment import ColumnStatistics, SignedAssignment
from dynaae_np.numerics.linalg import compute_second_moment
from dynaae_np.numerics.robust import DEGREES_OF_FREEDOM
from dynaae_np.types import EPSILON, Array

OUTLIER_CLIP = 5  # in standard deviations, so that a few impacts do not set a moment
PRECISION_RIDGE = 0.01  # partial correlations of nearly redundant columns are noise
MIN_RELATIVE_SPEED = 1e-3  # a goal never moves within an episode
MIN_COLUMN_WEIGHT = 0.3  # a goal still has one sample in each episode
CORRELATION_SCALE = 0.3  # stronger ones saturate, or each limb freezes on its own
PAIR_WEIGHT = 0.5  # balances the saturated correlations against single-column statistics
MAX_COST_RATIO = 2  # the cost is mostly sampling noise, which varies within this factor


def compute_column_statistics(
    transitions: MidpointTransitions, *, is_sensor_missing: bool
) -> ColumnStatistics:
    """Describe the p sensors followed by the k actions.

    Each column has two variables, its standardized value and its delta, which is 0 for an action.
    Odd statistics are their correlations and partial correlations. Even ones are the absolute
    values of those, and the correlations between the variables' magnitudes. Mixed ones correlate a
    magnitude with a variable, which fixes the signs.

    With `is_sensor_missing`, the variables' conditional deviations are left out. They depend on
    which other columns exist: without its angle, a velocity's is like that of an angle.
    """
    values = np.hstack([transitions.midpoints, transitions.actions])
    deltas = np.hstack([transitions.deltas, np.zeros_like(transitions.actions)])
    variables = _standardize_robustly(np.hstack([values, deltas]))
    magnitudes = _standardize_robustly(np.abs(variables))

    correlations = compute_second_moment(variables)
    precision = np.linalg.inv(correlations + PRECISION_RIDGE * np.eye(len(correlations)))
    conditional_stds = np.diag(precision) ** -0.5
    partial_correlations = precision * np.outer(conditional_stds, conditional_stds)

    odd = np.concatenate([_split_symmetric(correlations), _split_symmetric(partial_correlations)])
    even = np.concatenate([_split_symmetric(compute_second_moment(magnitudes)), np.abs(odd)])
    mixed = _split_blocks(compute_second_moment(magnitudes, variables))

    # Relative to the median sensor's, a sensor's speed does not depend on the control rate.
    speeds = transitions.deltas.std(axis=0) / (transitions.midpoints.std(axis=0) + EPSILON)
    log_speeds = np.log(speeds + MIN_RELATIVE_SPEED)
    log_speeds = np.pad(log_speeds - np.median(log_speeds), (0, transitions.actions.shape[1]))
    singles = [
        log_speeds,
        *([] if is_sensor_missing else np.split(np.log(conditional_stds), 2)),
        *np.split(np.abs(variables).mean(axis=0), 2),
    ]
    statistics = ColumnStatistics.from_matrices(odd, even, mixed, np.array(singles))
    return _discount_slow_columns(_compress_pairs(statistics), log_speeds)


def compute_actuator_statistics(transitions: MidpointTransitions) -> ColumnStatistics:
    """Describe the k actions by statistics that no invertible mixing of the sensors changes.

    Between whitened states such a mixing is orthogonal. It preserves `u @ M @ v` for the matrices
    and vectors of `compute_smooth_dynamics_moments`, which include each action's effect.
    """
    actions = transitions.actions
    action_count = actions.shape[1]
    scales = 1 / (actions.std(axis=0) + EPSILON)
    standardization = AffineMap.from_arrays(np.diag(scales), -actions.mean(axis=0) * scales)
    whitened = transitions.apply_map(fit_exact_whitening(transitions))
    moments = compute_smooth_dynamics_moments(whitened.apply_action_map(standardization))
    effects, feedbacks, skews = np.split(moments.vectors, [action_count, 2 * action_count])
    norms = np.linalg.norm(effects, axis=1) + EPSILON
    directions = effects / norms[:, None]

    forms = np.array([np.eye(transitions.dimension), *moments.matrices])
    odd = np.array(
        [*(directions @ forms @ directions.T), feedbacks @ directions.T, feedbacks @ feedbacks.T]
    )
    log_norms = np.log(norms)
    statistics = ColumnStatistics.from_matrices(
        odd, np.abs(odd), np.zeros_like(odd[:1]), log_norms - log_norms.mean()
    )
    odd_singles = (skews @ forms @ directions.T).reshape(-1, action_count).astype(np.float32)
    return _compress_pairs(statistics._replace(odd_singles=odd_singles))


def compute_correlation_costs(
    source: MidpointTransitions, targets: list[MidpointTransitions]
) -> list[Array]:
    """Compute -log p of the rows (n,) of each mapped target, under the source's correlations.

    The model is Student's t of the standardized midpoints, deltas and actions. No gain or offset
    changes these costs, so two assignments that differ by an exact symmetry tie.
    """
    source_variables, *target_variables = (
        _standardize_robustly(np.hstack([each.midpoints, each.deltas, each.actions]))
        for each in (source, *targets)
    )
    ridge = PRECISION_RIDGE * np.eye(source_variables.shape[1])
    precision = np.linalg.inv(compute_second_moment(source_variables) + ridge).astype(np.float32)
    nu = DEGREES_OF_FREEDOM
    costs = []
    for variables in target_variables:
        distances = np.vecdot(variables @ precision, variables)
        _, log_volume = np.linalg.slogdet(compute_second_moment(variables) + ridge)  # the Jacobian
        costs.append(((nu + len(precision)) * np.log(nu + distances) - log_volume) / 2)
    return costs


def keep_near_best(assignments: list[SignedAssignment], max_count: int) -> list[SignedAssignment]:
    """Keep those of sorted assignments whose excess cost sampling noise could explain."""
    max_cost = MAX_COST_RATIO * assignments[0].cost
    return [each for each in assignments[:max_count] if each.cost <= max_cost]


def _compress_pairs(statistics: ColumnStatistics) -> ColumnStatistics:
    """Saturate strong correlations, so that weak ones can still tell similar limbs apart."""

    def compress(pairs: Array) -> Array:
        return PAIR_WEIGHT * np.tanh(pairs / CORRELATION_SCALE)

    return statistics._replace(
        odd_pairs=compress(statistics.odd_pairs),
        even_pairs=compress(statistics.even_pairs),
        mixed_pairs=compress(statistics.mixed_pairs),
    )


def _discount_slow_columns(statistics: ColumnStatistics, log_speeds: Array) -> ColumnStatistics:
    """Weigh each column's value, in pairs, by the root of its speed over the median column's.

    A slow column has few independent samples. One long episode, such as that of a robot on its
    back, would otherwise decide the assignment.
    """
    value_weights = np.exp(log_speeds / 2).clip(MIN_COLUMN_WEIGHT, 1)
    weights = np.concatenate([value_weights, np.ones_like(value_weights)])
    blocks = _split_blocks(np.outer(weights, weights)).astype(np.float32)
    symmetric = _split_symmetric(np.outer(weights, weights)).astype(np.float32)

    def weigh_symmetric(pairs: Array) -> Array:
        return pairs * np.tile(symmetric, (len(pairs) // len(symmetric), 1, 1))

    return statistics._replace(
        odd_pairs=weigh_symmetric(statistics.odd_pairs),
        even_pairs=weigh_symmetric(statistics.even_pairs),
        mixed_pairs=statistics.mixed_pairs * blocks,
    )


def _standardize_robustly(values: Array) -> Array:
    """Standardize each column of `values`, shape (n, m), with its outliers clipped."""

    def standardize(columns: Array) -> Array:
        return (columns - columns.mean(axis=0)) / (columns.std(axis=0) + EPSILON)

    return standardize(standardize(values).clip(-OUTLIER_CLIP, OUTLIER_CLIP))


def _split_blocks(matrix: Array) -> Array:
    """Return the four square blocks of a (2 m, 2 m) matrix in row-major order, (4, m, m)."""
    size = len(matrix) // 2
    return matrix.reshape(2, size, 2, size).swapaxes(1, 2).reshape(4, size, size)


def _split_symmetric(matrix: Array) -> Array:
    """Return the three distinct blocks of a symmetric (2 m, 2 m) matrix, shape (3, m, m)."""
    return _split_blocks(matrix)[[0, 1, 3]]
