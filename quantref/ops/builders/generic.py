"""The builder that each declaration implies, and the conversions that all builders share."""

import inspect
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import MISSING, fields
from typing import Any, get_origin

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from quantref import graph
from quantref.arithmetic import QuantParams
from quantref.arithmetic.dtypes import FLOAT32, as_dtype, is_float
from quantref.errors import QuantrefError, require
from quantref.graph import Dim, Operator, TensorType, Value, make_node
from quantref.graph.dims import as_shape
from quantref.graph.verifier import operand_counts
from quantref.ops.activation import LINEAR, NAMED_ACTIVATIONS, Activation
from quantref.ops.binary import Binary
from quantref.ops.declaration import frozen
from quantref.ops.indexing import Select
from quantref.ops.movement import Concatenate
from quantref.ops.normalization import LayerNorm

Operand = Value | ArrayLike
ActivationLike = Activation | str | None

_ACTIVATIONS = {"none": LINEAR, **NAMED_ACTIVATIONS}
# Words that NumPy and other libraries write without an underscore.
_COMPOUNDS = re.compile("ArgMax|ArgMin|CumSum|MatMul|NonZero|PRelu")
_ALIASES = {"axis": "axes", "keepdims": "keep_dims"}


class Parameter(Value):
    """A graph input that takes its type from its first use. Until then only `dtype` is known."""

    __slots__ = ("dtype", "is_typed")

    def __init__(self, name: str, dtype: DTypeLike | None = None) -> None:
        super().__init__(name, TensorType(()))
        self.dtype = None if dtype is None else as_dtype(dtype)
        self.is_typed = False


def variable(
    name: str,
    shape: Iterable[Dim | str | None],
    dtype: DTypeLike | None = None,
    quant: QuantParams | None = None,
) -> Value:
    """An input of a graph. Its dtype is float32, or that of `quant`, unless given."""
    _check_result(name, quant)
    require(not isinstance(dtype, QuantParams), f"give the QuantParams of '{name}' as quant=")
    if quant is not None and dtype is not None and as_dtype(dtype) != quant.dtype:
        raise QuantrefError(f"'{name}' is {as_dtype(dtype)}, but its QuantParams are {quant.dtype}")
    return graph.variable(name, shape, FLOAT32 if dtype is None else dtype, quant)


def parameter(name: str, dtype: DTypeLike | None = None) -> Value:
    """An input whose shape, and dtype unless given, follow from its first use."""
    return Parameter(name, dtype)


def settled(operand: Operand, shape: Iterable[Dim | None], like: Value) -> Value:
    """The operand as a value. A parameter gets `shape`, if all of that is known."""
    dims = tuple(shape)
    if isinstance(operand, Parameter) and not operand.is_typed and None not in dims:
        operand.type = TensorType(dims, like.type.dtype if operand.dtype is None else operand.dtype)
        operand.is_typed = True
    return as_value(operand, like, is_peer=True)


def as_value(operand: Operand, like: Value | None = None, is_peer: bool = False) -> Value:
    """A value as it is, and anything else as a constant.

    Python's floats and float64 arrays take the float dtype of `like`, or float32. Python's
    integers take its dtype if they are its peers in one formula.
    """
    if isinstance(operand, Parameter) and not operand.is_typed:
        raise QuantrefError(
            f"the shape of '{operand.name}' does not follow from this use: pass units or "
            "channels and kernel_size, or declare it with variable(name, shape)"
        )
    if isinstance(operand, Value):
        return operand
    array = _as_array(operand)
    dtype = like.type.dtype if like is not None and like.type.quant is None else FLOAT32
    if array.dtype == np.float64:
        return graph.constant(array.astype(dtype if is_float(dtype) else FLOAT32))
    is_untyped = not isinstance(operand, np.ndarray | np.generic)
    if is_peer and like is not None and is_untyped and array.dtype.kind == "i":
        return graph.constant(_cast_exactly(array, dtype))
    return graph.constant(array)


def constant(data: ArrayLike, quant: QuantParams | None = None, name: str = "") -> Value:
    """A copy of `data`, with float32 for Python's floats. With `quant`, it holds the codes."""
    _check_result(name, quant)
    array = _as_array(data)
    if not isinstance(data, np.ndarray | np.generic):
        if quant is not None:
            array = _cast_exactly(array, quant.dtype)
        elif array.dtype == np.float64:
            array = array.astype(FLOAT32)
    return graph.constant(array, quant, name)


def _check_result(name: object, quant: object) -> None:
    if not isinstance(name, str):
        raise QuantrefError(f"a name must be a string, not {name!r}")
    if not isinstance(quant, QuantParams | None):
        raise QuantrefError(f"quant must be QuantParams, not {quant!r}")


def _as_array(data: ArrayLike) -> np.ndarray:
    """A copy, so that a later change to the caller's array leaves the graph alone."""
    try:
        array = np.array(data)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind in "OSU":
        raise QuantrefError(f"{reprlib.repr(data)} is neither a value nor an array of numbers")
    return array


def _cast_exactly(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    cast = array.astype(dtype)
    if not is_float(dtype) and not np.array_equal(cast, array):
        raise QuantrefError(f"{reprlib.repr(array.tolist())} does not fit {dtype}")
    return cast


@contextmanager
def naming(builder: str, *operands: Operand) -> Iterator[None]:
    """Give an error from a builder's own checks the context that a node's errors have."""
    try:
        yield
    except QuantrefError as error:
        types = (each.type if isinstance(each, Value) else np.shape(each) for each in operands)
        raise QuantrefError(f"{builder} on {', '.join(map(str, types))}: {error}") from None


def as_activation(choice: ActivationLike) -> Activation:
    if isinstance(choice, Activation):
        return choice
    name = str(choice).lower()
    require(
        name in _ACTIVATIONS,
        f"{choice!r} is not relu, relu1, relu6 or none; "
        "for a leaky ReLU or another clamp, pass ops.Activation(low, high, slope)",
    )
    return _ACTIVATIONS[name]


def build(
    op: Operator,
    operands: Sequence[Operand],
    name: str = "",
    quant: QuantParams | None = None,
    **unknown: Any,
) -> Any:
    """The output of `op`, or a tuple of several. `name` and `quant` describe the first."""
    refuse_keywords(op, unknown)
    _check_result(name, quant)
    peers = operands[1:] if isinstance(op, Select) else operands
    like = next((operand for operand in peers if isinstance(operand, Value)), None)
    is_peer = isinstance(op, Binary | Concatenate | LayerNorm | Select)
    inputs = [as_value(operand, like, is_peer) for operand in operands]
    outputs = make_node(op, inputs, names=[name], quants=[quant]).outputs
    return outputs[0] if len(outputs) == 1 else outputs


def refuse_keywords(op: Operator, unknown: Iterable[str]) -> None:
    """For a builder that passes on its keywords, so that Python's error would name another."""
    require(not unknown, f"this builder of {op.name} has no keyword {', '.join(unknown)}")


def declare(declaration: type[Operator], *ordered: Any, **named: Any) -> Operator:
    """An operator from attributes as users write them."""
    known = {field.name: field for field in fields(declaration)}
    given = dict(zip(known, ordered, strict=False))
    for key, value in named.items():
        key = key if key in known else _ALIASES.get(key, key)
        require(key not in given, f"{declaration.__name__} was given {key} twice")
        given[key] = value
    missing = [key for key, field in known.items() if field.default is MISSING and key not in given]
    unknown = [*ordered[len(known) :], *(key for key in given if key not in known)]
    listing = f"the attributes of {declaration.__name__} are {list(known)}"
    require(not unknown, f"{listing}, not {unknown}")
    require(not missing, f"{listing}: give {' and '.join(missing)}")
    for key, value in given.items():
        if key == "activation":
            given[key] = as_activation(value)
        elif key.endswith("dtype"):
            given[key] = as_dtype(value).name
        elif key == "shape":
            given[key] = as_shape([int(value)] if isinstance(value, int | np.integer) else value)
        elif key == "axes" or get_origin(known[key].type) is tuple:
            given[key] = frozen([value] if isinstance(value, int | np.integer) else value)
        else:
            given[key] = frozen(value)
    return declaration(**given)


def builder_name(declaration: type[Operator]) -> str:
    """HardSwish is built by hard_swish, and MaxPool2D by max_pool2d."""
    name = _COMPOUNDS.sub(lambda match: match[0].capitalize(), declaration.__name__)
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\d)(?=[A-Z][a-z])", "_", name).lower()


def implied_builder(declaration: type[Operator]) -> Callable[..., Any]:
    """A function of the operands and then the attributes, in their order or by name."""
    key: type = declaration
    _, most = operand_counts(key)
    _, *operand_names = inspect.signature(declaration.infer).parameters

    def builder(
        *arguments: Any, name: str = "", quant: QuantParams | None = None, **attributes: Any
    ) -> Any:
        while len(arguments) < len(operand_names) and operand_names[len(arguments)] in attributes:
            arguments = (*arguments, attributes.pop(operand_names[len(arguments)]))
        count = int(min(most, len(arguments)))
        op = declare(declaration, *arguments[count:], **attributes)
        return build(op, arguments[:count], name, quant)

    builder.__name__ = builder.__qualname__ = builder_name(declaration)
    builder.__doc__ = declaration.__doc__
    builder.__signature__ = implied_signature(declaration)  # type: ignore[attr-defined]
    return builder


def implied_signature(declaration: type[Operator]) -> inspect.Signature:
    """The operands and attributes, for `help` and the manual."""
    argument = inspect.Parameter
    _, *operands = inspect.signature(declaration.infer).parameters.values()
    key: type = declaration
    fewest, most = operand_counts(key)
    # After an optional operand, a position could not tell an attribute from one.
    kind = argument.POSITIONAL_OR_KEYWORD if fewest == most else argument.KEYWORD_ONLY
    attributes = [
        argument(
            each.name, kind, default=argument.empty if each.default is MISSING else each.default
        )
        for each in fields(declaration)
    ]
    bare = [operand.replace(annotation=argument.empty) for operand in operands]
    return inspect.Signature([*bare, *attributes])
