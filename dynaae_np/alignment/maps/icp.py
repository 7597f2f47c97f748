"""Iterative closest point (ICP), and a linear map for action-switched dynamics by it.

ICP alternates between matching each transition to its nearest neighbor under the same action, and
regressing on those pairs. Where an action replaces the state, as on digits, many wrong maps have a
low prediction error, and the shape of the distribution must decide. `frames/` uses it too.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from dynaae_np.alignment.maps.search import Candidate, Pruning, run_multistart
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

MAX_ACTION_GROUPS = 8  # further actions share groups, which would have too few rows
MIN_SWITCHING_GAIN = 0.1  # of the state variance; sampling noise stays below this
COMPONENT_COUNT = 64  # later principal components add time and no accuracy
INITIAL_RANKS = (12, 16, 21, 32)  # a severe shift preserves fewer principal axes
MIN_CANDIDATES = 3  # enough to retain the competitors of an ambiguous map
MIN_CANDIDATE_DISTANCE = 0.1  # of the state variance; nearer maps converge together
DEDUPLICATION_ROWS = 256  # enough to tell two maps apart
SAMPLE_SIZE = 2000  # of each domain in the search; matching is quadratic in this
FINAL_SAMPLE_SIZES = (2000, 4000, 6000, 8000)  # denser samples give the best map nearer pairs
RIDGE = 0.01  # directions of less variance would be fitted to wrong pairs
HUBNESS_DISCOUNT = 0.5  # shares the correction equally between both ends of a pair


@dataclass(frozen=True)
class ICPFit:
    """The result of `fit_icp_map`. Its states are the source's partially whitened components.

    Attributes:
        state_map: The best map from the target's features to states, after the final iterations.
        candidate_maps: The distinct maps of the search, best first.
        state_decoder: From states to the source's features.
        source_states: The source's transitions.
    """

    state_map: AffineMap
    candidate_maps: list[AffineMap]
    state_decoder: AffineMap
    source_states: MidpointTransitions


def has_switched_dynamics(transitions: MidpointTransitions) -> bool:
    """Test whether the action selects the map from x to x', and does not only add an offset.

    It does if one linear model for each action explains `MIN_SWITCHING_GAIN` more of the variance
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


def fit_icp_map(source: MidpointTransitions, target: MidpointTransitions, rng: Generator) -> ICPFit:
    """Run ICP from several initial maps, and then the best one on larger samples.

    Args:
        source: The source's shuffled transitions, as features.
        target: The target's shuffled training transitions, as features.
        rng: The source of the samples.
    """
    identity = make_identity_fit(source)
    iterate = partial(run_icp_iteration, identity.source_states, target, rng=rng)
    initial_maps = [
        feature_map.compose_with(identity.state_map)
        for feature_map in _generate_initial_maps(source, target)
    ]
    candidate_maps = search_maps(initial_maps, iterate, target)
    state_map = candidate_maps[0]
    for sample_size in FINAL_SAMPLE_SIZES:
        state_map = iterate(state_map, sample_size=sample_size).affine_map
    return ICPFit(state_map, candidate_maps, identity.state_decoder, identity.source_states)


def make_identity_fit(source: MidpointTransitions) -> ICPFit:
    """Make the fit for a target that already has the features of the shuffled `source`."""
    state_encoder = _fit_partial_whitening(source)
    source_states = source.apply_map(state_encoder)
    state_decoder = fit_ridge_regression(source_states.midpoints, source.midpoints)
    return ICPFit(state_encoder, [state_encoder], state_decoder, source_states)


def search_maps(
    state_maps: list[AffineMap],
    iterate: Callable[[AffineMap], Candidate],
    target: MidpointTransitions,
) -> list[AffineMap]:
    """Apply `run_multistart` to maps that are compared by their outputs.

    Args:
        state_maps: The initial maps, from the features of `target`.
        iterate: Improves one map by one iteration.
        target: Shuffled transitions, on which the maps are compared.

    Returns:
        At most `MIN_CANDIDATES` maps, best first.
    """
    inputs = target.midpoints[:DEDUPLICATION_ROWS]

    def is_distinct(candidate: Candidate, other: Candidate) -> bool:
        outputs = candidate.affine_map(inputs)
        distance = np.var(outputs - other.affine_map(inputs), axis=0).sum()
        return distance > MIN_CANDIDATE_DISTANCE * np.var(outputs, axis=0).sum()

    def improve(candidates: list[Candidate], _round_number: int) -> list[Candidate]:
        return [iterate(each.affine_map) for each in candidates]

    starts = [Candidate(state_map) for state_map in state_maps]
    survivors = run_multistart(starts, improve, Pruning(is_distinct, MIN_CANDIDATES))
    return [each.affine_map for each in survivors]


def run_icp_iteration(
    source: MidpointTransitions,
    target: MidpointTransitions,
    state_map: AffineMap,
    rng: Generator,
    sample_size: int = SAMPLE_SIZE,
) -> Candidate:
    """Match transitions, regress the source's on the target's, and restore the covariance.

    Inexact pairs shrink a regression W, so it is corrected to `W cov(x W)^(-1/2) cov(z)^(1/2)`.
    These are the pairs' covariances, which allow for different behaviors.

    Args:
        source: Transitions between states z of dimension d.
        target: Transitions between features x of dimension p.
        state_map: The current map from p to d dimensions.
        rng: The source of the two samples.
        sample_size: The number of rows to draw from each domain.

    Returns:
        The new map, and the pairs' mean squared distance under the current one.
    """
    source = source.select_rows(rng.permutation(len(source))[:sample_size])
    target = target.select_rows(rng.permutation(len(target))[:sample_size])
    matches = match_transitions(source, target.apply_map(state_map), HUBNESS_DISCOUNT)
    source = source.select_rows(matches.source_indices)
    target = target.select_rows(matches.target_indices)

    # The regression pools x and x', as `MidpointTransitions.covariance` does.
    centered_midpoints = target.midpoints - target.midpoints.mean(axis=0)
    midpoint_moment = compute_second_moment(centered_midpoints, source.midpoints)
    delta_moment = compute_second_moment(target.deltas, source.deltas)
    gram_matrix = target.covariance + RIDGE * np.eye(target.dimension)
    weights = np.linalg.solve(gram_matrix, midpoint_moment + delta_moment / 4)

    mapped_covariance = weights.T @ target.covariance @ weights
    weights = weights @ compute_covariance_transform(mapped_covariance, source.covariance)
    new_map = target.make_centering_map(weights, source.midpoints.mean(axis=0))
    return Candidate(new_map, float(matches.squared_distances.mean()))


def match_transitions(
    source: MidpointTransitions, target: MidpointTransitions, hubness_discount: float = 0
) -> Matches:
    """Match nearest transitions in both directions, within each action group that both have."""
    source_points = np.hstack([source.midpoints, source.deltas / 2, source.actions])
    target_points = np.hstack([target.midpoints, target.deltas / 2, target.actions])
    group_matches = []
    for source_rows, target_rows in _find_shared_action_groups(source, target):
        source_indices, target_indices, distances = match_nearest_neighbors(
            source_points[source_rows], target_points[target_rows], hubness_discount
        )
        group_matches.append((source_rows[source_indices], target_rows[target_indices], distances))
    return Matches(*map(np.concatenate, zip(*group_matches, strict=True)))


def _find_shared_action_groups(
    source: MidpointTransitions, target: MidpointTransitions
) -> list[tuple[Array, Array]]:
    """List both domains' rows in each action group that has both, or else in a single group."""
    source_groups = source.group_by_action(MAX_ACTION_GROUPS)
    target_groups = target.group_by_action(MAX_ACTION_GROUPS)
    return [
        (source_rows, target_rows)
        for source_rows, target_rows in zip(source_groups, target_groups, strict=True)
        if len(source_rows) and len(target_rows)
    ] or [(np.arange(len(source)), np.arange(len(target)))]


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
    variants = {(min(rank, full_rank), True) for rank in INITIAL_RANKS}
    if full_rank <= COMPONENT_COUNT:
        # The higher moments of a uniform distribution, such as a grid's, are sampling noise.
        variants.add((full_rank, False))

    initial_maps = []
    for rank, use_higher_moments in sorted(variants):
        source_whitening = source.make_centering_map(source_axes[:, :rank])
        target_whitening = target.make_centering_map(target_axes[:, :rank])
        compute_moments = partial(
            compute_switched_dynamics_moments, use_higher_moments=use_higher_moments
        )
        rotations = solve_orthogonal_alignment(
            compute_moments(source.apply_map(source_whitening), source_groups),
            compute_moments(target.apply_map(target_whitening), target_groups),
        )
        coloring = source_whitening.weights.T @ source.covariance
        for rotation in rotations:
            weights = target_whitening.weights @ rotation @ coloring
            initial_maps.append(target.make_centering_map(weights, source.midpoints.mean(axis=0)))
    return initial_maps
