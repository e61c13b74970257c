"""The options that many builtins share."""

from collections.abc import Mapping
from typing import Any

from tflite import ActivationFunctionType, Padding

from quantref.errors import require
from quantref.formats.tflite.mapping import Field, Options, expressible
from quantref.formats.tflite.records import dtype_of, type_code
from quantref.ops.activation import LINEAR, RELU, RELU1, RELU6


def option(name: str) -> Field:
    return Field(lambda options: options[name], lambda value: {name: value})


def pair(first: str, second: str) -> Field:
    return Field(
        lambda options: (options[first], options[second]),
        lambda value: {first: value[0], second: value[1]},
    )


def choice(name: str, meanings: Mapping[Any, Any]) -> Field:
    codes = {meaning: code for code, meaning in meanings.items()}

    def read(options: Options) -> Any:
        require(options[name] in meanings, f"{name} {options[name]} is not supported")
        return meanings[options[name]]

    def write(value: Any) -> Options:
        expressible(value in codes, f"{name} like {value!r}")
        return {name: codes[value]}

    return Field(read, write)


def dtype_option(name: str) -> Field:
    return Field(
        lambda options: dtype_of(options[name]).name, lambda value: {name: type_code(value)}
    )


FUSED_ACTIVATIONS = {
    ActivationFunctionType.NONE: LINEAR,
    ActivationFunctionType.RELU: RELU,
    ActivationFunctionType.RELU_N1_TO_1: RELU1,
    ActivationFunctionType.RELU6: RELU6,
}

ACTIVATION = choice("FusedActivationFunction", FUSED_ACTIVATIONS)
PADDING = choice("Padding", {Padding.SAME: "same", Padding.VALID: "valid"})
STRIDES = pair("StrideH", "StrideW")
