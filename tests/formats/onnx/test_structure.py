"""Symbolic shapes, control flow and local functions."""

import pickle

import numpy as np
import onnx
import pytest

import quantref as qr
from quantref.formats.onnx import write
from tests.support.onnx_text import (
    assert_like_onnxruntime,
    assert_same,
    normal,
    parse,
    rewritten,
    run_onnxruntime,
)
from tests.support.ort_models import load


def kinds(graph):
    return [node.op.name for node in graph.nodes]


def test_a_shape_computation_becomes_one_symbolic_reshape():
    model = parse(
        """heads (float[batch, length, 12] x) => (float[] y) {
            shape = Shape (x)
            batch = Gather (shape, zero)
            length = Slice (shape, one, two)
            rows = Mul (batch, three)
            rows_1d = Unsqueeze (rows, first)
            target = Concat <axis = 0> (rows_1d, length, rest)
            y = Reshape (x, target)
        }""",
        **{"zero": 0, "three": 3, "first": [0], "one": [1], "two": [2], "rest": [-1]},
    )
    graph = assert_like_onnxruntime(model, {"x": normal(2, 5, 12)}, {"x": normal(1, 1, 12)})
    assert kinds(graph) == ["Reshape"]
    assert str(graph.outputs[0].type) == "float32[3*batch, length, 4]"


def test_positions_and_a_causal_mask_follow_the_length():
    model = parse(
        """mask (float[length, 4] x) => (float[] y, float[] masked) {
            shape = Shape (x)
            length = Gather (shape, zero)
            positions = Range (zero, length, one)
            embedded = Gather (table, positions)
            y = Add (x, embedded)
            length_1d = Unsqueeze (length, first)
            square = Concat <axis = 0> (length_1d, length_1d)
            ones = ConstantOfShape <value = float[1] {1}> (square)
            lower = Trilu <upper = 0> (ones)
            masked = MatMul (lower, y)
        }""",
        **{"zero": 0, "one": 1, "first": [0], "table": normal(9, 4)},
    )
    graph = assert_like_onnxruntime(model, *({"x": normal(n, 4)} for n in (1, 9, 4)))
    with pytest.raises(qr.QuantrefError):
        qr.Interpreter(graph).run(normal(10, 4))


def test_shapes_that_depend_on_data():
    model = parse(
        """g (float[6] x, int64[2] shape) => (float[] y, float[] positive) {
            y = Reshape (x, shape)
            mask = Greater (x, zero)
            places = NonZero (mask)
            positive = Gather (x, places)
        }""",
        zero=np.float32(0),
    )
    feeds = [(normal(6), [2, 3]), (-normal(6), [-1, 1]), (-np.ones(6, np.float32), [0, 1])]
    assert_like_onnxruntime(model, *({"x": x, "shape": np.array(shape)} for x, shape in feeds))


BRANCHES = """
    y = If (condition) <
        then_branch = yes () => (float[] a) { a = MatMul (x, w) },
        else_branch = no () => (float[] b) {
            b = If (never) <
                then_branch = inner_yes () => (float[] c) { c = Exp (x) },
                else_branch = inner_no () => (float[] d) { d = Neg (x) }
            >
        }
    >
"""


def branching(condition):
    text = f"g (float[N, 3] x) => (float[] y) {{ {condition} {BRANCHES} }}"
    return parse(text, w=normal(3, 5), never=False, always=True, zero=np.float32(0), six=6)


def test_a_constant_condition_leaves_only_its_branch():
    graph = assert_like_onnxruntime(branching("condition = Identity (always)"), {"x": normal(2, 3)})
    assert kinds(graph) == ["MatMul"]


def test_a_condition_on_a_shape():
    model = branching("size = Size (x) condition = Equal (size, six)")
    assert_like_onnxruntime(model, {"x": normal(2, 3)}, {"x": normal(4, 3)})


def test_a_condition_on_data_survives_pickling():
    model = branching("total = ReduceSum <keepdims = 0> (x) condition = Less (total, zero)")
    x = normal(2, 3)
    graph = assert_like_onnxruntime(model, {"x": x}, {"x": -x}, {"x": x})
    copy = qr.Interpreter(pickle.loads(pickle.dumps(graph)))
    for each in (x, -x):
        assert_same(copy.run(each).values(), qr.Interpreter(graph).run(each).values())


def test_a_branch_that_is_not_taken_need_not_fit_the_shapes():
    model = parse(
        """g (float[2, N] x) => (float[] y) {
            length = Shape <start = 1> (x)
            condition = Equal (length, one)
            y = If (condition) <
                then_branch = yes () => (float[] a) { a = Reshape (x, row) },
                else_branch = no () => (float[] b) { b = Identity (x) }
            >
        }""",
        one=[1],
        row=[1, 2],
    )
    assert_like_onnxruntime(model, {"x": normal(2, 1)}, {"x": normal(2, 3)})


@pytest.mark.parametrize("declared", ["2, N", ""])
def test_given_shapes_settle_a_rank(tmp_path, declared):
    """torch exports `x.squeeze(1)` as an If that squeezes only a length of 1."""
    text = f"""g (float[{declared}] x) => (float[] y) {{
        length = Shape <start = 1> (x)
        condition = Equal (length, one)
        y = If (condition) <
            then_branch = yes () => (float[] a) {{ a = Squeeze (x, one) }},
            else_branch = no () => (float[] b) {{ b = Identity (x) }}
        >
    }}"""
    path = tmp_path / "m.onnx"
    onnx.save(parse(text, one=[1]), path)
    with pytest.raises(qr.QuantrefError, match="shapes="):
        qr.load(path)
    assert qr.load(path, shapes={"x": (2, 1)}).outputs[0].type.shape == (2,)
    assert qr.load(path, shapes={"x": (2, 3)}).outputs[0].type.shape == (2, 3)


@pytest.mark.parametrize("shapes", [{"x": (3, 1)}, {"x": (2,)}, {"x": (2, -1)}, {"z": (2, 1)}])
def test_given_shapes_must_fit_the_file(tmp_path, shapes):
    onnx.save(parse("g (float[2, N] x) => (float[] y) { y = Neg (x) }"), tmp_path / "m.onnx")
    with pytest.raises(qr.QuantrefError, match="'x'"):
        qr.load(tmp_path / "m.onnx", shapes=shapes)


def test_a_loop_of_fixed_length_is_unrolled():
    text = """g (float[3] x{extra}) => (float[] y, float[] each) {{
        y, each = Loop (count, "", x) <
            body = step (int64 i, bool go, float[3] old) => (bool on, float[3] new, float[3] out) {{
                on = Identity (go)
                index = Cast <to = 1> (i)
                new = Add (old, index)
                out = Mul (new, x)
            }}
        >
    }}"""
    assert_like_onnxruntime(parse(text.format(extra=""), count=4), {"x": normal(3)})
    with pytest.raises(qr.QuantrefError, match=r"Loop.*length is fixed"):
        load(parse(text.format(extra=", int64 count")))
    with pytest.raises(qr.QuantrefError, match=r"Loop.*over 4,096 steps"):
        load(parse(text.format(extra=""), count=2**40))


def test_a_scan_of_symbolic_length():
    model = parse(
        """g (float[3] start, float[T, 3] x) => (float[] y, float[] each) {
            y, each = Scan (start, x) <
                num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
                body = step (float[3] old, float[3] item) => (float[3] new, float[3] out) {
                    new = Add (old, item)
                    out = Tanh (new)
                }
            >
        }"""
    )
    feeds = ({"start": normal(3), "x": normal(length, 3)} for length in (1, 4))
    graph = assert_like_onnxruntime(model, *feeds, rewrite=False)
    assert graph.outputs[1].type.shape == (3, graph.inputs[1].type.shape[0])
    with pytest.raises(qr.QuantrefError, match="Scan"):
        write(graph)


FUNCTION = '<domain: "local", opset_import: ["": 21, "local": 1]>'


def test_local_functions_with_attributes_defaults_and_absent_inputs():
    model = parse(
        f"""g (float[N, 3] x) => (float[] y) {{
            first = local.Block <steepness = 0.5> (x, w, b)
            y = local.Layer (first, w)
        }}
        {FUNCTION} Block <steepness> (x, w, b) => (y) {{
            inner = local.Layer <slope: float = @steepness> (x, w, b)
            y = Add (inner, x)
        }}
        {FUNCTION} Layer <slope: float = 0.125> (x, w, b) => (y) {{
            inner = Gemm (x, w, b)
            y = LeakyRelu <alpha: float = @slope> (inner)
        }}""",
        w=normal(3, 3),
        b=normal(3),
    )
    graph = assert_like_onnxruntime(model, {"x": normal(4, 3)})
    assert list(qr.Interpreter(graph).trace(normal(4, 3))) == ["x", "first", "y"]


def test_a_recursive_function_is_refused():
    model = parse(
        f"""g (float[3] x) => (float[] y) {{ y = local.Again (x) }}
        {FUNCTION} Again (x) => (y) {{ y = local.Again (x) }}"""
    )
    with pytest.raises(qr.QuantrefError, match="nest over 32 levels"):
        load(model)


def test_functions_that_expand_without_bound_are_refused():
    functions = "".join(
        f"{FUNCTION} F{i} (x) => (y) {{ a = local.F{i + 1} (x) y = local.F{i + 1} (a) }}"
        for i in range(30)
    )
    model = parse(
        f"""g (float[3] x) => (float[] y) {{ y = local.F0 (x) }}
        {functions} {FUNCTION} F30 (x) => (y) {{ y = Neg (x) }}"""
    )
    with pytest.raises(qr.QuantrefError, match=r"^the model has over 250,000 nodes"):
        load(model)


def test_layer_norm_gelu_and_softmax_stay_whole():
    model = parse(
        """g (float[N, 8] x) => (float[] y) {
            normal = LayerNormalization (x, scale, scale)
            active = Gelu (normal)
            y = Softmax (active)
        }""",
        scale=normal(8),
    )
    graph = assert_like_onnxruntime(model, {"x": normal(3, 8)})
    assert kinds(graph) == ["LayerNorm", "Gelu", "Softmax"]


@pytest.mark.parametrize(
    ("last", "axes", "expected"),
    [
        ("y = Div (powers, total)", [1], "Softmax"),
        ("log = Log (total) y = Sub (shifted, log)", [1], "LogSoftmax"),
        ("y = Div (powers, total)", [0], None),
        ("log = Log (total) y = Sub (x, log)", [1], None),
    ],
)
def test_a_spelled_out_softmax_is_recognized(last, axes, expected):
    text = f"""g (float[3, 3] x) => (float[] y) {{
        peak = ReduceMax (x, axes)
        shifted = Sub (x, peak)
        powers = Exp (shifted)
        total = ReduceSum (powers, second)
        {last}
    }}"""
    graph = assert_like_onnxruntime(parse(text, axes=axes, second=[1]), {"x": normal(3, 3)})
    names = [step.node.op.name for step in qr.Interpreter(graph).steps()]
    assert names == [expected] if expected else "Exp" in names


def test_every_unsupported_operator_is_named_at_once():
    model = parse("g (float[2, 2] x) => (float[] y) { a = Det (x) y = local.Mystery (a) }")
    with pytest.raises(qr.QuantrefError, match=r"unsupported operators: Det, local\.Mystery"):
        load(model)


def test_an_unknown_attribute_is_refused():
    with pytest.raises(qr.QuantrefError, match=r"Relu 'y'.*slope"):
        load(parse("g (float[2] x) => (float[] y) { y = Relu <slope = 0.5> (x) }"))


def test_a_model_that_folds_its_batch_into_rows_can_be_quantized():
    model = parse(
        """g (float[batch, 4, 6] x) => (float[] y) {
            batch = Shape <end = 1> (x)
            rows = Reshape (x, as_rows)
            hidden = MatMul (rows, w)
            shape = Concat <axis = 0> (batch, rest)
            grouped = Reshape (hidden, shape)
            y = MatMul (grouped, v)
        }""",
        as_rows=[-1, 6],
        rest=[-1, 12],
        w=normal(6, 6),
        v=normal(12, 3),
    )
    samples = [normal(5, 4, 6), normal(3, 4, 6)]
    small, feeds = qr.quantize_model(load(model), samples), {"x": samples[1]}
    [actual], [real] = run_onnxruntime(rewritten(small), feeds), run_onnxruntime(model, feeds)
    assert 0 < np.abs(actual - real).max() < 0.03 * np.ptp(real)


def test_nodes_may_come_in_any_order():
    model = parse("""
    unsorted (float[3] x, bool flag) => (float[3] y) {
        y = Add (chosen, first)
        chosen = If (flag) <
            then_branch = yes () => (float[3] a) { a = Exp (second) },
            else_branch = no () => (float[3] b) { b = Neg (first) }
        >
        second = Tanh (first)
        first = Relu (x)
    }
    """)
    assert_like_onnxruntime(model, *({"x": normal(3), "flag": np.array(f)} for f in (True, False)))
