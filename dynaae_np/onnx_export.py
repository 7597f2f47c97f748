"""Export of a translator as an ONNX model, for controllers that do not run this package.

The graph has one branch from `observation` to `source_observation` and, with an action map, one
from `source_action` to `action`. All four are float64 batches: a network runs in float32 only after
the input's mean is subtracted, so that a large offset costs no precision on a runtime that computes
in float64.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dynaae_np.files import open_atomically
from dynaae_np.mappings import ColumnMap, NetworkMap, ObservationMap
from dynaae_np.poster.engine.layers import LEAKY_RELU_SLOPE
from dynaae_np.report import Report
from dynaae_np.types import Array, FilePath

try:
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
    from onnx import ModelProto, TensorProto, helper, numpy_helper
except ImportError as error:
    raise ImportError(f"export_onnx needs the `onnx` extra ({error})") from error

# Older runtimes reject the versions that the onnx package writes by default.
OPSET_VERSION = 17
IR_VERSION = 8
PRODUCER_NAME = "dynaae-np"


def write_onnx_model(
    path: FilePath,
    observation_map: ObservationMap,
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
    builder.add_branch("observation", "source_observation", observation_map)
    if inverse_action_map is not None:
        builder.add_branch("source_action", "action", inverse_action_map)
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

    def add_branch(self, input_name: str, output_name: str, mapping: ObservationMap) -> None:
        """Add an input (n, *input_shape), and its image (n, *output_shape) as an output."""
        batch_axis = f"{input_name}_count"
        input_shape = [batch_axis, *mapping.input_shape]
        output_shape = [batch_axis, *mapping.output_shape]
        self.inputs.append(
            helper.make_tensor_value_info(input_name, TensorProto.DOUBLE, input_shape)
        )
        self.outputs.append(
            helper.make_tensor_value_info(output_name, TensorProto.DOUBLE, output_shape)
        )
        rows = self._add_node("Flatten", input_name)
        match mapping:
            case ColumnMap():
                rows = self._add_column_map(rows, mapping)
            case NetworkMap():
                rows = self._add_network_map(rows, mapping)
        shape = self._add_constant(np.array([-1, *mapping.output_shape], np.int64))
        self.nodes.append(helper.make_node("Reshape", [rows, shape], [output_name]))

    def _add_column_map(self, rows: str, mapping: ColumnMap) -> str:
        rows = self._add_node("Gather", rows, mapping.indices, axis=1)
        rows = self._add_node("Mul", rows, mapping.gains)
        return self._add_node("Add", rows, mapping.offsets)

    def _add_network_map(self, rows: str, mapping: NetworkMap) -> str:
        rows = self._add_node("Sub", rows, mapping.input_scaler.mean.astype(np.float64).ravel())
        rows = self._add_node("Cast", rows, to=TensorProto.FLOAT)
        rows = self._add_gemm(rows, mapping.input_scaler.projection)
        *hidden_layers, output_layer = mapping.network
        for weights, bias in hidden_layers:
            rows = self._add_gemm(rows, weights, bias)
            rows = self._add_node("LeakyRelu", rows, alpha=LEAKY_RELU_SLOPE)
        rows = self._add_gemm(rows, *output_layer)
        rows = self._add_gemm(rows, mapping.output_scaler.inverse_projection)
        rows = self._add_node("Cast", rows, to=TensorProto.DOUBLE)
        return self._add_node("Add", rows, mapping.output_scaler.mean.astype(np.float64).ravel())

    def _add_gemm(self, rows: str, *parameters: Array) -> str:
        """Add rows @ weights + bias in float32, where `parameters` are weights and any bias."""
        return self._add_node("Gemm", rows, *(array.astype(np.float32) for array in parameters))

    def _add_node(self, operator: str, tensor: str, *constants: Array, **attributes: Any) -> str:
        """Add a node whose operands are `tensor` and then `constants`, and return its output."""
        operands = [tensor, *map(self._add_constant, constants)]
        output_name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, operands, [output_name], **attributes))
        return output_name

    def _add_constant(self, array: Array) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name
