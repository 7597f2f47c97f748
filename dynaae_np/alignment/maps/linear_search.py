"""The multi-start search for the local minima of the prediction error among affine maps."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from tqdm import trange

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
MAX_ROUNDS = 11  # the added noise is negligible long before the last
MIN_ROUNDS = 5  # until then, the added noise changes the cost in every round
REFLECTION_ROUND = 4  # late enough for the best candidate to be near its minimum
ROW_INCREMENT = 256  # more in each round: early rounds have many candidates to pay for
NOISE_VARIANCE_DECAY = 0.1  # in each round; the noise smooths away local minima
PRUNING_MARGIN = 0.1  # per dimension; a candidate further behind does not recover
COST_TOLERANCE = 0.1  # a smaller change between rounds is sampling noise
MAX_CANDIDATES = 5  # enough to retain the competitors of an ambiguous map
MIN_CANDIDATE_DISTANCE = 1  # in spectral norm; nearer maps share a local minimum


class Candidate(NamedTuple):
    """A map in the search.

    Attributes:
        affine_map: To the source's states.
        action_map: To the source's actions. The search does not change it.
        source_index: The source's dataset in the KL term.
        cost: At its last evaluation.
    """

    affine_map: AffineMap
    action_map: AffineMap
    source_index: int
    cost: float = 0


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


def run_multistart(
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
    rounds = trange(1, MAX_ROUNDS + 1, desc="linear maps", disable=None, leave=False)
    for round_number in rounds:
        sample = target.select_rows(slice(round_number * rows_per_round))
        sample = _add_delta_noise(sample, NOISE_VARIANCE_DECAY ** (round_number / 2), rng)
        previous_best = candidates[0]

        reflected = []
        if round_number == REFLECTION_ROUND:
            reflected.append(optimize_candidate(source, sample, previous_best, rng, reflect=True))
        optimized = [optimize_candidate(source, sample, c, rng) for c in candidates]
        candidates = prune_candidates(optimized + reflected)

        cost_change = abs(previous_best.cost - candidates[0].cost)
        if round_number >= MIN_ROUNDS and cost_change < COST_TOLERANCE:
            break
    return candidates


def prune_candidates(candidates: list[Candidate]) -> list[Candidate]:
    """Keep the best candidate, and the next best that are near it in cost and distinct as maps."""
    best, *others = sorted(candidates, key=lambda candidate: candidate.cost)
    max_cost = best.cost + best.affine_map.output_dimension * PRUNING_MARGIN
    kept = [best]
    for candidate in others:
        has_room = len(kept) < MAX_CANDIDATES
        if has_room and candidate.cost < max_cost and is_distinct(candidate, kept):
            kept.append(candidate)
    return kept


def is_distinct(candidate: Candidate, others: list[Candidate]) -> bool:
    """Test whether `candidate` is too far from all `others` to share a local minimum."""
    for other in others:
        has_same_actions = np.array_equal(
            np.sign(candidate.action_map.weights), np.sign(other.action_map.weights)
        )
        distance = np.linalg.norm(candidate.affine_map.matrix - other.affine_map.matrix, 2)
        if has_same_actions and not distance > MIN_CANDIDATE_DISTANCE:
            return False
    return True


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
    result = minimize_prediction_error(objective, rng, reflect=reflect)
    return candidate._replace(affine_map=result.affine_map, cost=result.cost)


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
