"""One function for each ONNX operator, by family. Importing a module registers its readers."""

from quantref.formats.onnx.readers import (
    constants,
    control,
    elementwise,
    indexing,
    masks,
    movement,
    normalization,
    products,
    qlinear,
    quantized,
    recurrent,
    reductions,
    resize,
    spatial,
)

__all__ = [
    "constants",
    "control",
    "elementwise",
    "indexing",
    "masks",
    "movement",
    "normalization",
    "products",
    "qlinear",
    "quantized",
    "recurrent",
    "reductions",
    "resize",
    "spatial",
]
