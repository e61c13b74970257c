// Vectors of LANES elements; with one lane they are scalars.

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)

#if LANES == 1
#define VECTOR(name) name
#else
#define VECTOR(name) JOIN(name, LANES)
#endif

typedef VECTOR(int) ints;
typedef VECTOR(uint) uints;
typedef VECTOR(long) longs;
typedef VECTOR(ulong) ulongs;
typedef VECTOR(float) floats;

#define as_ints VECTOR(as_int)
#define as_uints VECTOR(as_uint)
#define as_floats VECTOR(as_float)
#define to_ints VECTOR(convert_int)
#define to_longs VECTOR(convert_long)
#define to_ulongs VECTOR(convert_ulong)
#define to_floats VECTOR(convert_float)
