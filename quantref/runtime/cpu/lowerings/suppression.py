"""Non-maximum suppression."""

import math
from collections.abc import Callable

import numpy as np

from quantref._kernels.instruction_sets import InstructionSet
from quantref.graph import TensorType
from quantref.ops.detection import DetectBoxes
from quantref.ops.formulas import Real
from quantref.ops.selection import SelectBoxes
from quantref.ops.step import Step
from quantref.runtime.backend import Arrays
from quantref.runtime.cpu.builder import Builder, lowers
from quantref.runtime.cpu.elementwise.chain import computed
from quantref.runtime.cpu.elementwise.storage import decoded, holds_reals

# The sizes of the structs in suppression.pyx.
_KEPT_BYTES, _RANKED_BYTES = 24, 16


@lowers(Real, DetectBoxes)
def lower_detection(builder: Builder, step: Step) -> bool:
    node, op = step.node, step.node.op
    assert isinstance(op, DetectBoxes)
    is_plain = all(y.type.dtype == np.float32 for y in node.outputs)
    if not is_plain or not all(holds_reals(x.type) for x in node.inputs):
        return False
    operands = [computed(builder, decoded(x, x.type), TensorType(x.type.dims)) for x in node.inputs]
    (_, boxes, coordinates), (_, _, columns), _ = (x.type.dims for x in operands)
    candidates = boxes * op.classes if op.per_class else boxes
    most_kept = min(op.max_detections, candidates)
    with np.errstate(over="ignore"):
        too_low = np.nextafter(op.lowest_score, -np.inf)
    kernel = builder.isa.suppression.detection(
        boxes=boxes,
        coordinates=coordinates,
        columns=columns,
        classes=op.classes,
        classes_per_box=op.classes_per_box,
        places=op.max_detections * op.classes_per_box,
        most_kept=most_kept,
        per_class=min(op.per_class or 0, boxes),
        too_low=too_low,
        max_overlap=op.max_overlap,
        scales=op.scales,
    )
    scratch = most_kept * _KEPT_BYTES + (candidates + op.classes) * _RANKED_BYTES
    builder.call(kernel, operands, node.outputs, tasks=1, cycles=boxes * columns, scratch=scratch)
    return True


def box_selector(isa: InstructionSet, step: Step) -> Callable[[Arrays], Arrays] | None:
    """The kernel for a `SelectBoxes`, whose result has no place in a plan until it has run."""
    op, kinds = step.node.op, [x.type for x in step.node.inputs]
    if not isinstance(op, SelectBoxes) or any(kind.quant for kind in kinds):
        return None
    if any(kind.dtype != np.float32 for kind in (*kinds[:2], *kinds[3:])):
        return None
    select_boxes = isa.suppression.select_boxes

    def run(inputs: Arrays) -> Arrays:
        boxes, scores, most, max_overlap, min_score = inputs
        count = math.trunc(max(0, min(most.item(), boxes.shape[1])))
        limits = count, max_overlap.item(), min_score.item()
        boxes, scores = np.ascontiguousarray(boxes), np.ascontiguousarray(scores)
        return [select_boxes(boxes, scores, *limits, op.centered)]

    return run
