"""Damaged sample, label and dump files end in a result or a QuantrefError, and nothing else."""

import io
import random
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import quantref as qr
from quantref import ops
from quantref.formats.dumps import DeviceDump

PIXELS = np.arange(96, dtype=np.uint8).reshape(2, 4, 4, 3)
# Pieces of headers and cells that change a file's meaning without breaking its syntax.
TOKENS = [
    b"-",
    b"0",
    b"99999999999",
    b",",
    b"\n",
    b"()",
    b"<U1",
    b"|O",
    b"<c8",
    b"<M8",
    b"True",
    b'"',
]


def encoded(save, *arguments, **keywords):
    file = io.BytesIO()
    save(file, *arguments, **keywords)
    return file.getvalue()


FILES = {
    "x.npy": encoded(np.save, PIXELS.astype(np.float32)),
    "x.npz": encoded(np.savez_compressed, x=PIXELS, y=PIXELS),
    "x.png": encoded(Image.fromarray(PIXELS[0]).save, "PNG"),
    "x.bmp": encoded(Image.fromarray(PIXELS[0]).save, "BMP"),
    "labels.npy": encoded(np.save, np.arange(2)),
    "labels.csv": b"file,label\nx.png,1\ny.png,0\n",
    "dump/y.npy": encoded(np.save, PIXELS.astype(np.int8)),
}


def damaged(data, generator):
    data = bytearray(data)
    for _ in range(generator.randint(1, 2)):
        start = generator.randrange(min(len(data), generator.choice([80, 10**6])))
        new = generator.choice([generator.randbytes(1), generator.choice(TOKENS)])
        data[start : start + len(new)] = new
    return data[: generator.choice([None] * 9 + [generator.randrange(len(data))])]


def read(path, interpreter):
    graph = interpreter.graph
    if path.stem == "labels":
        qr.load_labels(path, [path.with_name("x.png")] if path.suffix == ".csv" else ())
    elif path.parent.name == "dump":
        DeviceDump(path.parent, graph).reader().next({"y": PIXELS[:1]})
    else:
        preprocessing = None if path.suffix in (".npy", ".npz") else "unit"
        list(interpreter.run_many(qr.load_samples(path, graph, preprocessing)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("cases", [200, pytest.param(8000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", FILES)
def test_damage_is_refused_or_harmless(tmp_path, name, cases):
    x = ops.variable("x", [1, 4, 4, 3], quant=qr.QuantParams(1.0))
    interpreter = qr.Interpreter(qr.Graph([x], [ops.relu(x, name="y")]), threads=1)
    path, generator = tmp_path / name, random.Random(0)
    path.parent.mkdir(exist_ok=True)
    outcomes = Counter()
    for _ in range(cases):
        path.write_bytes(damaged(FILES[name], generator))
        try:
            read(path, interpreter)
            outcomes["read"] += 1
        except qr.QuantrefError:
            outcomes["refused"] += 1
    assert outcomes["read"] > 0 < outcomes["refused"]
