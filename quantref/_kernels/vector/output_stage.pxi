# The output stage: from a panel's sums to stored results.
# `quantref.runtime.cpu.products.output_stage` chooses the mode and fills in the numbers.

from libc.math cimport INFINITY, rintf, round
from libc.stdint cimport INT64_MAX


cdef enum Mode:
    CLAMP  # floats
    LEAKY  # floats
    RAW  # the int32 sums themselves
    # Rescaling to bytes. Each fixed-point mode does one thing more than the one before.
    FIXED
    FIXED_SIGNED  # negative sums have their own offset
    FIXED_BOOSTED  # sums shift left first, for multipliers of a half and above
    FLOAT32
    FLOAT64
    GENERAL  # any rule and any integer output, from int64 sums, one at a time


cdef struct Stage:
    Mode mode
    Py_ssize_t element_bytes
    Py_ssize_t pixel_bytes
    Py_ssize_t width  # the lanes of a vector that are channels: LANES, but for the narrowest layers
    float real_low
    float real_high
    float slope
    # Bytes are computed as int8; `flip` is -128 to make them uint8.
    int zero_point
    int low
    int high
    int flip
    # For GENERAL.
    Mode rounding
    int accumulator_bits
    bint saturates


cdef struct Rescale:
    int64_t multiplier[PANEL_LANES]
    int64_t offset[PANEL_LANES]
    int64_t tie[PANEL_LANES]
    int64_t shift[PANEL_LANES]
    double factor[PANEL_LANES]


cdef struct VectorRescale:
    int32_t multiplier[PANEL_LANES]  # or the bits of a float32 factor
    int32_t shift[PANEL_LANES]  # what remains after dropping the product's low half
    int32_t boost[PANEL_LANES]
    # Each vector's even lanes, then its odd lanes; or float64 factors, in order.
    int64_t offset[PANEL_LANES]
    int64_t negative_offset[PANEL_LANES]


cdef struct PanelNumbers:
    int32_t bias[PANEL_LANES]  # or the bits of floats
    VectorRescale rescale


cdef struct GeneralNumbers:
    int64_t bias[PANEL_LANES]
    Rescale positive
    Rescale negative


cdef inline vf clamp(vf values, vf low, vf high) noexcept nogil:
    return vf_min(high, vf_max(low, values))  # in this order NaN passes through


cdef inline vi rescale(Mode mode, const VectorRescale* numbers, Py_ssize_t lane,
                       const int32_t* sums) noexcept nogil:
    cdef vi values = vi_load(sums), multiplier = vi_load(numbers.multiplier + lane)
    cdef vi boost, limit, odd_values
    if mode == FLOAT32:
        return vf_round(vf_min(vi_to_float(values) * <vf>multiplier, vf_splat(65536)))
    if mode == FLOAT64:
        return vi_scale_in_double(values, <const double*>numbers.offset + lane)
    if mode == FIXED_BOOSTED:
        boost = vi_load(numbers.boost + lane)
        limit = vi_splat(0x7FFFFFFF) >> boost
        values = vi_max(vi_min(values, limit), ~limit) * (vi_splat(1) << boost)
        odd_values = vi_odd_lanes(values)
    else:
        odd_values = vi_load(sums + 1)  # a load is cheaper than a shuffle
    cdef vl even = vi_multiply_even(values, multiplier)
    cdef vl odd = vi_multiply_even(odd_values, vi_load(numbers.multiplier + lane + 1))
    cdef vl even_offset = vl_load(numbers.offset + lane)
    cdef vl odd_offset = vl_load(numbers.offset + lane + LANES // 2)
    if mode != FIXED:
        even_offset = vl_by_sign(even, vl_load(numbers.negative_offset + lane), even_offset)
        odd_offset = vl_by_sign(
            odd, vl_load(numbers.negative_offset + lane + LANES // 2), odd_offset
        )
    return vi_high_halves(even + even_offset, odd + odd_offset) >> vi_load(numbers.shift + lane)


cdef inline void finish_bytes(Mode mode, const Stage* stage, const VectorRescale* shared,
                              Py_ssize_t vectors, const int32_t* sums, Py_ssize_t count,
                              char* y) noexcept nogil:
    """Four vectors of sums make one of bytes: two pixels of a wide panel, or four of a narrow one."""
    cdef VectorRescale numbers = shared[0]  # a copy, which the stores below cannot alias
    cdef vs zero_point = vs_splat(stage.zero_point)
    cdef vb low = vb_splat(stage.low), high = vb_splat(stage.high), flip = vb_splat(stage.flip)
    cdef Py_ssize_t pitch = stage.pixel_bytes, width = stage.width
    cdef Py_ssize_t second = (vectors - 1) * LANES, step = 4 // vectors, pixel
    cdef vb codes
    cdef char spill[VECTOR_BYTES]
    while count > 0:
        codes = vb_narrow(
            rescale(mode, &numbers, 0, sums),
            rescale(mode, &numbers, second, sums + LANES),
            rescale(mode, &numbers, 0, sums + 2 * LANES),
            rescale(mode, &numbers, second, sums + 3 * LANES),
            zero_point,
        )
        codes = vb_min(vb_max(codes, low), high) ^ flip
        if vectors == 2:
            vb_store_half(y, codes, 0)
            if count > 1:
                vb_store_half(y + pitch, codes, 1)
        elif count >= 4 and width == LANES:
            vb_store_quarter(y, codes, 0)
            vb_store_quarter(y + pitch, codes, 1)
            vb_store_quarter(y + 2 * pitch, codes, 2)
            vb_store_quarter(y + 3 * pitch, codes, 3)
        else:
            vb_store(spill, codes)
            for pixel in range(min(count, 4)):
                copy_few(y + pixel * pitch, spill + pixel * LANES, width)
        sums += 4 * LANES
        y += step * pitch
        count -= step


cdef inline void copy_few(char* target, const char* source, Py_ssize_t count) noexcept nogil:
    """memcpy for less than a vector, without the call."""
    while count >= 4:
        memcpy(target, source, 4)
        target += 4
        source += 4
        count -= 4
    if count & 2:
        memcpy(target, source, 2)
    if count & 1:
        target[count - 1] = source[count - 1]


cdef inline void finish_either_width(Mode mode, const Stage* stage, const PanelNumbers* numbers,
                                     Py_ssize_t vectors, const char* sums, Py_ssize_t count,
                                     char* y) noexcept nogil:
    # Constant arguments give each mode and width a loop of its own.
    if vectors == 2:
        finish_bytes(mode, stage, &numbers.rescale, 2, <const int32_t*>sums, count, y)
    else:
        finish_bytes(mode, stage, &numbers.rescale, 1, <const int32_t*>sums, count, y)


cdef void finish_words(const Stage* stage, Py_ssize_t vectors, const char* sums, Py_ssize_t count,
                       char* y) noexcept nogil:
    """Floats and raw sums, which keep their four bytes."""
    cdef vf values, zero = vf_splat(0), slope = vf_splat(stage.slope)
    cdef vf low = vf_splat(stage.real_low), high = vf_splat(stage.real_high)
    cdef Mode mode = stage.mode
    cdef Py_ssize_t pixel, vector, pitch = stage.pixel_bytes, width = stage.width
    cdef char spill[VECTOR_BYTES]
    for pixel in range(count):
        for vector in range(vectors):
            values = vf_load(sums)
            sums += VECTOR_BYTES
            if mode == LEAKY:
                values = vf_select(vf_less(values, zero), values * slope, values)
            if mode != RAW:
                values = clamp(values, low, high)
            if width == LANES:
                vf_store(y + pixel * pitch + vector * VECTOR_BYTES, values)
            else:
                vf_store(spill, values)
                copy_few(y + pixel * pitch, spill, 4 * width)


cdef inline int64_t rescale_one(Mode rounding, const Rescale* numbers, Py_ssize_t lane,
                                int64_t value) noexcept nogil:
    cdef double product
    cdef uint64_t wrapped
    if rounding == FIXED:
        wrapped = <uint64_t>value * numbers.multiplier[lane] + numbers.offset[lane]
        return <int64_t>(wrapped - (value < 0) * numbers.tie[lane]) >> numbers.shift[lane]
    if rounding == FLOAT32:
        product = rintf(<float>value * <float>numbers.factor[lane])
    else:
        product = round(value * numbers.factor[lane])
    return <int64_t>max(min(product, 2.0**62), -2.0**62)


cdef void finish_general(const Stage* stage, const GeneralNumbers* numbers, Py_ssize_t vectors,
                         const int64_t* sums, Py_ssize_t count, char* y) noexcept nogil:
    cdef Stage rule = stage[0]
    cdef Py_ssize_t pixel, lane
    cdef int spare = 64 - rule.accumulator_bits
    cdef int64_t value, largest = INT64_MAX >> spare
    for pixel in range(count):
        for lane in range(vectors * rule.width):
            value = sums[lane] + numbers.bias[lane]
            if rule.saturates:
                value = max(min(value, largest), ~largest)
            value = <int64_t>(<uint64_t>value << spare) >> spare
            value = rescale_one(
                rule.rounding, &numbers.negative if value < 0 else &numbers.positive, lane, value
            )
            value = max(min(value, <int64_t>rule.high - rule.zero_point),
                        <int64_t>rule.low - rule.zero_point) + rule.zero_point
            if rule.element_bytes == 1:
                y[lane] = <char>value
            elif rule.element_bytes == 2:
                (<int16_t*>y)[lane] = <int16_t>value
            else:
                (<int32_t*>y)[lane] = <int32_t>value
        sums += vectors * LANES
        y += rule.pixel_bytes


cdef void finish(const Stage* stage, const PanelNumbers* numbers, Py_ssize_t vectors,
                 const char* sums, Py_ssize_t count, char* y) noexcept nogil:
    """Store `count` pixels of one panel. Three vectors past the last sum must be readable."""
    if stage.mode == FIXED:
        finish_either_width(FIXED, stage, numbers, vectors, sums, count, y)
    elif stage.mode == FIXED_SIGNED:
        finish_either_width(FIXED_SIGNED, stage, numbers, vectors, sums, count, y)
    elif stage.mode == FIXED_BOOSTED:
        finish_either_width(FIXED_BOOSTED, stage, numbers, vectors, sums, count, y)
    elif stage.mode == FLOAT32:
        finish_either_width(FLOAT32, stage, numbers, vectors, sums, count, y)
    elif stage.mode == FLOAT64:
        finish_either_width(FLOAT64, stage, numbers, vectors, sums, count, y)
    else:
        finish_words(stage, vectors, sums, count, y)
