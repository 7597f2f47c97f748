"""Validation of what the policy will see, against the source's own held-out frames."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.frames.dataset import BatchFunction, FrameDataset, FrameRows
from dynaae_np.alignment.frames.inverse_dynamics import InverseDynamicsModel
from dynaae_np.alignment.frames.source import FrameSource
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.alignment.validation.metrics import ValidationMetrics
from dynaae_np.numerics.neighbors import find_nearest_neighbors
from dynaae_np.types import EPSILON, Array

ERROR_FLOOR = 0.025  # of the variance; a dense log's neighbors are nearer than matters
IDENTITY_NOISE_ALLOWANCE = 1.5  # times the bias's noise; chance rarely exceeds this
BIAS_RIDGE = 1e-3  # a policy's actions are nearly a function of the state
MAX_COMPARED_ROWS = 500  # a user's policy is called for each, and may be slow

type FrameDistance = Callable[[Array, Array], float]


class FrameComparison(NamedTuple):
    """Translated transitions (x, x'), each beside the source's (y, y') whose y is nearest to x.

    Attributes:
        components: The transitions between the source's principal components.
        distance: The distance function of x and y.
        pixel_error: `|x - y|^2 / |y - mean|^2`.
        difference_error: `|(x' - x) - (y' - y)|^2 / |y' - y|^2`.
        difference_gain: `|x' - x| / |y' - y|`. Blur reduces it, even where it brings a frame nearer
            to its neighbor.
    """

    components: MidpointTransitions
    distance: float
    pixel_error: float
    difference_error: float
    difference_gain: float


def validate_frame_map(
    source: FrameSource,
    rows: FrameRows,
    translate: BatchFunction,
    distance_function: FrameDistance,
    *,
    is_fitted: bool,
) -> ValidationMetrics:
    """Measure whether translated frames look like the source's, and imply the logged actions.

    Args:
        source: The model of the source's frames.
        rows: Rows of the target that did not fit the map.
        translate: The map, from a batch of the target's frames to the source's.
        distance_function: The error between two batches of the source's frames.
        is_fitted: Whether the map knows only the frames that it was fitted on. The identity does
            not depend on them, so it needs no coverage.

    Returns:
        The metrics. Their `ambiguity` is 0, since no competitor is considered here.
    """
    dataset = source.dataset
    reference = _compare_frames(dataset, source.validation_rows, np.asarray, distance_function)
    comparison = _compare_frames(dataset, rows, translate, distance_function)
    states = (each.components.apply_map(dataset.slow_map) for each in (reference, comparison))
    bias, noise = compute_action_bias(source.model, *states)

    # A fit has minimized the bias, so only the noise's expected share is removed. The identity is
    # the null hypothesis, and is rejected only by a bias beyond the noise.
    if is_fitted:
        excess_bias = max(bias**2 - noise**2, 0) ** 0.5
    else:
        excess_bias = max(bias - IDENTITY_NOISE_ALLOWANCE * noise, 0.0)

    excess_distance = max(comparison.distance - reference.distance, 0)
    return ValidationMetrics(
        validation_row_count=min(len(rows), len(source.validation_rows)),
        policy_error=excess_distance / max(1 - reference.distance, EPSILON),
        frame_error_ratio=max(
            comparison.pixel_error / (reference.pixel_error + ERROR_FLOOR),
            comparison.difference_error / (reference.difference_error + ERROR_FLOOR),
        ),
        difference_gain_error=abs(comparison.difference_gain / reference.difference_gain - 1),
        implied_action_bias=excess_bias,
        implied_action_noise=noise,
        coverage_error_ratio=_measure_coverage(source, comparison) if is_fitted else None,
    )


def compute_action_bias(
    model: InverseDynamicsModel,
    reference: MidpointTransitions,
    states: MidpointTransitions,
) -> tuple[float, float]:
    """Measure how the actions that transitions imply differ systematically between the domains.

    In each domain, the implied action is regressed on the logged action and the state. That leaves
    out a camera's noise, and barely depends on the behavior.

    Args:
        model: The source's inverse dynamics.
        reference: The source's held-out transitions between states.
        states: The target's, translated.

    Returns:
        The RMS difference of the two regressions on `states`, and its expected value by chance.
        Their unit is the deviation of the logged action's effect in the source's regression. A
        mirrored camera gives 2, and a pendulum's that is rolled by 0.1 radians gives 0.3.
    """
    source_weights, source_influences = _regress_implied_actions(model, reference)
    target_weights, target_influences = _regress_implied_actions(model, states)
    effect_matrix = source_weights[: states.actions.shape[1]]
    inputs = _make_regressors(states)

    def sum_squares(values: Array) -> float:
        """Weight by the effects, since an action that no frame shows adds only noise."""
        return float(np.sum((values @ effect_matrix.T) ** 2)) + EPSILON**2

    squared_bias = sum_squares(inputs @ (target_weights - source_weights))
    influences = [*source_influences, *target_influences]
    sampling_variance = sum(sum_squares(inputs @ influence) for influence in influences)
    unit = sum_squares((states.actions - states.actions.mean(axis=0)) @ effect_matrix)
    return (squared_bias / unit) ** 0.5, (sampling_variance / unit) ** 0.5


def _compare_frames(
    source: FrameDataset,
    rows: FrameRows,
    translate: BatchFunction,
    distance_function: FrameDistance,
) -> FrameComparison:
    """Translate `rows`, and compare the raw pixels of the first ones with the source's."""
    components = rows.encode_frames(lambda frames: source.scaler.transform(translate(frames)))
    batch = rows.select_rows(slice(MAX_COMPARED_ROWS)).read_frames()
    frames = translate(batch.observations).astype(np.float32)
    differences = translate(batch.next_observations) - frames
    neighbors, _ = find_nearest_neighbors(components.observations[: len(frames)], source.components)
    matched = source.rows.select_rows(neighbors).read_frames()
    matched_frames = matched.observations.astype(np.float32)
    matched_differences = matched.next_observations - matched_frames

    def divide_norms(numerator: Array, denominator: Array) -> float:
        return float(
            (np.linalg.norm(numerator) + EPSILON) / (np.linalg.norm(denominator) + EPSILON)
        )

    return FrameComparison(
        components,
        distance_function(matched_frames, frames),
        divide_norms(frames - matched_frames, matched_frames - source.scaler.mean) ** 2,
        divide_norms(differences - matched_differences, matched_differences) ** 2,
        divide_norms(differences, matched_differences),
    )


def _make_regressors(states: MidpointTransitions) -> Array:
    """Return the rows [action, midpoint, 1], shape (n, k + d + 1)."""
    return np.column_stack([states.actions, states.midpoints, np.ones(len(states))])


def _regress_implied_actions(
    model: InverseDynamicsModel, states: MidpointTransitions
) -> tuple[Array, Array]:
    """Regress the implied actions on `_make_regressors`, with cluster-robust errors.

    Returns:
        The weights, shape (k + d + 1, k), and the influence `(X^T X + ridge)^-1 X_g^T r_g` on them
        of the residuals r of each of g groups of rows, shape (g, k + d + 1, k).
    """
    inputs = _make_regressors(states)
    implied_actions = model.predict_actions(states)
    gram_matrix = inputs.T @ inputs + BIAS_RIDGE * len(inputs) * np.eye(inputs.shape[1])
    weights = np.linalg.solve(gram_matrix, inputs.T @ implied_actions)
    residuals = implied_actions - inputs @ weights
    masks = (states.group_indices == group for group in np.unique(states.group_indices))
    scores = np.array([inputs[mask].T @ residuals[mask] for mask in masks])
    return weights, np.linalg.solve(gram_matrix, scores)


def _measure_coverage(source: FrameSource, comparison: FrameComparison) -> float:
    """Measure how far the source's held-out frames are from any translated frame.

    Returns:
        The mean squared distance over that to equally many of the same log's training frames, for
        the source's worst log.
    """

    def encode_observations(rows: FrameRows) -> Array:
        indices = rows.indices[: len(comparison.components)]
        return source.dataset.scaler.transform(rows.log.observations, indices)

    def compute_error(queries: Array, points: Array) -> float:
        neighbors = find_nearest_neighbors(queries, points)
        return float(neighbors.squared_distances.mean()) / queries.shape[1]  # variances average 1

    ratios = []
    for train_rows, validation_rows in source.behaviors:
        queries = encode_observations(validation_rows)
        own_error = compute_error(queries, encode_observations(train_rows))
        error = compute_error(queries, comparison.components.observations)
        ratios.append(error / (own_error + ERROR_FLOOR))
    return max(ratios)
