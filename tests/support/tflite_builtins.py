"""Small float and plain-integer examples of every builtin that the reader knows."""

import numpy as np

from tests.support.tflite_files import Fed, OneOperation

_rng = np.random.default_rng(0)
EXAMPLES = []

SAME, VALID = 0, 1
RELU, RELU1, RELU6 = 1, 2, 3
INT32, INT64 = 2, 4


def weights(*shape):
    return np.asarray(_rng.standard_normal(shape), np.float32)


def real(*shape):
    return Fed(3 * weights(*shape)[...] if shape else weights())


def positive(*shape):
    return Fed(np.abs(weights(*shape)) + np.float32(0.1))


def whole(*shape, low=-9, high=10, dtype=np.int32):
    return Fed(_rng.integers(low, high, shape).astype(dtype))


def truths(*shape):
    return whole(*shape, low=0, high=2, dtype=bool)


def late(numbers, dtype=np.int32):
    return Fed(np.array(numbers, dtype))


def example(names, *operands, out="float32", **options):
    for name in names.split():
        EXAMPLES.append(OneOperation(name, list(operands), options, tuple(out.split())))


# Elementwise.
example("ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC NEG SIGN SIN SQUARE TANH GELU", real(3, 17))
example("RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ZEROS_LIKE", real(3, 17))
example("ROUND", Fed(np.arange(-12, 12, dtype=np.float32) / 4))
example("LOG RSQRT SQRT", positive(3, 17))
example("GELU", real(40), Approximate=True)
example("LEAKY_RELU", real(40), Alpha=0.3)
example("LOGICAL_NOT", truths(9), out="bool")
example("LOGICAL_AND LOGICAL_OR", truths(4, 5), truths(5), out="bool")
example("ADD SUB MUL DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM", real(2, 1, 5), real(3, 1))
example("ADD SUB MUL DIV", real(4, 5), weights(5), FusedActivationFunction=RELU1)
example("ADD SUB MUL DIV FLOOR_DIV FLOOR_MOD", whole(4, 4), [3, -4, 5, -1], out="int32")
example("SQUARED_DIFFERENCE ATAN2", real(4, 5), real(4, 5))
example("POW", positive(4, 5), weights(5))
example("PRELU", real(1, 3, 3, 4), weights(1, 1, 4))
example("ADD_N", real(5), real(5), real(5))
example("BITWISE_XOR RIGHT_SHIFT", whole(9, high=99), whole(9, low=0), out="int32")
for _name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
    example(_name, whole(6, 9, dtype=np.float32), whole(9, dtype=np.float32), out="bool")
example("SELECT SELECT_V2", truths(3, 4), real(3, 4), real(3, 4))
example("SELECT", truths(4), real(4, 4), real(4, 4))
example("SELECT_V2", truths(4), real(3, 1), real(2, 1, 4))
example("CAST", real(20), out="int32")
example("CAST", whole(20), out="bool")
example("CAST", whole(20, dtype=np.int8))
example("DEQUANTIZE", Fed(weights(9).astype(np.float16)))

# Products.
_STRIDED = {"StrideH": 2, "StrideW": 3}
_DILATED = {"StrideH": 1, "StrideW": 1, "DilationHFactor": 2, "DilationWFactor": 3}
for _padding in (SAME, VALID):
    for _window in (_STRIDED, _DILATED):
        _options = {"Padding": _padding, "FusedActivationFunction": RELU6, **_window}
        example("CONV_2D", real(2, 8, 9, 4), weights(5, 3, 2, 4), weights(5), **_options)
        example("DEPTHWISE_CONV_2D", real(2, 8, 9, 4), weights(1, 3, 2, 8), weights(8), **_options)
    _options = {"Padding": _padding, "FilterHeight": 3, "FilterWidth": 4, **_STRIDED}
    example("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D", real(2, 8, 9, 3), **_options)
    _shape = [1, 6, 12, 5] if _padding == SAME else [1, 8, 13, 5]
    _operands = weights(5, 3, 4, 2), real(1, 3, 4, 2)
    example("TRANSPOSE_CONV", _shape, *_operands, Padding=_padding, **_STRIDED)
    example("TRANSPOSE_CONV", late(_shape), *_operands, weights(5), Padding=_padding, **_STRIDED)
example("CONV_2D", real(1, 5, 5, 6), real(4, 2, 2, 3), real(4), **_STRIDED)
example("DEPTHWISE_CONV_2D", real(1, 5, 5, 1), weights(1, 2, 2, 3), weights(3), **_STRIDED)
example("DEPTHWISE_CONV_2D", real(1, 5, 5, 3), real(1, 2, 2, 3), weights(3), **_STRIDED)
example("FULLY_CONNECTED", real(2, 3, 4), weights(5, 6), weights(5), FusedActivationFunction=RELU)
example("FULLY_CONNECTED", real(2, 3, 4), weights(5, 4), None, KeepNumDims=True)
example("BATCH_MATMUL", real(2, 1, 3, 4), real(5, 4, 6))
example("BATCH_MATMUL", real(2, 4, 3), weights(6, 4), AdjX=True, AdjY=True)

# Images.
for _flags in ({}, {"AlignCorners": True}, {"HalfPixelCenters": True}):
    example("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", real(1, 5, 9, 2), [12, 4], **_flags)
example("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", real(1, 3, 4, 2), late([5, 9]))
example("DEPTH_TO_SPACE SPACE_TO_DEPTH", real(1, 4, 6, 8), BlockSize=2)
example("SPACE_TO_BATCH_ND", real(2, 5, 4, 3), [2, 3], [[1, 0], [1, 1]])
example("SPACE_TO_BATCH_ND", real(2, 5, 3), [2], [[1, 0]])
example("BATCH_TO_SPACE_ND", real(12, 3, 2, 3), [2, 3], [[1, 0], [1, 2]])

# Reductions.
_REDUCTIONS = "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD"
example(_REDUCTIONS, real(2, 3, 4, 5), [1, -2], KeepDims=True)
example(_REDUCTIONS, real(2, 3, 4), [2, 0, 2])
example(_REDUCTIONS, real(2, 3, 4), late([1]))
example("SUM", real(2, 3), np.zeros(0, np.int32))
example("MEAN SUM", whole(4, 5), 1, out="int32")
example("REDUCE_ALL REDUCE_ANY", truths(9, 2), [1], out="bool")
example("ARG_MAX ARG_MIN", whole(6, 9, dtype=np.float32), [-1], out="int32", OutputType=INT32)
example("ARG_MAX ARG_MIN", real(3, 4, 5), 1, out="int64", OutputType=INT64)
example("TOPK_V2", whole(3, 30, dtype=np.float32), 7, out="float32 int32")
example("CUMSUM", real(3, 5), 1)
example("CUMSUM", real(3, 5), 0, Exclusive=True, Reverse=True)
example("SOFTMAX", real(2, 3, 7), Beta=0.7)
example("LOG_SOFTMAX L2_NORMALIZATION", real(3, 7))
example("LOCAL_RESPONSE_NORMALIZATION", real(1, 2, 2, 9), Radius=2, Bias=1.5, Alpha=0.3, Beta=0.6)

# Shapes.
for _given in (list, late):
    example("RESHAPE", real(2, 3, 4), _given([4, -1]))
    example("EXPAND_DIMS", real(2, 3), _given([-1]))
    example("TRANSPOSE", real(2, 3, 4), _given([2, 0, 1]))
    example("PAD", real(2, 3), _given([[1, 2], [0, 3]]))
    example("PADV2", real(2, 3), _given([[1, 2], [0, 3]]), weights())
    example("TILE", real(2, 3), _given([2, 3]))
    example("BROADCAST_TO", real(3, 1), _given([2, 3, 4]))
    example("FILL", _given([2, 3]), real())
    example("SPLIT_V", real(2, 9), _given([2, -1, 3]), 1, out="float32 " * 3, NumSplits=3)
    example("SLICE", real(4, 5, 6), _given([1, 0, 2]), _given([2, -1, 3]))
    example("STRIDED_SLICE", real(4, 5, 6), _given([1, -1, 0]), _given([3, 0, 9]), [1, -2, 2])
    example("STRIDED_SLICE", real(4, 5), _given([-1, 1]), _given([0, 4]), [1, 1], ShrinkAxisMask=1)
    example("GATHER", real(4, 5, 6), _given([[3, 0], [1, 1]]), Axis=1)
example("RESHAPE", real(2, 6), NewShape=np.array([3, 4], np.int32))
example("SQUEEZE", real(1, 3, 1, 2))
example("SQUEEZE", real(1, 3, 1, 2), SqueezeDims=np.array([-2], np.int32))
example("CONCATENATION", real(2, 3), weights(2, 1), real(2, 4), Axis=-1)
example("PACK", real(2, 3), real(2, 3), Axis=-1, ValuesCount=2)
example("UNPACK", real(3, 2, 4), out="float32 float32", Axis=1, Num=2)
example("SPLIT", -1, real(2, 6), out="float32 " * 3, NumSplits=3)
example("MIRROR_PAD", real(3, 4), [[1, 2], [0, 3]], Mode=0)
example("MIRROR_PAD", real(3, 4), [[1, 3], [4, 0]], Mode=1)
example("SHAPE", real(2, 3), out="int64", OutType=INT64)
example("RANK", real(2, 3), out="int32")
example("RANGE", late(9), -2, -3, out="int32")
example("RANGE", late(0.5, np.float32), np.float32(3), np.float32(0.75))

# Slices.
_LIMITS = [1, 1, 1], [3, 3, 3], [1, 1, -1]
example("STRIDED_SLICE", real(4, 5, 6), *_LIMITS, BeginMask=5, EndMask=6)
example("STRIDED_SLICE", real(4, 5, 6, 4), *_LIMITS, EllipsisMask=2, EndMask=4)
example("STRIDED_SLICE", real(4, 5, 6), [0, 1], [0, 3], [1, 1], NewAxisMask=1)
example("STRIDED_SLICE", real(4, 5), [1, 2], [2, 2], [1, 1], Offset=True)
example("REVERSE_V2", real(2, 3, 4), [1, 2])
example("GATHER", real(2, 5, 3), whole(2, 4, low=0, high=5), Axis=1, BatchDims=1)
example("GATHER_ND", real(4, 4, 3), whole(5, 2, low=0, high=4))
example("EMBEDDING_LOOKUP", whole(5, low=0, high=7), weights(7, 3))
example("ONE_HOT", whole(2, 3, low=-1, high=5), 4, np.float32(2), np.float32(-1), Axis=-1)
example("ONE_HOT", whole(2, 3, low=0, high=4), 4, 1, 0, out="int32", Axis=1)
