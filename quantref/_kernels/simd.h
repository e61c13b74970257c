/* Vector primitives. The compiler's vector extensions supply the ordinary operators (+, *, &, >>),
 * so only what they lack is spelled for each instruction set. The build defines one QR_ name. */
#ifndef QUANTREF_SIMD_H
#define QUANTREF_SIMD_H

#include <stdint.h>
#include <string.h>

#if defined(QR_AVX512) || defined(QR_AVXVNNI) || defined(QR_AVX2)
#define QR_X86
#include <immintrin.h>
#elif defined(QR_NEON)
#include <arm_neon.h>
#endif

#if defined(QR_AVX512)
#define LANES 16
#define X86(name) _mm512_##name
#define NATIVE(v) ((__m512i)(v))
#define NATIVE_F(v) ((__m512)(v))
#elif defined(QR_X86)
#define LANES 8
#define X86(name) _mm256_##name
#define NATIVE(v) ((__m256i)(v))
#define NATIVE_F(v) ((__m256)(v))
#else
#define LANES 4
#endif

#if defined(QR_AVX512) || defined(QR_NEON)
#define REGISTERS 32
#else
#define REGISTERS 16
#endif

#define VECTOR_BYTES (4 * LANES)
#define PRIMITIVE static inline __attribute__((always_inline))
#define EACH(i, count) for (int i = 0; i < (count); i++)
#define VECTOR(element, name, bytes) typedef element name __attribute__((vector_size(bytes)))

VECTOR(float, vf, VECTOR_BYTES);
VECTOR(double, vd, VECTOR_BYTES);
VECTOR(int64_t, vl, VECTOR_BYTES);
VECTOR(int32_t, vi, VECTOR_BYTES);
VECTOR(int16_t, vs, VECTOR_BYTES);
VECTOR(int8_t, vb, VECTOR_BYTES);
VECTOR(uint64_t, vul, VECTOR_BYTES);
VECTOR(uint8_t, vub, VECTOR_BYTES);

#define assume(fact) ((fact) ? (void)0 : __builtin_unreachable())
PRIMITIVE const char *opaque(const char *p) { __asm__("" : "+r"(p)); return p; }

#ifdef QR_X86
PRIMITIVE vi vi_opaque(vi v) { __asm__ volatile("" : "+v"(v)); return v; }
#else
#define vi_opaque(v) (v)
#endif

/* Loads and stores need no alignment. */
#define MEMORY(type, element)                                                                    \
    PRIMITIVE type type##_load(const void *p) { type v; memcpy(&v, p, sizeof v); return v; }     \
    PRIMITIVE void type##_store(void *p, type v) { memcpy(p, &v, sizeof v); }                    \
    PRIMITIVE type type##_splat(element x) { return x - (type){0}; }
MEMORY(vf, float)
MEMORY(vl, int64_t)
MEMORY(vi, int32_t)
MEMORY(vs, int16_t)
MEMORY(vb, int8_t)

PRIMITIVE vi vi_broadcast(const void *p) { int32_t x; memcpy(&x, p, 4); return vi_splat(x); }
PRIMITIVE vf vf_broadcast(const void *p) { float x; memcpy(&x, p, 4); return vf_splat(x); }
PRIMITIVE vf vi_to_float(vi v) { return __builtin_convertvector(v, vf); }
PRIMITIVE vi vf_truncate(vf v) { return __builtin_convertvector(v, vi); }
PRIMITIVE vi vf_less(vf a, vf b) { return a < b; }
PRIMITIVE vi vi_less(vi a, vi b) { return a < b; }
PRIMITIVE vi vi_select(vi mask, vi yes, vi no) { return (mask & yes) | (~mask & no); }
PRIMITIVE vf vf_select(vi mask, vf yes, vf no) { return (vf)vi_select(mask, (vi)yes, (vi)no); }

#ifdef QR_X86 /* ------------------------------------------------------------------------ x86 */

/* The float minimum and maximum return b if either operand is NaN. */
PRIMITIVE vf vf_min(vf a, vf b) { return (vf)X86(min_ps)(NATIVE_F(a), NATIVE_F(b)); }
PRIMITIVE vf vf_max(vf a, vf b) { return (vf)X86(max_ps)(NATIVE_F(a), NATIVE_F(b)); }
PRIMITIVE vi vi_min(vi a, vi b) { return (vi)X86(min_epi32)(NATIVE(a), NATIVE(b)); }
PRIMITIVE vi vi_max(vi a, vi b) { return (vi)X86(max_epi32)(NATIVE(a), NATIVE(b)); }
PRIMITIVE vb vb_min(vb a, vb b) { return (vb)X86(min_epi8)(NATIVE(a), NATIVE(b)); }
PRIMITIVE vb vb_max(vb a, vb b) { return (vb)X86(max_epi8)(NATIVE(a), NATIVE(b)); }
PRIMITIVE vi vf_round(vf v) { return (vi)X86(cvtps_epi32)(NATIVE_F(v)); }
PRIMITIVE vf vf_fma(vf sum, vf a, vf b) {
    return (vf)X86(fmadd_ps)(NATIVE_F(a), NATIVE_F(b), NATIVE_F(sum));
}
PRIMITIVE vl vi_multiply_even(vi a, vi b) { return (vl)X86(mul_epi32)(NATIVE(a), NATIVE(b)); }

#if LANES == 16
PRIMITIVE vs vs_widen_bytes(const void *p) { return (vs)_mm512_cvtepu8_epi16(_mm256_loadu_si256(p)); }
PRIMITIVE vi vi_high_halves(vl even, vl odd) {
    const vi order = {1, 17, 3, 19, 5, 21, 7, 23, 9, 25, 11, 27, 13, 29, 15, 31};
    return (vi)_mm512_permutex2var_epi32(NATIVE(even), NATIVE(order), NATIVE(odd));
}
PRIMITIVE vl vl_by_sign(vl sign, vl negative, vl other) {
    return (vl)_mm512_mask_blend_epi64(_mm512_movepi64_mask(NATIVE(sign)), NATIVE(other), NATIVE(negative));
}
PRIMITIVE vb unscramble(__m512i packed) {
    const vi order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return (vb)_mm512_permutexvar_epi32(NATIVE(order), packed);
}
#else
PRIMITIVE vs vs_widen_bytes(const void *p) { return (vs)_mm256_cvtepu8_epi16(_mm_loadu_si128(p)); }
PRIMITIVE vi vi_high_halves(vl even, vl odd) {
    return (vi)_mm256_blend_epi32(_mm256_shuffle_epi32(NATIVE(even), 0xF5), NATIVE(odd), 0xAA);
}
PRIMITIVE vl vl_by_sign(vl sign, vl negative, vl other) {
    return (vl)_mm256_blendv_pd((__m256d)other, (__m256d)negative, (__m256d)sign);
}
PRIMITIVE vb unscramble(__m256i packed) {
    return (vb)_mm256_permutevar8x32_epi32(packed, NATIVE(((vi){0, 4, 1, 5, 2, 6, 3, 7})));
}
#endif

PRIMITIVE vb vb_narrow(vi a, vi b, vi c, vi d, vs offset) {
    vs low = (vs)X86(adds_epi16)(X86(packs_epi32)(NATIVE(a), NATIVE(b)), NATIVE(offset));
    vs high = (vs)X86(adds_epi16)(X86(packs_epi32)(NATIVE(c), NATIVE(d)), NATIVE(offset));
    return unscramble(X86(packs_epi16)(NATIVE(low), NATIVE(high)));
}

PRIMITIVE vb vb_narrow_unsigned(vi a, vi b, vi c, vi d, vs offset) {
    vs low = (vs)X86(adds_epi16)(X86(packs_epi32)(NATIVE(a), NATIVE(b)), NATIVE(offset));
    vs high = (vs)X86(adds_epi16)(X86(packs_epi32)(NATIVE(c), NATIVE(d)), NATIVE(offset));
    return unscramble(X86(packus_epi16)(NATIVE(low), NATIVE(high)));
}

#ifdef QR_AVX2
/* Written out, or the compiler schedules the multiplies first and spills the accumulators. */
PRIMITIVE vi vi_dot2(vi sum, vi a, vi b) {
    vi pairs;
    __asm__("vpmaddwd %2, %3, %1\n\tvpaddd %1, %0, %0" : "+x"(sum), "=x"(pairs) : "xm"(a), "x"(b));
    return sum;
}
PRIMITIVE vi vi_dot4_saturating(vi sum, vi a, vi b) {
    static const vs ones = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    vi pairs;
    __asm__("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
            : "+x"(sum), "=&x"(pairs) : "x"(a), "x"(b), "m"(ones));
    return sum;
}
#define vi_dot4 vi_dot4_saturating
#else
/* Written out, or the compiler copies every accumulator on every turn of a loop. */
#ifdef QR_AVXVNNI
#define VNNI(name) __asm__("%{vex%} vp" #name " %2, %1, %0" : "+x"(sum) : "x"(a), "xm"(b))
#else
#define VNNI(name) __asm__("vp" #name " %2, %1, %0" : "+v"(sum) : "v"(a), "vm"(b))
#endif
PRIMITIVE vi vi_dot2(vi sum, vi a, vi b) { VNNI(dpwssd); return sum; }
PRIMITIVE vi vi_dot4(vi sum, vi a, vi b) { VNNI(dpbusd); return sum; }
PRIMITIVE vi vi_dot4_saturating(vi sum, vi a, vi b) {
    return vi_dot2(sum, (vi)X86(maddubs_epi16)(NATIVE(a), NATIVE(b)), (vi)vs_splat(1));
}
#endif

#else /* ------------------------------------------------------------------ portable and NEON */

VECTOR(uint32_t, vu, VECTOR_BYTES);
VECTOR(uint16_t, vus, VECTOR_BYTES);
VECTOR(uint8_t, half_vub, VECTOR_BYTES / 2);

PRIMITIVE vf vf_min(vf a, vf b) { return vf_select(a < b, a, b); }
PRIMITIVE vf vf_max(vf a, vf b) { return vf_select(a > b, a, b); }
PRIMITIVE vi vi_min(vi a, vi b) { return vi_select(a < b, a, b); }
PRIMITIVE vi vi_max(vi a, vi b) { return vi_select(a > b, a, b); }
PRIMITIVE vb vb_min(vb a, vb b) { return (vb)vi_select((vi)(a < b), (vi)a, (vi)b); }
PRIMITIVE vb vb_max(vb a, vb b) { return (vb)vi_select((vi)(a > b), (vi)a, (vi)b); }
PRIMITIVE vl vi_multiply_even(vi a, vi b) { return (vl){(int64_t)a[0] * b[0], (int64_t)a[2] * b[2]}; }
PRIMITIVE vi vi_high_halves(vl even, vl odd) {
    return (vi)(((vul)even >> 32) | ((vul)odd >> 32 << 32));
}
PRIMITIVE vl vl_by_sign(vl sign, vl negative, vl other) {
    return (vl)vi_select((vi)(sign >> 63), (vi)negative, (vi)other);
}
PRIMITIVE vs vs_widen_bytes(const void *p) {
    half_vub bytes;
    memcpy(&bytes, p, sizeof bytes);
    return __builtin_convertvector(bytes, vs);
}
PRIMITIVE vi even_words(vi v) { return (vi)((vu)v << 16) >> 16; }
PRIMITIVE vi vi_dot4_saturating(vi sum, vi a, vi b) {
    EACH(half, 2) {
        vi x = a >> 16 * half, w = (vi)((vu)b << (16 - 16 * half));
        vi pair = (x & 255) * ((vi)((vu)w << 8) >> 24) + (x >> 8 & 255) * (w >> 24);
        sum = (vi)((vu)sum + (vu)vi_max(vi_min(pair, vi_splat(32767)), vi_splat(-32768)));
    }
    return sum;
}

#ifdef QR_NEON
PRIMITIVE vi vf_round(vf v) { return (vi)vcvtnq_s32_f32((float32x4_t)v); }
PRIMITIVE vf vf_fma(vf sum, vf a, vf b) {
    return (vf)vfmaq_f32((float32x4_t)sum, (float32x4_t)a, (float32x4_t)b);
}
PRIMITIVE vi vi_dot2(vi sum, vi a, vi b) {
    int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b));
    return (vi)((vu)sum + (vu)vpaddq_s32(low, vmull_high_s16((int16x8_t)a, (int16x8_t)b)));
}
PRIMITIVE vi vi_dot4(vi sum, vi a, vi b) {
    return (vi)vdotq_s32((int32x4_t)sum, (int8x16_t)a, (int8x16_t)b);
}
PRIMITIVE vb vb_narrow(vi a, vi b, vi c, vi d, vs offset) {
    int16x8_t low = vqaddq_s16(vqmovn_high_s32(vqmovn_s32((int32x4_t)a), (int32x4_t)b), (int16x8_t)offset);
    int16x8_t high = vqaddq_s16(vqmovn_high_s32(vqmovn_s32((int32x4_t)c), (int32x4_t)d), (int16x8_t)offset);
    return (vb)vqmovn_high_s16(vqmovn_s16(low), high);
}
#else
PRIMITIVE vi vf_round(vf v) {
    /* Adding 2^23 drops the fraction, with ties to even; larger floats have none. */
    v = vf_max(v, vf_splat(-0x1p31f));
    vf magic = (vf)((vi)vf_splat(0x1p23f) | ((vi)v & INT32_MIN));
    return vf_truncate(vf_select((vf)((vi)v & INT32_MAX) < 0x1p23f, v + magic - magic, v));
}
PRIMITIVE vf vf_fma(vf sum, vf a, vf b) { return sum + a * b; }
PRIMITIVE vi vi_dot2(vi sum, vi a, vi b) {
#ifdef __SSE2__
    return (vi)((vu)sum + (vu)__builtin_ia32_pmaddwd128((vs)a, (vs)b));
#else
    return (vi)((vu)sum + (vu)(even_words(a) * even_words(b)) + (vu)((a >> 16) * (b >> 16)));
#endif
}
#define vi_dot4 vi_dot4_saturating
PRIMITIVE vb vb_narrow(vi a, vi b, vi c, vi d, vs offset) {
    const vi parts[4] = {a, b, c, d}, low = vi_splat(-128 - offset[0]), high = low + 255;
    int32_t clamped[4 * LANES];
    vb bytes;
    EACH(i, 4) vi_store(clamped + i * LANES, vi_max(vi_min(parts[i], high), low) + offset[0]);
    EACH(i, 4 * LANES) bytes[i] = (int8_t)clamped[i];
    return bytes;
}
#endif

#define vb_narrow_unsigned(a, b, c, d, offset) (vb_narrow(a, b, c, d, (offset) - 128) ^ -128)

#endif /* ---------------------------------------------------------- built on the ones above */

PRIMITIVE vi vi_odd_lanes(vi v) { return (vi)((vul)v >> 32); }

/* Lane i of the result is the words (first[i], second[i]), for LANES unsigned bytes of each. */
PRIMITIVE vi vi_pair_bytes(const void *first, const void *second) {
#if defined(QR_X86) && LANES == 8
    return (vi)_mm256_cvtepu8_epi16(_mm_unpacklo_epi8(_mm_loadl_epi64(first), _mm_loadl_epi64(second)));
#elif defined(QR_X86)
    __m512i low = _mm512_cvtepu8_epi32(_mm_loadu_si128(first));
    return (vi)low | (vi)_mm512_cvtepu8_epi32(_mm_loadu_si128(second)) << 16;
#else
    uint8_t pairs[2 * LANES];
    EACH(i, LANES) {
        pairs[2 * i] = ((const uint8_t *)first)[i];
        pairs[2 * i + 1] = ((const uint8_t *)second)[i];
    }
    return (vi)vs_widen_bytes(pairs);
#endif
}

/* Of 2 * LANES bytes in each of four rows, one half, with a byte of each row in every lane. */
PRIMITIVE vi vi_quad_bytes(const char *const *rows, int half) {
#if defined(QR_X86) && LANES == 16
    const vi lane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    vi order = (lane + half * LANES) * 0x01010101 + 0x60402000;
    __m512i pairs[2];
    EACH(i, 2) {
        __m512i upper = _mm512_castsi256_si512(_mm256_loadu_si256((const void *)rows[2 * i]));
        pairs[i] = _mm512_inserti64x4(upper, _mm256_loadu_si256((const void *)rows[2 * i + 1]), 1);
    }
    return (vi)_mm512_permutex2var_epi8(pairs[0], NATIVE(order), pairs[1]);
#elif defined(QR_X86)
    return vi_pair_bytes(rows[0] + half * LANES, rows[2] + half * LANES) |
           vi_pair_bytes(rows[1] + half * LANES, rows[3] + half * LANES) << 8;
#else
    vb bytes;
    EACH(i, VECTOR_BYTES) bytes[i] = rows[i % 4][half * LANES + i / 4];
    return (vi)bytes;
#endif
}

/* Store half or a quarter of a vector; `part` must be a constant. */
PRIMITIVE void vb_store_half(void *p, vb v, int part) {
#if defined(QR_X86) && LANES == 8
    _mm_storeu_si128(p, part ? _mm256_extracti128_si256(NATIVE(v), 1) : _mm256_castsi256_si128(NATIVE(v)));
#elif defined(QR_X86)
    _mm256_storeu_si256(p, part ? _mm512_extracti64x4_epi64(NATIVE(v), 1) : _mm512_castsi512_si256(NATIVE(v)));
#else
    memcpy(p, (const char *)&v + part * 2 * LANES, 2 * LANES);
#endif
}
PRIMITIVE void vb_store_quarter(void *p, vb v, int part) {
#if defined(QR_X86) && LANES == 16
#define QUARTER(i) part == i ? _mm512_extracti32x4_epi32(NATIVE(v), i)
    _mm_storeu_si128(p, QUARTER(1) : QUARTER(2) : QUARTER(3) : _mm512_castsi512_si128(NATIVE(v)));
#else
    memcpy(p, (const char *)&v + part * LANES, LANES);
#endif
}

/* The first `count` bytes of a vector, less than all, and zeros after them. */
PRIMITIVE vb vb_load_some(const void *p, int count) {
#ifdef QR_AVX512
    return (vb)_mm512_maskz_loadu_epi8((1ull << count) - 1, p);
#else
    vb v = {0};
    memcpy(&v, p, count);
    return v;
#endif
}

/* Store `count` bytes of a vector, from its byte `start` on; `count` is less than all. */
PRIMITIVE void vb_store_some(void *p, vb v, int start, int count) {
#ifdef QR_AVX512
    _mm512_mask_storeu_epi8((void *)((uintptr_t)p - start), ((1ull << count) - 1) << start, NATIVE(v));
#else
    memcpy(p, (const char *)&v + start, count);
#endif
}

/* Two operations that round down. Only where DIRECTED_ROUNDING is set are they cheap, or used. */
#ifdef QR_AVX512
#define DIRECTED_ROUNDING 1
#define DOWN (_MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)
#define vf_fma_down(sum, a, b) ((vf)_mm512_fmadd_round_ps(NATIVE_F(a), NATIVE_F(b), NATIVE_F(sum), DOWN))
#define vf_round_down(v) ((vi)_mm512_cvt_roundps_epi32(NATIVE_F(v), DOWN))
#else
#define DIRECTED_ROUNDING 0
#define vf_fma_down(sum, a, b) (__builtin_trap(), sum)
#define vf_round_down(v) (__builtin_trap(), (vi)(v))
#endif

/* Each lane times its float64 factor, which is under 1, rounded with ties away from zero. */
PRIMITIVE vi vi_scale_in_double(vi v, const double *factors) {
    VECTOR(double, doubles, 2 * VECTOR_BYTES);
    VECTOR(int64_t, bits, 2 * VECTOR_BYTES);
    doubles product, almost_half = 0.49999999999999994 - (doubles){0};
    memcpy(&product, factors, sizeof product);
    product *= __builtin_convertvector(v, doubles);
    product += (doubles)((bits)almost_half | ((bits)product & INT64_MIN));
    return __builtin_convertvector(product, vi);
}

#endif
