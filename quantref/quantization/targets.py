"""What each runtime can compute in integers, and under which rules."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from quantref.arithmetic import QuantParams
from quantref.arithmetic.dtypes import integer_range
from quantref.graph import Node, Operator
from quantref.ops.dynamic import Late


@dataclass(frozen=True)
class Target:
    """`kernels` names the operators with integer kernels, besides layers and data movement."""

    name: str
    activations: str
    kernels: frozenset[str]
    # Whether every node that can be integer is. Otherwise only those between integer layers are.
    full_integer: bool
    # Operators whose output must have the scale of their inputs, as data movement has.
    same_scale: frozenset[str]
    no_int16_kernel: frozenset[str] = frozenset()
    # Output ranges that kernels assume: the top is one step past the last code.
    fixed_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    # Whether kernels may saturate the sum of two neighbouring uint8 x int8 products to 16 bits.
    saturates_pairs: bool = False
    # onnxruntime quantizes a float layer between integer tensors by itself, per tensor. It also
    # moves int8 pairs into float nodes, and then refuses its own result. A clamp stops both.
    needs_barriers: bool = False
    int16_bias: str = "int32"

    def has_kernel(self, node: Node, precision: str) -> bool:
        op = operator_of(node)
        if precision == "int16" and op.name in self.no_int16_kernel:
            return False
        return op.name in self.kernels or op.name in _MOVEMENT

    def keeps_scale(self, node: Node) -> bool:
        name = operator_of(node).name
        return name in _MOVEMENT or name in self.same_scale

    def fixed_params(self, node: Node, precision: str) -> QuantParams | None:
        if node.op.name not in self.fixed_ranges:
            return None
        low, high = self.fixed_ranges[node.op.name]
        if precision == "int16":
            return QuantParams(max(-low, high) / 32768, 0, precision)
        scale = (high - low) / 256
        first, last = integer_range(np.dtype(precision))
        return QuantParams(scale, min(first - low / scale, last), precision)


def operator_of(node: Node) -> Operator:
    return node.op.op if isinstance(node.op, Late) else node.op


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_MOVEMENT = _names("""
    Identity Reshape ExpandDims Squeeze Flatten Transpose Concatenate Split Slice Gather Pad
    DepthToSpace SpaceToDepth SpaceToBatch BatchToSpace Tile BroadcastTo ShapeOf
""")

TFLITE = Target(
    "tflite",
    "int8",
    _names("""
        MatMul Add Subtract Multiply SquaredDifference Maximum Minimum PRelu Select GatherND
        Activate HardSwish Sigmoid Tanh Gelu Elu Exp Log Abs Rsqrt Softmax LogSoftmax L2Normalize
        Mean Sum ReduceMax ReduceMin ArgMax ArgMin MaxPool2D AveragePool2D Resize2D
    """),
    full_integer=True,
    same_scale=_names(
        "Maximum Minimum Select GatherND ReduceMax ReduceMin MaxPool2D AveragePool2D Resize2D"
    ),
    no_int16_kernel=_names(
        "HardSwish Elu Gelu PRelu LogSoftmax L2Normalize SquaredDifference ArgMax ArgMin"
    ),
    fixed_ranges={
        "Softmax": (0, 1),
        "Sigmoid": (0, 1),
        "Tanh": (-1, 1),
        "L2Normalize": (-1, 1),
        "LogSoftmax": (-16, 0),
    },
    int16_bias="int64",
)

ONNX = Target(
    "onnx",
    "uint8",
    _names("Add Multiply Activate Sigmoid Mean MaxPool2D AveragePool2D Resize2D"),
    full_integer=False,
    same_scale=_names("MaxPool2D Resize2D"),
    saturates_pairs=True,
    needs_barriers=True,
)

TARGETS = {target.name: target for target in (TFLITE, ONNX)}
