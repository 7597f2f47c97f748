"""Classify the problem, and select and validate a map by the method for its kind."""

from functools import partial

from dynaae_np.alignment.families import try_richer_map
from dynaae_np.alignment.hypotheses import align_vectors
from dynaae_np.alignment.maps.fitting import FittedMap
from dynaae_np.alignment.maps.icp import fit_icp_map, has_switched_dynamics
from dynaae_np.alignment.maps.nonlinear import fit_encoded_image_map, fit_network_map
from dynaae_np.alignment.problem import AlignmentProblem, MapType, ProblemKind
from dynaae_np.alignment.sampling import shuffle_rows
from dynaae_np.alignment.source_model import SourceModel, get_source_model
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.alignment.validation.result import AlignmentResult
from dynaae_np.alignment.validation.smooth_dynamics import validate_fitted_map
from dynaae_np.alignment.validation.switched_dynamics import validate_icp_map
from dynaae_np.alignment.whitening import estimate_signal_subspace
from dynaae_np.types import Generator


def select_alignment_map(
    problem: AlignmentProblem, rng: Generator
) -> tuple[ProblemKind, AlignmentResult]:
    """Find a map from the target's features to the source's.

    Returns:
        The kind of problem, and the selected map with its validation, whether or not it passes.

    Raises:
        ValueError: If the problem's constraints do not apply to its kind.
    """
    kind = classify_problem(problem)
    _validate_constraints(problem, kind)
    if kind is ProblemKind.SWITCHED_DYNAMICS:
        pooled = shuffle_rows(MidpointTransitions.concatenate(problem.source_datasets), rng)
        icp_fit = fit_icp_map(pooled, problem.split.all_but_validation, problem.settings, rng)
        return kind, validate_icp_map(icp_fit, problem, rng)

    source = get_source_model(problem.source_datasets, problem.seed, problem.settings)
    if kind is ProblemKind.VECTOR_OBSERVATIONS:
        return kind, align_vectors(source, problem, rng)
    if kind is ProblemKind.IMAGE_TARGET:  # no linear map reads a state from images
        fit = fit_network_map(source, problem, problem.identity_action_map, rng)
    else:
        fit = _select_image_map(source, problem, rng)
    return kind, validate_fitted_map(source, problem, kind, fit, problem.split.validation, rng)


def classify_problem(problem: AlignmentProblem) -> ProblemKind:
    """Decide whether the dynamics are smooth, and then which domain has images."""
    settings = problem.settings
    if all(has_switched_dynamics(dataset, settings) for dataset in problem.source_datasets):
        return ProblemKind.SWITCHED_DYNAMICS
    source = get_source_model(problem.source_datasets, problem.seed, settings)
    if source.is_image:
        return ProblemKind.IMAGE_SOURCE
    signal = estimate_signal_subspace(problem.split.train, settings.whitening)
    relative_limit = settings.selection.image_dimension_ratio * source.state_dimension
    is_image = signal.output_dimension > max(settings.selection.min_image_dimension, relative_limit)
    if is_image and problem.map_type in (None, MapType.NONLINEAR):
        return ProblemKind.IMAGE_TARGET
    return ProblemKind.VECTOR_OBSERVATIONS


def _validate_constraints(problem: AlignmentProblem, kind: ProblemKind) -> None:
    """Raise ValueError for an option that the fit of this kind of problem would ignore."""
    if kind is ProblemKind.VECTOR_OBSERVATIONS:
        return
    own_type = MapType.LINEAR if kind is ProblemKind.SWITCHED_DYNAMICS else MapType.NONLINEAR
    is_given = {
        f"map_type={problem.map_type}": problem.map_type not in (None, own_type),
        "map_actions": problem.map_actions,
        "known_columns": problem.sensors is not None and len(problem.sensors.known) > 0,
    }
    for option, given in is_given.items():
        if given:
            raise ValueError(
                f"{option}: needs state sensors with smooth dynamics; found a problem of the kind "
                f"{kind}"
            )


def _select_image_map(source: SourceModel, problem: AlignmentProblem, rng: Generator) -> FittedMap:
    """Try a linear map between the images followed by the source's encoder, and then an MLP."""
    fit = fit_encoded_image_map(source, problem, rng)
    fit_richer_map = partial(fit_network_map, source, problem, problem.identity_action_map, rng)
    return try_richer_map(source, problem, ProblemKind.IMAGE_SOURCE, fit, fit_richer_map, rng)
