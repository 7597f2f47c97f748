"""The map from a new camera to an agent's source features, by the method that `align` uses."""

from dataclasses import replace

from dynaae_np.agents.agent import Agent
from dynaae_np.alignment.frames.selection import FrameProblem, select_frame_map
from dynaae_np.alignment.networks import compose_networks
from dynaae_np.alignment.problem import AlignmentProblem
from dynaae_np.alignment.sampling import select_policy_logs
from dynaae_np.alignment.validation.result import AlignmentResult
from dynaae_np.logs import ObservationScaler, Transitions
from dynaae_np.mappings import NetworkMap
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.translation.frames import convert_frame_result
from dynaae_np.types import Generator


def align_camera(
    agent: Agent, target: Transitions, problem: AlignmentProblem, rng: Generator
) -> tuple[ObservationScaler, AlignmentResult]:
    """Apply `select_frame_map` to the target's raw frames and the agent's stored features.

    Returns:
        The scaler of the target's frames, and the map from its features to the source's.
    """
    source_scaler = agent.source_domain.space
    unchanged = AffineMap.make_identity(agent.visited.shape[1])
    feature_scaler = ObservationScaler(unchanged.offset, unchanged.weights, unchanged.weights)
    identity = NetworkMap([unchanged], source_scaler, feature_scaler)
    source_logs = [
        Transitions(observations, agent.actions.decode(actions), next_observations)
        for observations, actions, next_observations in agent.samples
    ]
    frame_problem = FrameProblem(
        source_logs,
        [target],
        agent.actions,
        identity=identity if target.observations.shape[1:] == source_scaler.shape else None,
        distance_function=problem.distance_function,
        has_policy_log=bool(select_policy_logs(problem.source_datasets)),
        seed=problem.seed,
        settings=problem.settings,
    )
    frame_result = select_frame_map(frame_problem, None, None, rng)

    frame_map = frame_result.observation_map
    assert isinstance(frame_map, NetworkMap)
    outputs = frame_map.output_scaler
    decoder = AffineMap.from_arrays(outputs.inverse_projection, outputs.mean)
    network = compose_networks(frame_map.network, [decoder])
    result = convert_frame_result(frame_result, problem)
    return frame_map.input_scaler, replace(
        result, candidate=result.candidate._replace(network=network)
    )
