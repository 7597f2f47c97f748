"""Maps that mix all sensors: a linear one, and a nonlinear one only if that is better."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from dynaae_np.alignment.estimation.corrections import CorrectionSpace
from dynaae_np.alignment.maps.actuators import list_action_maps
from dynaae_np.alignment.maps.fitting import (
    FittedMap,
    MapEstimation,
    compare_costs,
    improve_rough_map,
    is_adequate,
)
from dynaae_np.alignment.maps.linear import fit_linear_map
from dynaae_np.alignment.maps.nonlinear import (
    fit_linearized_map,
    fit_nonlinear_sensor_map,
    has_redundant_sensors,
)
from dynaae_np.alignment.networks import compose_networks
from dynaae_np.alignment.problem import AlignmentProblem, MapType, ProblemKind
from dynaae_np.alignment.source_model import SourceModel
from dynaae_np.alignment.validation.checks import Checks, run_checks
from dynaae_np.alignment.validation.smooth_dynamics import validate_fitted_map
from dynaae_np.types import Generator


def fit_dense_map(source: SourceModel, problem: AlignmentProblem, rng: Generator) -> FittedMap:
    """Fit the simplest map of state sensors in which every sensor may feed every state."""
    fit = _refit_initial_map(source, problem, rng)
    if not (fit and is_adequate(fit, problem)):
        searched = fit_linear_map(source, problem, rng)
        fit = searched if fit is None or _is_preferable(source, problem, searched, fit) else fit
    if problem.actuators and not (problem.map_actions or is_adequate(fit, problem)):
        fit = _fit_rewired_actuators(source, problem, rng) or fit

    is_sensor_missing = problem.split.train.dimension < source.state_dimension
    if problem.map_type is MapType.LINEAR or (is_sensor_missing and problem.map_type is None):
        return fit  # a network would invent the missing sensor
    if linearized := fit_linearized_map(source, problem, fit, rng):
        return linearized
    fit_richer_map = partial(fit_nonlinear_sensor_map, source, problem, fit, rng)
    if problem.map_type is MapType.NONLINEAR:
        return fit_richer_map()
    return try_richer_map(
        source, problem, ProblemKind.VECTOR_OBSERVATIONS, fit, fit_richer_map, rng
    )


def try_richer_map(
    source: SourceModel,
    problem: AlignmentProblem,
    kind: ProblemKind,
    fit: FittedMap,
    fit_richer_map: Callable[[], FittedMap],
    rng: Generator,
) -> FittedMap:
    """Fit a network if `fit` fails on the selection rows in a way that it could correct.

    The likelihood's Jacobian term is exact only for affine maps, so their checks decide.
    """

    def check_map(each: FittedMap) -> Checks:
        result = validate_fitted_map(source, problem, kind, each, problem.split.selection, rng)
        metrics = replace(result.metrics, validation_row_count=len(problem.split.train))
        return run_checks(metrics, problem.settings.thresholds)

    checks = check_map(fit)
    is_improvable = not (checks.is_aligned and is_adequate(fit, problem))
    if checks.fit.has_passed and not (is_improvable and has_redundant_sensors(source, problem)):
        return fit
    richer = fit_richer_map()
    return richer if check_map(richer).score > checks.score else fit


def _fit_rewired_actuators(
    source: SourceModel, problem: AlignmentProblem, rng: Generator
) -> FittedMap | None:
    """Return a linear map with another order or sign of the actuators, if that explains all."""
    likeliest, *_ = list_action_maps(source, problem, rng)
    if np.all(np.diag(likeliest.weights) > 0):
        return None
    fit = fit_linear_map(source, replace(problem, map_actions=True), rng)
    return fit if is_adequate(fit, problem) else None


def _is_preferable(
    source: SourceModel, problem: AlignmentProblem, first: FittedMap, second: FittedMap
) -> bool:
    """Test whether `first` predicts the selection rows better by more than chance."""
    held_out = [fit.map_to_states(problem.split.selection) for fit in (first, second)]
    return compare_costs(source, problem, *held_out).is_significant


def _refit_initial_map(
    source: SourceModel, problem: AlignmentProblem, rng: Generator
) -> FittedMap | None:
    """Refit a linear initial map. An ambiguous one needs a new search."""
    initial = problem.initial
    if initial is None or initial.is_ambiguous or initial.map_type is not MapType.LINEAR:
        return None
    space = CorrectionSpace.for_states(source)
    network = compose_networks(initial.candidate.network, space.from_features)
    start = initial.candidate._replace(network=network)
    start = improve_rough_map(source, problem, space, start, rng)
    return MapEstimation(source, problem, MapType.LINEAR, space, start, rng).keep_unchanged()
