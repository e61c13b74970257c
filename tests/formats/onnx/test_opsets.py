"""Operators whose spelling or meaning changed between opsets, and the recurrent ones."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import defs, version_converter

import quantref as qr
from quantref.formats.onnx import write
from quantref.formats.onnx.functions import check_by_schema
from quantref.formats.onnx.usual import FIRST_OPSETS
from tests.support.onnx_text import (
    assert_like_onnxruntime,
    assert_same,
    normal,
    parse,
    run_onnxruntime,
)
from tests.support.ort_models import load

NEWEST = defs.onnx_opset_version()

NETWORK = """
network (float[N, 3, 8, 8] x) => (float[N, 5] y) {
    padded = Pad <pads = [0, 0, 1, 2, 0, 0, 1, 0], value = 0.5> (x)
    features = Conv <strides = [2, 2]> (padded, w, b)
    normal = BatchNormalization (features, b, b, b, variance)
    clipped = Clip <min = -1.0, max = 2.0> (normal)
    left, right = Split <axis = 1, split = [1, 3]> (clipped)
    gated = Mul (left, right)
    pooled = AveragePool <kernel_shape = [2, 2]> (gated)
    cut = Slice <starts = [1], ends = [100], axes = [3]> (pooled)
    rows = ReduceMean <axes = [2]> (cut)
    squeezed = Squeeze <axes = [2]> (rows)
    sums = ReduceSum <axes = [2], keepdims = 0> (squeezed)
    dropped = Dropout <ratio = 0.3> (sums)
    logits = Gemm <transB = 1> (dropped, dense, bias)
    y = Softmax (logits)
}
"""


@pytest.mark.parametrize("opset", range(9, NEWEST + 1))
def test_a_network_means_the_same_in_every_opset(opset):
    stored = {"w": normal(4, 3, 3, 3), "b": normal(4), "variance": normal(4) ** 2 + 1}
    oldest = parse(NETWORK, 9, dense=normal(5, 3), bias=normal(5), **stored)
    converted = version_converter.convert_version(oldest, opset)
    assert converted.opset_import[0].version == opset
    feeds = {"x": normal(2, 3, 8, 8)}
    results = qr.Interpreter(load(converted)).run(feeds)
    assert_same(results.values(), run_onnxruntime(oldest, feeds))


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (9, "Softmax (x)"),
        (11, "LogSoftmax <axis = 2> (x)"),
        (13, "Softmax <axis = 1> (x)"),
        (11, "Hardmax <axis = 1> (x)"),
        (9, "Upsample (x, grow)"),
        (9, 'Upsample <mode = "linear"> (x, grow)'),
        (10, "Resize (x, grow)"),
        (10, "Resize (x, shrink)"),
        (10, 'Resize <mode = "linear"> (x, shrink)'),
        (11, "Resize (x, none, grow)"),
        (13, "Resize (x, , shrink)"),
        (13, 'Resize <mode = "cubic", coordinate_transformation_mode = "align_corners"> (x,,grow)'),
        (13, 'Resize <mode="linear", coordinate_transformation_mode="asymmetric"> (x,,shrink)'),
        (13, 'Resize <mode = "linear"> (x, , grow)'),
        (9, "Clip <max = 0.5> (x)"),
        (9, 'Pad <pads = [0, 0, 2, 1, 0, 0, 0, 3], mode = "reflect"> (x)'),
        (9, "Unsqueeze <axes = [0, 3]> (x)"),
        (9, "ReduceL2 <axes = [1, 3]> (x)"),
        (9, "ReduceLogSumExp (x)"),
        (9, "MeanVarianceNormalization (x)"),
        (9, "Selu (x)"),
        (9, "Softsign (x)"),
        (9, "Shrink <bias = 0.25> (x)"),
        (10, "ThresholdedRelu (x)"),
        (10, "MaxPool <kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1> (x)"),
        (9, 'AveragePool <kernel_shape = [2, 3], auto_pad = "SAME_LOWER"> (x)'),
        (11, "ConvTranspose <strides = [2, 3], pads = [1, 0, 0, 1]> (x, w)"),
        (11, "ConvTranspose <strides = [2, 2], output_padding = [1, 0], group = 3> (x, w)"),
        (11, 'ConvTranspose <strides = [2, 2], auto_pad = "SAME_UPPER"> (x, w)'),
        (11, 'Conv <strides = [2, 3], auto_pad = "SAME_UPPER"> (x, w)'),
        (12, "Celu (x)"),
        (14, "HardSwish (x)"),
        (18, "Mish (x)"),
    ],
)
@pytest.mark.parametrize("shape", ["2, 3, 6, 7", "N, 3, H, W"])
def test_operator(opset, node, shape):
    scales = {"grow": [1, 1, 2, 1.5], "shrink": [1, 1, 0.5, 0.6], "none": []}
    stored = {name: np.array(values, np.float32) for name, values in scales.items()}
    stored["w"] = normal(3, 3, 3, 2)
    model = parse(f"g (float[{shape}] x) => (float[] y) {{ y = {node} }}", opset, **stored)
    assert_like_onnxruntime(model, {"x": normal(2, 3, 6, 7)})


def test_old_resizing_by_scales_that_arrive_at_run_time():
    text = "g (float[1, 2, 3, 4] x, float[4] scales) => (float[] y) {{ y = {} (x, scales) }}"
    feeds = {"x": normal(1, 2, 3, 4), "scales": np.array([1, 1, 2, 1.5], np.float32)}
    assert_like_onnxruntime(parse(text.format("Upsample"), 9), feeds)
    graph = assert_like_onnxruntime(parse(text.format("Resize"), 10), feeds, rewrite=False)
    with pytest.raises(qr.QuantrefError, match="opset 11"):
        write(graph)


@pytest.mark.parametrize(("opset", "message"), [(6, "opset 6 is too old"), (NEWEST + 1, "upgrade")])
def test_other_opsets_are_refused(opset, message):
    model = parse("g (float[2] x) => (float[2] y) { y = Add (x, x) }")
    model.opset_import[0].version = opset
    with pytest.raises(qr.QuantrefError, match=message):
        load(model)


@pytest.mark.parametrize(("kind", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@settings(max_examples=10)
@given(data=st.data())
def test_recurrent_layers(kind, gates, data):
    direction = data.draw(st.sampled_from(["forward", "reverse", "bidirectional"]))
    count, length = 2 if direction == "bidirectional" else 1, data.draw(st.integers(1, 4))
    attributes = [f'direction = "{direction}"', "hidden_size = 5"]
    extras = ["clip = 0.75", "linear_before_reset = 1"][: 2 if kind == "GRU" else 1]
    attributes += [extra for extra in extras if data.draw(st.booleans())]
    optional = ["b", "lengths", "h", "c", "p"][: 5 if kind == "LSTM" else 3]
    operands = ", ".join(name if data.draw(st.booleans()) else '""' for name in optional)
    steps = data.draw(st.sampled_from([length, "T"]))
    model = parse(
        f"""g (float[{steps}, 2, 3] x) => (float[] y, float[] last) {{
            y, last = {kind} <{", ".join(attributes)}> (x, w, r, {operands})
        }}""",
        w=normal(count, gates * 5, 3) / 2,
        r=normal(count, gates * 5, 5) / 2,
        b=normal(count, gates * 10) / 2,
        lengths=np.array([length, (length + 1) // 2], np.int32),
        h=normal(count, 2, 5),
        c=normal(count, 5, 2).reshape(count, 2, 5),
        p=normal(count, 15),
    )
    assert_like_onnxruntime(model, {"x": normal(length, 2, 3)})


def test_the_usual_operands_are_ones_that_onnx_allows():
    for (kind, types), first in FIRST_OPSETS.items():
        operands = [qr.ops.variable("", (1,), dtype) for dtype in types.split()]
        for opset in range(first, onnx.defs.onnx_opset_version() + 1):
            check_by_schema(kind, opset, operands)
    with pytest.raises(qr.QuantrefError, match="cannot take 2 inputs"):
        check_by_schema("ReduceMean", 17, [qr.ops.variable("", (1,), t) for t in ("f4", "i8")])
