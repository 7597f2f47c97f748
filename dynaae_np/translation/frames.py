"""The part of `align` and of `Translator.validate` for two cameras, which reads raw frames."""

import numpy as np

from dynaae_np.alignment.frames.selection import FrameProblem, FrameResult
from dynaae_np.alignment.maps.icp import has_switched_dynamics
from dynaae_np.alignment.problem import AlignmentProblem, CandidateMap
from dynaae_np.alignment.validation.metrics import compute_action_disagreement, compute_image_error
from dynaae_np.alignment.validation.result import AlignmentResult
from dynaae_np.logs import Transitions
from dynaae_np.mappings import ColumnMap
from dynaae_np.policies import Policy
from dynaae_np.translation.distances import query_policy
from dynaae_np.translation.domains import EncodedDomain
from dynaae_np.translation.map_conversion import get_map_type
from dynaae_np.types import Array


def is_frame_problem(source: EncodedDomain, target: EncodedDomain) -> bool:
    """Test whether both domains are cameras on a system with smooth dynamics."""
    if source.is_vector or target.is_vector:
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

    def compute_distance(frames: Array, estimates: Array) -> float:
        if policy is None:
            return compute_image_error(frames, estimates, variances=frames.var(axis=0))
        actions = (query_policy(source, policy, dtype, each) for each in (frames, estimates))
        return compute_action_disagreement(*actions)

    shape = target_logs[0].observations.shape[1:]
    return FrameProblem(
        source_logs,
        target_logs,
        source.action_encoder,
        identity=ColumnMap.make_identity(shape) if shape == source.scaler.shape else None,
        distance_function=compute_distance,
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
