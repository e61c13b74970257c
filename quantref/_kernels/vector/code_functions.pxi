# Exact arithmetic on vectors of codes. `quantref.runtime.cpu.elementwise` fills in the structs.

from libc.stdint cimport int32_t, int64_t


cdef struct ByteLimits:
    # Results are computed as int8; `flip` is -128 to make them uint8.
    int low
    int high
    int flip


cdef struct Rescaling:
    # The high half of `(value * multiplier + offset) << up`, shifted `down`.
    int32_t multiplier
    int32_t limit  # larger values saturate all the same, and could overflow
    int32_t up
    int32_t down
    int64_t offset
    int64_t negative_offset


cdef struct BytePair:
    # Operands are read as unsigned, after `^ flip`.
    int a_flip
    int b_flip
    ByteLimits limits


cdef struct LinearSum:
    # `(a * a_weight + b * b_weight + offset) >> (15 + shift)`, each number split at bit 15.
    BytePair pair
    int32_t high_weights  # a's in the low 16 bits, and b's in the high 16
    int32_t low_weights
    int32_t high_offset
    int32_t low_offset
    int32_t shift


cdef struct FloatSum:
    # `fma(a, a_factor, fma(b, b_factor, offset))`, on the codes' own values.
    BytePair pair
    float a_factor
    float b_factor
    float offset


cdef struct Product:
    # Of the codes less their zero points: times `factor` in float32, or else by `rescaling`.
    BytePair pair
    int a_zero_point
    int b_zero_point
    int zero_point  # added after rounding
    float early_zero_point
    float factor
    Rescaling rescaling


cdef struct Quantizing:
    float scale  # or its reciprocal
    float early_zero_point  # added before rounding
    int zero_point  # added after rounding
    bint is_reciprocal
    bint ties_away
    int flip


cdef inline vb limited(const ByteLimits* limits, vb codes) noexcept nogil:
    codes = vb_min(vb_max(codes, vb_splat(limits.low)), vb_splat(limits.high))
    return codes ^ vb_splat(limits.flip)


cdef inline vi vi_clamp(vi values, int32_t low, int32_t high) noexcept nogil:
    return vi_min(vi_max(values, vi_splat(low)), vi_splat(high))


cdef inline vi rescaled(const Rescaling* n, vi values) noexcept nogil:
    """For values within the limit."""
    cdef vl offset = vl_splat(n.offset), negative_offset = vl_splat(n.negative_offset)
    cdef vl even = vi_multiply_even(values, vi_splat(n.multiplier))
    cdef vl odd = vi_multiply_even(vi_odd_lanes(values), vi_splat(n.multiplier))
    even += vl_by_sign(even, negative_offset, offset)
    odd += vl_by_sign(odd, negative_offset, offset)
    return vi_high_halves(even << vl_splat(n.up), odd << vl_splat(n.up)) >> vi_splat(n.down)


cdef inline vi round_away(vf values) noexcept nogil:
    """For values below 2^31. Adding exactly a half would round up the float just below it."""
    cdef vi sign = <vi>values & ~vi_splat(0x7FFFFFFF)
    return vf_truncate(values + <vf>(<vi>vf_splat(0.49999997) | sign))


cdef inline vi quantized(const Quantizing* n, vf values) noexcept nogil:
    """Codes before the late zero point, within 2^17 of zero."""
    cdef vf steps = values * vf_splat(n.scale) if n.is_reciprocal else values / vf_splat(n.scale)
    steps = <vf>(<vi>steps & ~vf_is_nan(steps)) + vf_splat(n.early_zero_point)
    steps = vf_min(vf_max(steps, vf_splat(-2.0**17)), vf_splat(2.0**17))
    return round_away(steps) if n.ties_away else vf_round(steps)


cdef inline vi divided(vi sums, vi counts, bint truncates) noexcept nogil:
    """Quotients of up to 16 bits, with ties away from zero. Floats give them to within one."""
    cdef vi sign = sums >> 31
    cdef vi size = (sums ^ sign) - sign
    if not truncates:
        size += counts >> 1
    cdef vi quotient = vf_truncate(vi_to_float(size) / vi_to_float(counts))
    cdef vi rest = size - quotient * counts
    quotient += (rest >> 31) - ~vi_less(rest, counts)
    return (quotient ^ sign) - sign


# The functions of two byte vectors widen them by quarters, in the order that `vb_pack` undoes.

cdef inline vf float_quarter(vb codes, int flip, int quarter) noexcept nogil:
    """Under the high bits of 2^23, an unsigned byte counts in ones."""
    cdef vb halves = vb_zip(codes ^ vb_splat(flip), vb_splat(0), quarter // 2, 1)
    return <vf>vb_zip(halves, <vb>vs_splat(0x4B00), quarter % 2, 2) - vf_splat((1 << 23) - flip)


cdef inline vi linear_quarter(const LinearSum* n, vb a, vb b, int quarter) noexcept nogil:
    cdef vi pairs = <vi>vb_zip(vb_zip(a, b, quarter // 2, 1), vb_splat(0), quarter % 2, 1)
    cdef vi low = vi_dot2(vi_splat(n.low_offset), pairs, vi_splat(n.low_weights))
    cdef vi total = vi_dot2(low >> 15, pairs, vi_splat(n.high_weights)) + vi_splat(n.high_offset)
    return total >> vi_splat(n.shift)


cdef inline vb linear_sum(const LinearSum* n, vb a, vb b) noexcept nogil:
    a ^= vb_splat(n.pair.a_flip)
    b ^= vb_splat(n.pair.b_flip)
    return limited(&n.pair.limits, vb_pack(
        linear_quarter(n, a, b, 0), linear_quarter(n, a, b, 1),
        linear_quarter(n, a, b, 2), linear_quarter(n, a, b, 3), vs_splat(0),
    ))


cdef inline vi float_sum_quarter(const FloatSum* n, vb a, vb b, int quarter) noexcept nogil:
    cdef vf first = float_quarter(a, n.pair.a_flip, quarter)
    cdef vf second = float_quarter(b, n.pair.b_flip, quarter)
    cdef vf total = vf_fma_exactly(vf_splat(n.offset), second, vf_splat(n.b_factor))
    return vf_round(vf_fma_exactly(total, first, vf_splat(n.a_factor)))


cdef inline vb float_sum(const FloatSum* n, vb a, vb b) noexcept nogil:
    return limited(&n.pair.limits, vb_pack(
        float_sum_quarter(n, a, b, 0), float_sum_quarter(n, a, b, 1),
        float_sum_quarter(n, a, b, 2), float_sum_quarter(n, a, b, 3), vs_splat(n.pair.limits.flip),
    ))


cdef inline vi product_quarter(const Product* n, vb a, vb b, int quarter,
                               bint in_float) noexcept nogil:
    cdef vs first = <vs>vb_zip(a, vb_splat(0), quarter // 2, 1) - vs_splat(n.a_zero_point)
    cdef vs second = <vs>vb_zip(b, vb_splat(0), quarter // 2, 1) - vs_splat(n.b_zero_point)
    cdef vi product = <vi>vb_zip(<vb>(first * second), <vb>vs_multiply_high(first, second),
                                 quarter % 2, 2)
    if not in_float:
        return rescaled(&n.rescaling, product)
    return vf_round(vi_to_float(product) * vf_splat(n.factor) + vf_splat(n.early_zero_point))


cdef inline vb product(const Product* n, vb a, vb b, bint in_float) noexcept nogil:
    a ^= vb_splat(n.pair.a_flip)
    b ^= vb_splat(n.pair.b_flip)
    return limited(&n.pair.limits, vb_pack(
        product_quarter(n, a, b, 0, in_float), product_quarter(n, a, b, 1, in_float),
        product_quarter(n, a, b, 2, in_float), product_quarter(n, a, b, 3, in_float),
        vs_splat(n.zero_point + n.pair.limits.flip),
    ))
