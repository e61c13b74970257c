"""From an ONNX file to its first result, in a new process, beside onnxruntime."""

import json
import subprocess
import sys

import pytest

from benchmarks import zoo

# Whatever the package imports on first use counts towards the first result.
PROGRAM = """
import json, sys, time
start = time.perf_counter()
import numpy as np
import {package}
import_seconds = time.perf_counter() - start
path, x = sys.argv[1], np.zeros((1, 3, 224, 224), np.float32)
start = time.perf_counter()
{first_result}
seconds = time.perf_counter() - start
peak = open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
print(json.dumps(dict(import_seconds=import_seconds, seconds=seconds, peak_mb=int(peak) / 1024)))
"""

FIRST_RESULT = {
    "quantref": "quantref.Interpreter(quantref.load(path), threads=1).run(x)",
    "onnxruntime": """
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(path, options)
session.run(None, {session.get_inputs()[0].name: x})
""",
}


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize("package", FIRST_RESULT)
@pytest.mark.parametrize("form", ["float", "8-bit"])
@pytest.mark.parametrize(
    "name", ["mobilenetv2_100.ra_in1k", "resnet50.a1_in1k", "deit_tiny_patch16_224.fb_in1k"]
)
def test_first_result(benchmark, name, form, package):
    """The table times the whole process. `extra_info` has the program's own clock and memory."""
    program = PROGRAM.format(package=package, first_result=FIRST_RESULT[package])
    command = [sys.executable, "-c", program, zoo.path_of(name, qdq=form == "8-bit")]
    runs = []
    benchmark.group = f"{name}, {form}"
    benchmark.pedantic(lambda: runs.append(json.loads(subprocess.check_output(command))), rounds=3)
    benchmark.extra_info.update({key: min(run[key] for run in runs) for key in runs[0]})
    print(f"\n{benchmark.group}, {package}: {benchmark.extra_info}")
