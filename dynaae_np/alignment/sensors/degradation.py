"""The filters and the noise of a wiring's sensors, and the source as they degrade it."""

from dataclasses import replace

import numpy as np

from dynaae_np.alignment.columns import KnownColumn
from dynaae_np.alignment.problem import AlignmentProblem
from dynaae_np.alignment.sampling import is_random_behavior
from dynaae_np.alignment.sensors.candidates import list_unexplained_features
from dynaae_np.alignment.sensors.model import SensorModel
from dynaae_np.alignment.sensors.responses import estimate_memories
from dynaae_np.alignment.sensors.spectra import MEMORIES, estimate_filters_and_noise
from dynaae_np.alignment.sensors.survey import Survey
from dynaae_np.alignment.sensors.wiring import (
    Wiring,
)
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.types import Array

FILTER_DELTA_NOISE = 0.06  # of the RMS delta; the error of an estimated memory leaves less
MAX_MEMORY_ERROR = 0.16  # one sensor's spectrum gives its filter's memory to within this


def make_model(
    problem: AlignmentProblem, survey: Survey, passed: list[KnownColumn], wiring: Wiring
) -> SensorModel:
    """Make the model of the sensors that `wiring` assigns."""
    inputs = wiring.inputs[: survey.source_log.dimension]
    measured = np.flatnonzero(inputs >= 0)
    unexplained = list_unexplained_features(problem, survey.source_roles, passed)
    model = SensorModel(
        survey.source_roles,
        survey.target_roles,
        passed,
        measured,
        missing=np.setdiff1d(unexplained, measured),
        delay=survey.delay,
        memories=np.zeros(len(inputs)),
        noise=np.zeros(len(inputs)),
    )
    actions = slice(len(inputs), None)
    signs = wiring.signs[actions].astype(np.float32)
    readings = survey.target_log.select_columns(inputs)
    readings = replace(readings, actions=readings.actions[:, wiring.inputs[actions]] * signs)
    return add_filters_and_noise(model, survey, readings)


def add_filters_and_noise(
    model: SensorModel, survey: Survey, readings: MidpointTransitions
) -> SensorModel:
    """Estimate both from the survey's target log, with its columns in the source's order."""
    if not survey.is_comparable:
        return model
    physical = np.intersect1d(model.measured, survey.source_roles.physical)
    memories, noise = np.zeros((2, readings.dimension))
    memories[physical], noise[physical] = estimate_filters_and_noise(
        survey.source_log.select_columns(physical), readings.select_columns(physical)
    )
    if len(filtered := np.flatnonzero(memories)):
        # A spectrum detects a filter reliably, but gives its memory only roughly. Sensors share
        # one filter unless they differ, and their responses to random actions are more precise.
        estimates = memories[filtered]
        if is_random_behavior(survey.source_log):
            estimates = estimate_memories(
                *(log.select_columns(filtered) for log in (survey.source_log, readings))
            )
        shared = np.clip(np.median(estimates), MEMORIES[1], MEMORIES[-1])
        memories[np.abs(memories - shared) < MAX_MEMORY_ERROR] = shared
    return replace(model, memories=memories, noise=noise)


def degrade_source(problem: AlignmentProblem, model: SensorModel) -> AlignmentProblem:
    """Apply the model to the source's logs, and count errors only in its measured features."""
    rng = np.random.default_rng(problem.seed)
    logs = [model.degrade_log(log, rng) for log in problem.source_datasets]
    is_measured = np.isin(np.arange(logs[0].dimension), model.measured)

    def compute_distance(features: Array, estimates: Array) -> float:
        return problem.distance_function(features, np.where(is_measured, estimates, features))

    delta_noise = FILTER_DELTA_NOISE if model.memories.any() else problem.delta_noise
    return replace(
        problem, source_datasets=logs, distance_function=compute_distance, delta_noise=delta_noise
    )
