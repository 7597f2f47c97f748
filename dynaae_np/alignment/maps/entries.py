"""The gains, offsets and further terms of a map, each beside the value that leaves it unchanged."""

from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.columns import ColumnPairing
from dynaae_np.alignment.estimation.corrections import CorrectionSpace
from dynaae_np.alignment.estimation.unchanged import Entries, EntryKind
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.types import EPSILON, Array

MIN_TERM_NORM = 0.5  # features are scaled alike, so a term's own parameter moves it by about 1


class Entry(NamedTuple):
    """An entry is unchanged if `[probe, 1] @ matrix[:, output]` has the `value`.

    Attributes:
        kind: Its kind.
        output: The output of the map that it belongs to.
        input: The input that a gain or a term multiplies, or -1 for an offset.
        probe: A unit vector for those, or for an offset the features of a row of zeros.
        value: In the units of features.
        user_value: The same in the user's units.
        is_known: Whether the user gave the value.
    """

    kind: EntryKind
    output: int
    input: int
    probe: Array
    value: float
    user_value: float
    is_known: bool


class ColumnBlock(NamedTuple):
    """The sparse map of the sensors, or that of the actuators.

    Attributes:
        pairing: Both domains' columns.
        outputs: The source's feature that each of the map's c outputs is, shape (c,).
        inputs: The target's feature that is assigned to each, shape (c,).
        is_actuators: Which of the two maps it is.
    """

    pairing: ColumnPairing
    outputs: Array
    inputs: Array
    is_actuators: bool

    def list_entries(self, feature_map: AffineMap) -> list[Entry]:
        """List the entries of a map, whose unchanged gains are 1 or -1 in the user's units."""
        source, target = self.pairing.source, self.pairing.target
        gain_kind, offset_kind = EntryKind.SENSOR_GAIN, EntryKind.SENSOR_OFFSET
        if self.is_actuators:
            gain_kind, offset_kind = EntryKind.ACTUATOR_GAIN, EntryKind.ACTUATOR_OFFSET
        known = {each.source_column: each for each in self.pairing.known}
        probes = np.eye(len(target) + 1)
        origin = np.r_[target.origin, 1]
        entries = []
        for output, (feature, main) in enumerate(zip(self.outputs, self.inputs, strict=True)):
            *_, gain, offset = known.get(source.indices[feature], (None, None))
            scale = source.scales[feature]
            user_gain = gain or np.copysign(1, feature_map.weights[main, output])
            value = user_gain * scale / target.scales[main]
            is_known = gain is not None
            entries.append(Entry(gain_kind, output, main, probes[main], value, user_gain, is_known))
            value = source.origin[feature] + (offset or 0) * scale
            is_known = offset is not None
            entries.append(Entry(offset_kind, output, -1, origin, value, offset or 0, is_known))
            for other in np.setdiff1d(np.flatnonzero(feature_map.weights[:, output]), main):
                entries.append(Entry(EntryKind.TERM, output, other, probes[other], 0, 0, False))
        return entries


def linearize_entries(
    entries: list[Entry], coordinate_map: AffineMap, action_map: AffineMap, space: CorrectionSpace
) -> Entries:
    """Express entries as linear conditions on the parameters of a correction in `space`."""
    input_indices, output_indices = space.parameter_indices
    rows = []
    distances = []
    for entry in entries:
        is_actuator = entry.kind.is_actuator
        feature_map, start = (action_map, space.dimension) if is_actuator else (coordinate_map, 0)
        image = np.zeros(len(space.mask))  # of the probe, as a row y of `space`
        image[start : start + feature_map.output_dimension] = entry.probe @ feature_map.matrix
        image[-1] = entry.probe[-1]
        row = (
            image[input_indices] * (output_indices == start + entry.output) * space.parameter_scales
        )
        current = image[start + entry.output]
        distance = entry.value - current
        if entry.input >= 0 and entry.value * current > 0:  # a gain's distance is a ratio
            distance = current * np.log(entry.value / current)
        # A term that only a product of corrections made has no parameter of its own.
        norm = max(
            float(np.linalg.norm(row)), MIN_TERM_NORM * (entry.kind is EntryKind.TERM), EPSILON
        )
        rows.append(row / norm)
        distances.append(distance / norm)
    kinds = np.array([entry.kind for entry in entries])
    return Entries(
        np.array(rows), np.array(distances), kinds, np.array([e.is_known for e in entries])
    )


def set_entries(feature_map: AffineMap, entries: list[Entry], center: Array) -> AffineMap:
    """Give entries their unchanged values. A new weight keeps the image of `center`."""
    matrix = feature_map.matrix.astype(np.float64)
    for entry in sorted(entries, key=lambda entry: entry.input < 0):  # the offsets last
        change = entry.value - entry.probe @ matrix[:, entry.output]
        matrix[entry.input, entry.output] += change
        if entry.input >= 0:
            matrix[-1, entry.output] -= change * center[entry.input]
    return AffineMap.from_arrays(matrix[:-1], matrix[-1])
