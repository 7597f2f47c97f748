"""From a fitted sensor model to a translator's map, in the user's columns and units."""

from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.columns import ColumnPairing
from dynaae_np.alignment.estimation.unchanged import EntryKind
from dynaae_np.alignment.maps.entries import Entry
from dynaae_np.alignment.sensors.model import SensorModel
from dynaae_np.alignment.sensors.roles import Copy
from dynaae_np.alignment.sensors.state_estimator import DECAYS
from dynaae_np.alignment.validation.result import AlignmentResult
from dynaae_np.mappings import ColumnMap, LinearMap
from dynaae_np.mappings.stateful import PastColumns, StateEstimator, StatefulMap
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.translation.domains import EncodedDomain
from dynaae_np.types import Array

ROUNDING_TOLERANCE = 1e-4  # features are float32, so a value this near its unchanged one is that


class Formulas(NamedTuple):
    """The map `source = target @ weights + offsets` between flat rows, in float64.

    Attributes:
        weights: Shape (target columns, source columns).
        offsets: Shape (source columns,).
    """

    weights: Array
    offsets: Array

    def make_map(
        self, input_shape: tuple[int, ...], output_shape: tuple[int, ...]
    ) -> ColumnMap | LinearMap:
        """Return the simplest kind of map that holds the formulas."""
        if np.count_nonzero(self.weights, axis=0).max() > 1:
            return LinearMap(self.weights, self.offsets, input_shape, output_shape)
        indices = np.abs(self.weights).argmax(axis=0)
        gains = self.weights.sum(axis=0)
        return ColumnMap(indices, gains, self.offsets, input_shape, output_shape)


def make_sparse_map(
    result: AlignmentResult, sensors: ColumnPairing, target: EncodedDomain, source: EncodedDomain
) -> ColumnMap | LinearMap | StatefulMap:
    """Invert the sensor model of `result`. The map is stateful only if it must be."""
    model = result.sensor_model
    assert model is not None
    means = source.scaler.mean.ravel()
    formulas = Formulas(np.zeros((target.scaler.mean.size, len(means))), means.astype(np.float64))
    feature_map = AffineMap(*result.candidate.network[0])
    kinds = (EntryKind.SENSOR_GAIN, EntryKind.SENSOR_OFFSET)
    weights, offsets = _convert_entries(
        sensors, feature_map, model.measured, result.unchanged, kinds
    )
    columns = sensors.source.indices[model.measured]
    formulas.weights[np.ix_(sensors.target.indices, columns)] = weights
    formulas.offsets[columns] = offsets
    for source_column, target_column, gain, offset in model.passed:
        is_same_constant = target.scaler.mean.ravel()[target_column] == means[source_column]
        is_other_constant = source.is_constant[source_column] and target.is_constant[target_column]
        if is_same_constant or not is_other_constant:
            formulas.weights[target_column, source_column] = gain
            formulas.offsets[source_column] = offset

    source_copies = _convert_copies(model.source_roles.copies, source)
    if result.estimator is None:
        target_copies = _convert_copies(model.target_roles.copies, target)
        action_formulas = make_action_formulas(result, source) if source.action_layout else None
        source_copies = _read_copies(formulas, action_formulas, source_copies, target_copies)
    base = formulas.make_map(target.scaler.shape, source.scaler.shape)
    if result.estimator is None and not source_copies:
        return base
    past_columns = _make_past_columns(source_copies, source) if source_copies else None
    return StatefulMap(
        base, _make_estimator(result, model, source), past_columns, source.action_encoder
    )


def make_action_formulas(result: AlignmentResult, source: EncodedDomain) -> Formulas:
    """Express the map of continuous actions in the user's units."""
    layout = source.action_layout
    assert layout is not None
    pairing = ColumnPairing(layout, layout, layout.indices, False, ())
    kinds = (EntryKind.ACTUATOR_GAIN, EntryKind.ACTUATOR_OFFSET)
    action_map = result.candidate.action_map
    return Formulas(*_convert_entries(pairing, action_map, layout.indices, result.unchanged, kinds))


def _convert_entries(
    pairing: ColumnPairing,
    feature_map: AffineMap,
    outputs: Array,
    unchanged: tuple[Entry, ...],
    kinds: tuple[EntryKind, EntryKind],
) -> tuple[Array, Array]:
    """Convert some outputs of a map to the user's units, with exact values where unchanged."""
    weights, offsets = (array[..., outputs] for array in pairing.convert_to_user_units(feature_map))
    gain_kind, offset_kind = kinds
    for entry in unchanged:
        if entry.kind is gain_kind:
            change = entry.user_value - weights[entry.input, entry.output]
            weights[entry.input, entry.output] = entry.user_value
            offsets[entry.output] -= change * pairing.target.means[entry.input]
    for entry in unchanged:
        if entry.kind is offset_kind:
            offsets[entry.output] = entry.user_value
    return weights, offsets


def _convert_copies(copies: dict[int, Copy], domain: EncodedDomain) -> dict[int, Copy]:
    """Convert copies from features to the user's columns and units."""
    sensors = domain.sensor_layout
    assert sensors is not None
    columns, means, scales = sensors.indices, sensors.means, sensors.scales
    if actions := domain.action_layout:
        columns = np.r_[columns, domain.scaler.mean.size + actions.indices]
        means, scales = np.r_[means, actions.means], np.r_[scales, actions.scales]
    converted = {}
    for index, (origin, lag, gain, offset) in copies.items():
        gain *= scales[origin] / scales[index]
        gain = np.sign(gain) if abs(abs(gain) - 1) < ROUNDING_TOLERANCE else gain
        offset = means[index] + offset / scales[index] - gain * means[origin]
        offset *= abs(offset * scales[index]) > ROUNDING_TOLERANCE
        converted[int(columns[index])] = Copy(int(columns[origin]), lag, gain, offset)
    return converted


def _read_copies(
    formulas: Formulas,
    action_formulas: Formulas | None,
    source_copies: dict[int, Copy],
    target_copies: dict[int, Copy],
) -> dict[int, Copy]:
    """Write into `formulas` each copy that the target's own copies give, and return the others."""
    input_count, output_count = formulas.weights.shape
    available = {(each.origin, each.lag): column for column, each in target_copies.items()}
    remaining = {}
    for column, (origin, lag, gain, offset) in source_copies.items():
        origin_formulas, first_input = formulas, 0
        if action_formulas and origin >= output_count:
            origin_formulas, first_input = action_formulas, input_count
            origin -= output_count
        weights = origin_formulas.weights[:, origin]
        keys = [(first_input + int(index), lag) for index in np.flatnonzero(weights)]
        if not keys or any(key not in available for key in keys):
            remaining[column] = source_copies[column]
            continue
        formulas.offsets[column] = gain * origin_formulas.offsets[origin] + offset
        for key, weight in zip(keys, weights[weights != 0], strict=True):
            index = available[key]
            copy = target_copies[index]
            formulas.weights[index, column] = gain * weight / copy.gain
            formulas.offsets[column] -= gain * weight / copy.gain * copy.offset
    return remaining


def _make_past_columns(copies: dict[int, Copy], source: EncodedDomain) -> PastColumns:
    """Add to the source's copies what they hold when an episode starts."""
    indices = np.array(list(copies))
    origins, lags, gains, offsets = map(np.array, zip(*copies.values(), strict=True))
    resets = np.vstack([dataset.observations[dataset.is_initial] for dataset in source.datasets])
    resets = source.decode_observations(resets)
    if not len(resets):
        return PastColumns(
            indices, origins, lags, gains, offsets, origins < resets.shape[1], offsets
        )
    is_sensor = origins < resets.shape[1]
    repeated = gains * resets[:, np.where(is_sensor, origins, 0)] + offsets
    paddings = np.median(resets[:, indices], axis=0)
    repeat_errors, padding_errors = (
        np.abs(resets[:, indices] - each).mean(axis=0) for each in (repeated, paddings)
    )
    repeats_first = is_sensor & (
        repeat_errors < padding_errors + ROUNDING_TOLERANCE * np.abs(paddings)
    )
    return PastColumns(indices, origins, lags, gains, offsets, repeats_first, paddings)


def _make_estimator(
    result: AlignmentResult, model: SensorModel, source: EncodedDomain
) -> StateEstimator | None:
    """Express the trained estimator's standardization in the user's units."""
    trained, layout = result.estimator, source.sensor_layout
    if trained is None or layout is None:
        return None
    mean, scale = np.zeros(source.scaler.mean.size), np.ones(source.scaler.mean.size)
    mean[layout.indices] = layout.means + trained.mean / layout.scales
    scale[layout.indices] = trained.scale / layout.scales
    return StateEstimator(
        layout.indices[model.measured],
        layout.indices[trained.outputs],
        mean,
        scale,
        DECAYS,
        model.delay,
        source.action_encoder,
        trained.linear,
        trained.network,
    )
