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
    Py_ssize_t channels  # in a group; only where they are fewer than its lanes is a panel ragged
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


cdef struct Factors:
    # One vector's share of a VectorRescale, which the compiler keeps in registers.
    vi multiplier
    vi odd_multiplier
    vi shift
    vi boost
    vl even_offset
    vl odd_offset
    vl even_negative_offset
    vl odd_negative_offset
    const double* doubles


cdef inline Factors load_factors(const VectorRescale* numbers, Py_ssize_t lane) noexcept nogil:
    cdef Factors factors
    factors.multiplier = vi_load(numbers.multiplier + lane)
    factors.odd_multiplier = vi_odd_lanes(factors.multiplier)
    factors.shift = vi_load(numbers.shift + lane)
    factors.boost = vi_load(numbers.boost + lane)
    factors.even_offset = vl_load(numbers.offset + lane)
    factors.odd_offset = vl_load(numbers.offset + lane + LANES // 2)
    factors.even_negative_offset = vl_load(numbers.negative_offset + lane)
    factors.odd_negative_offset = vl_load(numbers.negative_offset + lane + LANES // 2)
    factors.doubles = <const double*>numbers.offset + lane
    return factors


cdef inline vi rescale(Mode mode, const Factors* factors, const int32_t* sums) noexcept nogil:
    cdef vi limit, odd_values, values = vi_load(sums)
    if mode == FLOAT32:
        return vf_round(vf_min(vi_to_float(values) * <vf>factors.multiplier, vf_splat(65536)))
    if mode == FLOAT64:
        return vi_scale_in_double(values, factors.doubles)
    if mode == FIXED_BOOSTED:
        limit = vi_splat(0x7FFFFFFF) >> factors.boost
        values = vi_max(vi_min(values, limit), ~limit) * (vi_splat(1) << factors.boost)
    # A second load is cheaper than a shuffle, unless it always straddles two cache lines.
    if mode == FIXED_BOOSTED or VECTOR_BYTES == 64:
        odd_values = vi_odd_lanes(values)
    else:
        odd_values = vi_load(sums + 1)
    cdef vl even = vi_multiply_even(values, factors.multiplier)
    cdef vl odd = vi_multiply_even(odd_values, factors.odd_multiplier)
    if mode == FIXED:
        even += factors.even_offset
        odd += factors.odd_offset
    else:
        even += vl_by_sign(even, factors.even_negative_offset, factors.even_offset)
        odd += vl_by_sign(odd, factors.odd_negative_offset, factors.odd_offset)
    return vi_high_halves(even, odd) >> factors.shift


cdef inline void finish_bytes(Mode mode, const Stage* stage, const VectorRescale* numbers,
                              Py_ssize_t vectors, const int32_t* sums, Py_ssize_t count,
                              char* y) noexcept nogil:
    """Four vectors of sums make one of bytes: two pixels of a wide panel, or four of a narrow one."""
    cdef Factors first = load_factors(numbers, 0)
    cdef Factors second = load_factors(numbers, (vectors - 1) * LANES)
    cdef vs zero_point = vs_splat(stage.zero_point)
    cdef vb low = vb_splat(stage.low), high = vb_splat(stage.high), flip = vb_splat(stage.flip)
    cdef Py_ssize_t pitch = stage.pixel_bytes, width = min(stage.channels, vectors * LANES)
    cdef Py_ssize_t pixel, step = 4 // vectors
    cdef vb codes
    cdef vi a, b
    while count > 0:
        a = rescale(mode, &first, sums)
        b = rescale(mode, &second, sums + LANES)
        if mode == FLOAT64 and count * vectors <= 2:
            codes = vb_narrow(a, b, a, b, zero_point)  # dense layers often have one pixel
        else:
            codes = vb_narrow(a, b, rescale(mode, &first, sums + 2 * LANES),
                              rescale(mode, &second, sums + 3 * LANES), zero_point)
        codes = vb_min(vb_max(codes, low), high) ^ flip
        if width < vectors * LANES or (vectors == 1 and count < 4):
            for pixel in range(min(count, step)):
                vb_store_some(y + pixel * pitch, codes, pixel * vectors * LANES, width)
        elif vectors == 2:
            vb_store_half(y, codes, 0)
            if count > 1:
                vb_store_half(y + pitch, codes, 1)
        elif pitch == LANES:
            vb_store(y, codes)
        else:
            vb_store_quarter(y, codes, 0)
            vb_store_quarter(y + pitch, codes, 1)
            vb_store_quarter(y + 2 * pitch, codes, 2)
            vb_store_quarter(y + 3 * pitch, codes, 3)
        sums += 4 * LANES
        y += step * pitch
        count -= step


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
    cdef Py_ssize_t pixel, vector, pitch = stage.pixel_bytes
    cdef Py_ssize_t width = min(stage.channels, vectors * LANES)
    for pixel in range(count):
        for vector in range(vectors):
            values = vf_load(sums)
            sums += VECTOR_BYTES
            if mode == LEAKY:
                values = vf_select(vf_less(values, zero), values * slope, values)
            if mode != RAW:
                values = clamp(values, low, high)
            if width >= (vector + 1) * LANES:
                vf_store(y + pixel * pitch + vector * VECTOR_BYTES, values)
            else:
                vb_store_some(y + pixel * pitch + vector * VECTOR_BYTES, <vb>values, 0,
                              4 * (width % LANES))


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
        for lane in range(min(rule.channels, vectors * LANES)):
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
