"""Fit the sensor model: the wiring, the filters and the noise, and then the gains."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.maps.fitting import FittedMap
from dynaae_np.alignment.problem import AlignmentProblem
from dynaae_np.alignment.sensors.candidates import list_candidate_wirings
from dynaae_np.alignment.sensors.degradation import (
    add_filters_and_noise,
    degrade_source,
    make_model,
)
from dynaae_np.alignment.sensors.gains import estimate_sparse_map, is_superseded
from dynaae_np.alignment.sensors.model import SensorModel
from dynaae_np.alignment.sensors.rough_maps import has_plausible_wiring
from dynaae_np.alignment.sensors.selection import select_wiring
from dynaae_np.alignment.sensors.survey import Survey
from dynaae_np.alignment.sensors.wiring import Wiring, is_layout_kept
from dynaae_np.alignment.source_model import SourceModel, get_source_model
from dynaae_np.types import Array, Generator

WIDESPREAD_FRACTION = 0.75  # of the sensors; a robot's velocities alone are fewer
MAX_FILTER_MISFIT = 0.5  # in nats; the error of a true filter's memory leaves less


class SensorFit(NamedTuple):
    """A fitted sensor model, and the problem that remains once it is applied to the source.

    Attributes:
        model: The model.
        problem: Its source's logs are degraded, and its target's actions are no longer delayed.
        source: The model of that source's measured features.
        fit: The map from the target's features to those.
        is_assumed: For each feature and each action, whether only its name or order settled it.
    """

    model: SensorModel
    problem: AlignmentProblem
    source: SourceModel
    fit: FittedMap
    is_assumed: Array


def fit_sensor_model(problem: AlignmentProblem, survey: Survey, rng: Generator) -> SensorFit | None:
    """Explain each target sensor by a few of the source's.

    Args:
        problem: Its target's actions are already shifted by the survey's delay.
        survey: The result of `survey_logs`.
        rng: The source of all randomness.

    Returns:
        The fit, or None if no wiring predicts the target's motion even roughly.
    """
    passed, wirings, counterparts = list_candidate_wirings(problem, survey, rng)
    model = make_model(problem, survey, passed, wirings[0])
    degraded = degrade_source(problem, model)
    if problem.map_type is None and not has_plausible_wiring(degraded, wirings, model.measured):
        return None
    first = _fit_wiring(degraded, model, wirings, counterparts, rng)
    fit, model = first.fit, first.model
    if is_superseded(fit, model, problem):
        return first

    # A rotated frame passes for noise until it is undone, and a mirrored limb has other filters.
    mapped = fit.candidate._replace(network=fit.feature_network).apply(survey.target_log)
    model = add_filters_and_noise(model, survey, mapped)
    # Slower motors or another control rate smooth nearly every sensor too, but leave a misfit.
    is_widespread = np.mean(model.memories[model.measured] > 0) > WIDESPREAD_FRACTION
    if is_widespread and fit.discrepancy > MAX_FILTER_MISFIT:
        model = replace(model, memories=np.zeros_like(model.memories))
    if np.array_equal(model.memories > 0, first.model.memories > 0):
        return first._replace(model=model)
    return _fit_wiring(degrade_source(problem, model), model, wirings, counterparts, rng)


def _fit_wiring(
    problem: AlignmentProblem,
    model: SensorModel,
    wirings: list[Wiring],
    counterparts: Array,
    rng: Generator,
) -> SensorFit:
    """Fit the dynamics of a degraded source, select a wiring by them, and estimate its gains."""
    source = get_source_model(problem, model.measured)
    selection = select_wiring(source, problem, wirings, counterparts, rng)
    is_kept = is_layout_kept(selection.wiring, counterparts, len(model.memories))
    model = replace(model, is_layout_kept=is_kept)
    fit = estimate_sparse_map(source, problem, selection, model, rng)
    return SensorFit(model, problem, source, fit, selection.is_assumed)
