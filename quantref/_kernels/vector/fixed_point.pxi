# The functions of `quantref.arithmetic.fixed_point` that kernels need once for each row.

from libc.math cimport llround, sqrt
from libc.stdint cimport INT32_MAX, INT32_MIN, int64_t, uint64_t


cdef extern from * nogil:
    int leading_zeros "__builtin_clzll"(uint64_t value)


cdef inline int bit_length(int64_t positive) noexcept nogil:
    return 64 - leading_zeros(positive)


cdef inline int64_t fixed(double real, int integer_bits) noexcept nogil:
    return llround(real * (<int64_t>1 << (31 - integer_bits)))


cdef inline int64_t times(int64_t a, int64_t b) noexcept nogil:
    return (a * b + (1 << 30)) >> 31


cdef inline int64_t shift_right(int64_t value, int bits) noexcept nogil:
    cdef int64_t half = <int64_t>1 << bits >> 1
    return (value + half - (value < 0 and half > 0)) >> bits


cdef inline int64_t shift_left(int64_t value, int bits) noexcept nogil:
    return max(min(value * (<int64_t>1 << bits), <int64_t>INT32_MAX), <int64_t>INT32_MIN)


cdef inline int64_t one_over_one_plus(int64_t x) noexcept nogil:
    cdef int64_t error, half = (x + INT32_MAX + 1) >> 1
    cdef int64_t estimate = fixed(48.0 / 17, 2) + times(half, fixed(-32.0 / 17, 2))
    cdef int step
    for step in range(3):
        error = fixed(1, 2) - times(half, estimate)
        estimate += shift_left(times(estimate, error), 2)
    return shift_left(estimate, 1)


cdef inline int64_t reciprocal_mantissa(int64_t value) noexcept nogil:
    """Its exponent is `bit_length(value) - 1`."""
    return one_over_one_plus(<int64_t>(<uint64_t>value << leading_zeros(value) >> 32) + INT32_MIN)


cdef inline int64_t inverse_sqrt(int64_t value, int* exponent) noexcept nogil:
    exponent[0] = 0
    if value <= 1:
        return INT32_MAX
    cdef int step, fours = (29 - bit_length(value)) >> 1
    cdef int64_t half = shift_right(value << 2 * max(fours, 0) >> 2 * max(-fours, 0) >> 1, 1)
    cdef int64_t cube, estimate = fixed(1, 3)
    for step in range(5):
        cube = shift_left(times(times(estimate, estimate), estimate), 6)
        estimate = shift_left(times(estimate, fixed(1.5, 3)) - times(half, cube), 3)
    exponent[0] = min(fours - 11, 0)
    return times(estimate, fixed(sqrt(0.5), 0)) << max(fours - 11, 0)


cdef inline int64_t logarithm(int64_t value, int fraction_bits) noexcept nogil:
    cdef int excess = max(bit_length(value) - 31, 0)
    value >>= excess
    cdef double root = sqrt(sqrt(2))
    cdef int64_t sqrt_half = fixed(sqrt(0.5), 0), centre = fixed(1 / root, 0)
    cdef int headroom = 31 - bit_length(value)
    cdef int scaled_headroom = 31 - bit_length(times(value, sqrt_half))
    cdef int64_t rest = min(shift_left(times(value << headroom, sqrt_half), 1),
                            shift_left(value, scaled_headroom))
    cdef int quarters = 4 * (31 - fraction_bits + excess)
    quarters -= min(4 * headroom + 3, 4 * scaled_headroom + 1)

    cdef int64_t mean = (rest + centre + 1) >> 1, gap = 2 * (rest - centre)
    cdef int64_t square = times(gap, gap)
    cdef int64_t numerator = times(gap, rest) + times(times(gap, square), fixed(11 * root / 240, 0))
    cdef int64_t factor = fixed(2 / root - root, 0) + gap + times(square, fixed(root / 20, 0))
    cdef int64_t inverse = one_over_one_plus(times(mean, factor) + times(gap, fixed(root / 4, 0)))
    cdef int64_t whole = times(quarters * fixed(0.25, 6), fixed(0.6931471805599453, 0))
    return shift_left(whole + times(shift_right(numerator, 6), inverse), 1)
