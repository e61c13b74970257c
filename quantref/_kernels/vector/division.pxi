# Quotients and remainders, written without branches so that the compiler can vectorize them.
# As in NumPy, an integer divided by zero gives zero, and so does its remainder.

from libc.math cimport INFINITY, copysignf, fabs, fmodf
from libc.stdint cimport int32_t, int64_t

ctypedef fused Integer:
    int32_t
    int64_t


cdef inline Integer quotient(Integer a, Integer b) noexcept nogil:
    """Toward zero. The least integer over -1 wraps, where the processor would trap."""
    cdef Integer result, divisor = 1 if (b == 0) | (b == -1) else b
    if Integer is int32_t:
        result = <int32_t>(<double>a / divisor)
    else:
        result = a // divisor
    return result * (b if divisor == 1 else 1)


cdef inline Integer remainder(Integer a, Integer b) noexcept nogil:
    return (a - quotient(a, b) * b) * (b != 0)


cdef inline Integer rounded_up(Integer a, Integer b) noexcept nogil:
    """1 if the quotient is negative and lost a fraction."""
    return (remainder(a, b) != 0) & ((a ^ b) < 0)


cdef inline bint has_short_quotient(float a, float b) noexcept nogil:
    """Whether float64 then holds the whole quotient and its product with b exactly."""
    return (fabs(a) < 2.0**28 * fabs(b)) & (fabs(b) < INFINITY)


cdef inline float with_divisors_sign(float rest, float b) noexcept nogil:
    cdef float shifted = rest + b if (rest < 0) != (b < 0) else rest
    return copysignf(0, b) if rest == 0 else shifted


cdef inline void remainders(float* y, const float* a, const float* b, Py_ssize_t count,
                            bint floors) noexcept nogil:
    cdef Py_ssize_t i
    cdef float rest
    cdef int all_short = True
    for i in range(count):
        all_short &= has_short_quotient(a[i], b[i])
    if all_short:
        for i in range(count):
            rest = copysignf(a[i] - <double><int32_t>(<double>a[i] / b[i]) * b[i], a[i])
            y[i] = with_divisors_sign(rest, b[i]) if floors else rest
        return
    for i in range(count):
        rest = fmodf(a[i], b[i])
        y[i] = with_divisors_sign(rest, b[i]) if floors else rest


cdef struct Quotient:
    int64_t mantissa
    int32_t exponent


cdef inline int32_t fixed_quotient(const Quotient* n, int64_t a, int64_t b) noexcept nogil:
    """`Quotient` of quantref.ops.formulas.pairwise, between the zero points."""
    cdef int64_t dividend = -a if b < 0 else a, divisor = max(b, -b)
    if divisor == 0:
        return ((dividend > 0) - (dividend < 0)) * (1 << 30)
    cdef int headroom = 32 - bit_length(2 * max(dividend, ~dividend) + 1)
    cdef int64_t ratio = times(dividend * (<int64_t>1 << headroom), reciprocal_mantissa(divisor))
    cdef int shift = bit_length(divisor) - 1 + headroom - n.exponent
    return shift_right(times(ratio, n.mantissa), min(max(shift, 0), 62))
