"""Select the simplest map between two cameras that passes validation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, tee
from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.frames.comparison import BatchFunction, compare_frames
from dynaae_np.alignment.frames.dataset import (
    FrameDataset,
    FrameRows,
    fit_frame_dataset,
    fit_frame_scaler,
    sample_frame_rows,
    split_frame_rows,
)
from dynaae_np.alignment.frames.linear_map import (
    SAMPLE_SIZE,
    fit_frame_map,
    generate_initial_maps,
    search_state_maps,
)
from dynaae_np.alignment.frames.source import FrameSource, concatenate_logs, generate_frame_sources
from dynaae_np.alignment.frames.validation import validate_frame_map
from dynaae_np.alignment.problem import MapType
from dynaae_np.alignment.settings import AlignmentSettings
from dynaae_np.alignment.validation.checks import PASSING_SCORE, run_checks
from dynaae_np.alignment.validation.metrics import ValidationMetrics, compute_tail_growth
from dynaae_np.alignment.whitening import fit_zca_whitening
from dynaae_np.logs import ActionEncoder, Transitions
from dynaae_np.mappings import ColumnMap, ObservationMap
from dynaae_np.numerics.regression import fit_ridge_regression
from dynaae_np.types import Generator

MAX_GIVEN_MAP_ROWS = 4000  # validate a map that needs no fit; as many as a fit holds out
MAX_IDENTITY_BIAS = 0.08  # a linear map reaches this, so one is fitted beyond it
TAIL_RANK = 32  # principal components; later ones have long tails in a bounded scene too


@dataclass(frozen=True)
class FrameProblem:
    """Both cameras' raw logs.

    Attributes:
        source_logs: One for each behavior.
        target_logs: The same for the target.
        action_encoder: The encoder of both domains' actions.
        policy: From a batch of the source's frames to encoded actions, if the user gave one.
        has_policy_log: Whether a log of the source shows the states that the policy visits.
        seed: The seed of all randomness.
        settings: All settings of the alignment.
    """

    source_logs: list[Transitions]
    target_logs: list[Transitions]
    action_encoder: ActionEncoder
    policy: BatchFunction | None
    has_policy_log: bool
    seed: int
    settings: AlignmentSettings

    @cached_property
    def target_rows(self) -> FrameRows:
        """The shuffled rows of all the target's logs."""
        log = concatenate_logs(self.target_logs)
        rng = np.random.default_rng(self.seed)
        return sample_frame_rows(log, self.action_encoder, self.settings.frames, rng)

    def generate_sources(self) -> Iterator[FrameSource]:
        """Apply `generate_frame_sources`, with randomness that does not depend on the target."""
        options = self.settings.frames
        rng = np.random.default_rng(self.seed)
        return generate_frame_sources(self.source_logs, self.action_encoder, options, rng)


class FrameResult(NamedTuple):
    """A map between raw frames and its validation, whether or not it passes."""

    observation_map: ObservationMap
    metrics: ValidationMetrics


def select_frame_map(
    problem: FrameProblem, map_type: MapType | None, initial: BatchFunction | None, rng: Generator
) -> FrameResult:
    """Try the identity, and then a linear map, against each of the source's behaviors.

    Args:
        problem: The logs and the settings.
        map_type: `IDENTITY` or `LINEAR` to try only that family, or None.
        initial: An earlier map between the frames, which is one more start of the search.
        rng: The source of the search's randomness.

    Returns:
        The simplest map that fits, or else the one of the highest score.

    Raises:
        ValueError: If `map_type` does not apply to these frames.
    """
    source_shape = problem.source_logs[0].observations.shape[1:]
    target_shape = problem.target_logs[0].observations.shape[1:]
    families = [MapType.LINEAR]
    if source_shape == target_shape:
        families.insert(0, MapType.IDENTITY)
    if map_type not in (None, *families):
        raise ValueError(
            f"map_type: found {map_type}; expected {' or '.join(families)} between frames of the "
            f"shapes {target_shape} and {source_shape}"
        )

    # Generators are lazy, so nothing is fitted after a map has passed.
    identity_sources, linear_sources = tee(problem.generate_sources())
    results: list[Iterator[FrameResult]] = []
    if map_type is not MapType.LINEAR and source_shape == target_shape:
        identity = ColumnMap.make_identity(source_shape)
        results.append(_validate_given_map(problem, each, identity) for each in identity_sources)
    if map_type is not MapType.IDENTITY:
        results.append(_generate_linear_maps(problem, linear_sources, initial, rng))
    return _select_result(chain(*results), problem.settings)


def validate_given_frame_map(problem: FrameProblem, observation_map: ObservationMap) -> FrameResult:
    """Validate a map that was not fitted on the problem's logs, such as a saved one."""
    sources = problem.generate_sources()
    results = (_validate_given_map(problem, source, observation_map) for source in sources)
    return _select_result(results, problem.settings)


def _select_result(results: Iterator[FrameResult], settings: AlignmentSettings) -> FrameResult:
    """Return the first map that passes and that no fit would improve, or else the best."""
    earlier_results = []
    for result in results:
        is_identity = isinstance(result.observation_map, ColumnMap)
        bias = result.metrics.implied_action_bias or 0
        is_improvable = is_identity and bias > MAX_IDENTITY_BIAS
        if run_checks(result.metrics, settings.thresholds).is_aligned and not is_improvable:
            return result
        earlier_results.append(result)
    return max(
        earlier_results, key=lambda result: run_checks(result.metrics, settings.thresholds).score
    )


def _validate_given_map(
    problem: FrameProblem, source: FrameSource, observation_map: ObservationMap
) -> FrameResult:
    rows = problem.target_rows.select_rows(slice(MAX_GIVEN_MAP_ROWS))
    is_fitted = not isinstance(observation_map, ColumnMap)
    metrics = validate_frame_map(source, rows, observation_map, problem.policy, is_fitted=is_fitted)
    return FrameResult(observation_map, metrics)


def _generate_linear_maps(
    problem: FrameProblem,
    sources: Iterator[FrameSource],
    initial: BatchFunction | None,
    rng: Generator,
) -> Iterator[FrameResult]:
    """Fit and validate one linear map for each model of the source."""
    options = problem.settings.frames
    train_rows, validation_rows = split_frame_rows(problem.target_rows, rng)
    target = fit_frame_dataset(train_rows, fit_frame_scaler([train_rows], options, rng))
    for source in sources:
        results = []
        for frame_map in _fit_competing_maps(source, target, initial, problem.settings, rng):
            metrics = validate_frame_map(
                source, validation_rows, frame_map, problem.policy, is_fitted=True
            )
            results.append(FrameResult(frame_map, metrics))
        (best_map, metrics), *competitors = results

        # The ambiguity exceeds 1 if a competitor passes validation too.
        scores = [
            run_checks(each.metrics, problem.settings.thresholds).score for each in competitors
        ]
        metrics = replace(metrics, ambiguity=max(scores, default=0) / PASSING_SCORE)
        if not problem.has_policy_log:
            # The policy may go anywhere, and the map cannot draw states that no log has.
            metrics = replace(metrics, tail_growth=_measure_tail_growth(source))
        yield FrameResult(best_map, metrics)


def _fit_competing_maps(
    source: FrameSource,
    target: FrameDataset,
    initial: BatchFunction | None,
    settings: AlignmentSettings,
    rng: Generator,
) -> list[ObservationMap]:
    """Return the best linear map between the frames, and then its competitor if it has one."""
    initial_maps = generate_initial_maps(source.states, target.slow_features)
    if initial:
        sample = slice(SAMPLE_SIZE)
        states = compare_frames(source.dataset, target.rows.select_rows(sample), initial).states
        inputs = target.slow_features.midpoints[sample]
        initial_maps.append(fit_ridge_regression(inputs, states.midpoints))
    state_maps = search_state_maps(source, target.slow_features, initial_maps, rng)
    return [fit_frame_map(source, target, state_map) for state_map in state_maps]


def _measure_tail_growth(source: FrameSource) -> float:
    """Apply `compute_tail_growth` to the source's partially whitened frames."""
    components = source.dataset.components[:, :TAIL_RANK]
    whitening = fit_zca_whitening(components, is_partial=True)
    return compute_tail_growth(whitening(components))
