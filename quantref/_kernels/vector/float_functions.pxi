# Functions of float32 vectors, each within a few units of the last place. NaN passes through.
# The coefficients are minimax fits of the relative error, lowest power first.

from libc.math cimport INFINITY, NAN, cosf, fabsf, sinf, tanf


cdef inline vf clamp(vf x, vf low, vf high) noexcept nogil:
    return vf_min(high, vf_max(low, x))  # in this order NaN passes through


cdef inline vf vf_clamp(vf x, float low, float high) noexcept nogil:
    return clamp(x, vf_splat(low), vf_splat(high))


cdef inline vf vf_abs(vf x) noexcept nogil:
    return <vf>(<vi>x & vi_splat(0x7FFFFFFF))


cdef inline vf with_sign_of(vf size, vf sign) noexcept nogil:
    return <vf>(<vi>size | (<vi>sign & ~vi_splat(0x7FFFFFFF)))


cdef inline vf vf_maximum(vf a, vf b) noexcept nogil:
    """NaN if either is, as in NumPy."""
    return <vf>(<vi>vf_max(a, b) | vf_is_nan(a))


cdef inline vf vf_minimum(vf a, vf b) noexcept nogil:
    return <vf>(<vi>vf_min(a, b) | vf_is_nan(a))


cdef inline vf vf_leaky(vf x, vf slope) noexcept nogil:
    return vf_select(vf_less(x, vf_splat(0)), x * slope, x)


cdef inline vf vf_rint(vf x) noexcept nogil:
    cdef vi has_fraction = vf_less(vf_abs(x), vf_splat(2.0**23))
    cdef vf whole = vi_to_float(vf_round(vf_select(has_fraction, x, vf_splat(0))))
    return vf_select(has_fraction, with_sign_of(whole, x), x)


cdef inline vf vf_floor(vf x) noexcept nogil:
    cdef vf nearest = vf_rint(x)
    return vf_select(vf_less(x, nearest), nearest - vf_splat(1), nearest)


cdef inline vf vf_sign(vf x) noexcept nogil:
    return vf_select(vf_less(vf_splat(0), vf_abs(x)), with_sign_of(vf_splat(1), x), vf_abs(x))


cdef inline vf cubic(vf x, float c0, float c1, float c2, vf c3) noexcept nogil:
    """The highest coefficient is a vector, so that further powers can follow."""
    return vf_fma(vf_splat(c0), x, vf_fma(vf_splat(c1), x, vf_fma(vf_splat(c2), x, c3)))


cdef inline vf line(vf x, float c0, vf c1) noexcept nogil:
    return vf_fma(vf_splat(c0), x, c1)


cdef inline vf split_exponential(vf x, vi* exponent) noexcept nogil:
    """f, where exp(x) = (1 + f) * 2^n. The low nine bits of `exponent` receive n + 127."""
    cdef vf magic = vf_splat(1.5 * 2**23 + 127)  # adding it drops the fraction
    cdef vf biased = vf_fma(magic, x, vf_splat(1.44269504))
    cdef vf n = biased - magic
    # ln 2 in two parts, the first so short that its product is exact.
    cdef vf r = vf_fma(vf_fma(x, n, vf_splat(-0.693359375)), n, vf_splat(2.12194440e-4))
    exponent[0] = <vi>biased
    return vf_fma(r, r * r, cubic(r, 0.499992311, 0.166671157, 0.0418903232,
                                  vf_splat(0.00831253547)))


cdef inline vf exp_in_range(vf x) noexcept nogil:
    """For x in -88..89. Results below 1e-38 are zero, and those above 2.4e38 infinite."""
    cdef vi exponent
    cdef vf fraction = split_exponential(x, &exponent)
    return (fraction + vf_splat(1)) * <vf>(exponent << 23)


cdef inline vf exp_of_negative(vf x) noexcept nogil:
    return exp_in_range(vf_max(vf_splat(-88), x))


cdef inline vf vf_exp(vf x) noexcept nogil:
    cdef vi exponent
    cdef vf fraction = split_exponential(vf_clamp(x, -104, 89), &exponent)
    # Two factors reach the subnormal and the very largest results.
    cdef vi sum = (exponent + vi_splat(127)) & vi_splat(511)
    cdef vi half = sum >> 1
    return (fraction + vf_splat(1)) * <vf>(half << 23) * <vf>((sum - half) << 23)


cdef inline vf vf_elu(vf x, float alpha) noexcept nogil:
    cdef vi exponent
    cdef vf fraction = split_exponential(vf_clamp(x, -20, 0), &exponent)
    cdef vf power = <vf>(exponent << 23)
    cdef vf below = vf_fma(power - vf_splat(1), power, fraction) * vf_splat(alpha)
    return vf_select(vf_less(x, vf_splat(0)), below, x)


cdef inline vf twice_atanh(vf s) noexcept nogil:
    """log((1 + s) / (1 - s)), for s within 1/3 of zero."""
    cdef vf t = s * s
    cdef vf tail = cubic(t, 2.0 / 7, 2.0 / 9, 2.0 / 11, vf_splat(2.0 / 13))
    return s * cubic(t, 2, 2.0 / 3, 2.0 / 5, tail)


cdef inline vf vf_log(vf x) noexcept nogil:
    cdef vi is_tiny = vf_less(x, vf_splat(2.0**-126))
    cdef vi bits = <vi>vf_select(is_tiny, x * vf_splat(2.0**23), x)
    # x = m * 2^n, with m between sqrt(1/2) and sqrt(2).
    cdef vi n = (bits - <vi>vf_splat(0.70710678)) >> 23
    cdef vf m = <vf>(bits - (n << 23))
    cdef vf result = vf_fma(twice_atanh((m - vf_splat(1)) / (m + vf_splat(1))),
                            vi_to_float(n - (is_tiny & vi_splat(23))), vf_splat(0.693147181))
    result = vf_select(vf_less(x, vf_splat(INFINITY)), result, x)
    result = vf_select(vf_less(x, vf_splat(0)), vf_splat(NAN), result)
    return vf_select(vf_equal(x, vf_splat(0)), vf_splat(-INFINITY), result)


cdef inline vf vf_softplus(vf x) noexcept nogil:
    cdef vf small = exp_of_negative(-vf_abs(x))
    return vf_max(vf_splat(0), x) + twice_atanh(small / (small + vf_splat(2)))


cdef inline vf over_one_plus_exp(vf numerator, vf x) noexcept nogil:
    return numerator / (vf_splat(1) + exp_in_range(vf_clamp(x, -88, 89)))


cdef inline vf vf_sigmoid(vf x) noexcept nogil:
    return over_one_plus_exp(vf_splat(1), -x)


cdef inline vf vf_silu(vf x) noexcept nogil:
    return over_one_plus_exp(x, -x)


cdef inline vf vf_tanh(vf x) noexcept nogil:
    x = vf_clamp(x, -9, 9)
    cdef vf t = x * x
    cdef vf p = cubic(t, 1, 0.133810118, 0.0034955719,
                      line(t, 2.06088152e-5, vf_splat(1.33542901e-8)))
    cdef vf q = cubic(t, 1, 0.467143267, 0.0258769207,
                      line(t, 3.28560855e-4, vf_splat(7.77640707e-7)))
    # The fit's error must neither pass 1 nor keep the result from reaching it.
    cdef vf size = vf_min(vf_splat(1), vf_abs(x) * p / q)
    return with_sign_of(vf_select(vf_at_most(vf_splat(81), t), vf_splat(1), size), x)


cdef inline vf vf_erf(vf x) noexcept nogil:
    # Past 3.92 the fit keeps rising, so at 4.5 it is safely above 1.
    x = vf_clamp(x, -4.5, 4.5)
    cdef vf t = x * x
    cdef vf p = cubic(t, 1.12837911, 0.190409347, 0.0527490601,
                      line(t, 0.00376572926, line(t, 2.84883194e-4, vf_splat(2.05003721e-6))))
    cdef vf q = cubic(t, 1, 0.502078652, 0.114110261,
                      line(t, 0.014969442, line(t, 0.00116255903, vf_splat(3.80912243e-5))))
    return vf_clamp(x * p / q, -1, 1)


cdef inline vf vf_sine(vf x, bint is_cosine) noexcept nogil:
    """Within 2e-7 in absolute terms. Angles past 8192 need `sines`."""
    cdef vf magic = vf_splat(1.5 * 2**23), phase = vf_splat(0.5 * is_cosine)
    cdef vf biased = vf_fma(phase, x, vf_splat(0.318309886)) + magic
    cdef vf n = biased - magic - phase
    # Pi in four parts, all but the last so short that their products are exact.
    cdef vf r = vf_fma(vf_fma(x, n, vf_splat(-3.140625)), n, vf_splat(-0.0009675025939941406))
    r = vf_fma(vf_fma(r, n, vf_splat(-1.5099067240953445e-07)), n, vf_splat(-5.12656584e-12))
    cdef vf t = r * r
    cdef vf tail = cubic(t, -0.166666595, 0.00833306441, -0.000198094593, vf_splat(2.60544481e-06))
    return <vf>(<vi>vf_fma(r, r * t, tail) ^ (<vi>biased << 31))


cdef inline void sines(float* y, const float* x, Py_ssize_t count,
                            bint is_cosine) noexcept nogil:
    cdef Py_ssize_t i
    cdef int has_large = False
    for i in range((count + LANES - 1) // LANES):
        vf_store(y + i * LANES, vf_sine(vf_load(x + i * LANES), is_cosine))
    for i in range(count):
        has_large |= fabsf(x[i]) > 8192
    for i in range(count if has_large else 0):
        if fabsf(x[i]) > 8192:
            y[i] = cosf(x[i]) if is_cosine else sinf(x[i])


cdef inline void tangents(float* y, const float* x, Py_ssize_t count) noexcept nogil:
    """In float64, since the distance to a pole needs all its bits. The compiler vectorizes it."""
    cdef Py_ssize_t i
    cdef double quarters, r, t, odd, even
    cdef int has_large = False
    for i in range(count):
        has_large |= fabsf(x[i]) > 8192
        quarters = x[i] * 0.6366197723675814 + 1.5 * 2.0**52 - 1.5 * 2.0**52
        r = x[i] - quarters * 1.5707963267341256 - quarters * 6.077100506506192e-11
        t = r * r
        # A Pade approximant, good to 2e-8 within an eighth of a turn.
        odd, even = r * (945 + t * (t - 105)), 945 + t * (15 * t - 420)
        if quarters * 0.5 + 1.5 * 2.0**52 - 1.5 * 2.0**52 != quarters * 0.5:
            odd, even = -even, odd
        y[i] = odd / even
    for i in range(count if has_large else 0):
        if fabsf(x[i]) > 8192:
            y[i] = tanf(x[i])


cdef inline vf vf_atan(vf x) noexcept nogil:
    cdef vi is_steep = vf_less(vf_splat(1), vf_abs(x))
    cdef vf s = vf_select(is_steep, vf_splat(1) / vf_abs(x), vf_abs(x))
    cdef vf t = s * s
    cdef vf tail = cubic(t, 0.099684709, -0.0602030956, 0.0247340367, vf_splat(-0.00482252621))
    cdef vf angle = vf_fma(s, s * t, cubic(t, -0.333323916, 0.19974214, -0.140413271, tail))
    return with_sign_of(vf_select(is_steep, vf_splat(1.57079633) - angle, angle), x)


cdef inline vf small_arc(vf x, vi* is_far) noexcept nogil:
    """asin(|x|) up to a half, and acos(|x|) where `is_far`, beyond that."""
    is_far[0] = vf_less(vf_splat(0.5), vf_abs(x))
    cdef vf t = vf_select(is_far[0], (vf_splat(1) - vf_abs(x)) * vf_splat(0.5), x * x)
    cdef vf s = vf_select(is_far[0], vf_splat(2) * vf_sqrt(t), vf_abs(x))
    return vf_fma(s, s * t, cubic(t, 0.1666558, 0.0754053136, 0.0400349709, vf_splat(0.0499531478)))


cdef inline vf vf_asin(vf x) noexcept nogil:
    cdef vi is_far
    cdef vf arc = small_arc(x, &is_far)
    return with_sign_of(vf_select(is_far, vf_splat(1.57079633) - arc, arc), x)


cdef inline vf vf_acos(vf x) noexcept nogil:
    cdef vi is_far
    cdef vf arc = small_arc(x, &is_far)
    cdef vf far = vf_select(vf_less(x, vf_splat(0)), vf_splat(3.14159265) - arc, arc)
    return vf_select(is_far, far, vf_splat(1.57079633) - with_sign_of(arc, x))


cdef inline vf vf_gelu(vf x) noexcept nogil:
    cdef vf half = x * vf_splat(0.5)
    return vf_fma(half, half, vf_erf(x * vf_splat(0.707106781)))


cdef inline vf vf_gelu_by_tanh(vf x) noexcept nogil:
    # (1 + tanh(u)) / 2 is the sigmoid of 2u.
    return over_one_plus_exp(x, x * line(x * x, -1.59576912, vf_splat(-1.59576912 * 0.044715)))


cdef inline vf vf_hard_sigmoid(vf x, float alpha, float beta) noexcept nogil:
    return vf_clamp(x * vf_splat(alpha) + vf_splat(beta), 0, 1)


cdef inline vf vf_hard_swish(vf x) noexcept nogil:
    return x * vf_clamp(line(x, 0.5, vf_splat(1.0 / 6)), 0, 1)
