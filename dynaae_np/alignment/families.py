"""Fit the families of maps from the simplest.

The order is identity, signed permutation, scaled permutation, linear, nonlinear. A richer family is
fitted only if the simpler one leaves a systematic misfit, and is taken only if it is better on the
selection rows by more than chance.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from dynaae_np.alignment.estimation.corrections import CorrectionSpace
from dynaae_np.alignment.maps.fitting import (
    FittedMap,
    compare_costs,
    estimate_map,
    improve_rough_map,
    settle_actuators,
)
from dynaae_np.alignment.maps.linear import fit_linear_map, relax_permutation
from dynaae_np.alignment.maps.nonlinear import (
    fit_linearized_map,
    fit_nonlinear_sensor_map,
    has_redundant_sensors,
)
from dynaae_np.alignment.maps.permutation import (
    fit_scaled_permutation,
    is_within_errors,
    make_column_space,
    refine_permutation,
    round_to_unit_gains,
)
from dynaae_np.alignment.networks import compose_networks
from dynaae_np.alignment.problem import AlignmentProblem, MapType, ProblemKind
from dynaae_np.alignment.source_model import SourceModel
from dynaae_np.alignment.validation.metrics import ValidationMetrics
from dynaae_np.alignment.validation.smooth_dynamics import validate_fitted_map
from dynaae_np.alignment.validation.thresholds import compute_score, list_failed_checks
from dynaae_np.types import Generator


def fit_simplest_map(source: SourceModel, problem: AlignmentProblem, rng: Generator) -> FittedMap:
    """Refit the initial map, and search afresh unless there is one that leaves no misfit."""
    initial_fit = _refit_initial_map(source, problem, rng)
    if initial_fit and is_adequate(initial_fit, problem):
        return _simplify(source, problem, initial_fit)
    fit = fit_first_plausible_map(source, problem, rng)
    if initial_fit and not is_preferable(source, problem, fit, initial_fit):
        return _simplify(source, problem, initial_fit)
    return fit


def fit_first_plausible_map(
    source: SourceModel, problem: AlignmentProblem, rng: Generator
) -> FittedMap:
    """Fit a permutation if one is plausible or demanded, and otherwise a linear map."""
    if problem.map_type is None or problem.map_type.is_permutation:
        if fit := fit_scaled_permutation(source, problem, rng):
            return _simplify(source, problem, fit)
        if problem.map_type:
            raise ValueError(
                f"map_type={problem.map_type}: needs a varying target sensor for each varying "
                "source sensor, and at most `config.features` of them"
            )
    return fit_linear_map(source, problem, rng)


def try_linear_map(
    source: SourceModel, problem: AlignmentProblem, fit: FittedMap, rng: Generator
) -> FittedMap:
    """Return a linear map if a permutation leaves a misfit and it is better, and else `fit`."""
    if problem.map_type or not fit.map_type.is_permutation or is_adequate(fit, problem):
        return fit
    overfitting_cost = source.state_dimension**2 / (2 * len(problem.split.train))
    if fit.discrepancy < overfitting_cost:  # as in AIC: the added weights would lose more than that
        return fit
    # A slight misfit puts the best linear map in the same basin, where one step can test it.
    is_slight = fit.discrepancy <= problem.settings.thresholds.max_tolerable_discrepancy
    if is_slight and not is_preferable(
        source, problem, relax_permutation(source, problem, fit, rng), fit
    ):
        return fit
    linear_fit = fit_linear_map(source, problem, rng, simpler_fit=fit)
    return linear_fit if is_preferable(source, problem, linear_fit, fit) else fit


def try_linearized_sensors(
    source: SourceModel, problem: AlignmentProblem, fit: FittedMap, rng: Generator
) -> FittedMap | None:
    """Return a nonlinear map if redundant sensors show by themselves that one is needed."""
    is_permutation = fit.map_type.is_permutation
    if problem.map_type not in (None, MapType.NONLINEAR):
        return None
    if is_permutation and is_adequate(fit, problem):
        return None
    richer = fit_linearized_map(source, problem, fit, rng)
    if richer is None or not is_permutation:
        return richer
    held_out = [each.map_to_states(problem.split.selection) for each in (richer, fit)]
    return richer if compare_costs(source, problem, *held_out).is_significant else None


def try_nonlinear_map(
    source: SourceModel, problem: AlignmentProblem, fit: FittedMap, rng: Generator
) -> FittedMap:
    """Return a nonlinear map if it is demanded or better, and otherwise `fit`."""
    if problem.map_type is MapType.NONLINEAR:
        return fit_nonlinear_sensor_map(source, problem, fit, rng)
    is_sensor_missing = problem.split.train.dimension < source.state_dimension
    if problem.map_type or is_sensor_missing:  # a network would invent the missing sensor
        return fit
    if fit.map_type.is_permutation and is_adequate(fit, problem):
        return fit
    kind = ProblemKind.VECTOR_OBSERVATIONS
    fit_richer_map = partial(fit_nonlinear_sensor_map, source, problem, fit, rng)
    return try_richer_map(source, problem, kind, fit, fit_richer_map, rng)


def try_richer_map(
    source: SourceModel,
    problem: AlignmentProblem,
    kind: ProblemKind,
    fit: FittedMap,
    fit_richer_map: Callable[[], FittedMap],
    rng: Generator,
) -> FittedMap:
    """Fit a network if `fit` fails on the selection rows in a way that it could correct.

    The likelihood's Jacobian term is exact only for affine maps. So unless `fit` is a permutation,
    which a network could beat by absorbing other physics, their validation scores decide.
    """
    settings = problem.settings

    def measure(each: FittedMap) -> ValidationMetrics:
        metrics = validate_fitted_map(
            source, problem, kind, each, problem.split.selection, rng
        ).metrics
        # A network has no `policy_bias`, so that check would favor it.
        return replace(metrics, validation_row_count=len(problem.split.train), policy_bias=None)

    metrics = measure(fit)
    failed_names = {check.name for check in list_failed_checks(metrics, settings)}
    is_imprecise = bool(failed_names & {"policy_error", "ambiguity", "discrepancy"})
    if not (
        "residual_ratio" in failed_names
        or (is_imprecise and has_redundant_sensors(source, problem))
    ):
        return fit
    richer = fit_richer_map()
    if fit.map_type.is_permutation:
        return richer if is_preferable(source, problem, richer, fit) else fit
    return (
        richer
        if compute_score(measure(richer), settings) > compute_score(metrics, settings)
        else fit
    )


def is_adequate(fit: FittedMap, problem: AlignmentProblem) -> bool:
    """Test whether a map leaves no more misfit than equal physics do."""
    return fit.discrepancy <= problem.settings.thresholds.max_discrepancy


def is_preferable(
    source: SourceModel, problem: AlignmentProblem, richer: FittedMap, simpler: FittedMap
) -> bool:
    """Test whether `richer` predicts the selection rows better by more than chance.

    A richer map can also lower the cost by absorbing some of other physics. So it must remove most
    of the misfit too.
    """
    held_out = [fit.map_to_states(problem.split.selection) for fit in (richer, simpler)]
    if not compare_costs(source, problem, *held_out).is_significant:
        return False
    settings = problem.settings
    max_discrepancy = settings.selection.max_remaining_misfit_fraction * simpler.discrepancy
    max_discrepancy = min(max_discrepancy, settings.selection.max_remaining_discrepancy)
    return is_adequate(richer, problem) or richer.discrepancy <= max_discrepancy


def _refit_initial_map(
    source: SourceModel, problem: AlignmentProblem, rng: Generator
) -> FittedMap | None:
    """Refit an affine initial map within its family. An ambiguous one needs a new search."""
    initial = problem.initial
    if initial is None or initial.is_ambiguous or initial.map_type is MapType.NONLINEAR:
        return None
    is_permutation = initial.map_type.is_permutation
    space = (
        make_column_space(source, problem) if is_permutation else CorrectionSpace.for_states(source)
    )
    network = compose_networks(initial.candidate.network, space.from_features)
    start = improve_rough_map(
        source, problem, space, initial.candidate._replace(network=network), rng
    )
    if is_permutation:
        return refine_permutation(source, problem, start, rng)
    free = estimate_map(source, problem, MapType.LINEAR, space, start, rng)
    return settle_actuators(source, problem, start, free, rng)


def _simplify(source: SourceModel, problem: AlignmentProblem, fit: FittedMap) -> FittedMap:
    """Drop the gains and offsets of a scaled permutation, unless the data show that they matter."""
    if fit.map_type is not MapType.SCALED_PERMUTATION:
        return fit
    simpler = round_to_unit_gains(fit, problem)
    if problem.map_type in (MapType.IDENTITY, MapType.SIGNED_PERMUTATION):
        return simpler
    if is_within_errors(fit, simpler.candidate, problem):
        # Other physics also make gains and offsets fit better, but then they leave a misfit.
        is_better = is_adequate(fit, problem) and is_preferable(source, problem, fit, simpler)
        return fit if is_better else simpler
    return fit
