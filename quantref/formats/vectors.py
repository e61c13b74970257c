"""One array as a file that a test bench reads: .npy, a C header, or text for `$readmemh`."""

import io
import math
import re
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


def leading_name(name: str) -> str:
    """TFLite's converter joins the names of all that it fused. The first is the layer's own."""
    return name.partition(";")[0] or name


def identifier(name: str) -> str:
    """A C identifier and file name for any tensor name. A checksum keeps similar names apart."""
    words = "_".join(re.findall("[a-z0-9]+", leading_name(name).lower()))
    checksum = zlib.crc32(name.encode(errors="replace"))
    return f"t_{words[-32:].strip('_') or 'x'}_{checksum:08x}"


def c_literal(number: float) -> str:
    """An exact literal, for a header that includes math.h and stdint.h."""
    if isinstance(number, int):
        if number == -(2**63):
            return "INT64_MIN"
        return f"{number:d}u" if number >= 2**63 else f"{number:d}"
    if math.isfinite(number):
        return number.hex()
    if math.isnan(number):
        return "NAN"
    return "INFINITY" if number > 0 else "-INFINITY"


def _as_npy(name: str, array: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return file.getvalue()


def _as_c(name: str, array: np.ndarray) -> bytes:
    if array.dtype.kind == "f":
        c_type = "double" if array.dtype == np.float64 else "float"
    else:
        c_type = "uint8_t" if array.dtype == bool else f"{array.dtype.name}_t"
    # C has no empty arrays.
    numbers = array.ravel().tolist() or [0]
    is_plain = array.dtype.kind in "iu" and array.dtype.itemsize < 8
    rows = (numbers[start : start + 16] for start in range(0, len(numbers), 16))
    lines = [
        "#pragma once",
        "#include <math.h>",
        "#include <stdint.h>",
        f"#define {name.upper()}_COUNT {array.size}",
        f"/* Shape {list(array.shape)}, in row-major order. */",
        f"static const {c_type} {name}[{len(numbers)}] = {{",
        # A model has millions of small integers, and a list prints them far faster than a loop.
        *(f"  {str(row)[1:-1] if is_plain else ', '.join(map(c_literal, row))}," for row in rows),
        "};\n",
    ]
    return "\n".join(lines).encode()


def _as_hex(name: str, array: np.ndarray) -> bytes:
    """One element a line: two's complement, or a float's bits."""
    big_endian = array.astype(array.dtype.newbyteorder(">"))
    return f"{big_endian.tobytes().hex(chr(10), array.dtype.itemsize)}\n".encode()


class VectorFormat(NamedTuple):
    suffix: str
    encode: Callable[[str, np.ndarray], bytes]


VECTOR_FORMATS = {
    "npy": VectorFormat(".npy", _as_npy),
    "c": VectorFormat(".h", _as_c),
    "hex": VectorFormat(".hex", _as_hex),
}
