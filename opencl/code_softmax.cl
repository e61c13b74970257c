// Softmax of 8-bit codes, as ops/formulas defines it. `exps` is indexed by `largest - code`.

#include "tensors.cl"
#include "rows.cl"

#define ONE INT_MAX  // the nearest to it in Q0.31

INLINE long multiply(long a, long b) { return (a * b + (1 << 30)) >> 31; }

INLINE long times_saturated(long value, int factor)
{
    return clamp(value * factor, (long)INT_MIN, (long)INT_MAX);
}

// 1 / (1 + x) in Q0.31, by three Newton steps from 48/17 - 32/17 * d in Q2.29.
INLINE long one_over_one_plus(long x)
{
    const long half_denominator = (x + ONE + 1) >> 1;
    long estimate = 1515870810 + multiply(half_denominator, -1010580540);
    for (int step = 0; step < 3; step++) {
        const long error = (1 << 29) - multiply(half_denominator, estimate);
        estimate += times_saturated(multiply(estimate, error), 4);
    }
    return times_saturated(estimate, 2);
}

INLINE int largest_code(const global uchar *x, int dtype, Rows rows, Row row, local long *shared)
{
    int largest = INT_MIN;
    FOR_SHARE(rows, row) largest = max(largest, load_code(x, index, dtype));
    return team_integers(MAXIMUM, largest, shared, rows);
}

#define EXP_AT(index) exps[largest - load_code(BYTES(x), index, x_dtype)]

KERNEL fixed_softmax(INPUT(x), const global int *restrict exps, OUTPUT(y), Rows rows, int x_dtype,
                     Codec y_codec, int y_bits)
{
    local long shared[GROUP];
    const Row row = own_row(rows);
    const int largest = largest_code(BYTES(x), x_dtype, rows, row, shared);
    long total = 0;
    FOR_SHARE(rows, row) total += ((long)EXP_AT(index) + (1 << 11)) >> 12;
    total = team_integers(SUM, total, shared, rows);
    if (!row.stores) return;

    const int exponent = 63 - clz(total);
    const long normalized = exponent < 31 ? total << (31 - exponent) : total >> (exponent - 31);
    const long mantissa = one_over_one_plus(normalized - (1L << 31));
    const int shift = exponent + 12 - y_bits;
    FOR_SHARE(rows, row) {
        const long steps = (multiply(EXP_AT(index), mantissa) + (1L << (shift - 1))) >> shift;
        store_integer(BYTES(y), index, y_codec.dtype, min(steps + y_codec.low, (long)y_codec.high));
    }
}

// A value that rounds as `part * factor / total` does: exact products place it beside a half.
INLINE float ratio_steps(float part, float factor, float total)
{
    const float middle = trunc(min(part * (factor / total), 0x1p17f)) + 0.5f;
    const float left = part * factor, right = middle * total;
    const float errors = fma(part, factor, -left) - fma(middle, total, -right);
    return middle + 0.25f * sign(left == right ? errors : left - right);
}

// RatioSoftmax if `is_ratio`, and else FloatSoftmax. The codec only rounds and adds the zero point.
KERNEL float_softmax(INPUT(x), const global float *restrict exps, OUTPUT(y), Rows rows, int x_dtype,
                     Codec y_codec, float factor, int is_ratio)
{
    local long shared[GROUP];
    const Row row = own_row(rows);
    const int largest = largest_code(BYTES(x), x_dtype, rows, row, shared);
    if (!row.stores) return;
    // The order of the additions is part of the result, so every member makes them all.
    float total = 0.0f;
    for (uint position = 0; position < rows.length; position++)
        total += EXP_AT(row.first + position * rows.inner);
    const float inverse = 1.0f / (total * factor);
    FOR_SHARE(rows, row) {
        const float part = EXP_AT(index);
        const float steps = is_ratio ? ratio_steps(part, factor, total) : part * inverse;
        store_integer(BYTES(y), index, y_codec.dtype, quantize(steps, y_codec));
    }
}
