"""Which operators between a dequantize and a quantize a runtime computes in integers."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Folding:
    """How a runtime rewrites explicit pairs before it runs them. `quantref.passes.qdq` follows it.

    Elementwise operators and data movement need no entry: their rule alone decides their bytes.
    """

    # Operator names, each with the activation dtypes that it has an integer kernel for.
    kernels: Mapping[str, tuple[str, ...]]
    # The data movement that a pair is copied across, to reach an operator. None is any.
    crosses: tuple[str, ...] | None = None
    # Products that also sum in integers when their result stays float.
    float_results: tuple[str, ...] = ()
    # Products that take an integer bias as it is, even if its scale is not that of their sums.
    trusts_bias: tuple[str, ...] = ()
    # Whether an activation that clamps more than the quantization does can join the operator.
    fuses_activations: bool = True
    # Whether float weights between pairs become int8, with one scale.
    quantizes_weights: bool = False
    # Whether two pairs in a row become one, over the range that they share.
    merges_pairs: bool = False
    # Whether an int8 pair with one reader becomes uint8.
    unsigned_pairs: bool = False
    # An int8 constant with a code beyond this magnitude becomes uint8.
    unsigned_constants_beyond: int = 128
    # Whether an addition takes second the operand that is broadcast along the innermost axis.
    broadcast_operand_last: bool = False
