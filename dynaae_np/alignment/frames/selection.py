"""Select the simplest map between two cameras that passes validation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, tee
from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.frames.dataset import (
    BatchFunction,
    FrameRows,
    fit_frame_dataset,
    fit_frame_scaler,
    sample_frame_rows,
    split_frame_rows,
)
from dynaae_np.alignment.frames.linear_map import fit_frame_maps
from dynaae_np.alignment.frames.source import FrameSource, generate_frame_sources
from dynaae_np.alignment.frames.validation import (
    MAX_COMPARED_ROWS,
    FrameDistance,
    validate_frame_map,
)
from dynaae_np.alignment.problem import MapType
from dynaae_np.alignment.settings import AlignmentSettings
from dynaae_np.alignment.validation.checks import check_fit, run_checks
from dynaae_np.alignment.validation.metrics import (
    ValidationMetrics,
    compute_ambiguity,
    compute_tail_growth,
)
from dynaae_np.alignment.whitening import fit_zca_whitening
from dynaae_np.logs import ActionEncoder, Transitions
from dynaae_np.mappings import ColumnMap, ObservationMap
from dynaae_np.types import Generator

MAX_GIVEN_MAP_ROWS = 4000  # validate a map that needs no fit; as many as a fit holds out
MAX_IDENTITY_BIAS = 0.08  # a linear map reaches this, so one is fitted beyond it
INPUT_DIMENSION = 48  # of the target's slow features; enough to express the state
TAIL_RANK = 32  # principal components; later ones have long tails in a bounded scene too


@dataclass(frozen=True)
class FrameProblem:
    """Both cameras' raw logs. An agent's source frames are its features, since it sees no more.

    Attributes:
        source_logs: One for each behavior.
        target_logs: The same for the target.
        action_encoder: The encoder of both domains' actions.
        identity: The map if the camera is unchanged, or None if its frames have another shape.
        distance_function: As in `AlignmentProblem`, between two batches of the source's frames.
        has_policy_log: Whether a log of the source shows the states that the policy visits.
        seed: The seed of all randomness.
        settings: All settings of the alignment.
    """

    source_logs: list[Transitions]
    target_logs: list[Transitions]
    action_encoder: ActionEncoder
    identity: ObservationMap | None
    distance_function: FrameDistance
    has_policy_log: bool
    seed: int
    settings: AlignmentSettings

    @cached_property
    def target_rows(self) -> FrameRows:
        """The shuffled rows of all the target's logs."""
        rng = np.random.default_rng(self.seed)
        return sample_frame_rows(self.target_logs, self.action_encoder, self.settings.frames, rng)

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
    # Generators are lazy, so nothing is fitted after a map has passed.
    identity_sources, linear_sources = tee(problem.generate_sources())
    families = {}
    if problem.identity:
        families[MapType.IDENTITY] = _validate_given_map(
            problem, identity_sources, problem.identity
        )
    families[MapType.LINEAR] = _generate_linear_maps(problem, linear_sources, initial, rng)
    if map_type and map_type not in families:
        raise ValueError(
            f"map_type: found {map_type}; expected {' or '.join(families)} between these cameras"
        )
    return _select_result(problem, families[map_type] if map_type else chain(*families.values()))


def validate_given_frame_map(problem: FrameProblem, observation_map: ObservationMap) -> FrameResult:
    """Validate a map that was not fitted on the problem's logs, such as a saved one."""
    results = _validate_given_map(problem, problem.generate_sources(), observation_map)
    return _select_result(problem, results)


def _select_result(problem: FrameProblem, results: Iterator[FrameResult]) -> FrameResult:
    """Return the best map, among those up to the first that passes and that no fit may improve."""
    limits = problem.settings.thresholds
    tried = []
    for result in results:
        tried.append(result)
        bias = result.metrics.implied_action_bias or 0
        is_improvable = result.observation_map is problem.identity and bias > MAX_IDENTITY_BIAS
        if run_checks(result.metrics, limits).is_aligned and not is_improvable:
            break
    return max(tried, key=lambda result: run_checks(result.metrics, limits).score)


def _validate_given_map(
    problem: FrameProblem, sources: Iterator[FrameSource], observation_map: ObservationMap
) -> Iterator[FrameResult]:
    """Validate one map against each model of the source."""
    rows = problem.target_rows.select_rows(slice(MAX_GIVEN_MAP_ROWS))
    is_identity = observation_map is problem.identity or isinstance(observation_map, ColumnMap)
    for source in sources:
        metrics = validate_frame_map(
            source, rows, observation_map, problem.distance_function, is_fitted=not is_identity
        )
        yield FrameResult(observation_map, metrics)


def _generate_linear_maps(
    problem: FrameProblem,
    sources: Iterator[FrameSource],
    initial: BatchFunction | None,
    rng: Generator,
) -> Iterator[FrameResult]:
    """Fit and validate one linear map for each model of the source."""
    options = problem.settings.frames
    train_rows, validation_rows = split_frame_rows(problem.target_rows, rng)
    scaler = fit_frame_scaler([train_rows], options, rng)
    target = fit_frame_dataset(train_rows, scaler, INPUT_DIMENSION)
    frames = validation_rows.select_rows(slice(MAX_COMPARED_ROWS)).read_frames().observations
    for source in sources:
        results = []
        for frame_map in fit_frame_maps(source, target, initial, rng):
            metrics = validate_frame_map(
                source, validation_rows, frame_map, problem.distance_function, is_fitted=True
            )
            results.append(FrameResult(frame_map, metrics))
        (best_map, metrics), *competitors = results

        # A competitor ties if it passes the check of fit.
        ambiguities = [
            compute_ambiguity(
                check_fit(other.metrics, problem.settings.thresholds).ratio,
                problem.distance_function(best_map(frames), other.observation_map(frames)),
            )
            for other in competitors
        ]
        metrics = replace(metrics, ambiguity=max(ambiguities, default=0))
        if not problem.has_policy_log:
            # The policy may go anywhere, and the map cannot draw states that no log has.
            components = source.dataset.components[:, :TAIL_RANK]
            whitening = fit_zca_whitening(components, is_partial=True)
            metrics = replace(metrics, tail_growth=compute_tail_growth(whitening(components)))
        yield FrameResult(best_map, metrics)
