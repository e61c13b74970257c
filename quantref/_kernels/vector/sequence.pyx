"""The recurrence of an LSTM, and quantizing rows by their own range. A task is one row."""

from libc.math cimport fmaxf, round, sqrt
from libc.stdint cimport INT32_MIN, int8_t, int16_t, int32_t, int64_t, uint16_t
from libc.string cimport memcpy, memset

from quantref._kernels.kernel cimport Call, bind
from quantref._kernels.simd cimport *
from quantref._kernels.simd_lanes cimport *

include "bytes.pxi"
include "float_functions.pxi"
include "rows.pxi"
include "lstm.pxi"


cdef struct Rows:
    Py_ssize_t length
    bint asymmetric


cdef inline vi row_codes(vf values, vf inverse) noexcept nogil:
    """Rounded by adding a half in float32, as in the definition."""
    cdef vf steps = vf_clamp(values * inverse, -512, 512)
    return vf_truncate(steps + with_sign_of(vf_splat(0.5), steps))


cdef void quantize_row(const Rows* rows, const float* x, int8_t* codes, float* scale,
                       int32_t* zero_point) noexcept nogil:
    cdef Py_ssize_t part, start = 0, length = rows.length
    cdef float[LANES] lanes
    cdef float low, high, inverse
    cdef double step
    vf_store(lanes, row_maximum(x, length, vi_splat(0)))
    high = fmaxf(lanes[0], 0)
    vf_store(lanes, row_maximum(x, length, vi_splat(INT32_MIN)))
    low = -fmaxf(lanes[0], 0)
    zero_point[0] = 0
    if low == high:
        scale[0] = inverse = 1
    elif rows.asymmetric:
        step = <double>(high - low) / 255
        if low > -INFINITY:
            zero_point[0] = <int32_t>round(-128 - low / step)
        scale[0] = <float>step
        inverse = <float>1 / scale[0]
    else:
        scale[0] = fmaxf(-low, high) / <float>127
        inverse = <float>127 / fmaxf(-low, high)

    cdef vi[4] quarters
    cdef vf values, poison = vf_splat(0)
    cdef vb packed, lowest = vb_splat(-128 if rows.asymmetric else -127)
    while start < length:
        for part in range(4):
            if start + (part + 1) * LANES <= length:
                values = vf_load(x + start + part * LANES)
            elif start + part * LANES < length:
                values = load_tail(x + start + part * LANES, length - start - part * LANES, poison)
            else:
                values = poison
            poison += values - values  # zero, until it meets what is not finite
            quarters[part] = row_codes(values, vf_splat(inverse))
        packed = vb_narrow(quarters[0], quarters[1], quarters[2], quarters[3],
                           vs_splat(zero_point[0]))
        store_up_to(<char*>codes + start, vb_max(packed, lowest), length - start)
        start += VECTOR_BYTES
    scale[0] += sum_of_lanes(poison)


cdef void run_quantize_rows(Call* call) noexcept nogil:
    cdef const Rows* rows = <const Rows*>call.args
    cdef Py_ssize_t row
    for row in range(call.first, call.last):
        quantize_row(rows, <const float*>call.tensors[0] + row * rows.length,
                     <int8_t*>call.tensors[1] + row * rows.length,
                     <float*>call.tensors[2] + row, <int32_t*>call.tensors[3] + row)


include "float_lstm.pxi"


def quantize_rows(**fields):
    cdef Rows rows = fields
    return bind(run_quantize_rows, &rows, sizeof(rows))


def float_lstm(**fields):
    cdef FloatLstm lstm = fields
    return bind(run_float_lstm, &lstm, sizeof(lstm))


def integer_lstm(**fields):
    cdef IntegerLstm lstm = fields
    return bind(run_integer_lstm, &lstm, sizeof(lstm))
