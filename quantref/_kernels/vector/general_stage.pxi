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
