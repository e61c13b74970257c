"""Integer convolutions, dense layers and matrix products."""

from dataclasses import dataclass, replace

import numpy as np

from quantref.arithmetic import FloatRescale, Quantizing, Rescale, Rounding, Rule
from quantref.arithmetic.params import round_steps
from quantref.arithmetic.rescale import real_multiplier, rescale_by
from quantref.graph import Node, TensorType
from quantref.ops.formulas.base import Numbers, Unverified, code_limits, formula
from quantref.ops.formulas.pairs import pair_error, saturates_pairs
from quantref.ops.products import Product


@dataclass(frozen=True, eq=False)
class OutputStage(Numbers):
    """`clamp(rescale(sum((x - x0) * (w - w0)) + bias) + zero_point, low, high)`.

    The whole sum, bias included, wraps at `accumulator_bits`, or saturates there with `saturate`.
    `saturate_pairs` adds the error of `pairs.pair_error` to it first. Under a leaky activation,
    negative sums take `negative_rescale`.
    """

    rescale: Rescale
    zero_point: int
    low: int
    high: int
    accumulator_bits: int = 32
    negative_rescale: Rescale | None = None
    saturate: bool = False
    saturate_pairs: bool = False

    def accumulators(
        self, node: Node, x: np.ndarray, w: np.ndarray, bias: np.ndarray | None = None
    ) -> np.ndarray:
        assert isinstance(node.op, Product)
        # float64 holds these sums exactly, and multiplies through BLAS.
        sums = node.op.accumulate(
            centered(x, node.inputs[0].type), centered(w, node.inputs[1].type)
        ).astype(np.int64)
        if bias is not None:
            sums = sums + bias
        if self.saturate_pairs:
            sums += pair_error(node, x, w)
        if self.saturate:
            limit = 2 ** (self.accumulator_bits - 1)
            return np.clip(sums, -limit, limit - 1)
        spare = 64 - self.accumulator_bits
        return (sums << spare) >> spare

    def finish(self, sums: np.ndarray) -> np.ndarray:
        scaled = self.rescale.apply(sums)
        if self.negative_rescale is not None:
            scaled = np.where(sums < 0, self.negative_rescale.apply(sums), scaled)
        return np.clip(scaled + self.zero_point, self.low, self.high)

    def apply(self, node: Node, *arrays: np.ndarray) -> np.ndarray:
        return self.finish(self.accumulators(node, *arrays))


@dataclass(frozen=True, eq=False)
class FloatOutput(Numbers):
    """The sums of `stage` times its float32 factor, made into codes as `quantizing` says."""

    stage: OutputStage
    quantizing: Quantizing

    def apply(self, node: Node, *arrays: np.ndarray) -> np.ndarray:
        stage = self.stage
        assert isinstance(stage.rescale, FloatRescale)
        steps = stage.accumulators(node, *arrays).astype(np.float32) * stage.rescale.factor
        codes = round_steps(steps, np.float32(stage.zero_point), self.quantizing)
        return np.clip(codes, stage.low, stage.high)


def centered(codes: np.ndarray, kind: TensorType) -> np.ndarray:
    return codes.astype(np.float64) - kind.params.along(codes.shape)[1]


def _bias_matches(node: Node) -> bool:
    """Whether the bias is in the units of the sums, as integer kernels take for granted."""
    x, w, bias = node.inputs
    if bias.type.quant is None:
        return bias.type.dtype.kind == "i"
    expected = x.type.params.scale.astype(np.float64) * w.type.params.scale
    fits = np.abs(bias.type.quant.scale / expected - 1) <= 1e-3
    if bias.data is not None:
        fits = fits | (bias.data == 0)
    return bool(np.all(fits & (bias.type.quant.zero_point == 0)))


def _output_stage(node: Node, rule: Rule) -> OutputStage | None:
    op = node.op
    assert isinstance(op, Product)
    x, w, *bias = (value.type for value in node.inputs)
    y = node.output.type
    if x.quant is None or w.quant is None or y.quant is None:
        return None
    if x.quant.axis is not None or y.quant.axis is not None:
        return None
    if w.quant.axis not in (None, op.channel_axis(w)) or (bias and not _bias_matches(node)):
        return None
    if max(x.dtype.itemsize, w.dtype.itemsize) > 2:
        return None
    real = real_multiplier(x.quant.scale, w.quant.scale, y.quant.scale, rule.derivation)
    is_wide = bias[0].dtype == np.int64 if bias else x.dtype.itemsize > 1
    slope = op.activation.slope
    return OutputStage(
        rescale_by(real, rule),
        int(y.quant.zero_point),
        *code_limits(op.activation, y, rule),
        accumulator_bits=rule.accumulator_bits or (64 if is_wide else 32),
        negative_rescale=None if slope == 1 else rescale_by(real * slope, rule),
        saturate=rule.saturate,
        saturate_pairs=rule.saturate_pairs and saturates_pairs(node),
    )


@formula("product", Product)
def _product(node: Node, rule: Rule) -> OutputStage | Unverified | None:
    stage = _output_stage(node, rule)
    # No verified runtime fuses a leaky activation.
    return Unverified(stage) if stage and stage.negative_rescale else stage


@formula("packed-product", Product)
def _packed_product(node: Node, rule: Rule) -> OutputStage | Unverified | None:
    """As "product", for a runtime that leaves weights it cannot pack beforehand to another."""
    stage = _product(node, rule)
    if not isinstance(stage, OutputStage):
        return stage
    x, w, y = (value.type.params for value in (*node.inputs[:2], node.output))
    is_constant = all(value.data is not None for value in node.inputs[1:])
    is_symmetric = w.dtype == np.uint8 or not w.zero_point.any()
    is_packed = is_constant and is_symmetric and np.all(x.scale * w.scale / y.scale < 256)
    return stage if is_packed else Unverified(stage)


@formula("float-product", Product)
def _float_product(node: Node, rule: Rule) -> FloatOutput | None:
    stage = _output_stage(node, replace(rule, rounding=Rounding.FLOAT32))
    return FloatOutput(stage, rule.quantizing) if stage and not stage.negative_rescale else None
