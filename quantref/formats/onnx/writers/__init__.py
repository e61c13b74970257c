"""One function for each of our operators, by family. Importing a module registers its writers."""

from quantref.formats.onnx.writers import axes, dynamic, elementwise, movement, products, spatial

__all__ = ["axes", "dynamic", "elementwise", "movement", "products", "spatial"]
