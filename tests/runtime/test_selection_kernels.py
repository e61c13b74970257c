"""The kernels that rank, suppress and scatter, against their definitions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import quantref as qr
from quantref import ops
from quantref.ops.detection import DetectBoxes
from quantref.ops.reductions import TopK
from quantref.ops.scatter import ScatterElements, ScatterND
from quantref.ops.selection import SelectBoxes
from tests.support.operands import LENGTHS, SEEDS, check_operator, random_input, shapes

SCATTERED = st.sampled_from(["float32", "float16", "float64", "int8", "uint16", "int64", "bool"])
REDUCTIONS = st.sampled_from(["none", "add", "mul", "max", "min"])


def fed(name, array):
    return ops.variable(name, array.shape, array.dtype), array


def scores_with_ties(rng, shape):
    _, scores = random_input(rng, "", shape, "float32", special=rng.random() < 0.3)
    return fed("scores", np.floor(scores.clip(-1e30) * 4) / 4)


@settings(max_examples=40)
@given(shapes(), st.sampled_from(["float16", "float32", "float64", "int64"]), st.data(), SEEDS)
def test_top_of_any_width(shape, dtype, data, seed):
    x = random_input(np.random.default_rng(seed), "x", shape, dtype, special=True)
    axis = data.draw(st.integers(0, len(shape) - 1))
    op = TopK(data.draw(st.integers(1, shape[axis])), axis, data.draw(st.booleans()))
    check_operator(op, [x], tolerance=0)


@settings(max_examples=60)
@given(shapes(1, 3), SCATTERED, REDUCTIONS, st.data(), SEEDS)
def test_scatters(shape, dtype, reduction, data, seed):
    rng, axis = np.random.default_rng(seed), data.draw(st.integers(0, len(shape) - 1))
    if data.draw(st.booleans()):
        op, lengths = ScatterND(reduction), np.array(shape[: axis + 1])
        indices = rng.integers(-lengths, lengths, (data.draw(LENGTHS), axis + 1))
        updated = (len(indices), *shape[axis + 1 :])
    else:
        op, updated = ScatterElements(reduction, axis), tuple(rng.integers(shape) + 1)
        indices = rng.integers(-shape[axis], shape[axis], updated)
    quantized = dtype == "int8" and seed % 2
    x, updates = (
        random_input(rng, name, each, dtype, quantized=quantized, special=True)
        for name, each in (("x", shape), ("updates", updated))
    )
    is_fed = seed % 3 and (axis == 0 or isinstance(op, ScatterElements))
    places = fed("i", indices.astype("int16")) if is_fed else ops.constant(indices)
    check_operator(op, [x, places, updates], quant=x[0].type.quant, tolerance=0)


def test_a_scatter_checks_its_indices():
    x, indices = ops.variable("x", (4,)), ops.variable("i", (1, 1), "int64")
    interpreter = qr.Interpreter(qr.Graph([x, indices], ops.scatter_nd(x, indices, [1.0])))
    with pytest.raises(qr.QuantrefError, match="out of range"):
        interpreter.run({"x": np.zeros(4, "float32"), "i": np.array([[4]])})


@settings(max_examples=50)
@given(LENGTHS, st.integers(1, 20), st.sampled_from([None, 1, 3, 1000]), st.data(), SEEDS)
def test_detections(boxes, classes, per_class, data, seed):
    rng = np.random.default_rng(seed)
    op = DetectBoxes(
        classes,
        max_detections=data.draw(st.integers(1, 40)),
        min_score=data.draw(st.sampled_from([-np.inf, 0, 0.5, 1.3])),
        max_overlap=data.draw(st.sampled_from([0.1, 0.5, 1])),
        classes_per_box=data.draw(st.integers(1, 3)),
        per_class=per_class,
    )
    encodings = random_input(rng, "encodings", (1, boxes, 4 + seed % 3), "float32")
    anchors = ops.constant(rng.uniform(0.1, 0.9, (boxes, 4)).astype("float32"))
    scores = scores_with_ties(rng, (1, boxes, classes + seed % 2))
    check_operator(op, [encodings, scores, anchors], tolerance=0)


@settings(max_examples=50)
@given(shapes(3, 3), st.booleans(), st.sampled_from([-1, 0, 1, 5, 2**62]), SEEDS)
def test_selected_boxes(shape, centered, most, seed):
    rng = np.random.default_rng(seed)
    shape = (min(shape[0], 3), min(shape[1], 4), shape[2])
    boxes = random_input(rng, "boxes", (shape[0], shape[2], 4), "float32", special=seed % 4 == 0)
    limits = np.int64(most), np.float32(rng.choice([0, 0.3])), np.float32(rng.choice([-np.inf, 0]))
    operands = [boxes, scores_with_ties(rng, shape), *map(ops.constant, limits)]
    check_operator(SelectBoxes(centered), operands)


def test_boxes_and_scores_whose_counts_come_from_data_must_agree():
    boxes, scores = ops.variable("boxes", (8,)), ops.variable("scores", (1, 1, 5))
    shape = ops.variable("shape", (3,), "int64")
    y = ops.select_boxes(
        ops.reshape(boxes, shape), scores, np.int64(9), np.float32(1), np.float32(0)
    )
    feeds = {"boxes": np.ones(8, "f4"), "scores": np.ones((1, 1, 5), "f4")}
    with pytest.raises(qr.QuantrefError, match="numbers of boxes and of scores"):
        qr.Interpreter(qr.Graph([boxes, scores, shape], y)).run(
            feeds | {"shape": np.array([1, 2, 4])}
        )
