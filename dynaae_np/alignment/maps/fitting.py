"""From a rough map to a precise one with errors, and the comparison of maps on held-out rows."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from dynaae_np.alignment.estimation.corrections import CorrectionSpace
from dynaae_np.alignment.estimation.estimator import Estimator
from dynaae_np.alignment.estimation.unchanged import EntryKind, select_unchanged_entries
from dynaae_np.alignment.maps.entries import ColumnBlock, Entry, linearize_entries, set_entries
from dynaae_np.alignment.networks import compose_networks
from dynaae_np.alignment.prediction_error import PredictionErrorObjective, find_nearest_dataset
from dynaae_np.alignment.problem import AlignmentProblem, CandidateMap, MapType
from dynaae_np.alignment.sampling import is_random_behavior
from dynaae_np.alignment.source_model import SourceModel
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.numerics.linalg import compute_matrix_power
from dynaae_np.numerics.regression import fit_ridge_regression
from dynaae_np.numerics.resampling import approximate_t_quantile, compute_mean_error_factor
from dynaae_np.types import Array, Generator, MLPParameters

SIGNIFICANCE_LEVEL = 3  # in standard errors; there is one test for each column
MAX_RANKING_ROWS = 4000  # to rank the local minima of one family
ROUNDING_ERROR = 1e-4  # in standard deviations; unchanged actuators are exact only in float64
ERROR_SAMPLE_COUNT = 128  # gives each standard error to within 6%
ALLOWANCE_PER_NAT = 0.7  # in standard deviations; gains absorb more physics than they leave
MIN_ALLOWANCE = 0.002  # no policy notices this
MAX_ALLOWANCE = 0.1  # no physics exceed this


@dataclass(frozen=True)
class FittedMap:
    """A map with its estimated errors, before validation.

    Attributes:
        map_type: Its family.
        candidate: The map to the coordinates of `space`. Its action map is the estimated one,
            whether or not the user asked for it.
        space: The corrections that stay within the family.
        error_matrices: Random draws of its error, each a D to apply after it, (count, m, m).
        discrepancy: The misfit that no gain or offset removes, in nats for each transition.
        unchanged: The entries that have exactly their unchanged value.
        finalists: The local minima of the search, best first, before the best was refined.
    """

    map_type: MapType
    candidate: CandidateMap
    space: CorrectionSpace
    error_matrices: Array
    discrepancy: float
    unchanged: tuple[Entry, ...] = ()
    finalists: tuple[CandidateMap, ...] = ()

    @property
    def feature_network(self) -> MLPParameters:
        """The map from the target's features to the source's."""
        return compose_networks(self.candidate.network, [self.space.to_features])

    def map_to_states(self, transitions: MidpointTransitions) -> MidpointTransitions:
        """Map the target's transitions to the source's states and actions."""
        return self.candidate.apply(transitions).apply_map(self.space.to_states)

    @property
    def unchanged_kinds(self) -> set[EntryKind]:
        """The kinds of which at least one entry is unchanged."""
        return {entry.kind for entry in self.unchanged}


def improve_rough_map(
    source: SourceModel,
    problem: AlignmentProblem,
    space: CorrectionSpace,
    start: CandidateMap,
    rng: Generator,
) -> CandidateMap:
    """Apply `Estimator.improve_rough_start` to a map to the coordinates of `space`."""
    space = space if problem.actuators else space.fix_actions()
    estimator, datasets = _prepare_estimation(source, problem, space, rng)
    targets = [start.apply(dataset) for dataset in datasets]
    return _apply_correction(start, space, estimator.improve_rough_start(targets))


class MapEstimation:
    """The precise estimate of a map in which every gain and offset is free.

    The actuators' are among them, so that a weak motor cannot pass for a sensor's gain.

    Args:
        source: The source's model.
        problem: The target's transitions.
        map_type: The family of `start`.
        space: The corrections that stay within that family.
        start: A map to the coordinates of `space`, in the basin of the solution.
        rng: The source of all randomness.

    Attributes:
        fit: The estimate.
    """

    def __init__(
        self,
        source: SourceModel,
        problem: AlignmentProblem,
        map_type: MapType,
        space: CorrectionSpace,
        start: CandidateMap,
        rng: Generator,
    ) -> None:
        self.problem = problem
        self.rng = rng
        self.space = space if problem.actuators else space.fix_actions()
        self.estimator, self.datasets = _prepare_estimation(source, problem, self.space, rng)
        estimate = self.estimator.estimate([start.apply(each) for each in self.datasets])
        self.covariance = estimate.covariance
        candidate = _apply_correction(start, self.space, estimate.matrix)
        errors = self._sample_errors(estimate.covariance)
        self.fit = FittedMap(map_type, candidate, self.space, errors, estimate.discrepancy)

    def keep_unchanged(
        self, sensors: ColumnBlock | None = None, min_allowance: float = MIN_ALLOWANCE
    ) -> FittedMap:
        """Apply `select_unchanged_entries` to the actuators, and to the sensors of a sparse map."""
        network, action_map = self.fit.candidate
        sensor_entries = sensors.list_entries(AffineMap(*network[0])) if sensors else []
        action_entries = []
        if pairing := self.problem.actuators:
            inputs = np.abs(action_map.weights).argmax(axis=0)
            actuators = ColumnBlock(pairing, np.arange(len(inputs)), inputs, is_actuators=True)
            action_entries = actuators.list_entries(action_map)
        entries = sensor_entries + action_entries
        if not entries:
            return self.fit

        conditions = linearize_entries(entries, AffineMap(*network[-1]), action_map, self.space)
        allowance = min(max(ALLOWANCE_PER_NAT * self.fit.discrepancy, min_allowance), MAX_ALLOWANCE)
        decision = select_unchanged_entries(conditions, self.covariance, allowance)
        correction = self.space.make_matrix(decision.correction)
        network, action_map = _apply_correction(self.fit.candidate, self.space, correction)

        train = self.problem.split.train
        sensor_flags, action_flags = np.split(decision.is_unchanged, [len(sensor_entries)])
        sensor_entries = list(compress(sensor_entries, sensor_flags))
        action_entries = list(compress(action_entries, action_flags))
        if sensors:
            center = train.midpoints.mean(axis=0)
            (weights, offset), (old_weights, _) = network[0], self.fit.candidate.network[0]
            sensor_map = AffineMap(weights * (old_weights != 0), offset)  # no term without an entry
            network = [set_entries(sensor_map, sensor_entries, center)]
        action_map = set_entries(action_map, action_entries, train.actions.mean(axis=0))
        candidate = CandidateMap(network, action_map)
        return replace(
            self.fit,
            candidate=candidate,
            error_matrices=self._sample_errors(decision.covariance),
            unchanged=(*sensor_entries, *action_entries),
        )

    def score_terms(self) -> Array:
        """Apply `Estimator.score_terms` to the longest of the target's datasets."""
        return self.estimator.score_terms(self.fit.candidate.apply(max(self.datasets, key=len)))

    def _sample_errors(self, covariance: Array) -> Array:
        """Draw the `error_matrices` of a fit, from the covariance of its parameters."""
        draws = self.rng.standard_normal((ERROR_SAMPLE_COUNT, len(covariance)))
        errors = draws @ compute_matrix_power(covariance, 0.5)
        identity = np.eye(len(self.space.mask), dtype=np.float32)
        return np.array([self.space.make_matrix(error) - identity for error in errors])


def is_adequate(fit: FittedMap, problem: AlignmentProblem) -> bool:
    """Test whether a map leaves no more misfit than equal physics do."""
    return fit.discrepancy <= problem.settings.thresholds.max_discrepancy


def rank_candidates(
    source: SourceModel,
    problem: AlignmentProblem,
    space: CorrectionSpace,
    candidates: list[CandidateMap],
) -> tuple[CandidateMap, ...]:
    """Sort the maps of one family by their cost. They overfit alike, so training rows serve."""
    sample = problem.split.train.select_rows(slice(MAX_RANKING_ROWS))
    states = (each.apply(sample).apply_map(space.to_states) for each in candidates)
    costs = [compute_row_costs(source, each).mean() for each in states]
    return tuple(candidates[index] for index in np.argsort(costs, stable=True))


def compare_row_costs(
    first: Array,
    second: Array,
    rows: MidpointTransitions,
    *,
    min_margin: float,
) -> float:
    """Compute by how much the first costs (n,) are less than the second, over what chance explains.

    Chance is `min_margin` plus the sampling error, so a result above 1 is significant.
    """
    differences = second - first
    factor = compute_mean_error_factor(differences[:, None], rows.group_indices)
    level = approximate_t_quantile(SIGNIFICANCE_LEVEL, len(factor))
    chance_level = min_margin + level * np.linalg.norm(factor)
    return float(differences.mean() / chance_level)


def compute_row_costs(source: SourceModel, states: MidpointTransitions) -> Array:
    """Compute the prediction-error objective of each mapped row, shape (n,)."""
    datasets = source.train_datasets
    nearest = datasets[find_nearest_dataset(datasets, states)]
    identity = AffineMap.make_identity(states.dimension)
    objective = PredictionErrorObjective(source.dynamics, nearest, states, identity)
    return objective.compute_row_costs()


def replace_by_simpler_map(
    fit: FittedMap, simpler: CandidateMap, target: MidpointTransitions
) -> FittedMap:
    """Return `simpler` with the errors of `fit`, plus their difference on `target`."""
    difference = compute_difference_matrix(simpler, fit.candidate, target)
    error_matrices = fit.error_matrices + difference
    return replace(fit, candidate=simpler, error_matrices=error_matrices)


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


def _prepare_estimation(
    source: SourceModel,
    problem: AlignmentProblem,
    space: CorrectionSpace,
    rng: Generator,
) -> tuple[Estimator, list[MidpointTransitions]]:
    """Return an estimator, and the target's datasets that it should use.

    With an initial map, a policy's logs are taken to come from behind earlier maps. The policy
    regulates its translated readings, so their moments match the source's whatever the map's error.
    A network is trained on all logs, so its correction uses them all too.
    """
    datasets = problem.split.train_datasets
    uses_policy_moments = True
    if problem.initial and problem.initial.map_type is not MapType.NONLINEAR:
        # Behind a worse map a policy moves where the model is less accurate, and its log then
        # favors that map. So only its latest log is kept.
        random = [each for each in datasets if is_random_behavior(each)]
        policy = [each for each in datasets if not is_random_behavior(each)]
        datasets = random + policy[-1:]
        uses_policy_moments = not random
    return Estimator(
        source.dynamics, space, rng, problem.delta_noise, uses_policy_moments
    ), datasets


def _apply_correction(start: CandidateMap, space: CorrectionSpace, matrix: Array) -> CandidateMap:
    coordinate_map, action_map = space.split_matrix(matrix)
    network = compose_networks(start.network, [coordinate_map])
    return CandidateMap(network, start.action_map.compose_with(action_map))
