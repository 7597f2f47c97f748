"""A linear map between raw frames, regressed on pairs that a map between slow features gives.

Moment matching initializes the map between slow features. Two steps then alternate. Iterative
closest point (ICP) moves the mapped transitions onto the source's manifold, but cannot tell where
on it they belong. A Gauss-Newton step moves them along it, until they imply the logged actions.
"""

from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.frames.dataset import (
    FrameDataset,
    concatenate_coordinates,
    truncate_features,
)
from dynaae_np.alignment.frames.inverse_dynamics import InverseDynamicsModel
from dynaae_np.alignment.frames.source import FrameSource
from dynaae_np.alignment.moment_matching import (
    compute_smooth_dynamics_moments,
    solve_orthogonal_alignment,
)
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.mappings import NetworkMap
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.numerics.neighbors import (
    find_nearest_neighbors,
    match_nearest_neighbors,
)
from dynaae_np.numerics.regression import fit_ridge_regression
from dynaae_np.types import EPSILON, Generator

SAMPLE_SIZE = 3000  # of each domain in one iteration; matching is quadratic in this
REFINEMENT_ITERATIONS = 16  # a finalist's error no longer falls after these
INITIAL_RANKS = (3, 4, 6, 8, 10, 12)  # some split features of equal slowness
DAMPING = 0.01  # of a Gauss-Newton step; less leaves the source's manifold
SEARCH_ITERATIONS = 4  # enough to rank the candidates
MIN_COMPETITOR_DISTANCE = 0.7  # RMS; nearer maps converge together, a mirror has 1.4
SCORE_TOLERANCE = 0.3  # in standard errors; iterates share most of their noise
FRAME_RIDGE = 1e-4  # of the mean variance of a component; more blurs the frames


class Candidate(NamedTuple):
    """A map from the target's slow features to states, and its score.

    The score is the correlation of the implied actions with the logged ones. Unlike a squared
    error, it does not favor a map that removes the noise together with the signal.
    """

    state_map: AffineMap
    score: float


def search_state_maps(
    source: FrameSource,
    target: MidpointTransitions,
    initial_maps: list[AffineMap],
    rng: Generator,
) -> list[AffineMap]:
    """Refine each initial map briefly, and then the best one and its competitor fully.

    Args:
        source: The source's states, of dimension d, and their inverse dynamics.
        target: The target's shuffled slow features, of dimension p.
        initial_maps: Maps from p to d dimensions.
        rng: The source of the subsamples.

    Returns:
        The best map, and then the best that differs from it, if there is one.
    """

    def refine_maps(state_maps: list[AffineMap], iteration_count: int) -> list[AffineMap]:
        candidates = [
            _refine_map(source, target, state_map, iteration_count, rng) for state_map in state_maps
        ]
        candidates.sort(key=lambda candidate: candidate.score, reverse=True)
        best_map, *other_maps = (candidate.state_map for candidate in candidates)
        best_states = best_map(target.midpoints)
        for state_map in other_maps:
            squared_distance = np.mean((state_map(target.midpoints) - best_states) ** 2)
            if squared_distance > MIN_COMPETITOR_DISTANCE**2:
                return [best_map, state_map]
        return [best_map]

    finalists = refine_maps(initial_maps, SEARCH_ITERATIONS)
    return refine_maps(finalists, REFINEMENT_ITERATIONS)


def generate_initial_maps(
    source: MidpointTransitions, target: MidpointTransitions
) -> list[AffineMap]:
    """Match the moments of several numbers of the slowest features, and extend each map by ICP."""
    source_sample = source.select_rows(slice(SAMPLE_SIZE))
    target_sample = target.select_rows(slice(SAMPLE_SIZE))
    max_rank = min(source.dimension, target.dimension)
    initial_maps = []
    for rank in sorted({min(rank, max_rank) for rank in INITIAL_RANKS}):
        rotations = solve_orthogonal_alignment(
            compute_smooth_dynamics_moments(truncate_features(source, rank)),
            compute_smooth_dynamics_moments(truncate_features(target, rank)),
        )
        for rotation in rotations:
            state_map = AffineMap.from_arrays(np.eye(target.dimension, rank) @ rotation)
            initial_maps.append(run_icp_iteration(source_sample, target_sample, state_map))
    return initial_maps


def run_icp_iteration(
    source: MidpointTransitions,
    target: MidpointTransitions,
    state_map: AffineMap,
) -> AffineMap:
    """Match transitions in both directions, and regress the source's midpoints on the target's.

    Args:
        source: Transitions of dimension d.
        target: Transitions of dimension p.
        state_map: The current map from p dimensions to the first r <= d, in which rows are matched.

    Returns:
        The new map, from p to d dimensions.
    """
    matches = match_nearest_neighbors(
        concatenate_coordinates(truncate_features(source, state_map.output_dimension)),
        concatenate_coordinates(target.apply_map(state_map)),
    )
    inputs = target.midpoints[matches.target_indices]
    return fit_ridge_regression(inputs, source.midpoints[matches.source_indices])


def take_gauss_newton_step(
    model: InverseDynamicsModel,
    target: MidpointTransitions,
    state_map: AffineMap,
) -> AffineMap:
    """Reduce the error of the implied actions, by a step that stays on the source's manifold.

    A step S of the map's matrix moves a transition by `dz = [[midpoint, 1] S, [delta, 0] S]`. With
    the action residual r, and the weights B and the precision P of the transition's cell, it
    minimizes the sum of

        |r + dz B|^2 + damping * dz P dz^T

    P is large across the manifold and small along it, so the damping acts mostly across it.

    Args:
        model: The source's inverse dynamics, for states of dimension d.
        target: Transitions of dimension p.
        state_map: The current map from p to d dimensions.

    Returns:
        The new map.
    """
    states = target.apply_map(state_map)
    cells = model.find_cells(states)
    residuals = model.predict_actions(states) - target.actions
    input_count, dimension = state_map.matrix.shape
    ones = np.ones((len(target), 1), np.float32)
    inputs = np.hstack([target.midpoints, ones, target.deltas, np.zeros_like(ones)])

    # Indices: n row; c cell; a, b midpoint or delta; p, q input; d, e state.
    state_gradients = np.matvec(model.weights[cells], residuals).reshape(-1, dimension)
    gradient = inputs.reshape(-1, input_count).T @ state_gradients
    cell_inputs = [inputs[cells == cell] for cell in range(len(model.centers))]
    gram_matrices = np.array([rows.T @ rows for rows in cell_inputs])
    metrics = model.weights @ model.weights.mT + DAMPING * model.precisions
    hessian = np.einsum(
        "capbq,cadbe->pdqe",
        gram_matrices.reshape(-1, 2, input_count, 2, input_count),
        metrics.reshape(-1, 2, dimension, 2, dimension),
        optimize=True,
    ).reshape(gradient.size, gradient.size)

    step = np.linalg.solve(hessian + EPSILON * np.eye(gradient.size), gradient.ravel())
    matrix = state_map.matrix - step.reshape(gradient.shape)
    return AffineMap.from_arrays(matrix[:-1], matrix[-1])


def fit_frame_map(source: FrameSource, target: FrameDataset, state_map: AffineMap) -> NetworkMap:
    """Pair each target observation with the source's nearest in state, and regress the frames."""
    neighbors = find_nearest_neighbors(
        state_map(target.slow_features.observations),
        source.states.observations,
    )
    outputs = source.dataset.components[neighbors.indices]
    layer = fit_ridge_regression(target.components, outputs, FRAME_RIDGE)
    return NetworkMap([layer], target.scaler, source.dataset.scaler)


def _refine_map(
    source: FrameSource,
    target: MidpointTransitions,
    state_map: AffineMap,
    iteration_count: int,
    rng: Generator,
) -> Candidate:
    """Alternate both steps, and return the first iterate whose score is the best but for chance.

    Where the frames barely show the actions, later iterates fit noise and drift.
    """

    def score_map(state_map: AffineMap) -> Candidate:
        actions = source.model.predict_actions(target.apply_map(state_map))
        actions -= actions.mean(axis=0)
        logged_actions = target.actions - target.actions.mean(axis=0)
        norm = np.linalg.norm(actions) * np.linalg.norm(logged_actions)
        return Candidate(state_map, float(np.vdot(actions, logged_actions) / (norm + EPSILON)))

    def sample_rows(transitions: MidpointTransitions) -> MidpointTransitions:
        return transitions.select_rows(rng.permutation(len(transitions))[:SAMPLE_SIZE])

    candidates = [score_map(state_map)]
    for _ in range(iteration_count):
        sample = sample_rows(target)
        state_map = take_gauss_newton_step(source.model, sample, state_map)
        state_map = run_icp_iteration(sample_rows(source.states), sample, state_map)
        candidates.append(score_map(state_map))
    best_score = max(candidate.score for candidate in candidates)
    standard_error = abs(1 - best_score**2) / len(target) ** 0.5
    min_score = best_score - SCORE_TOLERANCE * standard_error
    return next(candidate for candidate in candidates if candidate.score >= min_score)
