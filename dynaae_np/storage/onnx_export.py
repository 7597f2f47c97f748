"""Export of a translator as an ONNX model, for controllers that do not run this package.

The graph has one branch from `observation` to `source_observation` and, with an action map, one
from `source_action` to `action`. All four are float64 batches: a network runs in float32 only after
the input's mean is subtracted, so that a large offset costs no precision on a runtime that computes
in float64.

A stateful map also reads `memory` and `source_action`, and returns `next_memory`. A row of memory
is [1 once the episode has started, the leaky averages, the pending actions, the past columns].
"""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dynaae_np.files import open_atomically
from dynaae_np.logs import ActionEncoder, ContinuousActionScaler
from dynaae_np.mappings import ColumnMap, LinearMap, NetworkMap, ObservationMap
from dynaae_np.mappings.stateful import PastColumns, StateEstimator, StatefulMap
from dynaae_np.mappings.stepping import EstimatorStepper, PastColumnsStepper
from dynaae_np.poster.engine.layers import LEAKY_RELU_SLOPE
from dynaae_np.report import Report
from dynaae_np.types import Array, FilePath, MLPParameters

try:
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
    from onnx import ModelProto, TensorProto, helper, numpy_helper
except ImportError as error:
    raise ImportError(f"export_onnx needs the `onnx` extra ({error})") from error

# Older runtimes reject the versions that the onnx package writes by default.
OPSET_VERSION = 17
IR_VERSION = 8
PRODUCER_NAME = "dynaae-np"

type Shape = tuple[int | str, ...]  # a string names an axis of any length


def write_onnx_model(
    path: FilePath,
    observation_map: ObservationMap | StatefulMap,
    inverse_action_map: ColumnMap | None,
    column_names: Mapping[str, Sequence[str] | None],
    report: Report,
) -> None:
    """Write a translator's maps to `path` atomically.

    Args:
        path: The file to write.
        observation_map: From the target's observations to the source's.
        inverse_action_map: From the source's actions to the target's, or None for the identity.
        column_names: Each list of names, or None, by its metadata key. They are stored as JSON.
        report: Its text is the model's `doc_string`, and `aligned` is a metadata key.
    """
    builder = _GraphBuilder()
    if isinstance(observation_map, StatefulMap):
        _add_stateful_branches(builder, observation_map, inverse_action_map)
    else:
        _add_branch(builder, "observation", "source_observation", observation_map)
        if inverse_action_map is not None:
            _add_branch(builder, "source_action", "action", inverse_action_map)
    graph = helper.make_graph(
        builder.nodes, "translator", builder.inputs, builder.outputs, builder.constants
    )
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET_VERSION)],
        ir_version=IR_VERSION,
        producer_name=PRODUCER_NAME,
        doc_string=str(report),
    )
    metadata = {**column_names, "aligned": None if report.aligned is None else bool(report.aligned)}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    with open_atomically(path) as file:
        file.write(model.SerializeToString())


def is_exported_translator(path: FilePath) -> bool:
    """Return whether `write_onnx_model` wrote the file at `path`. A policy's model is not one."""
    try:
        return ModelProto.FromString(Path(path).read_bytes()).producer_name == PRODUCER_NAME
    except DecodeError:
        return False


class _GraphBuilder:
    """Accumulates the parts of an ONNX graph. A tensor is referred to by its name."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []

    def add_input(self, name: str, shape: Shape) -> str:
        """Add a float64 input of `shape`, and return it flattened to (n, size)."""
        self.inputs.append(helper.make_tensor_value_info(name, TensorProto.DOUBLE, shape))
        return self.add_node("Flatten", name)

    def add_output(self, name: str, rows: str, shape: Shape) -> None:
        """Add the float64 tensor `rows` (n, size) as an output of `shape`."""
        self.outputs.append(helper.make_tensor_value_info(name, TensorProto.DOUBLE, shape))
        lengths = self._add_constant(np.array([-1, *shape[1:]], np.int64))
        self.nodes.append(helper.make_node("Reshape", [rows, lengths], [name]))

    def add_node(self, operator: str, *operands: str | Array, **attributes: Any) -> str:
        """Add a node whose `operands` are tensors or constants, and return its output."""
        names = [each if isinstance(each, str) else self._add_constant(each) for each in operands]
        output_name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output_name], **attributes))
        return output_name

    def add_slice(self, rows: str, start: int, stop: int) -> str:
        """Add rows[:, start:stop]."""
        return self.add_node("Slice", rows, *np.array([[start], [stop], [1]], np.int64))

    def add_scaled_columns(self, rows: str, indices: Array, gains: Array, offsets: Array) -> str:
        """Add rows[:, indices] * gains + offsets."""
        columns = self.add_node("Gather", rows, indices, axis=1)
        return self.add_node("Add", self.add_node("Mul", columns, gains), offsets)

    def add_overwrite(self, rows: str, size: int, indices: Array, values: str) -> str:
        """Add a copy of `rows` (n, size) whose columns at `indices` are those of `values`."""
        selection = np.arange(size, dtype=np.int64)
        selection[indices] = size + np.arange(len(indices))
        joined = self.add_node("Concat", rows, values, axis=1)
        return self.add_node("Gather", joined, selection, axis=1)

    def add_gemm(self, rows: str, *parameters: Array) -> str:
        """Add rows @ weights + bias in float32, where `parameters` are weights and any bias."""
        return self.add_node("Gemm", rows, *(array.astype(np.float32) for array in parameters))

    def add_network(self, rows: str, network: MLPParameters) -> str:
        """Add `poster.forward(network, rows)` in float32."""
        for weights, bias in network[:-1]:
            rows = self.add_gemm(rows, weights, bias)
            rows = self.add_node("LeakyRelu", rows, alpha=LEAKY_RELU_SLOPE)
        return self.add_gemm(rows, *network[-1])

    def _add_constant(self, array: Array) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name


def _add_branch(
    builder: _GraphBuilder, input_name: str, output_name: str, mapping: ObservationMap
) -> None:
    """Add an input (n, *input_shape), and its image (n, *output_shape) as an output."""
    batch_axis = f"{input_name}_count"
    rows = builder.add_input(input_name, (batch_axis, *mapping.input_shape))
    rows = _add_map(builder, rows, mapping)
    builder.add_output(output_name, rows, (batch_axis, *mapping.output_shape))


def _add_map(builder: _GraphBuilder, rows: str, mapping: ObservationMap) -> str:
    """Add the image of the flat float64 `rows`."""
    match mapping:
        case ColumnMap(indices, gains, offsets):
            return builder.add_scaled_columns(rows, indices, gains, offsets)
        case LinearMap():
            indices, weights = mapping.used_rows
            rows = builder.add_node("Gather", rows, indices, axis=1)
            return builder.add_node("Gemm", rows, weights, mapping.offsets)
        case NetworkMap(network, input_scaler, output_scaler):
            rows = builder.add_node("Sub", rows, input_scaler.mean.astype(np.float64).ravel())
            rows = builder.add_node("Cast", rows, to=TensorProto.FLOAT)
            rows = builder.add_gemm(rows, input_scaler.projection)
            rows = builder.add_network(rows, network)
            rows = builder.add_gemm(rows, output_scaler.inverse_projection)
            rows = builder.add_node("Cast", rows, to=TensorProto.DOUBLE)
            return builder.add_node("Add", rows, output_scaler.mean.astype(np.float64).ravel())


def _add_stateful_branches(
    builder: _GraphBuilder, mapping: StatefulMap, inverse_action_map: ColumnMap | None
) -> None:
    """Add one step of `mapping`, for a batch of environments."""
    batch_axis = "environment_count"
    rows = builder.add_input("observation", (batch_axis, *mapping.input_shape))
    action_shape: Shape | None = mapping.action_shape
    if action_shape is None:
        action_shape = inverse_action_map.input_shape if inverse_action_map else ("action_size",)
    actions = builder.add_input("source_action", (batch_axis, *action_shape))

    step = _StatefulStep(builder, mapping, _add_map(builder, rows, mapping.base), actions)
    if mapping.estimator:
        step.add_estimator(mapping.estimator)
    if mapping.past_columns:
        step.add_past_columns(mapping.past_columns)

    builder.add_output("source_observation", step.rows, (batch_axis, *mapping.output_shape))
    if inverse_action_map:
        actions = _add_map(builder, actions, inverse_action_map)
        builder.add_output("action", actions, (batch_axis, *inverse_action_map.output_shape))
    memory_shape = (batch_axis, step.memory_size)
    builder.inputs.append(helper.make_tensor_value_info("memory", TensorProto.DOUBLE, memory_shape))
    next_memory = builder.add_node("Concat", *step.next_memory_parts, axis=1)
    builder.add_output("next_memory", next_memory, memory_shape)


class _StatefulStep:
    """Adds the parts of a `StatefulMap` to a graph, each with its own columns of `memory`.

    Attributes:
        rows: The source's flat observations, with the parts that were added so far.
        memory_size: The number of columns of `memory` that those parts use.
        next_memory_parts: The tensors that make up those columns of `next_memory`.
    """

    def __init__(
        self, builder: _GraphBuilder, mapping: StatefulMap, rows: str, actions: str
    ) -> None:
        self.rows = rows
        self.memory_size = 0
        self._builder = builder
        self._size = math.prod(mapping.output_shape)
        self._has_started = self._read_memory(1)
        self._is_first = builder.add_node("Sub", np.ones(1), self._has_started)
        self.next_memory_parts = [builder.add_node("Add", self._has_started, self._is_first)]
        encoder = mapping.action_encoder
        if isinstance(encoder, ContinuousActionScaler):
            actions = builder.add_node("Max", actions, encoder.low.astype(np.float64).ravel())
            actions = builder.add_node("Min", actions, encoder.high.astype(np.float64).ravel())
        self._actions = actions

    def add_estimator(self, estimator: StateEstimator) -> None:
        """Overwrite the estimated columns, as `EstimatorStepper` does."""
        add_node = self._builder.add_node
        stepper = EstimatorStepper(estimator)
        readings = add_node("Gather", self.rows, stepper.indices, axis=1)
        readings = add_node("Div", add_node("Sub", readings, stepper.mean), stepper.scale)
        differences = add_node("Sub", self._read_memory(len(stepper.indices)), readings)
        decays = add_node("Mul", self._has_started, stepper.decays)
        features = add_node("Add", readings, add_node("Mul", decays, differences))
        self.next_memory_parts.append(features)
        if stepper.pending_size:
            pending_actions = self._read_memory(stepper.pending_size)
            features = add_node("Concat", features, pending_actions, axis=1)
            encoded_actions = self._encode_actions(estimator.action_encoder)
            self._push_front(pending_actions, stepper.pending_size, encoded_actions)

        features = add_node("Cast", features, to=TensorProto.FLOAT)
        linear_outputs = self._builder.add_network(features, estimator.linear)
        network_outputs = self._builder.add_network(features, estimator.network)
        outputs = add_node("Add", linear_outputs, network_outputs)
        outputs = add_node("Cast", outputs, to=TensorProto.DOUBLE)
        indices = estimator.output_indices
        outputs = add_node("Mul", outputs, estimator.scale[indices])
        states = add_node("Add", outputs, estimator.mean[indices])
        self.rows = self._builder.add_overwrite(self.rows, self._size, indices, states)

    def add_past_columns(self, past: PastColumns) -> None:
        """Overwrite the past columns, as `PastColumnsStepper` does."""
        builder = self._builder
        stepper = PastColumnsStepper(past)
        size = stepper.step_count * len(past.indices)
        initial_values = builder.add_scaled_columns(
            self.rows,
            np.tile(np.where(past.repeats_first, past.origins, 0), stepper.step_count),
            np.tile(np.where(past.repeats_first, past.gains, 0), stepper.step_count),
            np.tile(np.where(past.repeats_first, past.offsets, past.paddings), stepper.step_count),
        )
        initial_values = builder.add_node("Mul", initial_values, self._is_first)
        history = builder.add_node("Add", self._read_memory(size), initial_values)
        values = builder.add_node("Gather", history, stepper.memory_indices, axis=1)
        self.rows = builder.add_overwrite(self.rows, self._size, past.indices, values)

        joined = builder.add_node("Concat", self.rows, self._actions, axis=1)
        new_values = builder.add_scaled_columns(joined, past.origins, past.gains, past.offsets)
        self._push_front(history, size, new_values)

    def _encode_actions(self, encoder: ActionEncoder) -> str:
        """Add `encoder.encode` of the actions, in float64. An unknown discrete action gives 0."""
        add_node = self._builder.add_node
        if isinstance(encoder, ContinuousActionScaler):
            centered = add_node("Sub", self._actions, encoder.mean.astype(np.float64).ravel())
            return add_node("Div", centered, encoder.std.astype(np.float64).ravel())
        known_rows = encoder.values.astype(np.float64).reshape(len(encoder.values), -1)
        actions = add_node("Unsqueeze", self._actions, np.array([1], np.int64))
        is_equal = add_node("Cast", add_node("Equal", actions, known_rows), to=TensorProto.DOUBLE)
        return add_node("ReduceMin", is_equal, axes=[2], keepdims=0)

    def _read_memory(self, size: int) -> str:
        """Allocate the next `size` columns of `memory`, and return them."""
        self.memory_size += size
        return self._builder.add_slice("memory", self.memory_size - size, self.memory_size)

    def _push_front(self, queue: str, size: int, entries: str) -> None:
        """Add `entries` followed by `queue`, truncated to `size` columns, to `next_memory`."""
        joined = self._builder.add_node("Concat", entries, queue, axis=1)
        self.next_memory_parts.append(self._builder.add_slice(joined, 0, size))
