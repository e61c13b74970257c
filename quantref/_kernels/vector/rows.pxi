# Reducing the lanes of a vector, and one contiguous row of floats or bytes.

from libc.math cimport INFINITY


cdef inline vf load_tail(const float* p, Py_ssize_t count, vf others) noexcept nogil:
    cdef vi is_inside = vi_less(vi_lane_numbers(), vi_splat(count))
    return vf_select(is_inside, <vf>vi_load_first(p, count), others)


cdef inline vf load_up_to(const float* p, Py_ssize_t count, float others) noexcept nogil:
    return vf_load(p) if count >= LANES else load_tail(p, count, vf_splat(others))


cdef inline float sum_of_lanes(vf v) noexcept nogil:
    if LANES > 8:
        v += <vf>vi_swap(<vi>v, 8)
    if LANES > 4:
        v += <vf>vi_swap(<vi>v, 4)
    v += <vf>vi_swap(<vi>v, 2)
    return vf_first(v + <vf>vi_swap(<vi>v, 1))


cdef inline int32_t sum_of_int_lanes(vi v) noexcept nogil:
    if LANES > 8:
        v += vi_swap(v, 8)
    if LANES > 4:
        v += vi_swap(v, 4)
    v += vi_swap(v, 2)
    return vi_first(v + vi_swap(v, 1))


cdef inline double sum_of_doubles(vd v) noexcept nogil:
    if LANES > 8:
        v += <vd>vi_swap(<vi>v, 8)
    if LANES > 4:
        v += <vd>vi_swap(<vi>v, 4)
    return vd_first(v + <vd>vi_swap(<vi>v, 2))


cdef inline vi largest_lane(vi v) noexcept nogil:
    """In every lane."""
    if LANES > 8:
        v = vi_max(v, vi_swap(v, 8))
    if LANES > 4:
        v = vi_max(v, vi_swap(v, 4))
    v = vi_max(v, vi_swap(v, 2))
    return vi_max(v, vi_swap(v, 1))


cdef inline vi in_order(vi bits) noexcept nogil:
    """The bits of floats as integers of the same order, and back."""
    return bits ^ vi_high_bits(bits >> 31, 1)


cdef inline vf largest_float(vf v) noexcept nogil:
    return <vf>in_order(largest_lane(in_order(<vi>v)))


cdef inline vf row_maximum(const float* row, Py_ssize_t count, vi flip) noexcept nogil:
    """The largest of `row ^ flip`, in every lane. NaN does not count."""
    cdef vf even = vf_splat(-INFINITY), odd = even
    cdef Py_ssize_t i = 0
    if count < LANES:
        odd = <vf>(<vi>load_tail(row, count, <vf>(<vi>even ^ flip)) ^ flip)
        return largest_float(vf_max(odd, even))
    while i + 2 * LANES < count:
        even = vf_max(<vf>(vi_load(row + i) ^ flip), even)
        odd = vf_max(<vf>(vi_load(row + i + LANES) ^ flip), odd)
        i += 2 * LANES
    even = vf_max(<vf>(vi_load(row + min(i, count - LANES)) ^ flip), even)
    odd = vf_max(<vf>(vi_load(row + count - LANES) ^ flip), odd)
    return largest_float(vf_max(even, odd))


cdef inline bint has_nan(const float* row, Py_ssize_t count) noexcept nogil:
    cdef vi found = vi_splat(0)
    cdef Py_ssize_t i, whole = count & -LANES
    for i in range(whole // LANES):
        found |= vf_is_nan(vf_load(row + i * LANES))
    found |= vf_is_nan(<vf>vi_load_first(row + whole, count - whole))
    return vi_first(largest_lane(-found))


cdef inline double row_sum(const float* row, Py_ssize_t count, float center,
                           bint of_squares) noexcept nogil:
    """Of `row - center`, or of its float32 squares, added in float64."""
    cdef vd low = vd_splat(0), high = low
    cdef vf values
    cdef Py_ssize_t i = 0
    while i < count:
        values = load_up_to(row + i, count - i, center)
        if of_squares:
            values -= vf_splat(center)
            values *= values
        low += vf_to_double(values, 0)
        high += vf_to_double(values, 1)
        i += LANES
    return sum_of_doubles(low + high)


cdef inline vb byte_numbers() noexcept nogil:
    return <vb>(vi_lane_numbers() * vi_splat(0x04040404) + vi_splat(0x03020100))


cdef inline uint8_t largest_code(const uint8_t* x, Py_ssize_t length, int flip,
                                 const char* end) noexcept nogil:
    """The one whose `code ^ flip` is the largest int8."""
    cdef char spill[VECTOR_BYTES]
    cdef vb codes, is_inside, flips = vb_splat(flip)
    cdef Py_ssize_t i
    if length < VECTOR_BYTES:
        codes = vb_load(readable(<const char*>x, end, spill)) ^ flips
        is_inside = vb_less(byte_numbers(), vb_splat(length))
        codes = <vb>vi_select(<vi>is_inside, <vi>codes, <vi>vb_splat(-128))
    else:
        codes = vb_load(x + length - VECTOR_BYTES) ^ flips
    for i in range(length // VECTOR_BYTES):
        codes = vb_max(codes, vb_load(x + i * VECTOR_BYTES) ^ flips)
    codes = vb_max(codes, <vb>(<vi>codes << 8))
    codes = vb_max(codes, <vb>(<vi>codes << 16))
    return (vi_first(largest_lane(<vi>codes)) >> 24) ^ flip
