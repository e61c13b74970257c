# The vector types pose as scalars, so that Cython passes their operators through to C.
# Always declare them: Cython would infer a plain int or double. A cast keeps the bits.

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t


cdef extern from "simd.h" nogil:
    enum:
        LANES  # 32-bit elements in a vector
        VECTOR_BYTES
        REGISTERS
        DIRECTED_ROUNDING

    ctypedef float vf
    ctypedef long long vl  # int64
    ctypedef int vi  # int32
    ctypedef int vs  # int16
    ctypedef int vb  # int8

    vf vf_load(const void* p)
    vl vl_load(const void* p)
    vi vi_load(const void* p)
    vs vs_load(const void* p)
    vb vb_load(const void* p)
    vb vb_load_some(const void* p, int count)
    void vf_store(void* p, vf v)
    void vi_store(void* p, vi v)
    void vs_store(void* p, vs v)
    void vb_store(void* p, vb v)
    void vb_store_half(void* p, vb v, int part)
    void vb_store_quarter(void* p, vb v, int part)
    void vb_store_some(void* p, vb v, int start, int count)
    vf vf_splat(float x)
    vl vl_splat(int64_t x)
    vi vi_splat(int32_t x)
    vs vs_splat(int16_t x)
    vb vb_splat(int8_t x)
    vi vi_broadcast(const void* p)
    vf vf_broadcast(const void* p)

    vf vi_to_float(vi v)
    vi vf_truncate(vf v)
    vi vf_round(vf v)  # ties to even; the caller keeps v below 2^31
    vs vs_widen_bytes(const void* p)  # 2 * LANES unsigned bytes
    vi vi_pair_bytes(const void* first, const void* second)
    vi vi_quad_bytes(const char** rows, int half)
    vb vb_narrow(vi a, vi b, vi c, vi d, vs offset)  # add offset, and saturate to int8
    vb vb_narrow_unsigned(vi a, vi b, vi c, vi d, vs offset)

    vi vf_less(vf a, vf b)
    vi vi_less(vi a, vi b)
    vi vi_select(vi mask, vi yes, vi no)
    vf vf_select(vi mask, vf yes, vf no)
    vl vl_by_sign(vl sign, vl negative, vl other)
    vf vf_min(vf a, vf b)  # b, if either is NaN
    vf vf_max(vf a, vf b)
    vi vi_min(vi a, vi b)
    vi vi_max(vi a, vi b)
    vb vb_min(vb a, vb b)
    vb vb_max(vb a, vb b)

    vf vf_fma(vf sum, vf a, vf b)  # the portable one rounds twice
    vf vf_fma_down(vf sum, vf a, vf b)
    vi vf_round_down(vf v)
    vi vi_dot2(vi sum, vi a, vi b)  # two int16 products a lane
    vi vi_dot4(vi sum, vi a, vi b)  # four byte products a lane; see InstructionSet for its kinds
    vi vi_dot4_saturating(vi sum, vi a, vi b)  # uint8 x int8, each pair clamped to int16

    vi vi_odd_lanes(vi v)  # moved to the even lanes
    vl vi_multiply_even(vi a, vi b)
    vi vi_high_halves(vl even, vl odd)
    vi vi_scale_in_double(vi v, const double* factors)


cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* p, int for_writing, int locality)
    bint likely(bint condition)
    bint unlikely(bint condition)


cdef extern from "simd.h" nogil:
    const char* opaque(const char* p)  # keeps the compiler from recomputing p inside a loop
    vi vi_opaque(vi v)  # keeps it from carrying a second, recast copy of v through a loop
    void assume(bint fact)
