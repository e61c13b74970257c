"""Recomputes a dump's convolutions and dense layers from its files, as docs/debugging.md says.

Run it with the dump's folder. It must not import quantref.
"""

import json
import sys
from pathlib import Path

import numpy as np

FOLDER = Path(sys.argv[1])


def load(entry):
    path, dtype = FOLDER / entry["file"], np.dtype(entry["dtype"])
    if path.suffix == ".npy":
        return np.load(path)
    return np.frombuffer(bytes.fromhex(path.read_text()), dtype.newbyteorder(">")).reshape(
        entry["shape"]
    )


def centered(entry):
    codes = load(entry).astype(np.int64)
    return codes - np.reshape(entry["zero_point"], [-1] + [1] * (codes.ndim - 1))


def convolve(x, w, layer):
    x = np.pad(x, [(0, 0), *layer["pads"], (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[1:3], (1, 2))
    down, across = layer["attributes"]["strides"]
    groups = layer["attributes"]["groups"]
    pairs = zip(np.split(windows[:, ::down, ::across], groups, 3), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("nyxihw,ohwi->nyxo", *pair) for pair in pairs], 3)


def rescale(sums, numbers):
    if numbers["kind"] == "FloatRescale":
        factor = load(numbers["factor"])
        product = sums.astype(factor.dtype.name) * factor
        return (
            np.rint(product) if factor.itemsize == 4 else np.trunc(product + np.sign(product) / 2)
        )
    multiplier, offset, tie, shift = (
        load(numbers[key]) for key in ("multiplier", "offset", "tie", "shift")
    )
    return (sums * multiplier + offset - (sums < 0) * tie) >> shift


rebuilt = 0
for layer in json.loads((FOLDER / "manifest.json").read_text())["layers"]:
    numbers = layer["numbers"]
    if numbers["kind"] == "OutputStage":
        x, w, bias = map(centered, layer["inputs"])
        sums = bias + (x @ w.T if layer["operator"] == "Dense" else convolve(x, w, layer))
        assert np.array_equal(sums, load(layer["accumulators"])), layer["name"]
        codes = rescale(sums, numbers["rescale"]) + numbers["zero_point"]
        result = np.clip(codes, numbers["low"], numbers["high"])
    elif numbers["kind"] == "Table":
        result = load(numbers["entries"])[load(layer["inputs"][0]).view(np.uint8)]
    else:
        continue
    assert np.array_equal(result, load(layer["outputs"][0])), layer["name"]
    rebuilt += 1
assert "quantref" not in sys.modules
print(rebuilt)
