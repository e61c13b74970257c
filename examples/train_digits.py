"""Train the example model, and write it and its data into this folder.

Needs torch, onnxscript and scikit-learn. Its results are in the repository already.
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from sklearn.datasets import load_digits
from torch import nn

HERE = Path(__file__).parent
EPOCHS = 30


def block(inputs, outputs, kernel, groups=1):
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, groups=groups, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]


def train(images, labels):
    model = nn.Sequential(
        *block(1, 32, 3),
        *block(32, 48, 3),
        *block(48, 48, 3, groups=48),
        *block(48, 64, 1),
        nn.MaxPool2d(2),
        *block(64, 48, 3),
        nn.AvgPool2d(4),
        nn.Flatten(),
        nn.Linear(48, 10),
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        schedule.step()
    return model.eval()


def export(model, example, path):
    program = torch.onnx.export(
        model, (example,), input_names=["image"], output_names=["scores"], opset_version=18
    )
    proto = program.model_proto
    # The exporter's notes hold stack traces, with the paths of the machine that ran it.
    graph = proto.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        part.ClearField("metadata_props")
    onnx.save(proto, path)


def main():
    torch.manual_seed(0)
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images = digits.images[order, None].astype(np.float32)
    labels = digits.target[order].astype(np.uint8)
    np.save(HERE / "calibration.npy", images[:200])
    np.save(HERE / "test.npy", images[1200:])
    np.save(HERE / "test_labels.npy", labels[1200:])

    inputs = torch.tensor(images[:1200])
    model = train(inputs, torch.tensor(labels[:1200], dtype=torch.long))
    export(model, inputs[:1], HERE / "digits.onnx")


if __name__ == "__main__":
    main()
