"""Each runtime as a function without arguments, from the input arrays to the output arrays."""

from functools import partial

import onnxruntime
import pytest

import quantref as qr
from tests.support.runtimes import LiteRT


def quantref(path, feeds, threads, method="run"):
    return partial(getattr(qr.Interpreter(qr.load(path), threads=threads), method), feeds)


def litert(path, feeds, threads, kernels, keep_tensors=False):
    """Everything that can be looked up beforehand is, since the smallest models take 3 us."""
    runtime = LiteRT(path, kernels, threads, keep_tensors)
    interpreter = runtime.interpreter
    sources = [(d["index"], feeds[d["name"]]) for d in interpreter.get_input_details()]
    names = set(runtime.trace(feeds) if keep_tensors else runtime.run(feeds))
    wanted = [d["index"] for d in interpreter.get_tensor_details() if d["name"] in names]

    def run():
        for index, array in sources:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in wanted]

    return run


def onnx_runtime(path, feeds, threads, exact=False):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    return partial(onnxruntime.InferenceSession(path, options).run, None, feeds)


def openvino(path, feeds, threads):
    core = pytest.importorskip("openvino").Core()
    # Where the processor has bfloat16, OpenVINO would use it for float32 models.
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    return partial(core.compile_model(path, "CPU", settings).create_infer_request().infer, feeds)


RUNNERS = {
    "quantref": quantref,
    "quantref trace": partial(quantref, method="trace"),
    "XNNPACK": partial(litert, kernels="xnnpack"),
    "LiteRT reference": partial(litert, kernels="reference"),
    "LiteRT reference, all tensors": partial(litert, kernels="reference", keep_tensors=True),
    "onnxruntime": onnx_runtime,
    "onnxruntime exact": partial(onnx_runtime, exact=True),
    "OpenVINO": openvino,
}
