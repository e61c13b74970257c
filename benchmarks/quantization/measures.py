"""Making each tool's file, and measuring it in the real runtime.

Files and figures are kept in $QUANTREF_MODELS/quantized: delete a file to make it again.
$QUANTREF_PEERS names the Python that has nncf, litert-quantizer and onnxruntime.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy.special import rel_entr, softmax

import quantref as qr
from tests.support import hub
from tests.support.avx2 import open_session
from tests.support.runtimes import LiteRT
from tests.support.shared import shared_path

FOLDER = Path(os.environ.get("QUANTREF_MODELS", "models")) / "quantized"
PEERS = ("onnxruntime-minmax", "onnxruntime-percentile", "nncf", "litert-quantizer")
EXACT = {"session.x64quantprecision": "1"}
CIFAR = "pretrainedResnet"


def float_path(model):
    return shared_path(f"models/{model}.tflite") if model == CIFAR else hub.exported(model)


def samples_path(model, part, count=None):
    """The preprocessed images. A larger `count` is made up with shifted copies."""
    if model == CIFAR:
        return shared_path(f"data/cifar10/{part}.npy")
    path = FOLDER / f"{part}{count or ''}.npy"
    if not path.exists():
        graph = qr.load(float_path(model))
        pictures = qr.load_samples(shared_path(f"data/imagenet/{part}"), graph, "imagenet")
        rows = [feeds["image"][0] for feeds in qr.feeds_for(graph, pictures)]
        copies = (divmod(index, len(rows)) for index in range(count or len(rows)))
        FOLDER.mkdir(exist_ok=True)
        np.save(path, [np.roll(rows[row], shift, axis=2) for shift, row in copies])
    return path


def quantized_path(model, tool, suffix="onnx", count=None):
    path = FOLDER / f"{model}.{tool}{count or ''}.{suffix}"
    if not path.exists():
        python = os.environ["QUANTREF_PEERS"] if tool in PEERS else sys.executable
        script = Path(__file__).with_name("quantizers.py")
        samples = samples_path(model, "calibration", count)
        command = [python, script, tool, float_path(model), samples, path]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return path


def costs(path):
    return json.loads(Path(f"{path}.json").read_text())


def scores(path, rows, settings):
    if path.suffix == ".onnx":
        session = open_session(str(path), settings, "")
        return np.vstack([session.run(None, {"image": np.array(row[None])})[0] for row in rows])
    graph, runtime = qr.load(path), LiteRT(path, "xnnpack")
    feeds = qr.feeds_for(graph, map(np.float32, rows))
    results = np.vstack([runtime.run(each)[graph.outputs[0].name] for each in feeds])
    quant = graph.outputs[0].type.quant
    return results if quant is None else qr.dequantize(results, quant)


def probabilities(model, path, settings):
    cached = FOLDER / f"{path.name}{'.exact' if settings else ''}.npy"
    if not cached.exists() or cached.stat().st_mtime < path.stat().st_mtime:
        rows = np.load(samples_path(model, "evaluation"), mmap_mode="r")
        np.save(cached, scores(path, rows, settings))
    results = np.load(cached).astype(np.float64)
    if model != CIFAR:
        return softmax(results, axis=1)
    # The model ends in a softmax, whose 8-bit form rounds small probabilities to zero.
    results = np.maximum(results, 1 / 512)
    return results / results.sum(1, keepdims=True)


def distance(model, path, is_peer=False):
    """Mean KL divergence from the float model, and top-1 agreement in percent.

    Our files run in a stock session. A peer's gets the better of that and the exact mode.
    """
    modes = [{}]
    if is_peer and path.suffix == ".onnx":
        few = np.load(samples_path(model, "evaluation"), mmap_mode="r")[:4]
        modes += [] if np.array_equal(scores(path, few, {}), scores(path, few, EXACT)) else [EXACT]
    expected = probabilities(model, float_path(model), {})
    results = (probabilities(model, path, settings) for settings in modes)
    return min(
        (
            rel_entr(expected, each).sum(1).mean(),
            np.mean(expected.argmax(1) == each.argmax(1)) * 100,
        )
        for each in results
    )
