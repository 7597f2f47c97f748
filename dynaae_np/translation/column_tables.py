"""The rows of `Report.sensors` and `Report.actuators`: each source column's formula and error."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dynaae_np.alignment.validation.result import AlignmentResult
from dynaae_np.logs import SensorNames
from dynaae_np.mappings import ColumnMap, NetworkMap
from dynaae_np.mappings.stateful import StatefulMap
from dynaae_np.numerics.linalg import compute_rms
from dynaae_np.numerics.regression import fit_ridge_regression
from dynaae_np.translation.domains import EncodedDomain
from dynaae_np.translator import Translator
from dynaae_np.types import Array

MIN_DISPLAYED_COEFFICIENT = 0.02  # a smaller standardized coefficient is left out of the table
SCALE_EPSILON = 1e-30  # guards division by a constant column's scale, in any units

type Row = dict[str, Any]


def get_row_names(domain: EncodedDomain, prefix: str) -> SensorNames:
    """Return the names of a domain's sensors, or `prefix[i]` if it has none."""
    return domain.names or tuple(f"{prefix}[{i}]" for i in range(domain.scaler.mean.size))


def tabulate_sensors(
    translator: Translator, result: AlignmentResult, source: EncodedDomain, target: EncodedDomain
) -> list[Row]:
    """Make one row for each source sensor. A nonlinear map shows its linear regression's gains."""
    features = np.vstack([dataset.observations for dataset in target.datasets])
    readings = target.decode_observations(features)
    base = translator.observation_map
    base = base.base if isinstance(base, StatefulMap) else base
    outputs = base(readings.reshape(-1, *target.scaler.shape)).reshape(len(readings), -1)
    if isinstance(base, NetworkMap) and len(base.network) > 1:
        weights = target.scaler.projection @ fit_ridge_regression(features, outputs).weights
        offsets = outputs.mean(axis=0) - readings.mean(axis=0) @ weights
    else:
        weights, offsets = base.get_affine_map()

    to_columns = source.scaler.inverse_projection
    feature_count = len(to_columns)
    source_stds = source.datasets[-1].observations.std(axis=0) @ np.abs(to_columns)
    stds = np.where(weights.any(axis=0), outputs.std(axis=0), source_stds) + SCALE_EPSILON
    errors = compute_rms(result.errors[:, :feature_count] @ to_columns) / stds
    is_tied = result.ties[:, :feature_count].any(axis=0) @ (to_columns != 0)
    names = get_row_names(source, "old"), get_row_names(target, "new")
    rows = _make_rows(*names, readings, weights, offsets, stds)
    statuses = _list_statuses(result, source, target, weights, offsets)
    noise, memories = np.zeros((2, len(rows)))
    if model := result.sensor_model:
        noise, memories = model.noise @ to_columns / stds, model.memories @ (to_columns != 0)
    for index, row in enumerate(rows):
        is_determined = not source.is_constant[index]
        row["error"] = float(errors[index]) if is_determined else None
        row["is_assignment_certain"] = bool(is_determined and not is_tied[index])
        row["status"] = statuses[index]
        row["noise"] = float(noise[index])
        row["filter_memory"] = float(memories[index])
    return rows


def tabulate_actuators(
    action_map: ColumnMap, result: AlignmentResult, source: EncodedDomain, target: EncodedDomain
) -> list[Row]:
    """Make one row for each source actuator."""
    layout = source.action_layout
    assert layout is not None
    columns = slice(-len(layout), None)
    actions = np.vstack([each.actions for each in target.datasets]) / layout.scales + layout.means
    weights, offsets = action_map.get_affine_map()
    stds = (actions @ weights).std(axis=0) + SCALE_EPSILON
    errors = compute_rms(result.errors[:, columns]) / layout.scales / stds
    rows = _make_rows(source.action_keys, target.action_keys, actions, weights, offsets, stds)
    is_named = set(source.action_keys) == set(target.action_keys)
    for index, row in enumerate(rows):
        counterpart = target.action_keys.index(row["name"]) if is_named else index
        is_assumed = result.is_assumed is not None and result.is_assumed[columns][index]
        row["error"] = float(errors[index])
        row["is_assignment_certain"] = not result.ties[:, columns][:, index].any()
        row["status"] = _get_status(weights[:, index], offsets[index], counterpart, is_assumed)
    return rows


def _list_statuses(
    result: AlignmentResult,
    source: EncodedDomain,
    target: EncodedDomain,
    weights: Array,
    offsets: Array,
) -> list[str]:
    """Return the `status` of each source sensor."""
    model, layout = result.sensor_model, source.sensor_layout
    if model is None or layout is None or result.is_assumed is None:
        return ["changed"] * len(offsets)
    is_assumed = np.zeros(len(offsets), bool)
    is_assumed[layout.indices] = result.is_assumed[: len(layout)]
    is_assumed[[each.source_column for each in model.passed]] = True

    # Without names, a column is in its position if it has the same rank among those in use.
    names = {name: column for column, name in enumerate(target.names or ())}
    counterparts = np.array([names.get(name, -1) for name in source.sensor_keys])
    if np.mean(counterparts >= 0) <= 1 / 2:
        is_read = weights.any(axis=0)
        is_read[layout.indices[list(model.source_roles.copies)]] = False
        counterparts[is_read] = np.sort(np.abs(weights[:, is_read]).argmax(axis=0))
    columns = zip(weights.T, offsets, counterparts.tolist(), is_assumed.tolist(), strict=True)
    statuses = np.array([_get_status(*column) for column in columns], "O")
    statuses[source.is_constant] = "assumed"
    statuses[layout.indices[list(model.source_roles.copies)]] = "rebuilt"
    statuses[layout.indices[model.missing]] = "estimated"
    return statuses.tolist()


def _get_status(weights: Array, offset: float, counterpart: int, is_assumed: bool) -> str:
    """Compare one output's formula with the one that passes its counterpart on."""
    if offset or not np.array_equal(weights, np.arange(len(weights)) == counterpart):
        return "changed"
    return "assumed" if is_assumed else "unchanged"


def _make_rows(
    names: Sequence[str],
    input_names: Sequence[str],
    inputs: Array,
    weights: Array,
    offsets: Array,
    output_stds: Array,
) -> list[Row]:
    """Write the formulas of a map from p columns to q, without their negligible terms.

    Args:
        names: The q names of the outputs.
        input_names: The p names of the inputs.
        inputs: A sample, shape (n, p).
        weights: The map's, shape (p, q).
        offsets: The map's, shape (q,).
        output_stds: The standard deviation of each output, shape (q,).
    """
    coefficients = weights * inputs.std(axis=0)[:, None] / output_stds
    is_only_term = np.count_nonzero(weights, axis=0) == 1
    gains = np.where(is_only_term | (np.abs(coefficients) > MIN_DISPLAYED_COEFFICIENT), weights, 0)
    offsets = offsets + inputs.mean(axis=0) @ (weights - gains)
    rows = []
    for j, name in enumerate(names):
        order = [i for i in np.argsort(-np.abs(coefficients[:, j])) if gains[i, j]]
        terms = [[input_names[i], float(gains[i, j]), float(coefficients[i, j])] for i in order]
        rows.append({"name": name, "terms": terms, "offset": float(offsets[j])})
    return rows
