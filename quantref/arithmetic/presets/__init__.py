"""The arithmetic of each runtime. Each module here exports its presets as `PRESETS`."""

from quantref.arithmetic.presets import from_source, onnxruntime, tflite
from quantref.arithmetic.rules import Arithmetic
from quantref.errors import require

PRESETS = {
    preset.name: preset
    for family in (tflite, onnxruntime, from_source)
    for preset in family.PRESETS
}


def get_arithmetic(choice: Arithmetic | str | None, file_format: str | None = None) -> Arithmetic:
    """The preset that `choice` names; without a choice, the exact mode of the file's runtime."""
    if isinstance(choice, Arithmetic):
        return choice
    if choice is None:
        choice = "onnxruntime" if file_format == "onnx" else "litert"
    is_known = isinstance(choice, str) and choice in PRESETS
    require(is_known, f"unknown arithmetic {choice!r}; choose from: {', '.join(PRESETS)}")
    return PRESETS[choice]
