"""Export of a translator as an ONNX model, for controllers that do not run this package.

The graph has one branch from `observation` to `source_observation` and, with an action map, one
from `source_action` to `action`. A stateful map also reads `memory` and `source_action`, and
returns `next_memory`. A row of memory is [1 once the episode has started, each stage's memory].
"""

import json
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from dynaae_np.files import open_atomically
from dynaae_np.mappings import ColumnMap, NetworkMap, ObservationMap, apply_network
from dynaae_np.mappings.stateful import StatefulMap
from dynaae_np.mappings.stepping import make_stages
from dynaae_np.report import Report
from dynaae_np.storage.serialization import OutputKind
from dynaae_np.types import FilePath

try:
    from onnx import ModelProto, helper

    from dynaae_np.storage.tracing import Graph
except ImportError as error:
    raise ImportError(f"export_onnx needs the `onnx` extra ({error})") from error

# Older runtimes reject the versions that the onnx package writes by default.
OPSET_VERSION = 17
IR_VERSION = 8
PRODUCER_NAME = "dynaae-np"  # it tells an exported translator from a policy's model
ONNX_FILE = OutputKind(
    "an exported translator",
    lambda path: ModelProto.FromString(Path(path).read_bytes()).producer_name == PRODUCER_NAME,
)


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
    graph = Graph()
    if isinstance(observation_map, StatefulMap):
        _trace_step(graph, observation_map, inverse_action_map)
    else:
        _trace_map(graph, "observation", "source_observation", observation_map)
        if inverse_action_map:
            _trace_map(graph, "source_action", "action", inverse_action_map)
    model = helper.make_model(
        helper.make_graph(graph.nodes, "translator", graph.inputs, graph.outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET_VERSION)],
        ir_version=IR_VERSION,
        producer_name=PRODUCER_NAME,
        doc_string=str(report),
    )
    metadata = {**column_names, "aligned": None if report.aligned is None else bool(report.aligned)}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    with open_atomically(path) as file:
        file.write(model.SerializeToString())


def _trace_map(graph: Graph, input_name: str, output_name: str, mapping: ObservationMap) -> None:
    """Add an input (n, *input_shape), and its image (n, *output_shape) as an output."""
    batch_axis = f"{input_name}_count"
    rows = graph.add_input(input_name, batch_axis, mapping.input_shape)
    if isinstance(mapping, NetworkMap):
        # The mean is subtracted in float64, so that a large offset costs no precision.
        centered = (rows - mapping.input_scaler.mean.ravel()).astype(np.float32)
        features = apply_network(mapping.network, centered.dot(mapping.input_scaler.projection))
        outputs = features.dot(mapping.output_scaler.inverse_projection).astype(np.float64)
        outputs += mapping.output_scaler.mean.ravel()
    else:
        outputs = mapping.map_flat(rows)
    graph.add_output(output_name, batch_axis, mapping.output_shape, outputs)


def _trace_step(graph: Graph, mapping: StatefulMap, inverse_action_map: ColumnMap | None) -> None:
    """Add one step of `mapping`, for a batch of environments."""
    batch_axis = "environment_count"
    stages = make_stages(mapping)
    bounds = np.cumsum([1, *(stage.memory_size for stage in stages)]).tolist()
    memory_shape = (bounds[-1],)
    observations = graph.add_input("observation", batch_axis, mapping.input_shape)
    actions = graph.add_input("source_action", batch_axis, mapping.action_shape)
    memory = graph.add_input("memory", batch_axis, memory_shape)

    has_started = memory.take([0])
    is_first = np.ones(1) - has_started
    rows = mapping.base.map_flat(observations)
    memories = []
    for stage, (start, stop) in zip(stages, pairwise(bounds), strict=True):
        stage_memory = memory.take(range(start, stop)) + is_first * stage.make_initial_memory(rows)
        memories.append(stage.overwrite_columns(rows, stage_memory))
    graph.add_output("source_observation", batch_axis, mapping.output_shape, rows)

    if inverse_action_map:
        target_actions = inverse_action_map.map_flat(actions)
        graph.add_output("action", batch_axis, inverse_action_map.output_shape, target_actions)
    actions = mapping.clip_actions(actions)
    parts = [has_started + is_first]
    for stage, stage_memory in zip(stages, memories, strict=True):
        parts.append(stage.advance_memory(stage_memory, rows, actions))
    graph.add_output("next_memory", batch_axis, memory_shape, np.concatenate(parts))
