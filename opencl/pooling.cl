// Pooling of real values, and of codes as they are stored.

#include "tensors.cl"
#include "pixels.cl"

enum Pooling { MaxPool2D, AveragePool2D, L2Pool2D };

// Runs `statement` for the `index` of the element at (i, j) in the window, unless that is padding.
#define AT_TAP(window, at, i, j, statement)                                                      \
    do {                                                                                         \
        const int row = at.row * window.stride_down + i * window.dilation_down - window.pad_top; \
        const int column =                                                                       \
            at.column * window.stride_across + j * window.dilation_across - window.pad_left;     \
        const uint index = pixel_index(window, at.image, row, column) + at.channel;              \
        if (is_inside(window, row, column)) statement;                                           \
    } while (0)

#define FOR_WINDOW(window, at, statement)           \
    for (int i = 0; i < window.kernel_height; i++)  \
        for (int j = 0; j < window.kernel_width; j++) AT_TAP(window, at, i, j, statement);

INLINE float pool(int pooling, float so_far, float value)
{
    if (pooling == MaxPool2D) return LARGER(so_far, value);
    return so_far + (pooling == L2Pool2D ? value * value : value);
}

// `counts` has the divisor of each output pixel. The order of a sum is part of its definition: row
// after row if it goes `by_rows`, and else down each column first.
KERNEL pool_reals(INPUT(x), const global int *restrict counts, OUTPUT(y), Window window,
                  int pooling, int by_rows, Activation activation, Codec x_codec, Codec y_codec)
{
    Position at = output_position(window);
    if (at.image >= window.images) return;
    FOR_CHANNELS(window, at) {
        float result = pooling == MaxPool2D ? -INFINITY : 0.0f;
#define POOL_INTO(total) total = pool(pooling, total, load_real(BYTES(x), index, x_codec))
        if (by_rows || pooling == MaxPool2D) {
            FOR_WINDOW(window, at, POOL_INTO(result))
        } else {
            for (int j = 0; j < window.kernel_width; j++) {
                float sum = 0.0f;
                for (int i = 0; i < window.kernel_height; i++)
                    AT_TAP(window, at, i, j, POOL_INTO(sum));
                result += sum;
            }
        }
        if (pooling != MaxPool2D) result /= counts[at.row * window.out_width + at.column];
        if (pooling == L2Pool2D) result = sqrt(result);
        ACTIVATE(result, activation);
        store_real(BYTES(y), target, y_codec, result);
    }
}

KERNEL pool_codes(INPUT(x), const global int *restrict counts, OUTPUT(y), Window window,
                  int pooling, int dtype, int low, int high, int truncates)
{
    Position at = output_position(window);
    if (at.image >= window.images) return;
    FOR_CHANNELS(window, at) {
        int result = low;
        if (pooling == MaxPool2D) {
            FOR_WINDOW(window, at, result = max(result, load_code(BYTES(x), index, dtype)))
        } else {
            long sum = 0;
            FOR_WINDOW(window, at, sum += load_code(BYTES(x), index, dtype))
            const int count = counts[at.row * window.out_width + at.column];
            const int nudge = truncates ? 0 : count / 2;
            result = (sum < 0 ? sum - nudge : sum + nudge) / count;
        }
        store_integer(BYTES(y), target, dtype, clamp(result, low, high));
    }
}
