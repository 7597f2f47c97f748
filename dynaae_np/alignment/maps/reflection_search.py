"""The escape from local minima in which a linear map reflects a weakly coupled part of the state.

No descent crosses a reflection. A body's tilt about one axis, with its rate, is nearly a system of
its own, so a search may end on either side. A walker's horizontal velocity is coupled more weakly
still, and may be rotated too.
"""

from dynaae_np.alignment.maps.linear_search import (
    is_distinct,
    make_objective,
    make_pruning,
    optimize_candidate,
)
from dynaae_np.alignment.maps.reflections import (
    list_modes,
    list_orthogonal_corrections,
    make_reflection,
)
from dynaae_np.alignment.maps.search import Candidate
from dynaae_np.alignment.source_model import SourceModel
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.types import Generator

REFLECTED_MODE_COUNT = 2  # after screening; a tilt has two axes, and either may be wrong
MAX_MODE_REFLECTIONS = 3  # one for each axis of a body's orientation
MODE_REFLECTION_ROWS = 2000  # a reflected mode costs a nat or more
REFLECTED_SENSOR_COUNT = 2  # the axes of a plane that the dynamics barely feel
COVARIATE_RIDGE = 1e-3  # a position's delta is nearly its velocity
REFLECTION_ROUNDS = 2  # of BFGS, for the other weights to adapt
REFLECTION_ROWS = 4000  # the evidence against a reflected plane is weak
REFLECTION_MARGIN = 0.2  # per dimension; the other weights have not adapted to it yet
REFLECTION_SCREENING_ROWS = 500  # enough to tell a large cost from a small one


def try_reflected_sensors(
    source: SourceModel,
    target: MidpointTransitions,
    candidates: list[Candidate],
    rng: Generator,
) -> list[Candidate]:
    """Reflect the best candidate's modes while that lowers its cost, then its weakest sensors.

    The arguments and the result are those of `find_local_minima`. Each sensor must be a dimension
    of the source's state.
    """
    best, *competitors = candidates
    pruning = make_pruning(source)

    def challenge(challengers: list[Candidate], row_count: int, round_count: int) -> None:
        """Optimize the best candidate and `challengers` on the same rows, and keep the winner."""
        nonlocal best
        sample = target.select_rows(slice(row_count))
        survivors = [best, *challengers]
        for _ in range(round_count if challengers else 0):
            optimized = [optimize_candidate(source, sample, c, rng) for c in survivors]
            survivors = pruning.select_survivors(optimized)
        best = survivors[0]
        competitors.extend(survivors[1:])

    neighborhood = _Neighborhood(source, target, best)
    for _ in range(MAX_MODE_REFLECTIONS):
        challenge(neighborhood.list_reflected_modes(), MODE_REFLECTION_ROWS, 1)
        if not is_distinct(best, neighborhood.center):
            break
        neighborhood = _Neighborhood(source, target, best)
    challenge(neighborhood.list_rotated_sensors(), REFLECTION_ROWS, REFLECTION_ROUNDS)
    return pruning.select_survivors([best, *competitors])


class _Neighborhood:
    """The reflections and rotations of one candidate, screened by their cost on a few rows.

    Args:
        source: The source's model.
        target: Shuffled transitions.
        center: The candidate to change.
    """

    def __init__(
        self,
        source: SourceModel,
        target: MidpointTransitions,
        center: Candidate,
    ) -> None:
        self.source = source
        self.center = center
        self.sample = target.select_rows(slice(REFLECTION_SCREENING_ROWS))
        decoder = source.state_decoder
        self.feature_map = center.affine_map.compose_with(decoder)
        self.target_features = target.apply_map(self.feature_map).apply_action_map(
            center.action_map
        )
        self.source_features = source.train_datasets[center.source_index].apply_map(decoder)
        self.modes = list_modes(self.source_features)
        unchanged = self._make_candidate(AffineMap.make_identity(source.state_dimension))
        self.max_cost = unchanged.cost + source.state_dimension * REFLECTION_MARGIN

    def list_reflected_modes(self) -> list[Candidate]:
        """Return the least costly reflections of a position with its velocity."""
        reflections = sorted(map(self._reflect, self.modes), key=lambda each: each.cost)
        return self._keep_promising(reflections[:REFLECTED_MODE_COUNT])

    def list_rotated_sensors(self) -> list[Candidate]:
        """Return `list_orthogonal_corrections` of the sensors whose reflection costs least."""
        indices = sorted(range(self.source.state_dimension), key=lambda i: self._reflect([i]).cost)
        corrections = list_orthogonal_corrections(
            self.source_features,
            self.target_features,
            indices[:REFLECTED_SENSOR_COUNT],
            COVARIATE_RIDGE,
        )
        return self._keep_promising(list(map(self._make_candidate, corrections)))

    def _keep_promising(self, candidates: list[Candidate]) -> list[Candidate]:
        return [
            each
            for each in candidates
            if each.cost < self.max_cost and is_distinct(each, self.center)
        ]

    def _reflect(self, indices: list[int]) -> Candidate:
        return self._make_candidate(make_reflection(self.target_features, indices))

    def _make_candidate(self, correction: AffineMap) -> Candidate:
        encoder = self.source.state_encoder
        affine_map = self.feature_map.compose_with(correction).compose_with(encoder)
        candidate = self.center._replace(affine_map=affine_map)
        objective = make_objective(self.source, self.sample, candidate)
        return candidate._replace(cost=objective.compute_row_costs().mean())
