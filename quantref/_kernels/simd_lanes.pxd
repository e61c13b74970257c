# See simd.pxd. The arguments `half`, `size` and `distance` must be constants.

from libc.stdint cimport int32_t, int64_t, uint8_t

from quantref._kernels.simd cimport vb, vf, vi, vs


cdef extern from "simd_lanes.h" nogil:
    ctypedef double vd

    # Comparisons set all bits of the lanes where they hold.
    vi vi_equal(vi a, vi b)
    vi vf_equal(vf a, vf b)
    vi vf_at_most(vf a, vf b)
    vi vf_is_nan(vf v)
    vb vb_less(vb a, vb b)
    bint vf_any_less(vf a, vf b)

    vf vf_sqrt(vf v)
    vf vf_fma_exactly(vf sum, vf a, vf b)  # rounds once on every instruction set
    vi vi_high_bits(vi v, int dropped)  # a shift that brings in zeros
    vs vs_high_bytes(vs v)
    vs vs_multiply_high(vs a, vs b)
    vs vs_max(vs a, vs b)

    vi vi_widen_bytes(const void* p)  # LANES unsigned bytes
    vi vi_widen_halves(const void* p)  # LANES uint16
    void vi_store_halves(void* p, vi v)  # the low 16 bits of each lane
    vb vb_narrow_halves(vs a, vs b)  # for values in 0..255
    vf vf_load_float16(const void* p)
    void vf_store_float16(void* p, vf v)
    vd vd_splat(double x)
    vd vd_fma(vd sum, vd a, vd b)
    vd vf_to_double(vf v, int half)
    void vd_store_floats(void* p, vd v)

    vi vi_load_first(const void* p, int lanes)  # the other lanes are zero
    void vb_store_first(void* p, vb v, int bytes)  # fewer than a whole vector
    # The lanes whose flag is not zero, packed together; returns their count. May write a vector.
    int vi_store_where(int32_t* p, vi v, vi flags)
    vb vb_load_pieces(const char* p, int64_t gap)  # 16 bytes from each of p, p + gap, ...

    vi vi_lane_numbers()
    int32_t vi_first(vi v)
    float vf_first(vf v)
    double vd_first(vd v)
    vi vi_swap(vi v, int distance)  # lane i takes lane i ^ distance
    # Within each 16 bytes: one half of a's elements of `size` bytes, alternating with b's.
    vb vb_zip(vb a, vb b, int half, int size)
    # Within each 16 bytes: the lanes of a, b, c and d, plus the offset, saturated to int8.
    vb vb_pack(vi a, vi b, vi c, vi d, vs offset)
    vb vb_deal(vb v)  # so that widening by two zips gives the bytes in their first order
    vb vb_look_up(const uint8_t* table, vb index)
