"""Softmax and normalization, along contiguous rows. A task is one row."""

from libc.math cimport INFINITY, log1pf, sqrtf
from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint32_t

from quantref._kernels.kernel cimport Call, bind
from quantref._kernels.simd cimport *
from quantref._kernels.simd_lanes cimport *

include "bytes.pxi"
include "float_functions.pxi"
include "code_functions.pxi"
include "fixed_point.pxi"
include "rows.pxi"
include "transposition.pxi"

cdef enum:
    GROUP = 8  # rows that go through each phase together, so that their latencies overlap


cdef struct Softmax:
    Py_ssize_t length  # scratch holds a group of rows, each rounded up to whole vectors
    float beta  # positive
    bint is_logarithm


cdef inline Py_ssize_t group_size(Py_ssize_t length) noexcept nogil:
    """No more rows than stay in the first-level cache."""
    return max(1, min(<Py_ssize_t>GROUP, 2048 // length))


cdef inline vf store_powers(const float* x, float* y, Py_ssize_t length, vf largest,
                            vf beta) noexcept nogil:
    """Their sum, spread over the lanes."""
    cdef vf powers, totals = vf_splat(0)
    cdef Py_ssize_t i, whole = length & -LANES
    for i in range(whole // LANES):
        powers = exp_of_negative((vf_load(x + i * LANES) - largest) * beta)
        vf_store(y + i * LANES, powers)
        totals += powers
    if whole < length:
        powers = load_tail(x + whole, length - whole, vf_splat(-INFINITY))
        powers = exp_of_negative((powers - largest) * beta)
        vf_store(y + whole, powers)
        totals += powers
    return totals


cdef inline void softmax_rows(const float* x, float* y, Py_ssize_t rows, Py_ssize_t length, vf beta,
                              float* powers) noexcept nogil:
    cdef vf numbers[GROUP]
    cdef Py_ssize_t row, i, pitch = (length + LANES - 1) & -LANES, whole = length & -LANES
    cdef vf inverse
    for row in range(rows):
        numbers[row] = row_maximum(x + row * length, length, vi_splat(0))
    for row in range(rows):
        numbers[row] = store_powers(x + row * length, powers + row * pitch, length,
                                    numbers[row], beta)
    for row in range(rows):
        numbers[row] = vf_splat(1 / sum_of_lanes(numbers[row]))
    for row in range(rows):
        inverse = numbers[row]
        for i in range(whole // LANES):
            vf_store(y + i * LANES, vf_load(powers + i * LANES) * inverse)
        if whole < length:
            vb_store_first(y + whole, <vb>(vf_load(powers + whole) * inverse), 4 * (length - whole))
        powers += pitch
        y += length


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
    cdef Py_ssize_t row = call.first, length = softmax.length, rows = 1
    while row < call.last:
        if softmax.is_logarithm:
            log_softmax_row(x + row * length, y + row * length, length, vf_splat(softmax.beta))
        else:
            rows = min(call.last - row, group_size(length))
            softmax_rows(x + row * length, y + row * length, rows, length, vf_splat(softmax.beta),
                         <float*>call.scratch)
        row += rows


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


cdef inline vf normalized(const float* x, const float* scale, const float* bias, Py_ssize_t i,
                          Py_ssize_t count, float mean, float divisor) noexcept nogil:
    cdef vf values = (load_up_to(x + i, count, 0) - vf_splat(mean)) / vf_splat(divisor)
    if scale == NULL:
        return values
    return values * load_up_to(scale + i, count, 0) + load_up_to(bias + i, count, 0)


cdef void run_normalize(Call* call) noexcept nogil:
    """Each operation rounds as in the definition, since a quantizing step may follow."""
    cdef Normalize numbers = (<const Normalize*>call.args)[0]
    cdef Py_ssize_t row, rows, i, first = call.first, length = numbers.length
    cdef Py_ssize_t whole = length & -LANES
    cdef const float* scale = <const float*>call.tensors[1] if numbers.is_affine else NULL
    cdef const float* bias = <const float*>call.tensors[2]
    cdef const float* x = <const float*>call.tensors[0] + first * length
    cdef float* y = <float*>call.tensors[3 if numbers.is_affine else 1] + first * length
    cdef float means[GROUP]
    cdef float divisors[GROUP]
    cdef float mean, divisor
    cdef double squares
    cdef vf tail
    while first < call.last:
        rows = min(call.last - first, group_size(length))
        for row in range(rows):
            means[row] = 0
            if numbers.norm == DEVIATION:
                means[row] = row_sum(x + row * length, length, 0, False) / length
        for row in range(rows):
            squares = row_sum(x + row * length, length, means[row], True)
            if numbers.norm == LENGTH:
                divisors[row] = max(sqrtf(squares), numbers.epsilon)
            else:
                divisors[row] = sqrtf(<float>(squares / length) + numbers.epsilon)
        for row in range(rows):
            mean, divisor = means[row], divisors[row]
            for i in range(whole // LANES):
                vf_store(y + i * LANES, normalized(x, scale, bias, i * LANES, LANES, mean, divisor))
            if whole < length:
                tail = normalized(x, scale, bias, whole, length - whole, mean, divisor)
                vb_store_first(y + whole, <vb>tail, 4 * (length - whole))
            x += length
            y += length
        first += rows


include "code_rows.pxi"


def softmax(**fields):
    cdef Softmax numbers = fields
    return bind(run_softmax, &numbers, sizeof(numbers))


def normalize(**fields):
    cdef Normalize numbers = fields
    return bind(run_normalize, &numbers, sizeof(numbers))


def code_rows(**fields):
    cdef CodeRows numbers = fields
    return bind(run_code_rows, &numbers, sizeof(numbers))
