"""The part of `align` and of `Translator.validate` for two cameras, which reads raw frames."""

from functools import partial

import numpy as np

from dynaae_np.alignment.frames.selection import FrameProblem, FrameResult
from dynaae_np.alignment.maps.icp import has_switched_dynamics
from dynaae_np.alignment.problem import AlignmentProblem, CandidateMap
from dynaae_np.alignment.source_model import MAX_STATE_DIMENSION
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.alignment.validation.result import AlignmentResult
from dynaae_np.alignment.whitening import estimate_signal_subspace
from dynaae_np.logs import Transitions
from dynaae_np.policies import Policy
from dynaae_np.translation.distances import query_policy
from dynaae_np.translation.domains import EncodedDomain
from dynaae_np.translation.map_conversion import get_map_type

MIN_FRAME_STACK_AXES = 3  # height, width, and time or color


def is_frame_problem(source: EncodedDomain, target: EncodedDomain) -> bool:
    """Test whether both domains are cameras on a system with smooth dynamics."""

    def is_camera(domain: EncodedDomain) -> bool:
        if domain.is_vector:
            return False
        if len(domain.scaler.shape) >= MIN_FRAME_STACK_AXES:
            return True
        # Flat frames differ from redundant sensors in having too many dimensions to be a state.
        pooled = MidpointTransitions.concatenate(domain.datasets)
        signal = estimate_signal_subspace(pooled)
        return signal.output_dimension > MAX_STATE_DIMENSION

    if not (is_camera(source) and is_camera(target)):
        return False
    return not all(has_switched_dynamics(dataset) for dataset in source.datasets)


def make_frame_problem(
    problem: AlignmentProblem,
    source: EncodedDomain,
    source_logs: list[Transitions],
    target_logs: list[Transitions],
    policy: Policy | None,
) -> FrameProblem:
    """Restate `problem` on the raw logs.

    Raises:
        ValueError: If it asks for a map of the actions.
    """
    if problem.map_actions:
        raise ValueError("map_actions: needs state sensors; found frames in both domains")
    dtype = source_logs[0].observations.dtype
    return FrameProblem(
        source_logs,
        target_logs,
        source.action_encoder,
        policy=None if policy is None else partial(query_policy, source, policy, dtype),
        has_policy_log=len(problem.policy_states) > 0,
        seed=problem.seed,
        settings=problem.settings,
    )


def convert_frame_result(result: FrameResult, problem: AlignmentProblem) -> AlignmentResult:
    """Prepare `result` for a report. It has no network between features, and no column findings."""
    errors = np.zeros((0, 0))
    candidate = CandidateMap([], problem.identity_action_map)
    map_type = get_map_type(result.observation_map)
    return AlignmentResult(map_type, candidate, result.metrics, errors, errors != 0)
