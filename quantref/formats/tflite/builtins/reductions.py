"""Builtins that reduce or normalize along axes."""

from quantref.formats.tflite.fields import dtype_option, option
from quantref.formats.tflite.mapping import Field, Options, builtin, expressible
from quantref.ops import reductions
from quantref.ops.normalization import L2Normalize, LocalResponseNorm, LogSoftmax, Softmax

_KEEP_DIMS = option("KeepDims")
# A global pool is a plain mean here.
_NOT_POOLING = Field(lambda options: False, lambda pooling: {})

builtin(
    "MEAN",
    reductions.Mean((0,)),
    "ReducerOptions",
    operands=["axes"],
    keep_dims=_KEEP_DIMS,
    pooling=_NOT_POOLING,
)
for _name, _reduction in {
    "REDUCE_ALL": reductions.ReduceAll((0,)),
    "REDUCE_ANY": reductions.ReduceAny((0,)),
    "REDUCE_MAX": reductions.ReduceMax((0,)),
    "REDUCE_MIN": reductions.ReduceMin((0,)),
    "REDUCE_PROD": reductions.ReduceProduct((0,)),
    "SUM": reductions.Sum((0,)),
}.items():
    builtin(_name, _reduction, "ReducerOptions", operands=["axes"], keep_dims=_KEEP_DIMS)

_INDEX_TYPE = dtype_option("OutputType")
builtin("ARG_MAX", reductions.ArgMax(), "ArgMaxOptions", operands=["axis"], dtype=_INDEX_TYPE)
builtin("ARG_MIN", reductions.ArgMin(), "ArgMinOptions", operands=["axis"], dtype=_INDEX_TYPE)
builtin("TOPK_V2", reductions.TopK(1, dtype="int32"), operands=["k"])
builtin(
    "CUMSUM",
    reductions.CumSum(),
    "CumsumOptions",
    operands=["axis"],
    exclusive=option("Exclusive"),
    reverse=option("Reverse"),
)


def _write_radius(size: int) -> Options:
    expressible(size % 2, "normalization over an even number of neighbours")
    return {"Radius": size // 2}


builtin("SOFTMAX", Softmax(), "SoftmaxOptions", beta=option("Beta"))
builtin("LOG_SOFTMAX", LogSoftmax())
builtin("L2_NORMALIZATION", L2Normalize(), "L2NormOptions")
builtin(
    "LOCAL_RESPONSE_NORMALIZATION",
    LocalResponseNorm(1),
    "LocalResponseNormalizationOptions",
    size=Field(lambda options: 2 * options["Radius"] + 1, _write_radius),
    bias=option("Bias"),
    alpha=option("Alpha"),
    beta=option("Beta"),
)
