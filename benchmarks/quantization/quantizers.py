"""Run one quantizer on one thread: `python quantizers.py TOOL MODEL SAMPLES.npy OUTPUT`.

Each run is a process of its own, so that its peak memory is its own and the peers can live in
another environment: litert-quantizer needs another release of LiteRT than the tests do.
Time and memory are written beside the output, as JSON.
"""

import json
import os
import sys
import time
from functools import partial
from pathlib import Path

os.environ["NNCF_CI"] = "1"  # switches NNCF's telemetry off
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

# onnxruntime holds every activation of the samples that it is given at once.
PERCENTILE_STRIDE = 25


def with_quantref(model, samples, output, **options):
    import quantref as qr

    target = Path(output).suffix[1:]
    qr.save(qr.quantize_model(qr.load(model), samples, target=target, threads=1, **options), output)


def limit_onnxruntime_to_one_thread():
    import onnxruntime

    initialize = onnxruntime.InferenceSession.__init__

    def on_one_thread(self, model, sess_options=None, *args, **keywords):
        sess_options = sess_options or onnxruntime.SessionOptions()
        sess_options.intra_op_num_threads = 1
        initialize(self, model, sess_options, *args, **keywords)

    onnxruntime.InferenceSession.__init__ = on_one_thread


def with_onnxruntime(model, samples, output, method):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def __init__(self):
            self.rows = np.load(samples, mmap_mode="r")
            self.set_range(0, len(self.rows))

        def __len__(self):
            return len(self.rows)

        def set_range(self, start_index, end_index):
            self.feeds = ({"image": np.array(r[None])} for r in self.rows[start_index:end_index])

        def get_next(self):
            return next(self.feeds, None)

    limit_onnxruntime_to_one_thread()
    quantization.quantize_static(
        model,
        output,
        Reader(),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        calibrate_method=quantization.CalibrationMethod[method],
        extra_options={"CalibStridedMinMax": PERCENTILE_STRIDE} if method == "Percentile" else {},
    )


def with_nncf(model, samples, output):
    import nncf
    import onnx

    limit_onnxruntime_to_one_thread()
    rows = np.load(samples, mmap_mode="r")
    quantized = nncf.quantize(
        onnx.load(model),
        nncf.Dataset(rows, lambda row: {"image": np.array(row[None])}),
        preset=nncf.QuantizationPreset.MIXED,
        subset_size=len(rows),
        model_type=nncf.ModelType.TRANSFORMER if "deit" in model else None,
    )
    onnx.save(quantized, output)


def with_litert_quantizer(model, samples, output):
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.tools import flatbuffer_utils
    from litert_quantizer import quantizer, recipe

    # The tool calibrates through a signature, which the file lacks.
    signed = flatbuffer_utils.read_model(model)
    [x], [y] = signed.subgraphs[0].inputs, signed.subgraphs[0].outputs
    ends = [schema.TensorMapT("x", x)], [schema.TensorMapT("y", y)]
    signed.signatureDefs = [schema.SignatureDefT(*ends, "main")]
    data = flatbuffer_utils.convert_object_to_bytearray(signed)
    feeds = [{"x": row[None].astype(np.float32)} for row in np.load(samples)]
    tool = quantizer.Quantizer(bytearray(data), recipe.static_wi8_ai8())
    ranges = tool.calibrate({"main": feeds}, num_threads=1)
    tool.quantize(ranges).export_model(output, overwrite=True)


STEPS = ("equalize", "consumer_ranges", "headroom", "compensate_rounding", "correct_bias")
TOOLS = {
    "quantref": with_quantref,
    **{f"without-{step}": partial(with_quantref, **{step: False}) for step in STEPS},
    "quantref-int8": partial(with_quantref, io="int8"),
    "without-mse": partial(with_quantref, observer="minmax"),
    "quantref-minmax": partial(with_quantref, observer="minmax", ranges_only=True),
    "quantref-percentile": partial(with_quantref, observer="percentile", ranges_only=True),
    "onnxruntime-minmax": partial(with_onnxruntime, method="MinMax"),
    "onnxruntime-percentile": partial(with_onnxruntime, method="Percentile"),
    "nncf": with_nncf,
    "litert-quantizer": with_litert_quantizer,
}


def peak_megabytes():
    """getrusage would include the peak of the process that started this one."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


if __name__ == "__main__":
    tool, model, samples, output = sys.argv[1:]
    TOOLS[tool](model, samples, output)
    costs = {"cpu_seconds": time.process_time(), "peak_megabytes": peak_megabytes()}
    Path(f"{output}.json").write_text(json.dumps(costs))
