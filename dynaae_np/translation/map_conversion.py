"""Convert a map between the alignment's features and a translator's units, in both directions."""

from dataclasses import replace

import numpy as np

from dynaae_np.alignment.networks import compose_networks
from dynaae_np.alignment.problem import AlignmentProblem, CandidateMap, InitialMap, MapType
from dynaae_np.alignment.validation.result import AlignmentResult
from dynaae_np.logs import ContinuousActionScaler, ObservationScaler
from dynaae_np.mappings import ColumnMap, LinearMap, NetworkMap, ObservationMap
from dynaae_np.mappings.stateful import StatefulMap
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.translation.domains import EncodedDomain
from dynaae_np.translation.sparse_maps import make_action_formulas, make_sparse_map
from dynaae_np.translator import Translator
from dynaae_np.types import MLPParameters


def make_observation_map(
    result: AlignmentResult, problem: AlignmentProblem, target: EncodedDomain, source: EncodedDomain
) -> ObservationMap | StatefulMap:
    """Express the map of `result` in the user's units."""
    if result.sensor_model and problem.sensors:
        return make_sparse_map(result, problem.sensors, target, source)
    return NetworkMap(result.candidate.network, target.scaler, source.scaler)


def complete_feature_map(
    result: AlignmentResult, problem: AlignmentProblem, target: EncodedDomain, source: EncodedDomain
) -> AlignmentResult:
    """Extend a sensor model's map of features to the columns that are passed on or copied."""
    if result.sensor_model is None:
        return result
    observation_map = make_observation_map(result, problem, target, source)
    if isinstance(observation_map, StatefulMap):  # a map of features cannot rebuild past frames
        observation_map = observation_map.base
        result = result.with_metrics(policy_error=1)
    network = _convert_to_network(observation_map, target.scaler, source.scaler)
    return replace(result, candidate=result.candidate._replace(network=network))


def make_action_map(result: AlignmentResult, source: EncodedDomain) -> ColumnMap:
    """Express the scaled permutation of continuous actions in the user's units."""
    assert isinstance(source.action_encoder, ContinuousActionScaler)
    shape = source.action_encoder.mean.shape
    action_map = make_action_formulas(result, source).make_map(shape, shape)
    assert isinstance(action_map, ColumnMap)
    return action_map


def convert_to_initial_map(
    translator: Translator, problem: AlignmentProblem, target: EncodedDomain, source: EncodedDomain
) -> InitialMap:
    """Express a translator as a map between the features of `target` and of `source`."""
    action_map = problem.identity_action_map
    encoder = source.action_encoder
    if translator.action_map and isinstance(encoder, ContinuousActionScaler):
        std = encoder.std.ravel()
        scaler = ObservationScaler(encoder.mean, np.diag(1 / std), np.diag(std))
        action_map = _convert_column_map(translator.action_map, scaler, scaler)

    observation_map = translator.observation_map
    if isinstance(observation_map, StatefulMap):
        observation_map = observation_map.base
    map_type = get_map_type(observation_map)
    network = _convert_to_network(observation_map, target.scaler, source.scaler)
    is_ambiguous = any(entry["code"] == "ambiguous" for entry in translator.report.diagnoses)
    residual_ratio = translator.report.measures.get("residual_ratio", np.inf)
    follows_dynamics = residual_ratio <= problem.settings.thresholds.max_residual_ratio
    return InitialMap(CandidateMap(network, action_map), map_type, is_ambiguous, follows_dynamics)


def get_map_type(observation_map: ObservationMap | StatefulMap) -> MapType:
    """Return the simplest family that contains a translator's map, apart from its memory."""
    if isinstance(observation_map, StatefulMap):
        return get_map_type(observation_map.base)
    if isinstance(observation_map, LinearMap):
        return MapType.LINEAR
    if isinstance(observation_map, NetworkMap):
        return MapType.NONLINEAR if len(observation_map.network) > 1 else MapType.LINEAR
    is_read = observation_map.gains != 0
    gains = observation_map.gains[is_read]
    if observation_map.offsets[is_read].any() or np.any(np.abs(gains) != 1):
        return MapType.SCALED_PERMUTATION
    is_in_order = np.all(np.diff(observation_map.indices[is_read]) > 0)
    return MapType.IDENTITY if is_in_order and gains.min() > 0 else MapType.SIGNED_PERMUTATION


def _convert_to_network(
    observation_map: ObservationMap, target: ObservationScaler, source: ObservationScaler
) -> MLPParameters:
    if not isinstance(observation_map, NetworkMap):
        return [_convert_column_map(observation_map, target, source)]
    to_map_inputs = _convert_features(target, observation_map.input_scaler)
    network = compose_networks([to_map_inputs], observation_map.network)
    return compose_networks(network, [_convert_features(observation_map.output_scaler, source)])


def _convert_column_map(
    column_map: ColumnMap | LinearMap, inputs: ObservationScaler, outputs: ObservationScaler
) -> AffineMap:
    """Return `column_map` as a map from the features of `inputs` to those of `outputs`."""
    weights = inputs.inverse_projection @ column_map.get_affine_map()[0]
    offset = (column_map(inputs.mean[None]) - outputs.mean).ravel()
    return AffineMap.from_arrays(weights @ outputs.projection, offset @ outputs.projection)


def _convert_features(inputs: ObservationScaler, outputs: ObservationScaler) -> AffineMap:
    """Return the map from one scaler's features to another's, for the same observations."""
    offset = (inputs.mean - outputs.mean).ravel() @ outputs.projection
    return AffineMap.from_arrays(inputs.inverse_projection @ outputs.projection, offset)
