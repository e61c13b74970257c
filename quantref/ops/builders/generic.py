"""The builder that each declaration implies, and the conversions that all builders share."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import MISSING, fields
from typing import Any, get_origin

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from quantref.arithmetic import QuantParams
from quantref.arithmetic.dtypes import FLOAT32, as_dtype, is_float
from quantref.errors import QuantrefError, require
from quantref.graph import Dim, Operator, TensorType, Value, constant, make_node
from quantref.graph.verifier import operand_counts
from quantref.ops.activation import LINEAR, RELU, RELU1, RELU6, Activation
from quantref.ops.binary import Binary
from quantref.ops.declaration import frozen
from quantref.ops.indexing import Select

Operand = Value | ArrayLike
ActivationLike = Activation | str | None

_ACTIVATIONS = {None: LINEAR, "relu": RELU, "relu1": RELU1, "relu6": RELU6}


class Parameter(Value):
    """A graph input that takes its type from its first use. Until then only `dtype` is known."""

    __slots__ = ("dtype", "is_typed")

    def __init__(self, name: str, dtype: DTypeLike | None = None) -> None:
        super().__init__(name, TensorType(()))
        self.dtype = None if dtype is None else as_dtype(dtype)
        self.is_typed = False


def parameter(name: str, dtype: DTypeLike | None = None) -> Value:
    """An input whose shape, and dtype unless given, follow from its first use."""
    return Parameter(name, dtype)


def settled(operand: Operand, shape: Iterable[Dim | None], like: Value) -> Value:
    """The operand as a value. A parameter gets `shape`, if all of that is known."""
    dims = tuple(shape)
    if isinstance(operand, Parameter) and not operand.is_typed and None not in dims:
        operand.type = TensorType(dims, like.type.dtype if operand.dtype is None else operand.dtype)
        operand.is_typed = True
    return as_value(operand, like)


def as_value(operand: Operand, like: Value | None = None, is_peer: bool = False) -> Value:
    """A value as it is, and anything else as a constant.

    Python's floats and float64 arrays take the float dtype of `like`, or float32. So do Python's
    integers if they are its peers in one formula; beside integers they take that dtype.
    """
    if isinstance(operand, Parameter) and not operand.is_typed:
        raise QuantrefError(
            f"the shape of '{operand.name}' does not follow from this use: pass units or "
            "channels and kernel_size, or declare it with variable(name, shape)"
        )
    if isinstance(operand, Value):
        return operand
    array = np.asarray(operand)
    dtype = like.type.dtype if like is not None and like.type.quant is None else FLOAT32
    if array.dtype == np.float64:
        return constant(array.astype(dtype if is_float(dtype) else FLOAT32))
    if is_peer and like is not None and type(operand) is int:
        cast = array.astype(dtype)
        require(is_float(dtype) or cast == operand, f"{operand} does not fit {dtype}")
        return constant(cast)
    return constant(array)


def as_activation(choice: ActivationLike) -> Activation:
    if isinstance(choice, Activation):
        return choice
    require(choice in _ACTIVATIONS, f"{choice!r} is not relu, relu1, relu6 or an Activation")
    return _ACTIVATIONS[choice]


def build(
    op: Operator, operands: Sequence[Operand], name: str = "", quant: QuantParams | None = None
) -> Any:
    """The output of `op`, or a tuple of several. `name` and `quant` describe the first."""
    peers = operands[1:] if isinstance(op, Select) else operands
    like = next((operand for operand in peers if isinstance(operand, Value)), None)
    is_peer = isinstance(op, Binary | Select)
    inputs = [as_value(operand, like, is_peer) for operand in operands]
    outputs = make_node(op, inputs, names=[name], quants=[quant]).outputs
    return outputs[0] if len(outputs) == 1 else outputs


def declare(declaration: type[Operator], *ordered: Any, **named: Any) -> Operator:
    """An operator from attributes as users write them."""
    known = {field.name: field for field in fields(declaration)}
    given = dict(zip(known, ordered, strict=False)) | named
    missing = [key for key, field in known.items() if field.default is MISSING and key not in given]
    if missing or len(ordered) > len(known) or not given.keys() <= known.keys():
        raise QuantrefError(
            f"the attributes of {declaration.__name__} are {list(known)}, "
            f"but it was given {[*ordered, *named]}"
        )
    for key, value in given.items():
        if key == "activation":
            given[key] = as_activation(value)
        elif key.endswith("dtype"):
            given[key] = as_dtype(value).name
        elif key == "axes" or get_origin(known[key].type) is tuple:
            given[key] = frozen([value] if isinstance(value, int | np.integer) else value)
        else:
            given[key] = frozen(value)
    return declaration(**given)


def builder_name(declaration: type[Operator]) -> str:
    """HardSwish is built by hard_swish, and MaxPool2D by max_pool2d."""
    name = declaration.__name__.replace("PRelu", "Prelu").replace("MatMul", "Matmul")
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\d)(?=[A-Z][a-z])", "_", name).lower()


def implied_builder(declaration: type[Operator]) -> Callable[..., Any]:
    """A function of the operands and then the attributes, in their order or by name."""
    key: type = declaration
    _, most = operand_counts(key)

    def builder(
        *arguments: Any, name: str = "", quant: QuantParams | None = None, **attributes: Any
    ) -> Any:
        count = int(min(most, len(arguments)))
        op = declare(declaration, *arguments[count:], **attributes)
        return build(op, arguments[:count], name, quant)

    builder.__name__ = builder.__qualname__ = builder_name(declaration)
    builder.__doc__ = declaration.__doc__
    return builder
