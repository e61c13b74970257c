"""Softmax and normalization, along contiguous rows. A task is one row."""

from libc.math cimport INFINITY, log1pf, sqrtf
from libc.stdint cimport INT32_MAX, INT32_MIN, int16_t, int32_t, int64_t, uint8_t, uint64_t

from quantref._kernels.kernel cimport Call, bind
from quantref._kernels.simd cimport *
from quantref._kernels.simd_lanes cimport *

include "bytes.pxi"
include "float_functions.pxi"
include "code_functions.pxi"
include "rows.pxi"


cdef struct Softmax:
    Py_ssize_t length
    float beta  # positive
    bint is_logarithm


cdef inline vf load_up_to(const float* p, Py_ssize_t count, float others) noexcept nogil:
    return vf_load(p) if count >= LANES else load_tail(p, count, vf_splat(others))


cdef inline void softmax_row(const float* x, float* y, Py_ssize_t length, vf beta) noexcept nogil:
    cdef vf largest = row_maximum(x, length, vi_splat(0))
    cdef vf powers, totals = vf_splat(0)
    cdef Py_ssize_t i, whole = length & -LANES
    for i in range(whole // LANES):
        powers = exp_of_negative((vf_load(x + i * LANES) - largest) * beta)
        vf_store(y + i * LANES, powers)
        totals += powers
    powers = vf_splat(0)
    if whole < length:
        powers = load_tail(x + whole, length - whole, vf_splat(-INFINITY))
        powers = exp_of_negative((powers - largest) * beta)
    cdef vf inverse = vf_splat(1 / sum_of_lanes(totals + powers))
    for i in range(whole // LANES):
        vf_store(y + i * LANES, vf_load(y + i * LANES) * inverse)
    if whole < length:
        vb_store_first(y + whole, <vb>(powers * inverse), 4 * (length - whole))


cdef inline void log_softmax_row(const float* x, float* y, Py_ssize_t length,
                                 vf beta) noexcept nogil:
    """The largest terms are counted apart, so that a sum just above 1 keeps its precision."""
    cdef vf largest = row_maximum(x, length, vi_splat(0))
    cdef vf shifted, totals = vf_splat(0)
    cdef vi is_largest, ones = vi_splat(0)
    cdef Py_ssize_t i, vectors = (length + LANES - 1) // LANES
    for i in range(vectors):
        shifted = (load_up_to(x + i * LANES, length - i * LANES, -INFINITY) - largest) * beta
        is_largest = vf_equal(shifted, vf_splat(0))
        ones -= is_largest
        totals += <vf>(<vi>exp_of_negative(shifted) & ~is_largest)
    cdef vf logarithm = vf_splat(log1pf(sum_of_lanes(vi_to_float(ones)) - 1 + sum_of_lanes(totals)))
    for i in range(vectors):
        shifted = (load_up_to(x + i * LANES, length - i * LANES, 0) - largest) * beta
        store_up_to(<char*>(y + i * LANES), <vb>(shifted - logarithm), 4 * (length - i * LANES))


cdef void run_softmax(Call* call) noexcept nogil:
    cdef Softmax softmax = (<const Softmax*>call.args)[0]
    cdef const float* x = <const float*>call.tensors[0]
    cdef float* y = <float*>call.tensors[1]
    cdef Py_ssize_t row, length = softmax.length
    for row in range(call.first, call.last):
        if softmax.is_logarithm:
            log_softmax_row(x + row * length, y + row * length, length, vf_splat(softmax.beta))
        else:
            softmax_row(x + row * length, y + row * length, length, vf_splat(softmax.beta))


cdef enum Norm:
    DEVIATION  # around the mean
    ROOT_MEAN_SQUARE
    LENGTH


cdef struct Normalize:
    # The operands are x, then a scale and a bias for each column if it `is_affine`, then y.
    Norm norm
    Py_ssize_t length
    float epsilon
    bint is_affine


cdef void run_normalize(Call* call) noexcept nogil:
    """Each operation rounds as in the definition, since a quantizing step may follow."""
    cdef Normalize numbers = (<const Normalize*>call.args)[0]
    cdef Py_ssize_t row, i, length = numbers.length
    cdef const float* scale = <const float*>call.tensors[1]
    cdef const float* bias = <const float*>call.tensors[2]
    cdef const float* x
    cdef float* y
    cdef float mean = 0, divisor
    cdef double squares
    cdef vf values
    for row in range(call.first, call.last):
        x = <const float*>call.tensors[0] + row * length
        y = <float*>call.tensors[3 if numbers.is_affine else 1] + row * length
        if numbers.norm == DEVIATION:
            mean = row_sum(x, length, 0, False) / length
        squares = row_sum(x, length, mean, True)
        if numbers.norm == LENGTH:
            divisor = max(sqrtf(squares), numbers.epsilon)
        else:
            divisor = sqrtf(<float>(squares / length) + numbers.epsilon)
        i = 0
        while i < length:
            values = (load_up_to(x + i, length - i, 0) - vf_splat(mean)) / vf_splat(divisor)
            if numbers.is_affine:
                values = values * load_up_to(scale + i, length - i, 0)
                values = values + load_up_to(bias + i, length - i, 0)
            store_up_to(<char*>(y + i), <vb>values, 4 * (length - i))
            i += LANES


include "byte_softmax.pxi"


def softmax(**fields):
    cdef Softmax numbers = fields
    return bind(run_softmax, &numbers, sizeof(numbers))


def normalize(**fields):
    cdef Normalize numbers = fields
    return bind(run_normalize, &numbers, sizeof(numbers))


def byte_softmax(**fields):
    cdef ByteSoftmax numbers = fields
    return bind(run_byte_softmax, &numbers, sizeof(numbers))
