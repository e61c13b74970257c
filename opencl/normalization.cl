// Softmax and norms of real values along each row.

#include "tensors.cl"
#include "rows.cl"

KERNEL softmax(INPUT(x), OUTPUT(y), Rows rows, float beta, int is_logarithm, Codec x_codec,
               Codec y_codec)
{
    local float shared[GROUP];
    const Row row = own_row(rows);
    const float sign = beta < 0.0f ? -1.0f : 1.0f;
    float largest = -INFINITY;
    FOR_SHARE(rows, row)
        largest = fold_reals(MAXIMUM, largest, sign * load_real(BYTES(x), index, x_codec));
    largest = team_reals(MAXIMUM, largest, shared, rows);

#define SHIFTED ((sign * load_real(BYTES(x), index, x_codec) - largest) * fabs(beta))
    // The largest terms are 1, and would swallow the small ones: they are counted apart.
    float2 partial = 0.0f;
    float peaks = 0.0f;
    FOR_SHARE(rows, row) {
        const float shifted = SHIFTED;
        if (shifted == 0.0f) peaks += 1.0f;
        else partial = add_carefully(partial, exp(shifted));
    }
    peaks = team_reals(SUM, peaks, shared, rows);
    const float others = team_reals(SUM, settled(partial), shared, rows);
    if (!row.stores) return;
    const float total = peaks + others, logarithm = log1p(others + (peaks - 1.0f));
    FOR_SHARE(rows, row) {
        const float shifted = SHIFTED;
        const float result = is_logarithm ? shifted - logarithm : exp(shifted) / total;
        store_real(BYTES(y), index, y_codec, result);
    }
}

// Divides by `max(sqrt(sum of squares / count + epsilon), least)`, after taking off the mean if it
// `centers`. `scale` and `bias` are float32, with one value for each position in a row.
KERNEL normalize_rows(INPUT(x), INPUT(scale), INPUT(bias), OUTPUT(y), Rows rows, int centers,
                      float count, float epsilon, float least, int is_affine, Codec x_codec,
                      Codec y_codec)
{
    local float shared[GROUP];
    const Row row = own_row(rows);
    float2 partial = 0.0f;
    if (centers)
        FOR_SHARE(rows, row) partial = add_carefully(partial, load_real(BYTES(x), index, x_codec));
    const float mean = team_reals(SUM, settled(partial), shared, rows) / count;

    partial = 0.0f;
    FOR_SHARE(rows, row) {
        const float centered = load_real(BYTES(x), index, x_codec) - mean;
        partial = add_carefully(partial, centered * centered);
    }
    const float squares = team_reals(SUM, settled(partial), shared, rows);
    const float norm = fold_reals(MAXIMUM, sqrt(squares / count + epsilon), least);
    if (!row.stores) return;
    FOR_SHARE(rows, row) {
        float result = (load_real(BYTES(x), index, x_codec) - mean) / norm;
        if (is_affine) {
            result *= ((const global float *)BYTES(scale))[position];
            result += ((const global float *)BYTES(bias))[position];
        }
        store_real(BYTES(y), index, y_codec, result);
    }
}
