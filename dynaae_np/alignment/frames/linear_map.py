"""A linear map between raw frames, regressed on pairs that a map between slow features gives.

Moment matching initializes the map between slow features. Two steps then alternate. Iterative
closest point (ICP) moves the mapped transitions onto the source's manifold, but cannot tell where
on it they belong. A Gauss-Newton step moves them along it, until they imply the logged actions.
"""

import numpy as np

from dynaae_np.alignment.frames.dataset import BatchFunction, FrameDataset
from dynaae_np.alignment.frames.inverse_dynamics import InverseDynamicsModel
from dynaae_np.alignment.frames.source import FrameSource
from dynaae_np.alignment.maps.icp import run_icp_iteration, search_maps
from dynaae_np.alignment.maps.search import Candidate
from dynaae_np.alignment.moment_matching import (
    compute_smooth_dynamics_moments,
    solve_orthogonal_alignment,
)
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.mappings import NetworkMap
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.numerics.neighbors import find_nearest_neighbors
from dynaae_np.numerics.regression import fit_ridge_regression
from dynaae_np.types import EPSILON, Generator

SAMPLE_SIZE = 3000  # of each domain in one iteration; matching is quadratic in this
INITIAL_RANKS = (3, 4, 6, 8, 10, 12)  # some split features of equal slowness
DAMPING = 0.01  # of a Gauss-Newton step; less leaves the source's manifold
FRAME_RIDGE = 1e-4  # of the mean variance of a component; more blurs the frames


def fit_frame_maps(
    source: FrameSource, target: FrameDataset, initial: BatchFunction | None, rng: Generator
) -> list[NetworkMap]:
    """Return the best linear map between the frames, and then its competitors.

    They are ranked by the correlation of the implied actions with the logged ones. Unlike a squared
    error, it does not favor a map that removes the noise together with the signal.

    Args:
        source: The model of the source's frames.
        target: The target's training rows.
        initial: An earlier map between the frames, which is one more start of the search.
        rng: The source of the samples.
    """
    states = target.states
    logged_actions = states.actions - states.actions.mean(axis=0)

    def move_to_manifold(state_map: AffineMap) -> AffineMap:
        return run_icp_iteration(
            source.dataset.states, states, state_map, rng, SAMPLE_SIZE
        ).affine_map

    def iterate(state_map: AffineMap) -> Candidate:
        sample = states.select_rows(rng.permutation(len(states))[:SAMPLE_SIZE])
        state_map = move_to_manifold(take_gauss_newton_step(source.model, sample, state_map))
        actions = source.model.predict_actions(states.apply_map(state_map))
        deviation = np.sqrt(actions.var(axis=0).mean() + EPSILON)
        return Candidate(state_map, -np.mean(actions * logged_actions) / deviation)

    state_maps = list(map(move_to_manifold, _match_moments(source.dataset.states, states)))
    if initial:
        rows = target.rows.select_rows(slice(SAMPLE_SIZE))
        translated = rows.encode_frames(
            lambda frames: source.dataset.scaler.transform(initial(frames))
        )
        outputs = source.dataset.slow_map(translated.midpoints)
        state_maps.append(fit_ridge_regression(states.midpoints[:SAMPLE_SIZE], outputs))
    state_maps = search_maps(state_maps, iterate, states)
    return [_regress_frames(source.dataset, target, state_map) for state_map in state_maps]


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


def _match_moments(source: MidpointTransitions, target: MidpointTransitions) -> list[AffineMap]:
    """Return the rotations that match the moments of several numbers of the slowest features."""
    state_maps = []
    for rank in sorted({min(rank, source.dimension, target.dimension) for rank in INITIAL_RANKS}):
        slowest = (each.select_columns(np.arange(rank)) for each in (source, target))
        for rotation in solve_orthogonal_alignment(*map(compute_smooth_dynamics_moments, slowest)):
            weights = np.eye(target.dimension, rank) @ rotation @ np.eye(rank, source.dimension)
            state_maps.append(AffineMap.from_arrays(weights))
    return state_maps


def _regress_frames(source: FrameDataset, target: FrameDataset, state_map: AffineMap) -> NetworkMap:
    """Pair each target observation with the source's nearest in state, and regress the frames."""
    states = state_map(target.states.observations)
    outputs = source.components[find_nearest_neighbors(states, source.states.observations).indices]
    layer = fit_ridge_regression(target.components, outputs, FRAME_RIDGE)
    return NetworkMap([layer], target.scaler, source.scaler)
