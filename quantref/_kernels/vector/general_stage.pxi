# The output stage for any rule and any integer output, 16-bit activations among them.

from libc.math cimport rintf, round
from libc.stdint cimport INT64_MAX


cdef struct Rescale:
    int64_t multiplier[PANEL_LANES]
    int64_t offset[PANEL_LANES]
    int64_t tie[PANEL_LANES]
    int64_t shift[PANEL_LANES]
    double factor[PANEL_LANES]


cdef struct GeneralNumbers:
    int64_t bias[PANEL_LANES]
    Rescale positive
    Rescale negative


cdef inline int64_t rescale_one(Mode rounding, const Rescale* numbers, Py_ssize_t lane,
                                int64_t value) noexcept nogil:
    cdef double product
    cdef uint64_t wrapped
    if rounding == FIXED:
        wrapped = <uint64_t>value * numbers.multiplier[lane] + numbers.offset[lane]
        return <int64_t>(wrapped - (numbers.tie[lane] & value >> 63)) >> numbers.shift[lane]
    if rounding == FLOAT32:
        product = rintf(<float>value * <float>numbers.factor[lane])
    else:
        product = round(value * numbers.factor[lane])
    return <int64_t>max(min(product, 2.0**62), -2.0**62)


cdef inline void general_codes(Mode rounding, bint is_leaky, const Stage* stage,
                               const GeneralNumbers* numbers, Py_ssize_t lanes, const int64_t* sums,
                               int32_t* codes) noexcept nogil:
    """One pixel. The loop has no branch, so that the compiler makes vectors of it."""
    cdef Py_ssize_t lane
    cdef int spare = 64 - stage.accumulator_bits
    cdef int64_t value, scaled, largest = INT64_MAX >> (spare if stage.saturates else 0)
    cdef int64_t zero_point = stage.zero_point, low = stage.low - zero_point, high = stage.high - zero_point
    for lane in range(lanes):
        value = max(min(sums[lane] + numbers.bias[lane], largest), ~largest)
        value = <int64_t>(<uint64_t>value << spare) >> spare
        scaled = rescale_one(rounding, &numbers.positive, lane, value)
        if is_leaky and value < 0:
            scaled = rescale_one(rounding, &numbers.negative, lane, value)
        codes[lane] = <int32_t>(max(min(scaled, high), low) + zero_point)


cdef void finish_general(const Output* output, const GeneralNumbers* numbers, const int64_t* sums,
                         Py_ssize_t count, char* y) noexcept nogil:
    cdef Stage stage = output.stage[0]  # a copy, which the stores below cannot alias
    cdef Py_ssize_t lane, lanes = output.vectors * LANES, width = output.width
    cdef int32_t codes[PANEL_LANES]
    for _ in range(count):
        if stage.rounding == FIXED and not stage.is_leaky:
            general_codes(FIXED, False, &stage, numbers, lanes, sums, codes)
        else:
            general_codes(stage.rounding, True, &stage, numbers, lanes, sums, codes)
        if stage.element_bytes == 1:
            for lane in range(width):
                y[lane] = <char>codes[lane]
        elif stage.element_bytes == 2:
            for lane in range(width):
                (<int16_t*>y)[lane] = <int16_t>codes[lane]
        else:
            memcpy(y, codes, 4 * width)
        sums += lanes
        y += stage.pixel_bytes
