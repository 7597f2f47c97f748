"""Record NumPy code as an ONNX graph, so that each map is written once."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike
from onnx import TensorProto, helper, numpy_helper

from dynaae_np.types import Array

OPERATOR_NAMES = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.maximum: "Max",
    np.minimum: "Min",
    np.equal: "Equal",
}


@dataclass
class Graph:
    """The parts of an ONNX graph. Its inputs and outputs are float64 batches."""

    nodes: list[Any] = field(default_factory=list)
    inputs: list[Any] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)
    constants: list[Any] = field(default_factory=list)

    def add_input(self, name: str, batch_axis: str, shape: tuple[int, ...]) -> Any:
        """Add an input (batch_axis, *shape), and return it flattened, to be used as an array."""
        self.inputs.append(_describe_batch(name, batch_axis, shape))
        return self.add_node("Flatten", [name], math.prod(shape), np.float64)

    def add_output(self, name: str, batch_axis: str, shape: tuple[int, ...], rows: Any) -> None:
        """Add the tensor `rows` as an output (batch_axis, *shape)."""
        self.outputs.append(_describe_batch(name, batch_axis, shape))
        lengths = self.add_constant(np.array([-1, *shape], np.int64))
        self.nodes.append(helper.make_node("Reshape", [rows.name, lengths], [name]))

    def add_node(
        self, operator: str, input_names: list[str], size: int, dtype: DTypeLike, **attributes: Any
    ) -> Tensor:
        """Add a node, and return its output, which has `size` columns of `dtype`."""
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, input_names, [name], **attributes))
        return Tensor(self, name, size, np.dtype(dtype))

    def add_constant(self, array: Array) -> str:
        """Add a constant, and return its name."""
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name


@dataclass(eq=False)
class Tensor(NDArrayOperatorsMixin):
    """Acts as one row (size,), and adds each operation on it to `graph`, for a batch of rows.

    It supports `OPERATOR_NAMES`, `np.concatenate`, assignment to indices, and its methods.
    """

    graph: Graph
    name: str
    size: int
    dtype: np.dtype

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, out: Any = None) -> Tensor:
        operator = OPERATOR_NAMES[ufunc]
        dtype = np.bool if ufunc is np.equal else _find_common_type(operands)
        size = max(operand.size for operand in operands)
        return self.graph.add_node(operator, self._cast_operands(operands), size, dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Tensor:
        if function is not np.concatenate:
            return NotImplemented
        (parts,) = args
        size = sum(part.size for part in parts)
        names = self._cast_operands(parts)
        return self.graph.add_node("Concat", names, size, _find_common_type(parts), axis=1)

    def __setitem__(self, indices: Array, values: Any) -> None:
        selection = np.arange(self.size)
        selection[indices] = self.size + np.arange(len(indices))
        self.name = np.concatenate([self, values]).take(selection).name

    def astype(self, dtype: DTypeLike) -> Tensor:
        """Convert to `dtype`."""
        if dtype == self.dtype:
            return self
        onnx_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.graph.add_node("Cast", [self.name], self.size, dtype, to=onnx_type)

    def take(self, indices: Array, axis: int = -1) -> Tensor:
        """Select columns."""
        names = [self.name, self.graph.add_constant(np.asarray(indices, np.int64))]
        return self.graph.add_node("Gather", names, len(indices), self.dtype, axis=1)

    def dot(self, weights: Array) -> Tensor:
        """Multiply by a matrix (size, output_size)."""
        names = self._cast_operands([self, weights])
        dtype = _find_common_type([self, weights])
        return self.graph.add_node("Gemm", names, weights.shape[1], dtype)

    def _cast_operands(self, operands: Any) -> list[str]:
        """Promote tensors and arrays to one type, as NumPy does, and return their names."""
        dtype = _find_common_type(operands)
        promoted = [operand.astype(dtype) for operand in operands]
        return [
            each.name if isinstance(each, Tensor) else self.graph.add_constant(np.atleast_1d(each))
            for each in promoted
        ]


def _find_common_type(operands: Any) -> np.dtype:
    return np.result_type(*(operand.dtype for operand in operands))


def _describe_batch(name: str, batch_axis: str, shape: tuple[int, ...]) -> Any:
    return helper.make_tensor_value_info(name, TensorProto.DOUBLE, (batch_axis, *shape))
