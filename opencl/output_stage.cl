// The one output stage: from sums of products, LANES channels at a time, to stored elements.
//
// FINISH    how sums are rescaled; see below
// STORED    the C type of an output element
// LEAKY     whether negative sums have factors of their own
// TIES      whether `tie` can change a result
// ALIGNED   whether every vector of the output is whole and aligned

#include "vectors.cl"

#define BY_ACTIVATION 0  // floats
#define BY_FIXED 1       // FixedRescale
#define BY_HIGH_WORD 2   // FixedRescale with every shift from 32 on, which needs no wide shift
#define BY_FLOAT32 3     // FloatRescale, for codes of up to 16 bits
#define BY_FLOAT64 4     // FloatRescale, in integers: many devices have no doubles

typedef struct {
    Activation activation;
    int zero_point;
    int low, high;  // less the zero point
} Stage;

// A float32 factor is the bits of `multiplier`. A float64 one has its sign there, and is
// `wide / 2**shift` with the top bit of `wide` set. For a fixed-point one `wide` is the offset.
typedef struct {
    ints multiplier, shift;
    uints wide_low;
    ints wide_high;
    uints tie;
} Factor;

typedef struct {
    Factor factor[1 + LEAKY];
} Factors;

#if FINISH == BY_ACTIVATION

typedef floats sums;
#define to_sums to_floats

INLINE sums add_sums(sums a, sums b) { return a + b; }

INLINE sums finish(sums values, Factors factors, Stage stage)
{
    ACTIVATE(values, stage.activation);
    return values;
}

#else

typedef ints sums;
#define to_sums to_ints

// Accumulators wrap, which only unsigned arithmetic may do.
INLINE sums add_sums(sums a, sums b) { return as_ints(as_uints(a) + as_uints(b)); }

INLINE ints saturate(longs values)
{
    return to_ints(clamp(values, (longs)INT_MIN, (longs)INT_MAX));
}

INLINE ints rescale(ints values, Factor factor)
{
    const longs wide = to_longs(factor.wide_high) << 32 | to_longs(factor.wide_low);
#if FINISH == BY_FLOAT32
    const floats steps = to_floats(values) * as_floats(factor.multiplier);
    return as_ints(clamp(steps, -0x1p21f, 0x1p21f) + ROUNDER) - as_int(ROUNDER);
#elif FINISH == BY_FLOAT64
    // Rounding the product to 53 bits matters only where that lifts it onto a tie. Adding half of
    // its last place before the one rounding here does the same.
    const ulongs magnitude = to_ulongs(abs(values));
    const ulongs spare = min(clz(magnitude), (ulongs)63);
    const ulongs product = mul_hi(magnitude << spare, VECTOR(as_ulong)(wide)) >> 1;
    const ulongs lifted = product + ((ulongs)256 << (product >> 62));
    const longs shift = max(to_longs(factor.shift) + to_longs(spare) - 66, (longs)16);
    const longs halves = shift > 63 ? (longs)0 : to_longs(lifted >> to_ulongs(shift));
    const longs sign = to_longs(values < 0 ? -factor.multiplier : factor.multiplier);
    return saturate(((halves + 1) >> 1) * sign);
#else
    const longs tie = TIES ? to_longs(factor.tie & as_uints(values >> 31)) : (longs)0;
    const longs scaled = to_longs(values) * to_longs(factor.multiplier) + (wide - tie);
#if FINISH == BY_HIGH_WORD
    return to_ints(scaled >> 32) >> (factor.shift - 32);
#else
    return saturate(scaled >> to_longs(factor.shift));
#endif
#endif
}

INLINE sums finish(sums values, Factors factors, Stage stage)
{
    ints steps = rescale(values, factors.factor[0]);
#if LEAKY
    steps = values < 0 ? rescale(values, factors.factor[1]) : steps;
#endif
    return min(max(steps, (ints)stage.low), (ints)stage.high) + stage.zero_point;
}

#endif

#if LANES > 1

// Stores the first `count` lanes, or all if there are fewer. Codes wrap to unsigned types.
INLINE void store_lanes(global uchar *bytes, uint index, sums values, int count)
{
    global STORED *target = (global STORED *)bytes + index;
#if defined(HALF)
    if (ALIGNED || count >= LANES) {
        JOIN(VECTOR(vstore_half), _rte)(values, 0, target);
        return;
    }
    float lanes[LANES];
    VECTOR(vstore)(values, 0, lanes);
    for (int lane = 0; lane < LANES; lane++)
        if (lane < count) vstore_half_rte(lanes[lane], lane, target);
#else
    typedef JOIN(STORED, LANES) stored_lanes;
    const stored_lanes stored = JOIN(convert_, JOIN(STORED, LANES))(values);
    if (ALIGNED) {
        *(global stored_lanes *)target = stored;
    } else if (count >= LANES) {
        VECTOR(vstore)(stored, 0, target);
    } else {
        STORED lanes[LANES];
        VECTOR(vstore)(stored, 0, lanes);
        for (int lane = 0; lane < LANES; lane++)
            if (lane < count) target[lane] = lanes[lane];
    }
#endif
}

#endif
