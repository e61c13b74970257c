/* More vector primitives: those that convert elements or move them among lanes, and comparisons.
 * A "piece" is 16 bytes of a vector; moves within pieces are cheap on every instruction set. */
#ifndef QUANTREF_SIMD_LANES_H
#define QUANTREF_SIMD_LANES_H

#include "simd.h"

VECTOR(uint32_t, unsigned_words, VECTOR_BYTES);
VECTOR(uint16_t, unsigned_halves, VECTOR_BYTES);
VECTOR(uint16_t, half_for_each_lane, 2 * LANES);
VECTOR(float, float_for_each_double, 2 * LANES);

PRIMITIVE vi vi_equal(vi a, vi b) { return a == b; }
PRIMITIVE vi vf_equal(vf a, vf b) { return a == b; }
PRIMITIVE vi vf_at_most(vf a, vf b) { return a <= b; }
PRIMITIVE vi vf_is_nan(vf v) { return v != v; }
PRIMITIVE vb vb_less(vb a, vb b) { return (vb)(a < b); }
PRIMITIVE vd vd_splat(double x) { return x - (vd){0}; }
PRIMITIVE vi vi_high_bits(vi v, int dropped) { return (vi)((unsigned_words)v >> dropped); }
PRIMITIVE vs vs_high_bytes(vs v) { return (vs)((unsigned_halves)v >> 8); }
PRIMITIVE void vi_store_halves(void *p, vi v) {
    half_for_each_lane halves = __builtin_convertvector(v, half_for_each_lane);
    memcpy(p, &halves, sizeof halves);
}
PRIMITIVE void vd_store_floats(void *p, vd v) {
    float_for_each_double floats = __builtin_convertvector(v, float_for_each_double);
    memcpy(p, &floats, sizeof floats);
}
PRIMITIVE vi vi_lane_numbers(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return vi_load(numbers);
}
PRIMITIVE int32_t vi_first(vi v) { return v[0]; }
PRIMITIVE float vf_first(vf v) { return v[0]; }
PRIMITIVE double vd_first(vd v) { return v[0]; }

#ifdef QR_X86 /* ------------------------------------------------------------------------ x86 */

#define vf_fma_exactly vf_fma
PRIMITIVE vd vd_fma(vd sum, vd a, vd b) { return X86(fmadd_pd)(a, b, sum); }
PRIMITIVE vf vf_sqrt(vf v) { return (vf)X86(sqrt_ps)(NATIVE_F(v)); }
PRIMITIVE vb vb_pack(vi a, vi b, vi c, vi d, vs offset) {
    vs low = (vs)X86(adds_epi16)(X86(packs_epi32)(NATIVE(a), NATIVE(b)), NATIVE(offset));
    vs high = (vs)X86(adds_epi16)(X86(packs_epi32)(NATIVE(c), NATIVE(d)), NATIVE(offset));
    return (vb)X86(packs_epi16)(NATIVE(low), NATIVE(high));
}
PRIMITIVE vs vs_multiply_high(vs a, vs b) { return (vs)X86(mulhi_epi16)(NATIVE(a), NATIVE(b)); }
PRIMITIVE vs vs_max(vs a, vs b) { return (vs)X86(max_epi16)(NATIVE(a), NATIVE(b)); }
#define ZIP(bits) (vb)(half ? X86(unpackhi_epi##bits)(NATIVE(a), NATIVE(b)) : X86(unpacklo_epi##bits)(NATIVE(a), NATIVE(b)))
PRIMITIVE vb vb_zip(vb a, vb b, int half, int size) {
    return size == 1 ? ZIP(8) : size == 2 ? ZIP(16) : size == 4 ? ZIP(32) : ZIP(64);
}
#define PIECE(p) _mm_loadu_si128((const __m128i *)(p))

#if LANES == 16
#define HALF(p) _mm256_loadu_si256((const __m256i *)(p))
PRIMITIVE vb vb_narrow_halves(vs a, vs b) {
    const vl order = {0, 2, 4, 6, 1, 3, 5, 7};
    return (vb)_mm512_permutexvar_epi64(NATIVE(order), _mm512_packus_epi16(NATIVE(a), NATIVE(b)));
}
PRIMITIVE int vf_any_less(vf a, vf b) { return _mm512_cmp_ps_mask(NATIVE_F(a), NATIVE_F(b), _CMP_LT_OQ) != 0; }
PRIMITIVE vb vb_deal(vb v) { return unscramble(NATIVE(v)); }
PRIMITIVE vi vi_widen_bytes(const void *p) { return (vi)_mm512_cvtepu8_epi32(PIECE(p)); }
PRIMITIVE vb vb_load_pieces(const char *p, int64_t gap) {
    __m512i v = _mm512_inserti32x4(_mm512_castsi128_si512(PIECE(p)), PIECE(p + gap), 1);
    return (vb)_mm512_inserti32x4(_mm512_inserti32x4(v, PIECE(p + 2 * gap), 2), PIECE(p + 3 * gap), 3);
}
PRIMITIVE vi vi_swap_pieces(vi v, int distance) {
    return (vi)(distance == 4 ? _mm512_shuffle_i32x4(NATIVE(v), NATIVE(v), 0xB1) : _mm512_shuffle_i32x4(NATIVE(v), NATIVE(v), 0x4E));
}
PRIMITIVE vd vf_to_double(vf v, int half) {
    return (vd)_mm512_cvtps_pd(half ? _mm512_extractf32x8_ps(NATIVE_F(v), 1) : _mm512_castps512_ps256(NATIVE_F(v)));
}
#else
#define HALF(p) PIECE(p)
PRIMITIVE vb vb_narrow_halves(vs a, vs b) {
    return (vb)_mm256_permute4x64_epi64(_mm256_packus_epi16(NATIVE(a), NATIVE(b)), 0xD8);
}
PRIMITIVE int vf_any_less(vf a, vf b) { return _mm256_movemask_ps(NATIVE_F(a < b)) != 0; }
PRIMITIVE vb vb_deal(vb v) {
    return (vb)_mm256_permutevar8x32_epi32(NATIVE(v), NATIVE(((vi){0, 2, 4, 6, 1, 3, 5, 7})));
}
PRIMITIVE vi vi_widen_bytes(const void *p) { return (vi)_mm256_cvtepu8_epi32(_mm_loadl_epi64(p)); }
PRIMITIVE vb vb_load_pieces(const char *p, int64_t gap) {
    return (vb)_mm256_inserti128_si256(_mm256_castsi128_si256(PIECE(p)), PIECE(p + gap), 1);
}
PRIMITIVE vi vi_swap_pieces(vi v, int distance) { return (vi)_mm256_permute4x64_epi64(NATIVE(v), 0x4E); }
PRIMITIVE vd vf_to_double(vf v, int half) {
    return (vd)_mm256_cvtps_pd(half ? _mm256_extractf128_ps(NATIVE_F(v), 1) : _mm256_castps256_ps128(NATIVE_F(v)));
}
#endif

PRIMITIVE vi vi_widen_halves(const void *p) { return (vi)X86(cvtepu16_epi32)(HALF(p)); }
PRIMITIVE vi vi_swap(vi v, int distance) {
    if (distance >= 4) return vi_swap_pieces(v, distance);
    return (vi)(distance == 1 ? X86(shuffle_epi32)(NATIVE(v), 0xB1) : X86(shuffle_epi32)(NATIVE(v), 0x4E));
}

#else /* ------------------------------------------------------------------ portable and NEON */

#ifdef __clang__
#define SHUFFLE(type, a, b, ...) (vb)__builtin_shufflevector((type)(a), (type)(b), __VA_ARGS__)
#else
#define SHUFFLE(type, a, b, ...) (vb)__builtin_shuffle((type)(a), (type)(b), (type){__VA_ARGS__})
#endif

PRIMITIVE vf vf_fma_exactly(vf sum, vf a, vf b) {
    EACH(i, LANES) sum[i] = __builtin_fmaf(a[i], b[i], sum[i]);
    return sum;
}
PRIMITIVE vd vd_fma(vd sum, vd a, vd b) { return sum + a * b; }
PRIMITIVE vf vf_sqrt(vf v) {
    EACH(i, LANES) v[i] = __builtin_sqrtf(v[i]);
    return v;
}
#define vb_pack vb_narrow
PRIMITIVE int vf_any_less(vf a, vf b) { return (((vl)(a < b))[0] | ((vl)(a < b))[1]) != 0; }
PRIMITIVE vb vb_deal(vb v) { return v; }
PRIMITIVE vs vs_multiply_high(vs a, vs b) {
    EACH(i, 2 * LANES) a[i] = (int16_t)(a[i] * b[i] >> 16);
    return a;
}
PRIMITIVE vs vs_max(vs a, vs b) { return (vs)vi_select((vi)(a > b), (vi)a, (vi)b); }
PRIMITIVE vb vb_zip(vb a, vb b, int half, int size) {
    if (size == 8) return half ? SHUFFLE(vl, a, b, 1, 3) : SHUFFLE(vl, a, b, 0, 2);
    if (size == 4) return half ? SHUFFLE(vi, a, b, 2, 6, 3, 7) : SHUFFLE(vi, a, b, 0, 4, 1, 5);
    if (size == 2) return half ? SHUFFLE(vs, a, b, 4, 12, 5, 13, 6, 14, 7, 15) : SHUFFLE(vs, a, b, 0, 8, 1, 9, 2, 10, 3, 11);
    return half ? SHUFFLE(vb, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31)
                : SHUFFLE(vb, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
}
PRIMITIVE vb vb_narrow_halves(vs a, vs b) {
    return SHUFFLE(vb, a, b, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
}
PRIMITIVE vi vi_widen_bytes(const void *p) {
    return (vi)vb_zip(vb_zip((vb)vi_broadcast(p), (vb){0}, 0, 1), (vb){0}, 0, 2);
}
PRIMITIVE vi vi_widen_halves(const void *p) {
    int64_t halves;
    memcpy(&halves, p, sizeof halves);
    return (vi)vb_zip((vb)vl_splat(halves), (vb){0}, 0, 2);
}
PRIMITIVE vb vb_load_pieces(const char *p, int64_t gap) { return vb_load(p); }
PRIMITIVE vi vi_swap(vi v, int distance) {
    return (vi)(distance == 1 ? SHUFFLE(vi, v, v, 1, 0, 3, 2) : SHUFFLE(vi, v, v, 2, 3, 0, 1));
}
PRIMITIVE vd vf_to_double(vf v, int half) { return (vd){v[2 * half], v[2 * half + 1]}; }

#endif /* --------------------------------------------------------------------------- float16 */

#ifdef QR_X86
PRIMITIVE vf vf_load_float16(const void *p) { return (vf)X86(cvtph_ps)(HALF(p)); }
PRIMITIVE void vf_store_float16(void *p, vf v) {
    half_for_each_lane halves = (half_for_each_lane)X86(cvtps_ph)(NATIVE_F(v), _MM_FROUND_TO_NEAREST_INT);
    memcpy(p, &halves, sizeof halves);
}
#else
PRIMITIVE vf vf_load_float16(const void *p) {
    vi bits = vi_widen_halves(p), size = bits & 0x7FFF;
    vi rebiased = (vi)((vf)(size << 13) * 0x1p112f);
    return (vf)(rebiased | ((size >= 0x7C00) & 0x7F800000) | (bits & 0x8000) << 16);
}
PRIMITIVE void vf_store_float16(void *p, vf v) {
    vi size = (vi)v & INT32_MAX;
    vi normal = vi_min((size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13, vi_splat(0x7C00));
    vi subnormal = (vi)((vf)size + 0.5f) - (vi)vf_splat(0.5f); /* the addition rounds to 2^-24 */
    vi bits = vi_select(size < 113 << 23, subnormal, normal) | (vf_is_nan(v) & 0x200);
    vi_store_halves(p, bits | ((vi)v >> 16 & 0x8000));
}
#endif

/* ------------------------------------------------------------------------ parts of a vector */

#ifdef QR_AVX512
PRIMITIVE vi vi_load_first(const void *p, int lanes) { return (vi)_mm512_maskz_loadu_epi32((1u << lanes) - 1, p); }
PRIMITIVE void vb_store_first(void *p, vb v, int bytes) { _mm512_mask_storeu_epi8(p, (1ull << bytes) - 1, NATIVE(v)); }
PRIMITIVE int vi_store_where(int32_t *p, vi v, vi flags) {
    __mmask16 mask = _mm512_test_epi32_mask(NATIVE(flags), NATIVE(flags));
    vi_store(p, (vi)_mm512_maskz_compress_epi32(mask, NATIVE(v)));
    return __builtin_popcount(mask);
}
#else
PRIMITIVE int vi_store_where(int32_t *p, vi v, vi flags) {
    int count = 0;
    EACH(i, LANES) p[count] = v[i], count += flags[i] != 0;
    return count;
}
PRIMITIVE vi vi_load_first(const void *p, int lanes) {
#ifdef QR_X86
    return (vi)_mm256_maskload_epi32(p, NATIVE(vi_lane_numbers() < lanes));
#else
    vi v = {0};
    EACH(i, LANES) if (i < lanes) v[i] = vi_broadcast((const char *)p + 4 * i)[0];
    return v;
#endif
}
PRIMITIVE void vb_store_first(void *p, vb v, int bytes) {
    char spill[VECTOR_BYTES];
    int done = 0;
    vb_store(spill, v);
#pragma GCC unroll 6
    for (int part = VECTOR_BYTES / 2; part > 0; part /= 2) {
        if (bytes & part) memcpy((char *)p + done, spill + done, part);
        done += bytes & part;
    }
}
#endif

/* ------------------------------------------------------------------------ a table of 256 bytes */

PRIMITIVE vb vb_look_up(const uint8_t *table, vb index) {
#if defined(__AVX512VBMI__) && LANES == 16
    __m512i low = _mm512_permutex2var_epi8(NATIVE(vb_load(table)), NATIVE(index), NATIVE(vb_load(table + 64)));
    __m512i high = _mm512_permutex2var_epi8(NATIVE(vb_load(table + 128)), NATIVE(index), NATIVE(vb_load(table + 192)));
    return (vb)_mm512_mask_blend_epi8(_mm512_movepi8_mask(NATIVE(index)), low, high);
#elif defined(QR_X86) && LANES == 8
    /* A shuffle reads 16 entries, or gives zero if bit 7 is set. Bits 4 to 6 choose among them. */
#define ROW(i, at) _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(PIECE(table + 16 * (i))), NATIVE(at))
#define BY_BIT(bit, clear, set) _mm256_blendv_epi8(clear, set, _mm256_slli_epi16(NATIVE(index), 7 - bit))
#define ROWS_2(i) _mm256_or_si256(ROW(i, index), ROW(i + 8, index ^ -128))
#define ROWS_4(i) BY_BIT(4, ROWS_2(i), ROWS_2(i + 1))
#define ROWS_8(i) BY_BIT(5, ROWS_4(i), ROWS_4(i + 2))
    return (vb)BY_BIT(6, ROWS_8(0), ROWS_8(4));
#elif defined(QR_NEON)
    uint8x16_t found = vqtbl4q_u8(vld1q_u8_x4(table), (uint8x16_t)index);
    EACH(i, 3) found = vqtbx4q_u8(found, vld1q_u8_x4(table + 64 * (i + 1)), (uint8x16_t)((vub)index - (uint8_t)(64 * (i + 1))));
    return (vb)found;
#else
    uint8_t bytes[VECTOR_BYTES];
    vb_store(bytes, index);
    EACH(i, VECTOR_BYTES) bytes[i] = table[bytes[i]];
    return vb_load(bytes);
#endif
}

#endif
