"""Pooling, reductions and statistics.

A reduction over a middle axis is a pooling whose window spans that axis, so both share one kernel,
with channels in the lanes. Its tables give each window's place, and leave out the padding.
"""

from libc.math cimport INFINITY, NAN
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t
from libc.string cimport memset

from quantref._kernels.kernel cimport Call, bind
from quantref._kernels.simd cimport *
from quantref._kernels.simd_lanes cimport *

include "bytes.pxi"
include "float_functions.pxi"
include "rows.pxi"
include "transposition.pxi"


cdef enum Method:
    # Maxima are of `x ^ flip`, which also gives minima and unsigned maxima.
    MAX_BYTES
    MAX_INTS
    MAX_FLOATS
    SUM_BYTES  # to int32; `flip` is 128 for int8
    SUM_INTS
    SUM_FLOATS  # in the window's order, then divided
    SUM_IN_DOUBLE  # of floats, then divided


cdef struct Span:
    int64_t first
    int64_t count


cdef struct Pool:
    Method method
    int flip
    Py_ssize_t images
    Py_ssize_t height
    Py_ssize_t width
    Py_ssize_t channels
    Py_ssize_t out_height
    Py_ssize_t out_width
    Py_ssize_t row_dilation
    Py_ssize_t column_dilation
    Py_ssize_t task_channels  # a task is this many channels of one output row


cdef enum:
    X, ROWS, COLUMNS, DIVISORS, Y


cdef struct Window:
    const char* corner
    const char* end  # of the input
    Py_ssize_t rows
    Py_ssize_t columns
    Py_ssize_t row_step
    Py_ssize_t column_step
    double divisor
    int flip


cdef inline vf noting_nan(vf squares, vf values) noexcept nogil:
    """A sum of squares is NaN only if a value is. Start it at 1, clear of slow subnormals."""
    return vf_fma(squares, values, values)


cdef inline void accumulate(Method method, vi* total, vi* second, const char* p,
                            vi flip) noexcept nogil:
    if method == MAX_BYTES:
        total[0] = <vi>vb_max(<vb>total[0], <vb>(vi_load(p) ^ flip))
    elif method == MAX_INTS:
        total[0] = vi_max(total[0], vi_load(p) ^ flip)
    elif method == MAX_FLOATS:
        total[0] = <vi>vf_max(<vf>(vi_load(p) ^ flip), <vf>total[0])
        second[0] = <vi>noting_nan(<vf>second[0], vf_load(p))
    elif method == SUM_BYTES:
        total[0] += vi_widen_bytes(p) ^ flip
    elif method == SUM_INTS:
        total[0] += vi_load(p)
    elif method == SUM_FLOATS:
        total[0] = <vi>(<vf>total[0] + vf_load(p))
    else:
        total[0] = <vi>(<vd>total[0] + vf_to_double(vf_load(p), 0))
        second[0] = <vi>(<vd>second[0] + vf_to_double(vf_load(p), 1))


cdef inline vi start_of(Method method) noexcept nogil:
    if method == MAX_BYTES:
        return <vi>vb_splat(-128)
    if method == MAX_INTS:
        return ~vi_splat(0x7FFFFFFF)
    return <vi>vf_splat(-INFINITY if method == MAX_FLOATS else 0)


cdef inline vi result_of(Method method, const Window* window, vi total, vi second,
                         vi flip) noexcept nogil:
    cdef float means[LANES]
    if method == MAX_FLOATS:
        return (total ^ flip) | vf_is_nan(<vf>second)
    if method < MAX_FLOATS:
        return total ^ flip
    if method == SUM_BYTES:
        return total - vi_splat(window.flip * window.rows * window.columns)
    if method == SUM_FLOATS:
        return <vi>(<vf>total / vf_splat(window.divisor))
    if method == SUM_IN_DOUBLE:
        vd_store_floats(means, <vd>total / vd_splat(window.divisor))
        vd_store_floats(means + LANES // 2, <vd>second / vd_splat(window.divisor))
        return vi_load(means)
    return total


cdef inline void pool_vectors(Method method, const Window* window, Py_ssize_t offset, char* y,
                              Py_ssize_t room, int vectors, bint is_near_end) noexcept nogil:
    """Vectors of channels from `offset` bytes into each pixel. Stores `room` bytes at most."""
    cdef vi totals[4]
    cdef vi seconds[4]
    cdef char spill[VECTOR_BYTES]
    cdef vi flip = <vi>vb_splat(window.flip) if method == MAX_BYTES else vi_splat(window.flip)
    cdef Py_ssize_t row, column, step = LANES if method == SUM_BYTES else VECTOR_BYTES
    cdef const char* p
    cdef int i
    for i in range(vectors):
        totals[i], seconds[i] = start_of(method), <vi>vf_splat(method == MAX_FLOATS)
    for row in range(window.rows):
        p = window.corner + row * window.row_step + offset
        for column in range(window.columns):
            for i in range(vectors):
                accumulate(method, &totals[i], &seconds[i],
                           readable(p, window.end, spill) if is_near_end else p + i * step, flip)
            p += window.column_step
    for i in range(vectors):
        totals[i] = result_of(method, window, totals[i], seconds[i], flip)
        store_up_to(y + i * VECTOR_BYTES, <vb>totals[i],
                    room - i * VECTOR_BYTES if i == vectors - 1 else VECTOR_BYTES)


cdef inline void pool_pixel(Method method, const Window* window, char* y,
                            Py_ssize_t out_bytes) noexcept nogil:
    cdef Py_ssize_t done = 0, widening = 4 if method == SUM_BYTES else 1
    cdef const char* last_tap = (
        window.corner + (window.rows - 1) * window.row_step
        + (window.columns - 1) * window.column_step
    )
    # A ragged vector reads on into the next pixel, which the very last pixel lacks.
    cdef Py_ssize_t whole = out_bytes
    if last_tap + out_bytes // widening + VECTOR_BYTES > window.end:
        whole &= -VECTOR_BYTES
    while whole - done > 3 * VECTOR_BYTES:
        pool_vectors(method, window, done // widening, y + done, whole - done, 4, False)
        done += 4 * VECTOR_BYTES
    if whole - done > VECTOR_BYTES:
        pool_vectors(method, window, done // widening, y + done, whole - done, 2, False)
        done += 2 * VECTOR_BYTES
    if done < whole:
        pool_vectors(method, window, done // widening, y + done, whole - done, 1, False)
    if whole < out_bytes:
        pool_last_vector(method, window, whole // widening, y + whole, out_bytes - whole)


cdef void pool_last_vector(Method method, const Window* window, Py_ssize_t offset, char* y,
                           Py_ssize_t room) noexcept nogil:
    pool_vectors(method, window, offset, y, room, 1, True)


cdef inline void pool_tasks(Method method, const Call* call) noexcept nogil:
    cdef Pool pool = (<const Pool*>call.args)[0]
    cdef const Span* rows = <const Span*>call.tensors[ROWS]
    cdef const Span* columns = <const Span*>call.tensors[COLUMNS]
    cdef const double* divisors = <const double*>call.tensors[DIVISORS]
    cdef Py_ssize_t size = 1 if method == MAX_BYTES or method == SUM_BYTES else 4
    cdef Py_ssize_t out_size = 1 if method == MAX_BYTES else 4
    cdef Py_ssize_t pixel_bytes = pool.channels * size, row_bytes = pool.width * pixel_bytes
    cdef Py_ssize_t splits = (pool.channels + pool.task_channels - 1) // pool.task_channels
    cdef Py_ssize_t task, line, image, row, column, channel, out_bytes
    cdef const char* x
    cdef char* y
    cdef Window window
    window.end = call.tensors[X] + pool.images * pool.height * row_bytes
    window.row_step = pool.row_dilation * row_bytes
    window.column_step = pool.column_dilation * pixel_bytes
    window.flip = pool.flip
    for task in range(call.first, call.last):
        line, channel = task // splits, task % splits * pool.task_channels
        image, row = line // pool.out_height, line % pool.out_height
        x = call.tensors[X] + (image * pool.height + rows[row].first) * row_bytes + channel * size
        y = call.tensors[Y] + (line * pool.out_width * pool.channels + channel) * out_size
        out_bytes = min(pool.task_channels, pool.channels - channel) * out_size
        window.rows = rows[row].count
        for column in range(pool.out_width):
            window.corner = x + columns[column].first * pixel_bytes
            window.columns = columns[column].count
            if method >= SUM_FLOATS:
                window.divisor = divisors[row * pool.out_width + column]
            pool_pixel(method, &window, y + column * pool.channels * out_size, out_bytes)


cdef void run_pool(Call* call) noexcept nogil:
    cdef Method method = (<const Pool*>call.args).method
    # A constant argument gives each method loops of its own.
    if method == MAX_BYTES:
        pool_tasks(MAX_BYTES, call)
    elif method == MAX_INTS:
        pool_tasks(MAX_INTS, call)
    elif method == MAX_FLOATS:
        pool_tasks(MAX_FLOATS, call)
    elif method == SUM_BYTES:
        pool_tasks(SUM_BYTES, call)
    elif method == SUM_INTS:
        pool_tasks(SUM_INTS, call)
    elif method == SUM_FLOATS:
        pool_tasks(SUM_FLOATS, call)
    else:
        pool_tasks(SUM_IN_DOUBLE, call)


cdef struct Rows:
    # A task reduces one contiguous row, of at least a vector.
    Method method  # for bytes or floats, but not SUM_FLOATS
    int flip
    Py_ssize_t length
    double divisor


cdef inline int32_t sum_of_bytes(const char* row, Py_ssize_t length, int flip) noexcept nogil:
    cdef vb flips = vb_splat(flip), ones = vb_splat(1)
    # The last vector overlaps the others, and counts only its new bytes.
    cdef vb is_new = vb_less(vb_splat(VECTOR_BYTES - 1 - length % VECTOR_BYTES), byte_numbers())
    cdef vb codes = vb_load(row + length - VECTOR_BYTES) ^ flips
    cdef vi total = vi_dot4_saturating(vi_splat(0), <vi>codes, <vi>(ones & is_new))
    cdef Py_ssize_t i
    for i in range(length // VECTOR_BYTES):
        codes = vb_load(row + i * VECTOR_BYTES) ^ flips
        total += vi_dot4_saturating(vi_splat(0), <vi>codes, <vi>ones)
    return sum_of_int_lanes(total) - flip * length


cdef void run_rows(Call* call) noexcept nogil:
    cdef Rows rows = (<const Rows*>call.args)[0]
    cdef Py_ssize_t task, length = rows.length
    cdef vi flip = vi_splat(rows.flip)
    cdef char* y = call.tensors[1]
    cdef const char* codes
    cdef const float* row
    for task in range(call.first, call.last):
        codes, row = call.tensors[0] + task * length, <const float*>call.tensors[0] + task * length
        if rows.method == MAX_BYTES:
            y[task] = largest_code(<const uint8_t*>codes, length, rows.flip, codes + length)
        elif rows.method == SUM_BYTES:
            (<int32_t*>y)[task] = sum_of_bytes(codes, length, rows.flip)
        elif rows.method == SUM_IN_DOUBLE:
            (<float*>y)[task] = row_sum(row, length, 0, False) / rows.divisor
        elif has_nan(row, length):
            (<float*>y)[task] = NAN
        else:
            (<int32_t*>y)[task] = vi_first(<vi>row_maximum(row, length, flip) ^ flip)


include "arg_extreme.pxi"
include "heap.pxi"
include "ordering.pxi"
include "statistics.pxi"
include "wide_products.pxi"


def pool(**fields):
    cdef Pool numbers = fields
    return bind(run_pool, &numbers, sizeof(numbers))


def whole_rows(**fields):
    cdef Rows numbers = fields
    return bind(run_rows, &numbers, sizeof(numbers))


def arg_extreme(**fields):
    cdef Search numbers = fields
    return bind(run_arg_extreme, &numbers, sizeof(numbers))


def summarize(**fields):
    cdef Summary numbers = fields
    return bind(run_summarize, &numbers, sizeof(numbers))


def dynamic_range(**fields):
    cdef DynamicRange numbers = fields
    return bind(run_dynamic_range, &numbers, sizeof(numbers))


def extremes(**fields):
    cdef DynamicRange numbers = fields
    return bind(run_extremes, &numbers, sizeof(numbers))


def top(**fields):
    cdef Top numbers = fields
    return bind(run_top, &numbers, sizeof(numbers))


def matrices(**fields):
    cdef Matrices numbers = fields
    return bind(run_matrices, &numbers, sizeof(numbers))


def running_product(**fields):
    cdef RunningProduct numbers = fields
    return bind(run_running_product, &numbers, sizeof(numbers))


def running_sums(**fields):
    cdef RunningSum numbers = fields
    return bind(run_running_sum, &numbers, sizeof(numbers))
