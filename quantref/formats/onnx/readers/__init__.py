"""One function for each ONNX operator, by family. Importing a module registers its readers."""

from quantref.formats.onnx.readers import (
    constants,
    elementwise,
    indexing,
    movement,
    normalization,
    products,
    qlinear,
    quantized,
    reductions,
    spatial,
)

__all__ = [
    "constants",
    "elementwise",
    "indexing",
    "movement",
    "normalization",
    "products",
    "qlinear",
    "quantized",
    "reductions",
    "spatial",
]
