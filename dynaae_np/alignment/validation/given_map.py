"""Validation of a map that is given, and must not be fitted again."""

from dataclasses import replace

from dynaae_np.alignment.estimation.corrections import CorrectionSpace
from dynaae_np.alignment.maps.fitting import MapEstimation, replace_by_simpler_map
from dynaae_np.alignment.maps.icp import has_switched_dynamics, make_identity_fit
from dynaae_np.alignment.model_selection import select_alignment_map
from dynaae_np.alignment.problem import AlignmentProblem, CandidateMap, MapType
from dynaae_np.alignment.sampling import shuffle_rows
from dynaae_np.alignment.source_model import get_dense_source_model
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.alignment.validation.result import AlignmentResult
from dynaae_np.alignment.validation.smooth_dynamics import validate_fitted_map
from dynaae_np.alignment.validation.switched_dynamics import validate_icp_map
from dynaae_np.types import Generator


def validate_identity_map(problem: AlignmentProblem, rng: Generator) -> AlignmentResult:
    """Test whether a target that is already translated follows the source.

    The identity's error is the change that the target's rows show beyond chance.

    Args:
        problem: Its target has the source's features, or its `sensors` pair the two by name.
        rng: The source of all randomness.
    """
    if all(has_switched_dynamics(dataset) for dataset in problem.source_datasets):
        pooled = shuffle_rows(MidpointTransitions.concatenate(problem.source_datasets), rng)
        return validate_icp_map(make_identity_fit(pooled), problem, rng)
    if problem.sensors:
        return select_alignment_map(replace(problem, map_type=MapType.IDENTITY), rng)

    source = get_dense_source_model(problem)
    space = CorrectionSpace.for_states(source)
    identity = CandidateMap([space.from_features], problem.identity_action_map)
    best = MapEstimation(source, problem, MapType.IDENTITY, space, identity, rng).keep_unchanged()
    best = replace(best, error_matrices=0 * best.error_matrices)
    fit = replace_by_simpler_map(best, identity, problem.split.train)
    return validate_fitted_map(source, problem, fit, rng)
