"""The escape from local minima in which a linear map reflects a weakly coupled part of the state.

No descent crosses a reflection. A body's tilt about one axis, with its rate, is nearly a system of
its own, so a search may end on either side. A walker's horizontal velocity is coupled more weakly
still, and may be rotated too.
"""

from dynaae_np.alignment.maps.linear_search import (
    Candidate,
    is_distinct,
    make_objective,
    optimize_candidate,
    prune_candidates,
)
from dynaae_np.alignment.maps.reflections import (
    list_modes,
    list_orthogonal_corrections,
    make_reflection,
)
from dynaae_np.alignment.settings import AlignmentSettings
from dynaae_np.alignment.source_model import SourceModel
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.types import Generator


def try_reflected_sensors(
    source: SourceModel,
    target: MidpointTransitions,
    candidates: list[Candidate],
    settings: AlignmentSettings,
    rng: Generator,
) -> list[Candidate]:
    """Reflect the best candidate's modes while that lowers its cost, then its weakest sensors.

    The arguments and the result are those of `run_multistart`. Each sensor must be a dimension of
    the source's state.
    """
    options = settings.linear_search
    best, *competitors = candidates

    def challenge(challengers: list[Candidate], row_count: int, round_count: int) -> None:
        """Optimize the best candidate and `challengers` on the same rows, and keep the winner."""
        nonlocal best
        sample = target.select_rows(slice(row_count))
        survivors = [best, *challengers]
        for _ in range(round_count if challengers else 0):
            optimized = [optimize_candidate(source, sample, c, settings, rng) for c in survivors]
            survivors = prune_candidates(optimized, options)
        best = survivors[0]
        competitors.extend(survivors[1:])

    neighborhood = _Neighborhood(source, target, best, settings)
    for _ in range(options.max_mode_reflections):
        challenge(neighborhood.list_reflected_modes(), options.mode_reflection_rows, 1)
        if not is_distinct(best, [neighborhood.center], options):
            break
        neighborhood = _Neighborhood(source, target, best, settings)
    challenge(
        neighborhood.list_rotated_sensors(), options.reflection_rows, options.reflection_rounds
    )
    return prune_candidates([best, *competitors], options)


class _Neighborhood:
    """The reflections and rotations of one candidate, screened by their cost on a few rows.

    Args:
        source: The source's model.
        target: Shuffled transitions.
        center: The candidate to change.
        settings: The settings of the search and of the objective.
    """

    def __init__(
        self,
        source: SourceModel,
        target: MidpointTransitions,
        center: Candidate,
        settings: AlignmentSettings,
    ) -> None:
        self.source = source
        self.center = center
        self.settings = settings
        self.options = settings.linear_search
        self.sample = target.select_rows(slice(self.options.reflection_screening_rows))
        decoder = AffineMap(*source.state_decoder[0])
        self.feature_map = center.affine_map.compose_with(decoder)
        self.target_features = target.apply_map(self.feature_map).apply_action_map(
            center.action_map
        )
        self.source_features = source.train_datasets[center.source_index].apply_map(decoder)
        self.modes = list_modes(self.source_features)
        unchanged = self._make_candidate(AffineMap.make_identity(source.state_dimension))
        self.max_cost = unchanged.cost + source.state_dimension * self.options.reflection_margin

    def list_reflected_modes(self) -> list[Candidate]:
        """Return the least costly reflections of a position with its velocity."""
        reflections = sorted(map(self._reflect, self.modes), key=lambda each: each.cost)
        return self._keep_promising(reflections[: self.options.reflected_mode_count])

    def list_rotated_sensors(self) -> list[Candidate]:
        """Return `list_orthogonal_corrections` of the sensors whose reflection costs least."""
        indices = sorted(range(self.source.state_dimension), key=lambda i: self._reflect([i]).cost)
        corrections = list_orthogonal_corrections(
            self.source_features,
            self.target_features,
            indices[: self.options.reflected_sensor_count],
            self.options.covariate_ridge,
        )
        return self._keep_promising(list(map(self._make_candidate, corrections)))

    def _keep_promising(self, candidates: list[Candidate]) -> list[Candidate]:
        return [
            each
            for each in candidates
            if each.cost < self.max_cost and is_distinct(each, [self.center], self.options)
        ]

    def _reflect(self, indices: list[int]) -> Candidate:
        return self._make_candidate(make_reflection(self.target_features, indices))

    def _make_candidate(self, correction: AffineMap) -> Candidate:
        encoder = AffineMap(*self.source.state_encoder[0])
        affine_map = self.feature_map.compose_with(correction).compose_with(encoder)
        candidate = self.center._replace(affine_map=affine_map)
        objective = make_objective(self.source, self.sample, candidate, self.settings)
        return candidate._replace(cost=objective.compute_row_costs().mean())
