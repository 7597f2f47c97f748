"""Convert a map between the alignment's features and a translator's units, in both directions."""

import numpy as np

from dynaae_np.alignment.columns import ColumnPairing
from dynaae_np.alignment.networks import compose_networks
from dynaae_np.alignment.problem import AlignmentProblem, CandidateMap, InitialMap, MapType
from dynaae_np.alignment.validation.result import AlignmentResult
from dynaae_np.domains import EncodedDomain
from dynaae_np.logs import ContinuousActionScaler, ObservationScaler
from dynaae_np.mappings import ColumnMap, NetworkMap, ObservationMap
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.translator import Translator
from dynaae_np.types import MLPParameters


def make_observation_map(
    result: AlignmentResult, problem: AlignmentProblem, target: EncodedDomain, source: EncodedDomain
) -> ObservationMap:
    """Express the map of `result` in the user's units, exactly if its gains are 1 or -1."""
    if not result.map_type.is_permutation:
        return NetworkMap(result.candidate.network, target.scaler, source.scaler)
    assert problem.sensors is not None
    permutation = AffineMap(*result.candidate.network[0])
    columns, gains, offsets = problem.sensors.convert_to_user_units(permutation)
    if result.map_type is not MapType.SCALED_PERMUTATION:
        gains = np.sign(gains)
        offsets = np.zeros_like(offsets)

    # A sensor that is constant in the source keeps its value.
    all_offsets = source.scaler.mean.ravel().copy()
    all_gains = np.zeros_like(all_offsets)
    all_columns = np.zeros(len(all_offsets), int)
    varying = problem.sensors.source.indices
    all_columns[varying] = columns
    all_gains[varying] = gains
    all_offsets[varying] = offsets
    return ColumnMap(all_columns, all_gains, all_offsets, target.scaler.shape, source.scaler.shape)


def make_action_map(action_map: AffineMap, source: EncodedDomain) -> ColumnMap:
    """Express a scaled permutation of continuous actions in the user's units."""
    layout = source.action_layout
    assert layout is not None
    assert isinstance(source.action_encoder, ContinuousActionScaler)
    shape = source.action_encoder.mean.shape
    return ColumnMap(*ColumnPairing(layout, layout).convert_to_user_units(action_map), shape, shape)


def convert_to_initial_map(
    translator: Translator, problem: AlignmentProblem, target: EncodedDomain, source: EncodedDomain
) -> InitialMap:
    """Express a translator as a map between the features of `target` and of `source`."""
    observation_map = translator.observation_map
    action_map = problem.identity_action_map
    encoder = source.action_encoder
    if translator.action_map and isinstance(encoder, ContinuousActionScaler):
        std = encoder.std.ravel()
        scaler = ObservationScaler(encoder.mean, np.diag(1 / std), np.diag(std))
        action_map = _convert_column_map(translator.action_map, scaler, scaler)

    map_type = get_map_type(observation_map)
    if map_type.is_permutation and problem.sensors is None:
        map_type = MapType.LINEAR
    network = _convert_to_network(observation_map, target.scaler, source.scaler)
    is_ambiguous = any(entry["code"] == "ambiguous" for entry in translator.report.diagnoses)
    residual_ratio = translator.report.measures.get("residual_ratio", np.inf)
    follows_dynamics = residual_ratio <= problem.settings.thresholds.max_residual_ratio
    return InitialMap(CandidateMap(network, action_map), map_type, is_ambiguous, follows_dynamics)


def get_map_type(observation_map: ObservationMap) -> MapType:
    """Return the simplest family that contains a translator's map."""
    if isinstance(observation_map, NetworkMap):
        return MapType.NONLINEAR if len(observation_map.network) > 1 else MapType.LINEAR
    is_read = observation_map.gains != 0
    gains = observation_map.gains[is_read]
    if observation_map.offsets[is_read].any() or np.any(np.abs(gains) != 1):
        return MapType.SCALED_PERMUTATION
    is_in_order = np.array_equal(observation_map.indices[is_read], np.flatnonzero(is_read))
    return MapType.IDENTITY if is_in_order and gains.min() > 0 else MapType.SIGNED_PERMUTATION


def _convert_to_network(
    observation_map: ObservationMap, target: ObservationScaler, source: ObservationScaler
) -> MLPParameters:
    if isinstance(observation_map, ColumnMap):
        return [_convert_column_map(observation_map, target, source)]
    to_map_inputs = _convert_features(target, observation_map.input_scaler)
    network = compose_networks([to_map_inputs], observation_map.network)
    return compose_networks(network, [_convert_features(observation_map.output_scaler, source)])


def _convert_column_map(
    column_map: ColumnMap, inputs: ObservationScaler, outputs: ObservationScaler
) -> AffineMap:
    """Return `column_map` as a map from the features of `inputs` to those of `outputs`."""
    weights = inputs.inverse_projection[:, column_map.indices] * column_map.gains
    offset = (column_map(inputs.mean[None]) - outputs.mean).ravel()
    return AffineMap.from_arrays(weights @ outputs.projection, offset @ outputs.projection)


def _convert_features(inputs: ObservationScaler, outputs: ObservationScaler) -> AffineMap:
    """Return the map from one scaler's features to another's, for the same observations."""
    offset = (inputs.mean - outputs.mean).ravel() @ outputs.projection
    return AffineMap.from_arrays(inputs.inverse_projection @ outputs.projection, offset)
