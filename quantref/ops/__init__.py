"""The operator set: one module a family, and the functions that build graphs by hand.

Every declared operator has a builder with its name in snake case, such as `hard_swish(x)`. Those
imported here do more than their declaration implies.
"""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

from quantref.ops.activation import Activation
from quantref.ops.bitserial import pack_bit_planes
from quantref.ops.builders.generic import (
    builder_name,
    constant,
    implied_builder,
    parameter,
    variable,
)
from quantref.ops.builders.images import (
    average_pool2d,
    batch_to_space,
    conv2d,
    conv_transpose2d,
    depth_to_space,
    depthwise_conv2d,
    l2_pool2d,
    max_pool2d,
    resize2d,
    space_to_batch,
    space_to_depth,
)
from quantref.ops.builders.layers import (
    batch_norm,
    bias_add,
    bitserial_dense,
    clip,
    concatenate,
    dense,
    expand_dims,
    leaky_relu,
    matmul,
    maximum,
    minimum,
    pad,
    quantize,
    relu,
    relu1,
    relu6,
    reshape,
)
from quantref.ops.declaration import declared_operators

__all__ = [
    "Activation",
    "average_pool2d",
    "batch_norm",
    "batch_to_space",
    "bias_add",
    "bitserial_dense",
    "clip",
    "concatenate",
    "constant",
    "conv2d",
    "conv_transpose2d",
    "dense",
    "depth_to_space",
    "depthwise_conv2d",
    "expand_dims",
    "l2_pool2d",
    "leaky_relu",
    "matmul",
    "max_pool2d",
    "maximum",
    "minimum",
    "pack_bit_planes",
    "pad",
    "parameter",
    "quantize",
    "relu",
    "relu1",
    "relu6",
    "reshape",
    "resize2d",
    "space_to_batch",
    "space_to_depth",
    "variable",
]


@cache
def _implied_builders() -> dict[str, Callable[..., Any]]:
    return {builder_name(each): implied_builder(each) for each in declared_operators().values()}


def __getattr__(name: str) -> Callable[..., Any]:
    # Importing a submodule asks here first, perhaps while the families are half imported.
    is_module = not name.isidentifier() or name.startswith("_") or find_spec(f"{__name__}.{name}")
    if is_module or name not in _implied_builders():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _implied_builders()[name]


def __dir__() -> list[str]:
    return sorted({*__all__, *_implied_builders()})
