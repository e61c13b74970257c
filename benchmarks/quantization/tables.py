"""The tables of docs/quantization.md: `python -m benchmarks.quantization.tables [NAME...]`."""

import sys
from statistics import geometric_mean

import numpy as np

import quantref as qr
from benchmarks.quantization.measures import (
    CIFAR,
    PEERS,
    costs,
    distance,
    float_path,
    quantized_path,
    samples_path,
)
from benchmarks.quantization.quantizers import STEPS
from tests.support.sentences import embedding_cosines

MODELS = {
    "ResNet-18": "resnet18.a1_in1k",
    "ResNet-50": "resnet50.a1_in1k",
    "MobileNetV2": "mobilenetv2_100.ra_in1k",
    "MobileNetV3-Large": "mobilenetv3_large_100.ra_in1k",
    "MobileNetV3-Small": "mobilenetv3_small_100.lamb_in1k",
    "EfficientNet-B0": "efficientnet_b0.ra_in1k",
    "DeiT-Tiny": "deit_tiny_patch16_224.fb_in1k",
}
ONNX_PEERS = PEERS[:3]


def cell(measured):
    divergence, agreement = measured
    return f"{divergence:#.3g}, {agreement:.1f}%"


def cost_cell(path):
    return "{cpu_seconds:.2f} s, {peak_megabytes:,.0f} MB".format(**costs(path))


def accuracy():
    yield "Model", *ONNX_PEERS, "quantref", "KL over the best peer's"
    ratios = []
    for title, model in MODELS.items():
        peers = [distance(model, quantized_path(model, tool), True) for tool in ONNX_PEERS]
        ours = distance(model, quantized_path(model, "quantref"))
        ratios.append(ours[0] / min(peers)[0])
        yield title, *map(cell, [*peers, ours]), f"{ratios[-1]:.2f}"
    yield "**Geometric mean**", "", "", "", "", f"**{geometric_mean(ratios):.2f}**"


def steps():
    titles = ["MobileNetV3-Small", "EfficientNet-B0"]
    yield "Recipe", *titles
    for tool in ("quantref", *(f"without-{step}" for step in (*STEPS, "mse")), "quantref-minmax"):
        models = (MODELS[title] for title in titles)
        yield tool, *(cell(distance(model, quantized_path(model, tool))) for model in models)


def cost():
    tools = [
        f"{by}-{way}" for way in ("minmax", "percentile") for by in ("onnxruntime", "quantref")
    ]
    tools += ["nncf", "quantref"]
    yield "Model", *tools
    for title, model in MODELS.items():
        yield title, *(cost_cell(quantized_path(model, tool)) for tool in tools)


def memory():
    model, counts = MODELS["MobileNetV3-Small"], (100, 1000)
    yield "Tool", *(f"{count:,} samples" for count in counts)
    for tool in ("quantref-minmax", "quantref-percentile", "quantref"):
        yield tool, *(cost_cell(quantized_path(model, tool, count=count)) for count in counts)


def tflite():
    yield "Model", "Tool", "KL, agreement"
    published = float_path(CIFAR).with_stem(f"{CIFAR}_quant")
    yield CIFAR, "the published int8 file", cell(distance(CIFAR, published))
    for tool in ("litert-quantizer", "quantref"):
        yield CIFAR, tool, cell(distance(CIFAR, quantized_path(CIFAR, tool, "tflite")))
    for title in ("MobileNetV2", "MobileNetV3-Large", "EfficientNet-B0"):
        path = quantized_path(MODELS[title], "quantref-int8", "tflite")
        yield f"{title}, from ONNX", "quantref", cell(distance(MODELS[title], path))


def text():
    cosines = embedding_cosines()
    yield "Model", "Mean cosine", "Lowest"
    yield "all-MiniLM-L6-v2", f"{cosines.mean():.4f}", f"{cosines.min():.4f}"


def without_vnni():
    """Our files under the arithmetic of a stock session on AVX2, which saturates 16-bit sums."""
    yield "Model", "Images with the bytes of exact sums"
    for title, model in MODELS.items():
        graph = qr.load(quantized_path(model, "quantref"))
        rows = np.load(samples_path(model, "evaluation"), mmap_mode="r")[:4]
        exact, saturating = (
            qr.Interpreter(graph, arithmetic=preset).run_many(rows)
            for preset in ("onnxruntime", "onnxruntime-avx2")
        )
        pairs = zip(exact, saturating, strict=True)
        same = sum(np.array_equal(one["logits"], other["logits"]) for one, other in pairs)
        yield title, f"{same} of {len(rows)}"


TABLES = {
    table.__name__: table for table in (accuracy, steps, cost, memory, tflite, text, without_vnni)
}

if __name__ == "__main__":
    for name in sys.argv[1:] or TABLES:
        header, *rows = TABLES[name]()
        lines = [header, ["---"] * len(header), *rows]
        print(*(f"| {' | '.join(cells)} |" for cells in lines), "", sep="\n", flush=True)
