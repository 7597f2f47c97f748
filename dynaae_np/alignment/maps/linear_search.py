"""The multi-start search for the local minima of the prediction error among affine maps."""

from dataclasses import replace

import numpy as np

from dynaae_np.alignment.maps.search import Candidate, Pruning, run_multistart
from dynaae_np.alignment.moment_matching import (
    compute_smooth_dynamics_moments,
    solve_orthogonal_alignment,
)
from dynaae_np.alignment.prediction_error import PredictionErrorObjective, minimize_prediction_error
from dynaae_np.alignment.source_model import SourceModel
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.alignment.whitening import fit_exact_whitening
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.numerics.linalg import solve_orthogonal_procrustes
from dynaae_np.types import Generator

RANDOM_RESTART_PARAMETER_BUDGET = 200  # only small states profit from random restarts
REFLECTION_ROUND = 4  # late enough for the best candidate to be near its minimum
ROW_INCREMENT = 256  # more in each round: early rounds have many candidates to pay for
NOISE_VARIANCE_DECAY = 0.1  # in each round; the noise smooths away local minima
PRUNING_MARGIN = 0.1  # per dimension; a candidate further behind does not recover
COST_TOLERANCE = 0.1  # a smaller change between rounds is sampling noise
MIN_CANDIDATES = 5  # a small system may have several symmetries
MIN_CANDIDATE_DISTANCE = 1  # in spectral norm; nearer maps share a local minimum


def generate_initial_maps(
    source: MidpointTransitions,
    target: MidpointTransitions,
    rng: Generator,
) -> list[AffineMap]:
    """Generate maps that match the mean and covariance, and differ by an orthogonal matrix.

    The orthogonal matrices come from moment matching, on all of the target's axes and on its
    leading d, and from random draws.

    Args:
        source: Transitions between states of dimension d.
        target: Transitions of dimension p, with the axes of largest variance first.
        rng: The source of the random orthogonal matrices.

    Returns:
        Maps from p to d dimensions.
    """
    dimension = source.dimension
    source_whitening = fit_exact_whitening(source)
    target_whitening = fit_exact_whitening(target)
    source_moments = compute_smooth_dynamics_moments(source.apply_map(source_whitening))

    rotations = []
    for axis_count in {target.dimension, min(target.dimension, dimension)}:
        leading_axes = np.eye(target.dimension)[:, :axis_count]
        projection = target_whitening.compose_with(AffineMap.from_arrays(leading_axes))
        moments = compute_smooth_dynamics_moments(target.apply_map(projection))
        solutions = solve_orthogonal_alignment(source_moments, moments)
        rotations += [leading_axes @ solution for solution in solutions]

    parameter_count = dimension**2 + dimension
    restart_count = RANDOM_RESTART_PARAMETER_BUDGET // parameter_count
    for matrix in rng.standard_normal((restart_count, dimension, dimension)):
        rotations.append(np.eye(target.dimension, dimension) @ solve_orthogonal_procrustes(matrix))

    coloring = source_whitening.compute_pseudoinverse()
    return [
        target_whitening.compose_with(AffineMap.from_arrays(rotation)).compose_with(coloring)
        for rotation in rotations
    ]


def find_local_minima(
    source: SourceModel,
    target: MidpointTransitions,
    candidates: list[Candidate],
    rng: Generator,
) -> list[Candidate]:
    """Optimize and prune the candidates in rounds, by graduated optimization.

    Noise on the deltas smooths away local minima. Each round uses less noise and more rows.

    Args:
        source: The source's model, with states of dimension d.
        target: Shuffled transitions of dimension p.
        candidates: The initial maps, from p to d dimensions.
        rng: The source of the noise.

    Returns:
        The distinct candidates whose cost is near the least, best first.
    """
    rows_per_round = ROW_INCREMENT + target.dimension * source.state_dimension

    def improve(survivors: list[Candidate], round_number: int) -> list[Candidate]:
        sample = target.select_rows(slice(round_number * rows_per_round))
        sample = _add_delta_noise(sample, NOISE_VARIANCE_DECAY ** (round_number / 2), rng)
        reflected = []
        if round_number == REFLECTION_ROUND:
            reflected.append(optimize_candidate(source, sample, survivors[0], rng, reflect=True))
        return [optimize_candidate(source, sample, each, rng) for each in survivors] + reflected

    return run_multistart(candidates, improve, make_pruning(source), COST_TOLERANCE)


def make_pruning(source: SourceModel) -> Pruning:
    """Make the pruning of candidates whose costs are prediction errors."""
    return Pruning(is_distinct, MIN_CANDIDATES, source.state_dimension * PRUNING_MARGIN)


def is_distinct(candidate: Candidate, other: Candidate) -> bool:
    """Test whether two candidates wire the actuators differently, or are far apart as maps."""
    signs = (np.sign(each.weights) for each in (candidate.action_map, other.action_map))
    distance = np.linalg.norm(candidate.affine_map.matrix - other.affine_map.matrix, 2)
    return not np.array_equal(*signs) or bool(distance > MIN_CANDIDATE_DISTANCE)


def optimize_candidate(
    source: SourceModel,
    target: MidpointTransitions,
    candidate: Candidate,
    rng: Generator,
    *,
    reflect: bool = False,
) -> Candidate:
    """Run `minimize_prediction_error`, with its `reflect`, from a candidate's map."""
    objective = make_objective(source, target, candidate)
    affine_map, cost = minimize_prediction_error(objective, rng, reflect=reflect)
    return candidate._replace(affine_map=affine_map, cost=cost)


def make_objective(
    source: SourceModel,
    target: MidpointTransitions,
    candidate: Candidate,
) -> PredictionErrorObjective:
    """Make the objective that starts at a candidate's map, with its actions and its dataset."""
    dataset = source.train_datasets[candidate.source_index]
    target = target.apply_action_map(candidate.action_map)
    return PredictionErrorObjective(source.dynamics, dataset, target, candidate.affine_map)


def _add_delta_noise(
    transitions: MidpointTransitions, scale: float, rng: Generator
) -> MidpointTransitions:
    """Add to each delta `scale` times another row's, with a random sign."""
    factors = rng.choice(np.array([-scale, scale], np.float32), (len(transitions), 1))
    return replace(transitions, deltas=transitions.deltas + transitions.deltas[::-1] * factors)
