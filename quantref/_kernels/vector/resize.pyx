"""Interpolating channels-last images. A task is one output row."""

from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint16_t

from quantref._kernels.kernel cimport Call, bind
from quantref._kernels.simd cimport *
from quantref._kernels.simd_lanes cimport *

include "bytes.pxi"
include "transposition.pxi"

# The operands. Indices (int32) and weights are [output length, taps].
cdef enum:
    X, ROWS, ROW_WEIGHTS, COLUMNS, COLUMN_WEIGHTS, Y


cdef struct Resize:
    Py_ssize_t images
    Py_ssize_t height
    Py_ssize_t width
    Py_ssize_t channels
    Py_ssize_t out_height
    Py_ssize_t out_width
    Py_ssize_t row_taps
    Py_ssize_t column_taps
    Py_ssize_t line_bytes  # of each line in scratch, with four vectors to spare
    # For codes.
    int flip  # the sign bit, if they are signed
    int offset
    int tie
    int shift
    # If not 0, the output is the first index of each pixel's largest channel, in this many bytes.
    Py_ssize_t index_bytes


cdef inline vi load_codes(const char* p, int flip) noexcept nogil:
    return (vi_widen_bytes(p) ^ vi_splat(flip)) - vi_splat(flip)


cdef inline void store_codes(char* y, const vi* values, int flip, Py_ssize_t room) noexcept nogil:
    cdef int lowering = flip - 128  # uint8 saturates as int8
    cdef vb codes = vb_narrow(values[0], values[1], values[2], values[3], vs_splat(lowering))
    store_up_to(y, codes ^ vb_splat(lowering), room)


# Floats: down the rows into scratch, then across, in the order of the definition's sums.

cdef inline void mix_rows(const float* image, Py_ssize_t length, const int32_t* rows,
                          const float* weights, Py_ssize_t taps, float* line) noexcept nogil:
    cdef Py_ssize_t tap, i = 0
    cdef const float* p
    cdef vf values, total = vf_splat(0)
    while i < length:
        for tap in range(taps):
            p = image + rows[tap] * length + i
            values = vf_load(p) if i + LANES <= length else <vf>vi_load_first(p, length - i)
            values *= vf_splat(weights[tap])
            total = total + values if tap else values
        vf_store(line + i, total)
        i += LANES


cdef inline void mix_columns(const Resize* resize, const float* line, const int32_t* columns,
                             const float* weights, Py_ssize_t taps, float* y) noexcept nogil:
    """A ragged vector spills into the next pixel, which then overwrites it."""
    cdef Py_ssize_t column, tap, i, channels = resize.channels
    cdef const float* end = y + resize.out_width * channels
    cdef vf total
    for column in range(resize.out_width):
        i = 0
        while i < channels:
            total = vf_load(line + columns[0] * channels + i) * vf_splat(weights[0])
            for tap in range(1, taps):
                total += vf_load(line + columns[tap] * channels + i) * vf_splat(weights[tap])
            store_up_to(<char*>(y + i), <vb>total, 4 * (end - y - i))
            i += LANES
        columns += taps
        weights += taps
        y += channels


cdef inline void resize_floats(const Call* call, Py_ssize_t row_taps,
                               Py_ssize_t column_taps) noexcept nogil:
    cdef Resize resize = (<const Resize*>call.args)[0]
    cdef Py_ssize_t task, row, length = resize.width * resize.channels
    for task in range(call.first, call.last):
        row = task % resize.out_height
        mix_rows(<const float*>call.tensors[X] + task // resize.out_height * resize.height * length,
                 length, <const int32_t*>call.tensors[ROWS] + row * row_taps,
                 <const float*>call.tensors[ROW_WEIGHTS] + row * row_taps, row_taps,
                 <float*>call.scratch)
        mix_columns(&resize, <const float*>call.scratch, <const int32_t*>call.tensors[COLUMNS],
                    <const float*>call.tensors[COLUMN_WEIGHTS], column_taps,
                    <float*>call.tensors[Y] + task * resize.out_width * resize.channels)


cdef void run_floats(Call* call) noexcept nogil:
    cdef const Resize* resize = <const Resize*>call.args
    if resize.row_taps == resize.column_taps == 2:
        resize_floats(call, 2, 2)
    else:
        resize_floats(call, resize.row_taps, resize.column_taps)


# Codes with integer weights: sums are exact in any order, so each input row is stretched across
# once, and serves every output row that reads it.

cdef inline const char* padded_row(const Call* call, const Resize* resize,
                                   Py_ssize_t row) noexcept nogil:
    """An input row that may be read past its end. The last ones are copied to the third line."""
    cdef Py_ssize_t length = resize.width * resize.channels
    cdef const char* x = call.tensors[X] + row * length
    if (resize.images * resize.height - row - 1) * length >= VECTOR_BYTES:
        return x
    return <const char*>memcpy(call.scratch + 2 * resize.line_bytes, x, length)


cdef inline void stretch(const Call* call, const Resize* resize, Py_ssize_t row, char* line,
                         bint in_halves) noexcept nogil:
    cdef const int32_t* columns = <const int32_t*>call.tensors[COLUMNS]
    cdef const int32_t* weights = <const int32_t*>call.tensors[COLUMN_WEIGHTS]
    cdef const char* x = padded_row(call, resize, row)
    cdef Py_ssize_t column, i, channels = resize.channels
    cdef const char* left
    cdef const char* right
    cdef int32_t left_weight, right_weight
    for column in range(resize.out_width):
        left, right = x + columns[2 * column] * channels, x + columns[2 * column + 1] * channels
        left_weight, right_weight = weights[2 * column], weights[2 * column + 1]
        i = 0
        while i < channels:
            if in_halves:
                vs_store(line + 2 * i, vs_widen_bytes(left + i) * vs_splat(left_weight)
                         + vs_widen_bytes(right + i) * vs_splat(right_weight))
                i += 2 * LANES
            else:
                vi_store(line + 4 * i, load_codes(left + i, resize.flip) * vi_splat(left_weight)
                         + load_codes(right + i, resize.flip) * vi_splat(right_weight))
                i += LANES
        line += channels * (2 if in_halves else 4)


cdef inline void blend_words(const Resize* resize, const char* upper, const char* lower,
                             const int32_t* weights, char* y) noexcept nogil:
    cdef Py_ssize_t i, quarter, start = 0, length = resize.out_width * resize.channels
    cdef vi upper_weight = vi_splat(weights[0]), lower_weight = vi_splat(weights[1]), total
    cdef vi values[4]
    while start < length:
        for quarter in range(4):
            i = 4 * (start + quarter * LANES)
            total = vi_load(upper + i) * upper_weight + vi_load(lower + i) * lower_weight
            total += vi_splat(resize.offset) - ((total >> 31) & vi_splat(resize.tie))
            values[quarter] = total >> vi_splat(resize.shift)
        store_codes(y + start, values, resize.flip, length - start)
        start += VECTOR_BYTES


cdef inline void blend_halves(const Resize* resize, const char* upper, const char* lower,
                              const int32_t* weights, char* y) noexcept nogil:
    """For uint8, with weights that make 256 in all: each result is the high byte of its sum."""
    cdef Py_ssize_t i, half, start = 0, length = resize.out_width * resize.channels
    cdef vs upper_weight = vs_splat(weights[0]), lower_weight = vs_splat(weights[1]), total
    cdef vs values[2]
    while start < length:
        for half in range(2):
            i = 2 * start + half * VECTOR_BYTES
            total = vs_load(upper + i) * upper_weight + vs_load(lower + i) * lower_weight
            values[half] = vs_high_bytes(total + vs_splat(resize.offset))
        store_up_to(y + start, vb_narrow_halves(values[0], values[1]), length - start)
        start += VECTOR_BYTES


cdef inline Py_ssize_t plane_bytes(const Resize* resize) noexcept nogil:
    return (2 * resize.out_width + VECTOR_BYTES - 1) & -VECTOR_BYTES


cdef inline void pick_channels(const Resize* resize, const char* upper, const char* lower,
                               const int32_t* weights, char* y) noexcept nogil:
    """`blend_halves` on lines with a plane for each channel, keeping only the best of them.

    A key has the code, made signed, in its high byte, and 255 less the channel in its low byte.
    """
    cdef Py_ssize_t channel, i, place, room, column = 0, pitch = plane_bytes(resize)
    cdef vs upper_weight = vs_splat(weights[0]), lower_weight = vs_splat(weights[1])
    cdef vs total, best, rank, offset = vs_splat(resize.offset - 32768), low_byte = vs_splat(255)
    cdef uint16_t found[2 * LANES]
    cdef int64_t wide[2 * LANES]
    while column < resize.out_width:
        best, rank = vs_splat(-32768), vs_splat(0)
        for channel in range(resize.channels):
            place = channel * pitch + 2 * column
            total = vs_load(upper + place) * upper_weight + vs_load(lower + place) * lower_weight
            best = vs_max(best, ((total + offset) | low_byte) - rank)
            rank += vs_splat(1)
        vs_store(found, ~best & low_byte)
        for i in range(2 * LANES):
            if resize.index_bytes == 8:
                wide[i] = found[i]
            else:
                (<int32_t*>wide)[i] = found[i]
        room = min(resize.out_width - column, 2 * LANES) * resize.index_bytes
        for i in range(4):
            if i * VECTOR_BYTES < room:
                store_up_to(y + column * resize.index_bytes + i * VECTOR_BYTES,
                            vb_load(<char*>wide + i * VECTOR_BYTES), room - i * VECTOR_BYTES)
        column += 2 * LANES


cdef inline void resize_codes(const Call* call, bint in_halves) noexcept nogil:
    cdef Resize resize = (<const Resize*>call.args)[0]
    cdef char* lines[2]
    cdef Py_ssize_t held[2]
    cdef Py_ssize_t task, row, tap, top, last
    cdef const int32_t* rows
    cdef const int32_t* weights
    cdef char* y
    cdef bint picks = in_halves and resize.index_bytes
    cdef Py_ssize_t pixel_bytes = resize.index_bytes if picks else resize.channels
    cdef char* pixels = call.scratch + 3 * resize.line_bytes
    lines[0], lines[1] = call.scratch, call.scratch + resize.line_bytes
    held[0] = held[1] = -1
    for task in range(call.first, call.last):
        top, row = task // resize.out_height * resize.height, task % resize.out_height
        rows = <const int32_t*>call.tensors[ROWS] + 2 * row
        if held[1] == top + rows[0] != held[0]:
            lines[0], lines[1], held[0], held[1] = lines[1], lines[0], held[1], held[0]
        last = rows[0] != rows[1]
        for tap in range(last + 1):
            if held[tap] != top + rows[tap]:
                held[tap] = top + rows[tap]
                stretch(call, &resize, held[tap], pixels if picks else lines[tap], in_halves)
                if picks:
                    transpose(lines[tap], plane_bytes(&resize), pixels, 2 * resize.channels,
                              resize.out_width, resize.channels, 2)
        weights = <const int32_t*>call.tensors[ROW_WEIGHTS] + 2 * row
        y = call.tensors[Y] + task * resize.out_width * pixel_bytes
        if picks:
            pick_channels(&resize, lines[0], lines[last], weights, y)
        elif in_halves:
            blend_halves(&resize, lines[0], lines[last], weights, y)
        else:
            blend_words(&resize, lines[0], lines[last], weights, y)


cdef void run_codes_in_words(Call* call) noexcept nogil:
    resize_codes(call, False)


cdef void run_codes_in_halves(Call* call) noexcept nogil:
    resize_codes(call, True)


# Codes with float weights: the four terms round one by one, so nothing can be shared across.

cdef void run_codes_in_floats(Call* call) noexcept nogil:
    cdef Resize resize = (<const Resize*>call.args)[0]
    cdef const int32_t* columns = <const int32_t*>call.tensors[COLUMNS]
    cdef const float* weights = <const float*>call.tensors[COLUMN_WEIGHTS]
    cdef float* upper = <float*>call.scratch
    cdef float* lower = <float*>(call.scratch + resize.line_bytes)
    cdef int32_t* results = <int32_t*>(call.scratch + 2 * resize.line_bytes)
    cdef Py_ssize_t channels = resize.channels, length = resize.out_width * channels
    cdef Py_ssize_t task, row, tap, column, i, left, right
    cdef const char* x
    cdef vf weight, left_weight, right_weight, total
    for task in range(call.first, call.last):
        for tap in range(2):
            row = 2 * (task % resize.out_height) + tap
            weight = vf_splat((<const float*>call.tensors[ROW_WEIGHTS])[row])
            row = (<const int32_t*>call.tensors[ROWS])[row]
            x = padded_row(call, &resize, task // resize.out_height * resize.height + row)
            for i in range((resize.width * channels + LANES - 1) // LANES):
                vf_store((lower if tap else upper) + i * LANES,
                         vi_to_float(load_codes(x + i * LANES, resize.flip)) * weight)
        for column in range(resize.out_width):
            left, right = columns[2 * column] * channels, columns[2 * column + 1] * channels
            left_weight = vf_splat(weights[2 * column])
            right_weight = vf_splat(weights[2 * column + 1])
            i = 0
            while i < channels:
                total = vf_load(upper + left + i) * left_weight
                total += vf_load(lower + left + i) * left_weight
                total += vf_load(upper + right + i) * right_weight
                total += vf_load(lower + right + i) * right_weight
                vi_store(results + column * channels + i, vf_truncate(total + vf_splat(0.5)))
                i += LANES
        for i in range((length + VECTOR_BYTES - 1) // VECTOR_BYTES):
            store_codes(call.tensors[Y] + task * length + i * VECTOR_BYTES,
                        <const vi*>results + 4 * i, resize.flip, length - i * VECTOR_BYTES)


cdef void run_wide_codes(Call* call) noexcept nogil:
    """16-bit codes with integer weights, whose sums need 64 bits."""
    cdef Resize resize = (<const Resize*>call.args)[0]
    cdef const int32_t* columns = <const int32_t*>call.tensors[COLUMNS]
    cdef const int32_t* weights = <const int32_t*>call.tensors[COLUMN_WEIGHTS]
    cdef Py_ssize_t channels = resize.channels, length = resize.width * channels
    cdef int32_t* line = <int32_t*>call.scratch
    cdef Py_ssize_t task, column, i, row, left, right
    cdef const int32_t* rows
    cdef const int32_t* row_weights
    cdef const int16_t* x
    cdef int16_t* y
    cdef int64_t total
    for task in range(call.first, call.last):
        row = task % resize.out_height
        rows = <const int32_t*>call.tensors[ROWS] + 2 * row
        row_weights = <const int32_t*>call.tensors[ROW_WEIGHTS] + 2 * row
        x = <const int16_t*>call.tensors[X] + task // resize.out_height * resize.height * length
        y = <int16_t*>call.tensors[Y] + task * resize.out_width * channels
        for i in range(length):
            line[i] = (x[rows[0] * length + i] * row_weights[0]
                       + x[rows[1] * length + i] * row_weights[1])
        for column in range(resize.out_width):
            left, right = columns[2 * column] * channels, columns[2 * column + 1] * channels
            for i in range(channels):
                total = <int64_t>line[left + i] * weights[2 * column]
                total += <int64_t>line[right + i] * weights[2 * column + 1]
                total = (total + resize.offset - (total < 0) * resize.tie) >> resize.shift
                y[column * channels + i] = <int16_t>max(min(total, 32767), -32768)


def floats(**fields):
    cdef Resize numbers = fields
    return bind(run_floats, &numbers, sizeof(numbers))


def codes_in_halves(**fields):
    cdef Resize numbers = fields
    return bind(run_codes_in_halves, &numbers, sizeof(numbers))


def codes_in_words(**fields):
    cdef Resize numbers = fields
    return bind(run_codes_in_words, &numbers, sizeof(numbers))


def codes_in_floats(**fields):
    cdef Resize numbers = fields
    return bind(run_codes_in_floats, &numbers, sizeof(numbers))


def wide_codes(**fields):
    cdef Resize numbers = fields
    return bind(run_wide_codes, &numbers, sizeof(numbers))
