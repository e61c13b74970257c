// Reductions of each row to one element.

#include "tensors.cl"
#include "rows.cl"

KERNEL reduce_reals(INPUT(x), OUTPUT(y), Rows rows, int fold, float divisor, Codec x_codec,
                    Codec y_codec)
{
    local float shared[GROUP];
    const Row row = own_row(rows);
    float2 total = 0.0f;
    float result = fold == PRODUCT ? 1.0f : fold == MAXIMUM ? -INFINITY : INFINITY;
    FOR_SHARE(rows, row) {
        const float value = load_real(BYTES(x), index, x_codec);
        if (fold == SUM) total = add_carefully(total, value);
        else result = fold_reals(fold, result, value);
    }
    result = team_reals(fold, fold == SUM ? settled(total) : result, shared, rows);
    if (row.stores && row.member == 0)
        store_real(BYTES(y), row.number, y_codec, fold == SUM ? result / divisor : result);
}

KERNEL reduce_integers(INPUT(x), OUTPUT(y), Rows rows, int fold, int divisor, int dtype)
{
    local long shared[GROUP];
    const Row row = own_row(rows);
    long result = fold == SUM ? 0 : fold == PRODUCT ? 1 : fold == MAXIMUM ? LONG_MIN : LONG_MAX;
    FOR_SHARE(rows, row) result = fold_integers(fold, result, load_integer(BYTES(x), index, dtype));
    result = team_integers(fold, result, shared, rows);
    if (row.stores && row.member == 0) store_integer(BYTES(y), row.number, dtype, result / divisor);
}

// An integer that is largest for the wanted extreme. As in NumPy, a NaN beats any number.
INLINE int rank_of(const global uchar *x, uint index, Codec codec, int finds_minimum)
{
    int rank;
    if (codec.dtype <= BFLOAT16) {
        const float value = load_real(x, index, codec);
        if (isnan(value)) return INT_MAX;
        rank = value < 0.0f ? -as_int(fabs(value)) : as_int(fabs(value));
    } else {
        rank = load_integer(x, index, codec.dtype);
    }
    return finds_minimum ? ~rank : rank;
}

KERNEL find_extreme(INPUT(x), OUTPUT(y), Rows rows, int finds_minimum, int takes_last,
                    Codec x_codec, int y_dtype)
{
    local long shared[GROUP];
    const Row row = own_row(rows);
    // The position is the low half of each key, and so breaks ties.
    const uint order = takes_last ? 0 : UINT_MAX;
    long best = LONG_MIN;
    FOR_SHARE(rows, row) {
        const int rank = rank_of(BYTES(x), index, x_codec, finds_minimum);
        best = max(best, upsample(rank, position ^ order));
    }
    best = team_integers(MAXIMUM, best, shared, rows);
    if (row.stores && row.member == 0)
        store_integer(BYTES(y), row.number, y_dtype, (uint)best ^ order);
}
