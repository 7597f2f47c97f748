"""From a rough map to a precise one with errors, and the comparison of maps on held-out rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.columns import decompose_permutation_map
from dynaae_np.alignment.estimation.corrections import CorrectionSpace
from dynaae_np.alignment.estimation.estimator import Estimator
from dynaae_np.alignment.networks import compose_networks
from dynaae_np.alignment.prediction_error import PredictionErrorObjective, find_nearest_dataset
from dynaae_np.alignment.problem import AlignmentProblem, CandidateMap, MapType
from dynaae_np.alignment.sampling import drop_superseded_datasets, is_random_behavior
from dynaae_np.alignment.source_model import SourceModel
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.numerics.linalg import append_column, compute_second_moment
from dynaae_np.numerics.regression import fit_ridge_regression
from dynaae_np.numerics.resampling import approximate_t_quantile, compute_mean_error_factor
from dynaae_np.types import EPSILON, Array, Generator, MLPParameters


@dataclass(frozen=True)
class FittedMap:
    """A map with its estimated errors, before validation.

    Attributes:
        map_type: Its family.
        candidate: The map to the coordinates of `space`. Its action map is the estimated one,
            whether or not the user asked for it.
        space: The corrections that stay within the family.
        error_matrices: Random draws of its error, as in `Estimate`.
        discrepancy: The systematic misfit that remains, in nats for each transition.
        finalists: The local minima of the search, best first, before the best was refined.
    """

    map_type: MapType
    candidate: CandidateMap
    space: CorrectionSpace
    error_matrices: Array
    discrepancy: float
    finalists: tuple[CandidateMap, ...] = ()

    @property
    def feature_network(self) -> MLPParameters:
        """The map from the target's features to the source's."""
        return compose_networks(self.candidate.network, self.space.to_features)

    def map_to_states(self, transitions: MidpointTransitions) -> MidpointTransitions:
        """Map the target's transitions to the source's states and actions."""
        return self.candidate.apply(transitions).apply_map(self.space.to_states)

    def compute_column_errors(self, target: MidpointTransitions) -> Array:
        """Compute the RMS error of each coordinate and each action on `target`, shape (c + k,)."""
        mapped = self.candidate.apply(target)
        moment = compute_second_moment(append_column(np.c_[mapped.midpoints, mapped.actions], 1))
        squared_errors = np.sum(self.error_matrices * (moment @ self.error_matrices), axis=1)
        return np.sqrt(squared_errors.mean(axis=0)[:-1])


class CostComparison(NamedTuple):
    """How much less one map costs than another for each row, and what chance could explain."""

    margin: float
    chance_level: float

    @property
    def is_significant(self) -> bool:
        """Whether the first map is better by more than chance."""
        return self.margin > self.chance_level

    @property
    def ratio(self) -> float:
        """The margin over the chance level, which is negative if the second map is better."""
        return self.margin / (self.chance_level + EPSILON)


def improve_rough_map(
    source: SourceModel,
    problem: AlignmentProblem,
    space: CorrectionSpace,
    start: CandidateMap,
    rng: Generator,
) -> CandidateMap:
    """Apply `Estimator.improve_rough_start` to a map to the coordinates of `space`."""
    estimator, targets = _prepare_estimation(source, problem, space, start, rng)
    return _apply_correction(start, space, estimator.improve_rough_start(targets))


def estimate_map(
    source: SourceModel,
    problem: AlignmentProblem,
    map_type: MapType,
    space: CorrectionSpace,
    start: CandidateMap,
    rng: Generator,
    *,
    is_follow_up: bool = False,
) -> FittedMap:
    """Apply `Estimator.estimate` to a map.

    Args:
        source: The source's model.
        problem: The target's transitions.
        map_type: The family of `start`.
        space: The corrections that stay within that family.
        start: A map to the coordinates of `space`, in the basin of the solution.
        rng: The source of all randomness.
        is_follow_up: Whether `start` is an estimate itself, with a slight change.
    """
    estimator, targets = _prepare_estimation(source, problem, space, start, rng)
    options = problem.settings.estimation
    max_steps = options.max_follow_up_steps if is_follow_up else options.max_steps
    estimate = estimator.estimate(targets, max_steps)
    candidate = _apply_correction(start, space, estimate.matrix)
    return FittedMap(map_type, candidate, space, estimate.error_matrices, estimate.discrepancy)


class ActuatorTest(NamedTuple):
    """The comparison of estimated actuators with the nearest that have unit gains and no offsets.

    Attributes:
        unit_map: The map of those.
        is_different: Whether an actuator differs from them significantly.
        is_large: Whether one differs by enough to matter, significantly or not.
        credibility: From 0 if the differences are the size of noise, towards 1.
    """

    unit_map: AffineMap
    is_different: bool
    is_large: bool
    credibility: float


def compare_with_unit_actuators(fit: FittedMap, problem: AlignmentProblem) -> ActuatorTest:
    """Test the action map of a fit in which the actuators' gains and offsets were free."""
    unit_map = _round_action_map(fit.candidate.action_map, problem)
    differences, z_scores = _compare_action_maps(fit, unit_map, problem)
    is_large = differences > problem.settings.thresholds.max_action_difference
    options = problem.settings.selection
    levels = np.where(is_large, options.large_difference_level, options.significance_level)
    is_rescaled = problem.map_actions and differences.max() > options.max_unit_action_difference
    is_different = np.any(z_scores > levels) or is_rescaled
    credibility = np.sqrt(1 - 1 / max(np.mean(z_scores**2), 1))
    return ActuatorTest(unit_map, bool(is_different), bool(is_large.any()), float(credibility))


def settle_actuators(
    source: SourceModel,
    problem: AlignmentProblem,
    start: CandidateMap,
    free: FittedMap,
    rng: Generator,
) -> FittedMap:
    """Estimate a map again with unit actuators, unless they differ from those.

    The actuators are always in the first model, so that a weak motor cannot pass for a sensor's
    gain. They may differ although that is not significant, so the change counts as error.

    Args:
        source: The source's model.
        problem: The target's transitions.
        start: The map from which `free` was estimated.
        free: The fit with free gains and offsets of the actuators.
        rng: The source of all randomness.
    """
    test = compare_with_unit_actuators(free, problem)
    if test.is_different:
        return _settle_action_offsets(source, problem, free, rng)
    space = free.space.fix_actions()
    # The sensors may have drifted with the actuators, along a direction that nothing determines.
    networks = [start.network] if test.is_large else [start.network, free.candidate.network]
    starts = [CandidateMap(network, test.unit_map) for network in networks]
    start, *_ = rank_candidates(source, problem, space, starts)
    fixed = estimate_map(
        source, problem, free.map_type, space, start, rng, is_follow_up=not test.is_large
    )
    change = compute_difference_matrix(fixed.candidate, free.candidate, problem.split.train)
    return replace(fixed, error_matrices=fixed.error_matrices + test.credibility * change)


def rank_candidates(
    source: SourceModel,
    problem: AlignmentProblem,
    space: CorrectionSpace,
    candidates: list[CandidateMap],
) -> tuple[CandidateMap, ...]:
    """Sort the maps of one family by their cost. They overfit alike, so training rows serve."""
    sample = problem.split.train.select_rows(slice(problem.settings.selection.max_ranking_rows))
    costs = compute_candidate_costs(source, problem, space, candidates, sample)
    return tuple(candidates[index] for index in np.argsort(costs, stable=True))


def compute_candidate_costs(
    source: SourceModel,
    problem: AlignmentProblem,
    space: CorrectionSpace,
    candidates: list[CandidateMap],
    sample: MidpointTransitions,
) -> list[float]:
    """Compute the mean cost on `sample` of each map to the coordinates of `space`."""
    states = (each.apply(sample).apply_map(space.to_states) for each in candidates)
    return [float(compute_row_costs(source, problem, each).mean()) for each in states]


def compare_costs(
    source: SourceModel,
    problem: AlignmentProblem,
    first: MidpointTransitions,
    second: MidpointTransitions,
) -> CostComparison:
    """Compare two versions of the same held-out rows, mapped to states, by a paired test."""
    first_costs = compute_row_costs(source, problem, first)
    second_costs = compute_row_costs(source, problem, second)
    min_margin = problem.settings.selection.min_cost_margin
    return compare_row_costs(first_costs, second_costs, first, problem, min_margin=min_margin)


def compare_row_costs(
    first: Array,
    second: Array,
    rows: MidpointTransitions,
    problem: AlignmentProblem,
    *,
    min_margin: float,
) -> CostComparison:
    """Compare two costs (n,) of the same rows. Chance is `min_margin` plus the sampling error."""
    differences = second - first
    factor = compute_mean_error_factor(differences[:, None], rows.group_indices)
    level = approximate_t_quantile(problem.settings.selection.significance_level, len(factor))
    chance_level = min_margin + level * np.linalg.norm(factor)
    return CostComparison(float(differences.mean()), float(chance_level))


def compute_row_costs(
    source: SourceModel, problem: AlignmentProblem, states: MidpointTransitions
) -> Array:
    """Compute the prediction-error objective of each mapped row, shape (n,)."""
    datasets = source.train_datasets
    nearest = datasets[find_nearest_dataset(datasets, states, problem.settings)]
    identity = AffineMap.make_identity(states.dimension)
    objective = PredictionErrorObjective(
        source.dynamics, nearest, states, identity, problem.settings
    )
    return objective.compute_row_costs()


def replace_by_simpler_map(
    fit: FittedMap, map_type: MapType, simpler: CandidateMap, target: MidpointTransitions
) -> FittedMap:
    """Return `simpler` with the errors of `fit`, plus their difference on `target`."""
    difference = compute_difference_matrix(simpler, fit.candidate, target)
    error_matrices = fit.error_matrices + difference
    return replace(fit, map_type=map_type, candidate=simpler, error_matrices=error_matrices)


def compute_difference_matrix(
    first: CandidateMap, second: CandidateMap, target: MidpointTransitions
) -> Array:
    """Find the D whose correction I + D of `first` gives the coordinates of `second`."""
    mapped = first.apply(target)
    regression = fit_ridge_regression(
        mapped.midpoints, second.apply(target).midpoints - mapped.midpoints
    )
    dimension = mapped.dimension
    size = dimension + mapped.actions.shape[1] + 1
    matrix = np.zeros((size, size), np.float32)
    matrix[[*range(dimension), -1], :dimension] = regression.matrix
    return matrix


def compute_rms(values: Array) -> Array:
    """Compute the root mean square of each column of `values`, shape (n, p)."""
    return np.sqrt(np.mean(np.square(values), axis=0))


def _compare_action_maps(
    fit: FittedMap, action_map: AffineMap, problem: AlignmentProblem
) -> tuple[Array, Array]:
    """Return each actuator's RMS difference from that of `fit`, and the same in standard errors."""
    train = problem.split.train
    differences = compute_rms(fit.candidate.action_map(train.actions) - action_map(train.actions))
    errors = fit.compute_column_errors(train)[fit.space.dimension :]
    return differences, differences / (errors + EPSILON)


def _settle_action_offsets(
    source: SourceModel, problem: AlignmentProblem, free: FittedMap, rng: Generator
) -> FittedMap:
    """Estimate a map again with no offsets of the actuators, unless those are significant.

    The dynamics barely determine opposite offsets of two hips, but a walking policy falls on them.
    """
    if not problem.map_actions or problem.actuators is None:
        return free
    proportional_map = problem.actuators.remove_offsets(free.candidate.action_map)
    _, z_scores = _compare_action_maps(free, proportional_map, problem)
    if z_scores.max() > problem.settings.selection.significance_level:
        return free
    start = free.candidate._replace(action_map=proportional_map)
    fit = estimate_map(source, problem, free.map_type, free.space.fix_action_offsets(), start, rng)
    action_map = problem.actuators.remove_offsets(fit.candidate.action_map)
    return replace(fit, candidate=fit.candidate._replace(action_map=action_map))


def _prepare_estimation(
    source: SourceModel,
    problem: AlignmentProblem,
    space: CorrectionSpace,
    start: CandidateMap,
    rng: Generator,
) -> tuple[Estimator, list[MidpointTransitions]]:
    """Return an estimator, and the target's datasets after `start`.

    With an initial map, a policy's logs are taken to come from behind earlier maps. The policy
    regulates its translated readings, so their moments match the source's whatever the map's error.
    A network is trained on all logs, so its correction uses them all too.
    """
    settings = problem.settings
    targets = [start.apply(dataset) for dataset in problem.split.train_datasets]
    uses_policy_moments = True
    if problem.initial and problem.initial.map_type is not MapType.NONLINEAR:
        targets = drop_superseded_datasets(targets, space.references, settings.sampling)
        uses_policy_moments = not is_random_behavior(targets[0], settings.sampling)
    return Estimator(source.dynamics, space, settings, rng, uses_policy_moments), targets


def _apply_correction(start: CandidateMap, space: CorrectionSpace, matrix: Array) -> CandidateMap:
    coordinate_map, action_map = space.split_matrix(matrix)
    network = compose_networks(start.network, [coordinate_map])
    return CandidateMap(network, start.action_map.compose_with(action_map))


def _round_action_map(action_map: AffineMap, problem: AlignmentProblem) -> AffineMap:
    """Return the simplest action map with the same order and signs that the problem allows."""
    if not problem.map_actions or problem.actuators is None:
        return problem.identity_action_map
    indices, gains = decompose_permutation_map(action_map)
    return problem.actuators.make_proportional_map(indices, np.sign(gains))
