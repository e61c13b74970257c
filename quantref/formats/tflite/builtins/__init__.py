"""The builtin operators, one module a family. Importing them fills the tables of `mapping`."""

from dataclasses import replace

from quantref.formats.tflite.builtins import (  # noqa: F401
    detection,
    elementwise,
    images,
    products,
    recurrent,
    reductions,
    shapes,
    slices,
)
from quantref.formats.tflite.mapping import (
    READERS,
    WRITERS,
    Inexpressible,
    Written,
    expressible,
)
from quantref.formats.tflite.versions import check_types
from quantref.graph import Node
from quantref.ops.binary import Binary
from quantref.ops.codes import Reinterpret
from quantref.ops.dynamic import split_late

__all__ = ["READERS", "written"]


def written(node: Node) -> Written:
    """The builtin that computes a node. Raises Inexpressible with the reason if none does."""
    op, operands, late = split_late(node)
    if op.moves_data and not isinstance(op, Reinterpret):
        quants = {value.type.quant for value in (*operands, node.output)} - {None}
        rescales = len({quant.with_axis(0) for quant in quants if quant is not None}) > 1
        is_uint8_join = op.name == "Concatenate" and node.output.type.dtype == "uint8"
        expressible(is_uint8_join or not rescales, f"{op.name} between different scales")
    if isinstance(op, Binary):
        a, b = (value.type for value in operands)
        is_alike = a.dtype == b.dtype and (a.quant is None) == (b.quant is None)
        expressible(is_alike, f"{op.name} of {a.dtype} and {b.dtype}")
    timing = f" with a run-time {', '.join(late)}" if late else ""
    reason = Inexpressible(f"TFLite has no operator like {op.name}{timing}")
    for write in WRITERS.get((type(op), bool(late)), ()):
        try:
            form = write(node)
            form = replace(form, outputs=form.outputs or node.outputs)
            check_types(form)
        except Inexpressible as error:
            reason = error
        else:
            return form
    raise reason
