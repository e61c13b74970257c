// Pooling of real values, and of codes as they are stored.

#include "tensors.cl"
#include "pixels.cl"

enum Pooling { MaxPool2D, AveragePool2D, L2Pool2D };

// Runs `statement` for the `index` of each element under the window, in the definition's order.
#define FOR_WINDOW(window, at, statement)                                                        \
    for (int i = 0; i < window.kernel_height; i++) {                                             \
        const int row = at.row * window.stride_down + i * window.dilation_down - window.pad_top; \
        for (int j = 0; j < window.kernel_width; j++) {                                          \
            const int column =                                                                   \
                at.column * window.stride_across + j * window.dilation_across - window.pad_left; \
            const uint index = pixel_index(window, at.image, row, column) + at.channel;          \
            if (is_inside(window, row, column)) statement;                                       \
        }                                                                                        \
    }

INLINE float pool(int pooling, float so_far, float value)
{
    if (pooling == MaxPool2D) return LARGER(so_far, value);
    return so_far + (pooling == L2Pool2D ? value * value : value);
}

// `counts` has the divisor of each output pixel.
KERNEL pool_reals(INPUT(x), const global int *restrict counts, OUTPUT(y), Window window,
                  int pooling, Activation activation, Codec x_codec, Codec y_codec)
{
    Position at = output_position(window);
    if (at.image >= window.images) return;
    FOR_CHANNELS(window, at) {
        float result = pooling == MaxPool2D ? -INFINITY : 0.0f;
        FOR_WINDOW(window, at, result = pool(pooling, result, load_real(BYTES(x), index, x_codec)))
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
