"""The checks that every node passes when it is built, and again when its shapes become known.

They follow from the operator's declaration: the operand count from the signature of `infer`,
the attributes from their annotations, and the dtypes from `accepts`. Kernels rely on them.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from numbers import Integral, Real
from operator import call
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from quantref.arithmetic import QuantParams
from quantref.arithmetic.dtypes import is_float, is_integer
from quantref.errors import QuantrefError
from quantref.graph.dims import Symbolic
from quantref.graph.operator import Kind, Operator
from quantref.graph.types import TensorType

Check = Callable[[Any], bool]

_SCALARS: dict[Any, tuple[Check, str]] = {
    int: (lambda value: isinstance(value, Integral) and abs(int(value)) <= 2**63, "an integer"),
    float: (lambda value: isinstance(value, Real) and value == value, "a number"),
    bool: (lambda value: isinstance(value, Integral | np.bool_), "true or false"),
    str: (lambda value: isinstance(value, str), "a string"),
    NoneType: (lambda value: value is None, "None"),
    Symbolic: (lambda value: isinstance(value, Symbolic), "a named dimension"),
}


def verify(
    op: Operator, inputs: Sequence[TensorType], quants: Sequence[QuantParams | None] = ()
) -> list[TensorType]:
    """The output types of a well-formed node, whose leading outputs have `quants`."""
    declaration: type = type(op)
    fewest, most = operand_counts(declaration)
    if not fewest <= len(inputs) <= most:
        raise QuantrefError(f"it takes {describe_counts(fewest, most)} operands, not {len(inputs)}")
    _check_attributes(op)
    if inputs and op.accepts != Kind.ANY and not kind_of(inputs[0]) & op.accepts:
        raise QuantrefError(f"its first operand must be {describe_kinds(op.accepts)}")
    inferred = op.infer(*inputs)
    outputs = list(inferred) if isinstance(inferred, tuple) else [inferred]
    for index, (output, quant) in enumerate(zip(outputs, quants, strict=False)):
        if quant is None or quant is output.quant:
            continue
        is_plain_copy = op.moves_data and all(kind.quant is None for kind in inputs)
        if output.dtype == np.bool_ or (is_plain_copy and output.dtype != quant.dtype):
            raise QuantrefError(f"its {output.dtype} result cannot hold {quant.dtype} codes")
        outputs[index] = TensorType(output.shape, quant=quant)
    return outputs


@cache
def operand_counts(declaration: Any) -> tuple[int, float]:
    """The fewest and the most operands that an operator takes."""
    _, *parameters = inspect.signature(declaration.infer).parameters.values()
    named = [each for each in parameters if each.kind != each.VAR_POSITIONAL]
    fewest = sum(each.default is each.empty for each in named)
    return fewest, len(named) if len(named) == len(parameters) else math.inf


def describe_counts(fewest: int, most: float) -> str:
    if most == math.inf:
        return f"{fewest} or more"
    return str(fewest) if fewest == most else f"{fewest} to {most}"


def kind_of(tensor: TensorType) -> Kind:
    return _plain_kind(tensor.dtype) if tensor.quant is None else Kind.QUANTIZED


@cache
def _plain_kind(dtype: np.dtype) -> Kind:
    if is_float(dtype):
        return Kind.FLOAT
    if is_integer(dtype):
        return Kind.INTEGER
    return Kind.BOOL if dtype == np.bool_ else Kind(0)


def describe_kinds(kinds: Kind) -> str:
    return " or ".join(str(kind.name).lower() for kind in Kind if kind in kinds)


def _check_attributes(owner: Any) -> None:
    for name, check, expected in _attribute_checks(owner.__class__):
        value = getattr(owner, name)
        if not check(value):
            raise QuantrefError(f"{name} must be {expected}, not {value!r:.200}")


@cache
def _attribute_checks(declaration: type) -> list[tuple[str, Check, str]]:
    return [(field.name, *_check_for(field.type)) for field in fields(declaration)]


def _check_for(annotation: Any) -> tuple[Check, str]:
    """A test for values of an annotated type, and its description."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    if origin is Literal:
        return arguments.__contains__, " or ".join(map(repr, arguments))
    if origin in (Union, UnionType):
        checks, texts = zip(*map(_check_for, arguments), strict=True)
        return (lambda value: any(check(value) for check in checks)), " or ".join(texts)
    if origin is tuple:
        return _tuple_check(arguments)
    if isinstance(annotation, type) and is_dataclass(annotation):

        def check(value: Any) -> bool:
            if isinstance(value, annotation) and not isinstance(value, Operator):
                _check_attributes(value)
            return isinstance(value, annotation)

        return check, f"a {annotation.__name__}"
    return (lambda value: True), "anything"


def _tuple_check(arguments: tuple[Any, ...]) -> tuple[Check, str]:
    is_open = arguments[-1] is ...
    checks, texts = zip(*map(_check_for, arguments[: 1 if is_open else None]), strict=True)

    def check(value: Any) -> bool:
        if not isinstance(value, tuple):
            return False
        if is_open:
            return all(map(checks[0], value))
        return len(value) == len(checks) and all(map(call, checks, value))

    return check, f"({', '.join(texts)}{', ...' if is_open else ''})"
