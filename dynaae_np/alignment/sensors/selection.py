"""Choose among wirings by the dynamics, and among those that tie by the fewest changes."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.estimation.corrections import CorrectionSpace
from dynaae_np.alignment.maps.fitting import compare_row_costs, compute_row_costs, improve_rough_map
from dynaae_np.alignment.problem import AlignmentProblem, CandidateMap
from dynaae_np.alignment.sensors.rough_maps import (
    find_comparable_logs,
    make_unit_map,
    match_wiring_moments,
)
from dynaae_np.alignment.sensors.wiring import Wiring, changes_far_less, is_layout_kept
from dynaae_np.alignment.source_model import SourceModel
from dynaae_np.alignment.validation.ambiguity import (
    MIN_ROUGH_MARGIN,
    compare_finalists,
    compute_correlation_margins,
)
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.types import EPSILON, Array, Generator

SCREENING_ROWS = 600  # enough to tell a symmetry of the dynamics from a wrong wiring
COMPARISON_ROWS = 4000  # to tell apart wirings that differ in one weakly coupled sensor
MAX_CORRELATION_MARGIN = 3  # over chance; a wiring that is this far behind is no symmetry
STATISTICS_WEIGHT = 0.5  # over chance; their order also reflects a skew, which no other test sees
MAX_ROUGH_RATIO = 4  # over chance; with rough gains, an exact mirror image stays within this
MAX_FINALIST_COUNT = 6  # each is refitted


class Selection(NamedTuple):
    """The selected wiring.

    Attributes:
        wiring: The wiring.
        finalists: Its map with rough gains, followed by those that it must be told from.
        is_assumed: For each feature and each action, whether a wiring that ties reads it
            differently, and lost only because it changes more.
    """

    wiring: Wiring
    finalists: tuple[CandidateMap, ...]
    is_assumed: Array


class _Start(NamedTuple):
    wiring: Wiring
    candidate: CandidateMap
    row_costs: Array


def select_wiring(
    source: SourceModel,
    problem: AlignmentProblem,
    wirings: list[Wiring],
    counterparts: Array,
    rng: Generator,
) -> Selection:
    """Select one of `wirings`, which are in the order of their statistics.

    Of those that no evidence clearly rejects, the one with the fewest changes wins if the layout
    was kept, and otherwise the one that fits best.
    """
    space = CorrectionSpace.for_columns(source)
    feature_count = source.pooled_features.dimension
    actions = slice(feature_count, None)
    unchanged = Wiring(counterparts, np.ones(len(counterparts)))
    starts = _keep_tied_starts(source, problem, space, wirings, unchanged, rng)

    is_kept = any(is_layout_kept(each.wiring, counterparts, feature_count) for each in starts)
    if is_kept:
        starts.sort(key=lambda each: _count_changes(source, problem, each.wiring, counterparts))
    elif not problem.map_actions:  # the user says that the actuators are the same
        starts = [each for each in starts if each.wiring.is_equal(unchanged, actions)] or starts
    best, *others = starts

    is_assumed = np.zeros(len(counterparts), bool)
    competitors = []
    for other in others:
        if other.wiring.is_equal(best.wiring):
            continue
        if is_kept and changes_far_less(best.wiring, other.wiring, counterparts):
            is_assumed |= np.any(np.array(best.wiring) != np.array(other.wiring), axis=0)
        else:
            competitors.append(other)
    starts = [best, *competitors][:MAX_FINALIST_COUNT]
    finalists = [
        improve_rough_map(source, problem, space.fix_actions(), each.candidate, rng)
        for each in starts
    ]
    index = 0
    if competitors and not is_kept:  # with refitted gains, the test of uniqueness is sharper
        sample = problem.split.train.select_rows(slice(COMPARISON_ROWS))
        comparisons = compare_finalists(source, problem, space, finalists, sample, rng)
        index = int(np.argmin([-STATISTICS_WEIGHT, *(each.separation for each in comparisons)]))
    finalists.insert(0, finalists.pop(index))
    return Selection(starts[index].wiring, tuple(finalists), is_assumed)


def _count_changes(
    source: SourceModel, problem: AlignmentProblem, wiring: Wiring, counterparts: Array
) -> int:
    """Count the columns that a wiring moves or negates, and those that then need an offset."""
    readings = make_unit_map(problem, wiring).apply(problem.split.train).midpoints
    expected = source.pooled_features.midpoints[:, source.columns]
    medians = np.median(readings, axis=0)
    is_shifted = (medians < expected.min(axis=0)) | (medians > expected.max(axis=0))
    return int(wiring.find_changes(counterparts).sum() + is_shifted.sum())


def _keep_tied_starts(
    source: SourceModel,
    problem: AlignmentProblem,
    space: CorrectionSpace,
    wirings: list[Wiring],
    unchanged: Wiring,
    rng: Generator,
) -> list[_Start]:
    """Give each wiring rough gains, and keep those that no evidence clearly rejects."""
    sample = problem.split.train.select_rows(slice(SCREENING_ROWS))
    reference, target = find_comparable_logs(problem)

    def make_start(wiring: Wiring, candidate: CandidateMap) -> _Start:
        states = candidate.apply(sample).apply_map(space.to_states)
        return _Start(wiring, candidate, compute_row_costs(source, states))

    def make_rough_start(wiring: Wiring) -> _Start:
        return make_start(wiring, match_wiring_moments(problem, wiring, reference, target))

    def make_unit_start(wiring: Wiring) -> _Start:
        return make_start(wiring, make_unit_map(problem, wiring))

    def make_motor_start(wiring: Wiring) -> _Start:
        unit_map = make_unit_map(problem, wiring)
        mapped = unit_map.apply(target)
        expected_stds = reference.deltas[:, source.columns].std(axis=0) + EPSILON
        strength = np.median(mapped.deltas.std(axis=0) / expected_stds)
        weights, offset = unit_map.action_map
        action_map = AffineMap.from_arrays(strength * weights, strength * offset)
        return make_start(wiring, unit_map._replace(action_map=action_map))

    # Unit gains are exact if they are right, though other motors scale all of their deltas alike.
    # Moments must do otherwise, and need a like behavior.
    factories = [make_rough_start, make_unit_start] + [make_motor_start] * bool(problem.actuators)
    make_first = min(factories, key=lambda make: make(wirings[0]).row_costs.mean())
    starts = [make_first(wiring) for wiring in wirings]
    if make_first is not make_unit_start:
        is_unchanged = [not each.find_changes(unchanged.inputs).any() for each in wirings]
        starts += [make_unit_start(wiring) for wiring in compress(wirings, is_unchanged)]

    best_costs = min((start.row_costs for start in starts), key=np.mean)
    ratios = np.array(
        [
            compare_row_costs(best_costs, each.row_costs, sample, min_margin=MIN_ROUGH_MARGIN)
            for each in starts
        ]
    )
    tied = list(compress(starts, ratios <= 1))
    doubtful = list(compress(starts, (ratios > 1) & (ratios <= MAX_ROUGH_RATIO)))
    feature_count = source.pooled_features.dimension
    if any(is_layout_kept(each.wiring, unchanged.inputs, feature_count) for each in starts):
        tied += _retry_simplest_start(source, problem, space, tied, doubtful, unchanged.inputs, rng)
    elif problem.map_actions:  # a mirror image must lose as a finalist, with refitted gains
        tied += doubtful
    starts = tied
    margins = compute_correlation_margins(problem, space, [start.candidate for start in starts])
    return [
        start
        for start, margin in zip(starts, [0, *margins], strict=True)
        if margin < MAX_CORRELATION_MARGIN
    ]


def _retry_simplest_start(
    source: SourceModel,
    problem: AlignmentProblem,
    space: CorrectionSpace,
    tied: list[_Start],
    doubtful: list[_Start],
    counterparts: Array,
    rng: Generator,
) -> list[_Start]:
    """Return the start of the fewest changes if it is doubtful, and ties with refitted gains."""
    simplest = min(tied + doubtful, key=lambda each: each.wiring.find_changes(counterparts).sum())
    if any(simplest is each for each in tied):
        return []
    maps = [
        improve_rough_map(source, problem, space.fix_actions(), each.candidate, rng)
        for each in (tied[0], simplest)
    ]
    sample = problem.split.train.select_rows(slice(COMPARISON_ROWS))
    (comparison,) = compare_finalists(source, problem, space, maps, sample, rng)
    return [simplest] if comparison.separation <= 1 else []
