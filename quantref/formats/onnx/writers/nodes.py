"""Writing each node, with the activation and the quantization that follow it."""

import math

import numpy as np

from quantref.errors import QuantrefError
from quantref.formats.onnx.emitter import Names
from quantref.formats.onnx.placement import WRITERS, Placed, Placement, natural
from quantref.graph import Node, Value
from quantref.ops.activation import LINEAR


def real_dtype(value: Value) -> np.dtype:
    return value.type.dtype if value.type.quant is None else np.dtype(np.float32)


def number(value: Value, scalar: float) -> np.ndarray:
    """A scalar that can meet the real form of `value`."""
    return np.array(scalar, real_dtype(value))


def write_nodes(out: Placement) -> None:
    names = Names()
    for node in out.graph.nodes:
        count = len(out.emit.nodes)
        try:
            results = WRITERS[type(node.op)](out, node, node.op)
            if node.name and len(out.emit.nodes) > count:
                out.emit.nodes[-1].name = names.fresh(node.name)
            if results is None:
                continue
            listed = results if isinstance(results, list) else [results]
            for value, result in zip(node.outputs, listed, strict=True):
                name, layout = (result, natural(value)) if isinstance(result, str) else result
                out.place_real(value, Placed(_activated(out, node, name), layout))
        except QuantrefError as error:
            raise QuantrefError(f"cannot write {node} to ONNX: {error}") from None


def _activated(out: Placement, node: Node, x: str) -> str:
    activation = getattr(node.op, "activation", LINEAR)
    if activation.slope != 1:
        x = out.emit("LeakyRelu", x, alpha=float(activation.slope))
    limits = (activation.low, activation.high)
    if limits == (0, math.inf):
        return out.emit("Relu", x)
    if limits == (-math.inf, math.inf):
        return x
    bounds = (None if math.isinf(limit) else number(node.output, limit) for limit in limits)
    return out.emit("Clip", x, *bounds)
