"""Make the folder of ONNX models that the benchmarks and slow tests read.

pip install torch timm onnxscript
python benchmarks/export_models.py models
export QUANTREF_MODELS=models
"""

import argparse
from pathlib import Path

import timm
import torch
from huggingface_hub import hf_hub_download

IMAGE_MODELS = (
    "resnet18.a1_in1k",
    "resnet50.a1_in1k",
    "mobilenetv2_100.ra_in1k",
    "mobilenetv3_small_100.lamb_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "efficientnet_b0.ra_in1k",
    "deit_tiny_patch16_224.fb_in1k",
)
MINILM_FILES = ("onnx/model.onnx", "onnx/model_quantized.onnx", "tokenizer.json")


def main():
    parser = argparse.ArgumentParser(description="Export seven timm models and fetch MiniLM.")
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name in IMAGE_MODELS:
        torch.onnx.export(
            timm.create_model(name, pretrained=True).eval(),
            (torch.zeros(1, 3, 224, 224),),
            folder / f"{name}.onnx",
            opset_version=18,
            input_names=["image"],
            output_names=["logits"],
            external_data=False,
        )
    for file in MINILM_FILES:
        hf_hub_download("Xenova/all-MiniLM-L6-v2", file, local_dir=folder / "minilm")


if __name__ == "__main__":
    main()
