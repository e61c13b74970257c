"""Terms for any of NumPy's own types: its ufuncs' inner loops, casts and selection."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from quantref._kernels.numpy_loops import inner_loop
from quantref.graph import Value
from quantref.runtime.cpu.elementwise.chain import Expression, Term, term
from quantref.runtime.cpu.elementwise.storage import widened, wrapped

# float16 is a storage type here, as the types of `ml_dtypes` are.
NUMPY_TYPES = frozenset(map(np.dtype, np.typecodes["AllInteger"] + "?fd"))


class Unsupported(Exception):
    """There is no compiled loop for this, so the step must run its definition in Python."""


def loop_types(ufunc: np.ufunc, operands: Sequence[Any]) -> tuple[np.dtype, ...]:
    """What NumPy converts each operand to, and then the result's dtype."""
    given = tuple(getattr(operand, "dtype", type(operand)) for operand in operands)
    dtypes = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))
    # The loop for powers of integers raises Python errors.
    is_integer_power = ufunc is np.power and dtypes[0].kind != "f"
    if ufunc.nout > 1 or is_integer_power or not NUMPY_TYPES.issuperset(dtypes):
        raise Unsupported
    return dtypes


def loop_fields(ufunc: np.ufunc, dtypes: tuple[np.dtype, ...]) -> dict[str, Any]:
    """The `Loop` struct, for contiguous operands."""
    if (found := inner_loop(ufunc, dtypes)) is None:
        raise Unsupported
    steps = [*(dtype.itemsize for dtype in dtypes), 0][:3]
    return {"function": found[0], "data": found[1], "inputs": ufunc.nin, "steps": steps}


def applied(ufunc: np.ufunc, operands: Sequence[Expression], dtypes: tuple[np.dtype, ...]) -> Term:
    fields = loop_fields(ufunc, dtypes)
    last = operands[-1]
    if ufunc is np.power and isinstance(last, Value) and last.type.size == 1:
        # The loop has shortcuts for one exponent, with other last bits.
        fields["steps"][1] = 0
    return Term("numpy_loop", tuple(operands), fields, dtypes[-1].itemsize)


def conversions(source: np.dtype, target: np.dtype) -> list[str]:
    """The routines that cast as `Cast` does."""
    if not NUMPY_TYPES.issuperset((source, target)) or (source.kind == "f" and target == np.uint64):
        raise Unsupported
    if source == target:
        return []
    if source.kind == "f" and target.kind in "iu":
        wide = np.dtype(f"i{max(target.itemsize, 4)}")
        return [f"{source}_to_{wide}", *conversions(wide, target)]
    if source.kind != "f" and target.kind in "iu" and source.itemsize == target.itemsize:
        return []
    name = "uint8" if source.kind == "b" else source.name
    return [f"{name}_to_{target.name.removeprefix('u')}"]


def converted(x: Expression, source: np.dtype, target: np.dtype) -> Expression:
    for routine in conversions(source, target):
        x = term(routine, x)
    return x


def chosen(dtype: np.dtype, condition: Expression, a: Expression, b: Expression) -> Expression:
    """A choice between stored elements, whatever they stand for."""
    if dtype.itemsize == 8:
        return term("select_int64", condition, a, b)
    bits = np.dtype(f"u{dtype.itemsize}")
    return wrapped(term("select", condition, widened(a, bits), widened(b, bits)), bits)
