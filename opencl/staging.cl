// Loading CHUNK neighbouring channels of a convolution's input, ready to be multiplied.
//
// PACKED   bytes stay bytes, made signed. Otherwise they become floats, less their zero point.
// HALF     floats are stored in 16 bits
// WHOLE    whether every chunk is whole and aligned

typedef struct {
    uint flip;  // makes each byte of a word signed if PACKED, and else unsigned
    uint fill;  // the zero point as stored, in each byte
    uint size;  // the elements of one run
} Source;

#if CHUNK == 1
#define CHUNK_OF(name) name
#else
#define CHUNK_OF(name) JOIN(name, CHUNK)
#endif

#if PACKED

#if CHUNK == 1
typedef uchar chunk;
#elif CHUNK == 4
typedef uint chunk;
#elif CHUNK == 8
typedef uint2 chunk;
#else
typedef uint4 chunk;
#endif

INLINE chunk load_chunk(const global uchar *x, uint index, bool is_pixel, Source source)
{
    const chunk stored = is_pixel ? *(const global chunk *)(x + index) : (chunk)source.fill;
    return stored ^ (chunk)source.flip;
}

#else

typedef CHUNK_OF(float) chunk;

#if FINISH != BY_ACTIVATION

// A byte in the low bits of 2**23 adds itself to it, which is faster than a conversion.
#define CENTERED(bytes, source) \
    (as_centered((bytes) | as_uint(0x1p23f)) - (0x1p23f + ((source.fill ^ source.flip) & 255)))
#define as_centered CHUNK_OF(as_float)

INLINE float load_one(const global uchar *x, uint index, Source source)
{
    return (int)((x[index] ^ source.flip) & 255) - (int)((source.fill ^ source.flip) & 255);
}

#elif defined(HALF)

INLINE float load_one(const global uchar *x, uint index, Source source)
{
    return vload_half(index, (const global half *)x);
}

#else

INLINE float load_one(const global uchar *x, uint index, Source source)
{
    return ((const global float *)x)[index];
}

#endif

// Padding loads the first element and discards it: without branches, loads can be shared.
INLINE chunk load_chunk(const global uchar *x, uint index, bool is_pixel, Source source)
{
    index = is_pixel ? index : 0;
#if CHUNK == 1
    return is_pixel ? load_one(x, index, source) : 0.0f;
#elif CHUNK == 4 && WHOLE && FINISH != BY_ACTIVATION
    const uint stored = *(const global uint *)(x + index);
    const uint word = (is_pixel ? stored : source.fill) ^ source.flip;
    return CENTERED((uint4)word >> (uint4)(0, 8, 16, 24) & 255, source);
#else
    chunk values;
    if (!WHOLE && index + CHUNK > source.size) {
        float lanes[CHUNK];
        for (int lane = 0; lane < CHUNK; lane++)
            lanes[lane] = load_one(x, min(index + lane, source.size - 1), source);
        values = CHUNK_OF(vload)(0, lanes);
    } else {
#if FINISH != BY_ACTIVATION
        const CHUNK_OF(uchar) bytes = CHUNK_OF(vload)(0, x + index) ^ (uchar)source.flip;
        values = CENTERED(CHUNK_OF(convert_uint)(bytes), source);
#elif defined(HALF)
        values = CHUNK_OF(vload_half)(0, (const global half *)x + index);
#elif WHOLE
        values = *(const global chunk *)((const global float *)x + index);
#else
        values = CHUNK_OF(vload)(0, (const global float *)x + index);
#endif
    }
    return is_pixel ? values : (chunk)0.0f;
#endif
}

#endif
