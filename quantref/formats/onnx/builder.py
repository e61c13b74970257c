"""Building nodes while reading: small constants fold, and shape computations are followed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from quantref.arithmetic import QuantParams, get_arithmetic
from quantref.errors import QuantrefError, require
from quantref.formats.onnx.contents import MAX_ENTRIES, Contents, contents_of
from quantref.formats.onnx.limits import MAX_NODES
from quantref.graph import UNKNOWN, Dim, Node, Operator, Value, constant, make_node
from quantref.ops.codes import DequantizeBlocks, Reinterpret
from quantref.ops.formulas.base import is_copy, is_quantized
from quantref.ops.movement import Reshape, Transpose
from quantref.ops.step import prepare
from quantref.ops.unary import Cast, Dequantize

# Larger constants are left for the passes to compute, so that loading stays quick.
_MAX_FOLDED = 16384

# Every tensor's rank has to be known when the file is read.
FIX_SHAPES = "fix the inputs' shapes, in the file or with qr.load(path, shapes={name: shape})"

# A number stands for a scalar of the first tensor's dtype.
Operand = Value | float


class Builder:
    def __init__(self) -> None:
        self._contents: dict[Value, Contents] = {}
        self._variants: dict[tuple[Value, Any], Value] = {}
        self._count = 0
        self._node_name = ""

    def begin_node(self, name: str | None) -> None:
        """Count a node of the file. What is built for it takes its name, if one is given."""
        self._node_name = self._node_name if name is None else name
        self._count += 1
        require(self._count <= MAX_NODES, f"the model has over {MAX_NODES:,} nodes")

    def apply(self, op: Operator, *operands: Operand, quant: QuantParams | None = None) -> Value:
        return self.apply_all(op, *operands, quant=quant)[0]

    def apply_all(
        self, op: Operator, *operands: Operand, quant: QuantParams | None = None
    ) -> Sequence[Value]:
        tensors = [each for each in operands if isinstance(each, Value)]
        inputs = [
            each if isinstance(each, Value) else self.scalar(each, tensors[0]) for each in operands
        ]
        node = make_node(op, inputs, quants=[quant], name=self._node_name)
        if _is_worth_folding(node):
            arrays: list[Any] = [value.data for value in inputs]
            results = prepare(node, get_arithmetic("onnxruntime")).evaluate(*arrays)
            return list(map(constant, results, (value.type.quant for value in node.outputs)))
        return [
            self._remember(value, contents)
            for value, contents in zip(node.outputs, contents_of(node, self._known), strict=True)
        ]

    def scalar(self, number: float, like: Value) -> Value:
        return constant(np.array(number).astype(like.type.dtype))

    def _known(self, value: Value) -> Contents | None:
        return self._contents.get(value) if value.data is None else value.data

    def _remember(self, value: Value, contents: Contents | None) -> Value:
        if contents is None:
            return value
        if all(isinstance(entry, int) for entry in contents.flat):
            try:
                return constant(contents.astype(value.type.dtype))
            except OverflowError:
                return value
        self._contents[value] = contents
        return value

    def dims(self, value: Value) -> list[Dim]:
        """The entries of a short integer tensor. Those that depend on data are UNKNOWN."""
        if not value.type.is_static:
            raise QuantrefError(f"the rank of its result depends on the inputs: {FIX_SHAPES}")
        require(value.type.size <= MAX_ENTRIES, f"{value.type} is too long for a shape or axes")
        contents = self._known(value)
        return [UNKNOWN] * value.type.size if contents is None else contents.ravel().tolist()

    def cast(self, value: Value, dtype: DTypeLike) -> Value:
        dtype = np.dtype(dtype)
        return value if value.type.dtype == dtype else self.apply(Cast(dtype.name), value)

    def reshape(self, value: Value, shape: Sequence[Dim]) -> Value:
        if tuple(shape) == value.type.shape and UNKNOWN not in shape:
            return value
        return self.apply(Reshape(tuple(shape)), value)

    def transpose(self, value: Value, perm: Sequence[int]) -> Value:
        return self.apply(Transpose(tuple(perm)), value)

    def weights(self, value: Value, perm: tuple[int, ...]) -> Value:
        """Weights in another layout. Stored ones stay a constant, and are not copied."""
        producer = value.producer
        if producer and isinstance(producer.op, Dequantize) and producer.inputs[0].data is not None:
            return self.apply(producer.op, self.weights(producer.inputs[0], perm))
        if value.data is None:
            return self.transpose(value, perm)
        if (value, perm) not in self._variants:
            self._variants[value, perm] = self.transpose(value, perm)
            self._variants[value, perm].name = value.name
        return self._variants[value, perm]

    def reinterpret(self, value: Value, quant: QuantParams | None) -> Value:
        """The same integers with this quantization, or with none."""
        if value.type.quant == quant:
            return value
        if value.producer is not None and isinstance(value.producer.op, Reinterpret):
            return self.reinterpret(value.producer.inputs[0], quant)
        if quant is not None:
            require(quant.dtype == value.type.dtype, f"{value.type} has a {quant.dtype} zero point")
        if value.data is None:
            return make_node(Reinterpret(), [value], quants=[quant]).output
        if (value, quant) not in self._variants:
            self._variants[value, quant] = constant(value.data, quant, value.name)
        return self._variants[value, quant]


def _is_worth_folding(node: Node) -> bool:
    if any(value.data is None for value in node.inputs):
        return False
    # Codes stay codes: their arithmetic depends on the preset, which is not chosen yet.
    if (is_quantized(node) and not is_copy(node)) or isinstance(node.op, DequantizeBlocks):
        return False
    if not all(value.type.is_static for value in node.outputs):
        return False
    is_free = node.op.is_view or isinstance(node.op, Transpose)
    return is_free or all(value.type.size <= _MAX_FOLDED for value in node.outputs)
