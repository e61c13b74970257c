"""Quantize a small CNN to a full-integer .tflite, and set it beside the float model."""

import statistics
import tempfile
import timeit
from pathlib import Path

import quantref as qr

HERE = Path(__file__).parent


def measure(title, path):
    graph = qr.load(path)
    interpreter = qr.Interpreter(graph, threads=1)
    accuracy = qr.evaluate(interpreter, HERE / "test.npy", HERE / "test_labels.npy")
    image = next(qr.feeds_for(graph, HERE / "test.npy"))
    seconds = statistics.median(timeit.repeat(lambda: interpreter.run(image), number=1, repeat=500))
    kilobytes = path.stat().st_size / 1000
    print(f"{title:<8}{accuracy.top1:>9.2%}{kilobytes:>9.1f} kB{seconds * 1e6:>10.1f} us")


def main():
    original = HERE / "digits.onnx"
    small = qr.quantize_model(
        qr.load(original), HERE / "calibration.npy", target="tflite", io="int8"
    )
    with tempfile.TemporaryDirectory() as folder:
        quantized = Path(folder) / "digits.int8.tflite"
        qr.save(small, quantized)
        print(f"{'':<8}{'Accuracy':>9}{'Size':>12}{'One image':>13}")
        measure("float32", original)
        measure("int8", quantized)


if __name__ == "__main__":
    main()
