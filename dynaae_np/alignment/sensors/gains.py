"""The precise gains and offsets of a wiring, and the further terms of a rotated frame."""

from dataclasses import replace

import numpy as np

from dynaae_np.alignment.estimation.corrections import CorrectionSpace
from dynaae_np.alignment.estimation.unchanged import EntryKind
from dynaae_np.alignment.maps.entries import ColumnBlock
from dynaae_np.alignment.maps.fitting import (
    MIN_ALLOWANCE,
    ROUNDING_ERROR,
    FittedMap,
    MapEstimation,
    improve_rough_map,
    is_adequate,
    replace_by_simpler_map,
)
from dynaae_np.alignment.networks import compose_networks
from dynaae_np.alignment.problem import AlignmentProblem, CandidateMap, MapType
from dynaae_np.alignment.sensors.model import SensorModel
from dynaae_np.alignment.sensors.rough_maps import make_unit_map
from dynaae_np.alignment.sensors.selection import Selection
from dynaae_np.alignment.source_model import SourceModel
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.types import Generator

MIN_TERM_MISFIT = 0.02  # in nats; the model's own errors leave less
MAX_TERM_ROUNDS = 3  # a frame that is turned about all its axes needs several
TERMS_PER_ROUND = 8  # two turned sensors of three axes have this many large terms
MIN_TERM_FRACTION = 0.1  # of the best term's gain; the others are that term's side effects
MAX_MOTOR_MISFIT = 0.15  # in nats; gains of all sensors absorb this much of another mass
MAX_REMAINING_MISFIT = 0.7  # terms that absorb other physics leave more of it than this


def estimate_sparse_map(
    source: SourceModel,
    problem: AlignmentProblem,
    selection: Selection,
    model: SensorModel,
    rng: Generator,
) -> FittedMap:
    """Estimate the map of a selected wiring, in the simplest family that the data allow."""
    assert problem.sensors is not None
    space = CorrectionSpace.for_columns(source)
    inputs = selection.wiring.inputs[source.columns]
    block = ColumnBlock(problem.sensors, source.columns, inputs, is_actuators=False)
    map_type = MapType.SCALED_PERMUTATION
    # Noise on the deltas hides a misfit of its own size, which a kept layout may have.
    min_allowance = problem.delta_noise if model.is_layout_kept else MIN_ALLOWANCE
    start = _select_start(problem, space, selection.finalists[0])
    estimation = MapEstimation(source, problem, map_type, space, start, rng)
    fit = estimation.keep_unchanged(block, min_allowance)
    if is_superseded(fit, model, problem):
        return replace(fit, finalists=selection.finalists)
    if problem.actuators and EntryKind.ACTUATOR_GAIN not in fit.unchanged_kinds:
        # Other motors change all moments, so the way from the start is long, and nearly level.
        start = improve_rough_map(source, problem, space, estimation.fit.candidate, rng)
        estimation = MapEstimation(source, problem, map_type, space, start, rng)
        fit = estimation.keep_unchanged(block, min_allowance)

    for _ in range(MAX_TERM_ROUNDS if problem.map_type is None else 0):
        if fit.discrepancy < MIN_TERM_MISFIT:
            break
        richer = _add_terms(source, problem, estimation, rng)
        if richer.fit.discrepancy > MAX_REMAINING_MISFIT * estimation.fit.discrepancy:
            break
        estimation = richer
        fit = estimation.keep_unchanged(block, min_allowance)

    unit_map = make_unit_map(problem, selection.wiring)
    unit_entries = block.list_entries(AffineMap(*unit_map.network[0]))
    if (
        model.is_layout_kept
        and problem.actuators
        and EntryKind.SENSOR_GAIN not in fit.unchanged_kinds
    ):
        # In a linear system, one weaker motor is the same as all sensors with a lower gain.
        motor_space = space.fix_coordinates()
        start = improve_rough_map(source, problem, motor_space, unit_map, rng)
        motors = MapEstimation(source, problem, map_type, motor_space, start, rng)
        is_tied = motors.fit.discrepancy <= max(MAX_MOTOR_MISFIT, fit.discrepancy)
        if is_tied and not problem.sensors.known:
            fit = motors.keep_unchanged()
            fit = replace(fit, space=space, unchanged=(*unit_entries, *fit.unchanged))
    if problem.map_type in (MapType.IDENTITY, MapType.SIGNED_PERMUTATION):
        demanded = fit.candidate._replace(network=unit_map.network)
        fit = replace_by_simpler_map(fit, demanded, problem.split.train)
        actuator_entries = [each for each in fit.unchanged if each.kind.is_actuator]
        fit = replace(fit, unchanged=(*unit_entries, *actuator_entries))
    return replace(fit, finalists=selection.finalists)


def is_anchored(fit: FittedMap, model: SensorModel) -> bool:
    """Test whether sensors kept their layout and gains, so that a misfit is not the map's fault.

    One gain suffices, unless spare sensors let the search choose an order and a gain by chance.
    """
    gain_count = sum(entry.kind is EntryKind.SENSOR_GAIN for entry in fit.unchanged)
    chance_count = len(model.measured) / 2 if model.has_spare_sensors else 0
    return model.is_layout_kept and gain_count > chance_count


def may_imitate_dense_map(fit: FittedMap, model: SensorModel, problem: AlignmentProblem) -> bool:
    """Test whether a map needs more than a wiring to explain the target.

    That is further terms, unless it keeps a gain; or spare sensors with a misfit or with other
    actuators, unless it is anchored.
    """
    network, action_map = fit.candidate
    has_terms = np.count_nonzero(network[0][0]) > len(model.measured)
    has_other_actuators = not problem.map_actions and not np.allclose(
        action_map.matrix, problem.identity_action_map.matrix, atol=ROUNDING_ERROR
    )
    is_strained = has_other_actuators or not is_adequate(fit, problem)
    if model.has_spare_sensors and is_strained:
        return not is_anchored(fit, model)
    return bool(has_terms) and EntryKind.SENSOR_GAIN not in fit.unchanged_kinds


def is_superseded(fit: FittedMap, model: SensorModel, problem: AlignmentProblem) -> bool:
    """Test whether spare sensors call for a dense map, so that a sparse one needs no more work."""
    is_open = model.has_spare_sensors and not (problem.map_type or model.delay)
    return is_open and may_imitate_dense_map(fit, model, problem)


def _select_start(
    problem: AlignmentProblem, space: CorrectionSpace, rough: CandidateMap
) -> CandidateMap:
    """Return the problem's initial map if it has the wiring of `rough`, and otherwise that."""
    if problem.initial is None or not problem.initial.map_type.is_permutation:
        return rough
    network, action_map = problem.initial.candidate
    initial = CandidateMap(compose_networks(network, [space.from_features]), action_map)
    signs = [
        np.sign(np.r_[each.network[0][0].ravel(), each.action_map.weights.ravel()])
        for each in (initial, rough)
    ]
    return initial if np.array_equal(*signs) else rough


def _add_terms(
    source: SourceModel, problem: AlignmentProblem, estimation: MapEstimation, rng: Generator
) -> MapEstimation:
    """Estimate again with the terms that promise most, and with the reverse of each."""
    space = estimation.fit.space
    gains = estimation.score_terms() * ~space.mask[: space.dimension, : space.dimension]
    threshold = max(
        np.sort(gains, axis=None)[-TERMS_PER_ROUND:][0], MIN_TERM_FRACTION * gains.max()
    )
    is_added = gains >= threshold
    space = space.add_terms(is_added | is_added.T)
    start = improve_rough_map(source, problem, space.fix_actions(), estimation.fit.candidate, rng)
    return MapEstimation(source, problem, MapType.SCALED_PERMUTATION, space, start, rng)
