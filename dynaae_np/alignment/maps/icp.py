"""A linear map for action-switched dynamics, by iterative closest point (ICP).

Where an action replaces the state, as on digits, many wrong maps have a low prediction error and
the shape of the distribution must decide. ICP alternates between matching each transition to its
nearest neighbor under the same action, and regressing on those pairs.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from tqdm import trange

from dynaae_np.alignment.moment_matching import (
    compute_switched_dynamics_moments,
    solve_orthogonal_alignment,
)
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.alignment.whitening import PARTIAL_EXPONENT
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.numerics.linalg import (
    compute_covariance_transform,
    compute_pca_whitening,
    compute_second_moment,
)
from dynaae_np.numerics.neighbors import Matches, match_nearest_neighbors
from dynaae_np.numerics.regression import fit_ridge_regression
from dynaae_np.types import Array, Generator

MIN_CANDIDATE_DISTANCE = 0.1  # of the state variance; nearer maps converge together
RIDGE = 0.01  # directions of less variance would be fitted to wrong pairs
MAX_ACTION_GROUPS = 8  # further actions share groups, which would have too few rows
MIN_SWITCHING_GAIN = 0.1  # of the state variance; sampling noise stays below this
RESAMPLING_WEIGHT_QUANTILE = 0.9  # one rare action must not discard most of the source
COMPONENT_COUNT = 64  # later principal components add time and no accuracy
MAX_INITIAL_RANK = 64  # moments of later components are mostly sampling noise
INITIAL_RANK_DIVISORS = (2, 3, 4, 5)  # a severe shift preserves fewer axes
ITERATIONS = 12  # enough for the correct candidate to take the lead
SAMPLE_SIZE = 2000  # matching is quadratic in this
HUBNESS_DISCOUNT = 0.5  # shares the correction equally between both ends of a pair
DEDUPLICATION_ROWS = 256  # enough to tell two maps apart
SURVIVAL_FRACTION = 0.5  # successive halving spends the time on the best candidates
MIN_CANDIDATES = 5  # enough to retain the competitors of an ambiguous map
REFINEMENT_ITERATIONS = 4  # of the best candidate, with `sample_size` more rows in each


@dataclass(frozen=True)
class ICPFit:
    """The result of `fit_icp_map`. Its states are the source's partially whitened components.

    Attributes:
        state_map: The best map from the target's features to states, after refinement.
        candidate_maps: The distinct maps before refinement, best first.
        state_decoder: From states to the source's features.
        source_states: The source's transitions, resampled to the target's action frequencies.
    """

    state_map: AffineMap
    candidate_maps: list[AffineMap]
    state_decoder: AffineMap
    source_states: MidpointTransitions


class ICPIteration(NamedTuple):
    """The refitted map, and the mean squared distance of the pairs that it was fitted to."""

    state_map: AffineMap
    mean_squared_distance: float


def has_switched_dynamics(transitions: MidpointTransitions) -> bool:
    """Test whether the action selects the map from x to x', and does not only add an offset.

    Args:
        transitions: Transitions in any order.

    Returns:
        Whether one linear model for each action explains `min_switching_gain` more of the variance
        of held-out rows than a single linear model does.
    """
    states = transitions.apply_map(_fit_partial_whitening(transitions))
    inputs = np.hstack([states.observations, states.actions])

    def compute_validation_error(rows: Array) -> float:
        train_rows = rows[::2]
        validation_rows = rows[1::2]
        model = fit_ridge_regression(inputs[train_rows], states.deltas[train_rows])
        residuals = model(inputs[validation_rows]) - states.deltas[validation_rows]
        return np.sum(residuals**2) / (len(states) / 2)

    groups = states.group_by_action(MAX_ACTION_GROUPS)
    shared_error = compute_validation_error(np.arange(len(states)))
    switched_error = sum(compute_validation_error(rows) for rows in groups if len(rows))
    return bool(shared_error - switched_error > MIN_SWITCHING_GAIN)


def fit_icp_map(
    source: MidpointTransitions,
    target: MidpointTransitions,
    rng: Generator,
) -> ICPFit:
    """Run ICP from several initial maps with successive halving, and refine the best.

    Args:
        source: The source's transitions, as features.
        target: The target's shuffled training transitions, as features.
        rng: The source of the subsamples.

    Returns:
        The best map and its competitors.
    """
    source = _resample_to_action_frequencies(source, target, rng)
    identity_fit = make_identity_fit(source)
    source_states = identity_fit.source_states

    initial_maps = _generate_initial_maps(source, target)
    candidates = [initial_map.compose_with(identity_fit.state_map) for initial_map in initial_maps]
    for _ in trange(ITERATIONS, desc="linear maps", disable=None, leave=False):
        results = [
            run_icp_iteration(source_states, target, candidate, SAMPLE_SIZE, rng)
            for candidate in _drop_duplicate_maps(candidates, target)
        ]
        results.sort(key=lambda result: result.mean_squared_distance)
        survivor_count = max(MIN_CANDIDATES, int(SURVIVAL_FRACTION * len(results)))
        candidates = [result.state_map for result in results[:survivor_count]]

    state_map = candidates[0]
    for iteration in range(1, REFINEMENT_ITERATIONS + 1):
        sample_size = iteration * SAMPLE_SIZE
        result = run_icp_iteration(source_states, target, state_map, sample_size, rng)
        state_map = result.state_map
    return ICPFit(state_map, candidates, identity_fit.state_decoder, source_states)


def make_identity_fit(source: MidpointTransitions) -> ICPFit:
    """Make the fit for a target that already has the features of the shuffled `source`."""
    state_encoder = _fit_partial_whitening(source)
    source_states = source.apply_map(state_encoder)
    state_decoder = fit_ridge_regression(source_states.midpoints, source.midpoints)
    return ICPFit(state_encoder, [state_encoder], state_decoder, source_states)


def run_icp_iteration(
    source: MidpointTransitions,
    target: MidpointTransitions,
    state_map: AffineMap,
    sample_size: int,
    rng: Generator,
) -> ICPIteration:
    """Match transitions, regress the source's on the target's, and restore the covariance.

    Inexact pairs shrink a regression W, so it is corrected to `W cov(x W)^(-1/2) cov(z)^(1/2)`.

    Args:
        source: Transitions between states z of dimension d.
        target: Transitions between features x of dimension p.
        state_map: The current map from p to d dimensions.
        sample_size: The number of rows to draw from each domain.
        rng: The source of the two samples.

    Returns:
        The new map, and the distance under the current one.
    """
    source_sample = source.select_rows(rng.permutation(len(source))[:sample_size])
    target_sample = target.select_rows(rng.permutation(len(target))[:sample_size])
    matches = match_transitions(source_sample, target_sample.apply_map(state_map), HUBNESS_DISCOUNT)
    source_pairs = source_sample.select_rows(matches.source_indices)
    target_pairs = target_sample.select_rows(matches.target_indices)

    # The regression pools x and x', as `MidpointTransitions.covariance` does.
    centered_midpoints = target_pairs.midpoints - target_pairs.midpoints.mean(axis=0)
    midpoint_moment = compute_second_moment(centered_midpoints, source_pairs.midpoints)
    delta_moment = compute_second_moment(target_pairs.deltas, source_pairs.deltas)
    gram_matrix = target_pairs.covariance + RIDGE * np.eye(target.dimension)
    weights = np.linalg.solve(gram_matrix, midpoint_moment + delta_moment / 4)

    # The pairs' statistics allow for different behaviors, but a small sample misses rare axes.
    is_large_sample = sample_size > SAMPLE_SIZE
    source_reference = source_pairs if is_large_sample else source
    target_reference = target_pairs if is_large_sample else target
    mapped_covariance = weights.T @ target_reference.covariance @ weights
    weights = weights @ compute_covariance_transform(mapped_covariance, source_reference.covariance)
    new_map = target_reference.make_centering_map(weights, source_reference.midpoints.mean(axis=0))
    return ICPIteration(new_map, float(matches.squared_distances.mean()))


def match_transitions(
    source: MidpointTransitions,
    target: MidpointTransitions,
    hubness_discount: float = 0,
) -> Matches:
    """Match nearest transitions in both directions, within each action group that both have.

    Args:
        source: Transitions of dimension d.
        target: Transitions of dimension d. If it shares no group with `source`, all rows compete.
        hubness_discount: See `match_nearest_neighbors`.

    Returns:
        The pairs of all groups, as indices into `source` and `target`.
    """
    source_points = np.hstack([source.midpoints, source.deltas / 2, source.actions])
    target_points = np.hstack([target.midpoints, target.deltas / 2, target.actions])
    groups = _find_shared_action_groups(source, target)
    if not groups:
        groups = [(np.arange(len(source)), np.arange(len(target)))]

    group_matches = []
    for source_rows, target_rows in groups:
        source_indices, target_indices, distances = match_nearest_neighbors(
            source_points[source_rows],
            target_points[target_rows],
            hubness_discount,
        )
        group_matches.append((source_rows[source_indices], target_rows[target_indices], distances))
    return Matches(*map(np.concatenate, zip(*group_matches, strict=True)))


def _find_shared_action_groups(
    source: MidpointTransitions, target: MidpointTransitions
) -> list[tuple[Array, Array]]:
    """List the source's and the target's row indices for each action group that has both."""
    source_groups = source.group_by_action(MAX_ACTION_GROUPS)
    target_groups = target.group_by_action(MAX_ACTION_GROUPS)
    return [
        (source_rows, target_rows)
        for source_rows, target_rows in zip(source_groups, target_groups, strict=True)
        if len(source_rows) and len(target_rows)
    ]


def _resample_to_action_frequencies(
    source: MidpointTransitions, target: MidpointTransitions, rng: Generator
) -> MidpointTransitions:
    """Thin the source by rejection sampling, until its actions are as frequent as the target's."""
    source_groups = source.group_by_action(MAX_ACTION_GROUPS)
    target_groups = target.group_by_action(MAX_ACTION_GROUPS)
    weights = np.ones(len(source))
    for source_rows, target_rows in zip(source_groups, target_groups, strict=True):
        weights[source_rows] = (len(target_rows) + 1) / (len(source_rows) + 1)
    max_weight = np.quantile(weights, RESAMPLING_WEIGHT_QUANTILE)
    return source.select_rows(rng.random(len(source)) * max_weight < weights)


def _fit_partial_whitening(transitions: MidpointTransitions) -> AffineMap:
    """Project on the leading principal axes, partially whitened, at a total variance of 1."""
    weights = compute_pca_whitening(transitions.covariance, PARTIAL_EXPONENT)
    weights = weights[:, :COMPONENT_COUNT]
    total_variance = np.trace(weights.T @ transitions.covariance @ weights)
    return transitions.make_centering_map(weights / total_variance**0.5)


def _generate_initial_maps(
    source: MidpointTransitions, target: MidpointTransitions
) -> list[AffineMap]:
    """Generate maps between the features by moment matching on several numbers of leading axes."""
    groups = _find_shared_action_groups(source, target)
    source_groups = [source_rows for source_rows, _ in groups]
    target_groups = [target_rows for _, target_rows in groups]
    source_axes = compute_pca_whitening(source.covariance)
    target_axes = compute_pca_whitening(target.covariance)
    full_rank = min(source_axes.shape[1], target_axes.shape[1])

    variants = {
        (min(MAX_INITIAL_RANK // divisor, full_rank), True) for divisor in INITIAL_RANK_DIVISORS
    }
    if full_rank <= MAX_INITIAL_RANK:
        # The higher moments of a uniform distribution, such as a grid's, are sampling noise.
        variants.add((full_rank, False))

    initial_maps = []
    for rank, use_higher_moments in sorted(variants):
        source_whitening = source.make_centering_map(source_axes[:, :rank])
        target_whitening = target.make_centering_map(target_axes[:, :rank])
        compute_moments = partial(
            compute_switched_dynamics_moments,
            use_higher_moments=use_higher_moments,
        )
        rotations = solve_orthogonal_alignment(
            compute_moments(source.apply_map(source_whitening), source_groups),
            compute_moments(target.apply_map(target_whitening), target_groups),
        )
        coloring = AffineMap.from_arrays(
            source_whitening.weights.T @ source.covariance, source.midpoints.mean(axis=0)
        )
        for rotation in rotations:
            rotated = target_whitening.compose_with(AffineMap.from_arrays(rotation))
            initial_maps.append(rotated.compose_with(coloring))
    return initial_maps


def _drop_duplicate_maps(
    state_maps: list[AffineMap], target: MidpointTransitions
) -> list[AffineMap]:
    """Keep each map whose outputs differ from those of all the maps that were kept before it."""
    inputs = target.midpoints[:DEDUPLICATION_ROWS]
    kept: list[AffineMap] = []
    for state_map in state_maps:
        outputs = state_map(inputs)
        distances = (np.var(outputs - other(inputs), axis=0).sum() for other in kept)
        if all(distance > MIN_CANDIDATE_DISTANCE for distance in distances):
            kept.append(state_map)
    return kept
