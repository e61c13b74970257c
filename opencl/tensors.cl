// What every kernel starts from: its operands, and their elements in any dtype.
//
// GROUP is the number of work-items in a work-group. Dimension 0 of a launch covers one run of the
// model, and dimension 1 counts independent runs.

// A fused multiply-add would round once where the definitions round twice.
#pragma OPENCL FP_CONTRACT OFF

#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")

// A tensor is a buffer, its offset in there, and the bytes from one run to the next.
#define INPUT(name) const global uchar *restrict name##_buffer, long2 name##_place
#define OUTPUT(name) global uchar *restrict name##_buffer, long2 name##_place
#define BYTES_OF_RUN(name, run) (name##_buffer + name##_place.x + name##_place.y * (run))
#define BYTES(name) BYTES_OF_RUN(name, get_group_id(1))

// The host reads the names in these enums, and passes their positions.
enum Dtype { FLOAT32, FLOAT16, BFLOAT16, BOOL, UINT8, INT8, UINT16, INT16, UINT32, INT32, INT64 };

// How real values are stored: `scale * (code - zero_point)` for integers.
typedef struct {
    int dtype;
    int zero_point;
    float scale;
    // The rest is for stores only.
    int multiplies;  // whether `scale` is the reciprocal
    int ties_away;
    int adds_first;  // whether the zero point is added before rounding
    int low, high;
    int truncates;  // whether these are plain integers, which a cast makes
} Codec;

typedef struct {
    float low, high, slope;
} Activation;

// Macros, to serve scalars and vectors. Unlike fmax() and clamp(), they keep a NaN.
#define LARGER(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define SMALLER(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))
#define ACTIVATE(value, activation)                                    \
    do {                                                               \
        value = value < 0.0f ? value * (activation).slope : value;     \
        value = value < (activation).low ? (activation).low : value;   \
        value = value > (activation).high ? (activation).high : value; \
    } while (0)

// Beside this a float has no fraction, so adding it rounds to even. It holds for up to 2**22.
#define ROUNDER 0x1.8p23f

INLINE int load_code(const global uchar *bytes, uint index, int dtype)
{
    if (dtype <= UINT8) return bytes[index];
    if (dtype == INT8) return as_char(bytes[index]);
    const ushort bits = ((const global ushort *)bytes)[index];
    return dtype == INT16 ? as_short(bits) : bits;
}

INLINE long load_integer(const global uchar *bytes, uint index, int dtype)
{
    if (dtype <= INT16) return load_code(bytes, index, dtype);
    if (dtype == INT64) return ((const global long *)bytes)[index];
    const uint bits = ((const global uint *)bytes)[index];
    return dtype == INT32 ? (long)as_int(bits) : (long)bits;
}

// What does not fit wraps.
INLINE void store_integer(global uchar *bytes, uint index, int dtype, long value)
{
    if (dtype == BOOL) bytes[index] = value != 0;
    else if (dtype <= INT8) bytes[index] = (uchar)value;
    else if (dtype <= INT16) ((global ushort *)bytes)[index] = (ushort)value;
    else if (dtype <= INT32) ((global uint *)bytes)[index] = (uint)value;
    else ((global long *)bytes)[index] = value;
}

INLINE float load_real(const global uchar *bytes, uint index, Codec codec)
{
    if (codec.dtype == FLOAT32) return ((const global float *)bytes)[index];
    if (codec.dtype == FLOAT16) return vload_half(index, (const global half *)bytes);
    if (codec.dtype == BFLOAT16) return as_float((uint)((const global ushort *)bytes)[index] << 16);
    return (float)(load_integer(bytes, index, codec.dtype) - codec.zero_point) * codec.scale;
}

INLINE int quantize(float value, Codec codec)
{
    float steps = codec.multiplies ? value * codec.scale : value / codec.scale;
    steps = steps != steps ? 0.0f : steps;
    if (codec.adds_first) steps += codec.zero_point;
    steps = steps < -0x1p21f ? -0x1p21f : steps > 0x1p21f ? 0x1p21f : steps;
    const float even = steps + ROUNDER - ROUNDER, away = steps + (steps < 0.0f ? -0.5f : 0.5f);
    const bool is_tie = steps - even == 0.5f || even - steps == 0.5f;
    const int code = codec.ties_away && is_tie ? away : even;
    return min(max(codec.adds_first ? code : code + codec.zero_point, codec.low), codec.high);
}

// What does not fit gives the least value, as on x86-64.
INLINE long truncated(float value) { return fabs(value) < 0x1p63f ? (long)value : LONG_MIN; }

INLINE ushort to_bfloat16(float value)
{
    const uint bits = as_uint(value);
    return isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

INLINE void store_real(global uchar *bytes, uint index, Codec codec, float value)
{
    if (codec.dtype == FLOAT32) ((global float *)bytes)[index] = value;
    else if (codec.dtype == FLOAT16) vstore_half_rte(value, index, (global half *)bytes);
    else if (codec.dtype == BFLOAT16) ((global ushort *)bytes)[index] = to_bfloat16(value);
    else if (codec.dtype == BOOL) bytes[index] = value != 0.0f;
    else if (codec.truncates) store_integer(bytes, index, codec.dtype, truncated(value));
    else store_integer(bytes, index, codec.dtype, quantize(value, codec));
}

// `size` is 1, 2, 4, 8 or 16 bytes.
INLINE void copy_element(const global uchar *from, uint source, global uchar *to, uint target,
                         int size)
{
    if (size == 1) to[target] = from[source];
    else if (size == 2) ((global ushort *)to)[target] = ((const global ushort *)from)[source];
    else if (size == 4) ((global uint *)to)[target] = ((const global uint *)from)[source];
    else if (size == 8) ((global uint2 *)to)[target] = ((const global uint2 *)from)[source];
    else ((global uint4 *)to)[target] = ((const global uint4 *)from)[source];
}
