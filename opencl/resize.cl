// Interpolation. Indices and weights are [length, taps], with the taps as the window's kernel size.

#include "tensors.cl"
#include "pixels.cl"

KERNEL resize_reals(INPUT(x), const global int *restrict rows, const global int *restrict columns,
                    const global float *restrict row_weights,
                    const global float *restrict column_weights, OUTPUT(y), Window window,
                    Codec x_codec, Codec y_codec)
{
    Position at = output_position(window);
    if (at.image >= window.images) return;
    const uint first_row = at.row * window.kernel_height;
    const uint first_column = at.column * window.kernel_width;
    FOR_CHANNELS(window, at) {
        float total = 0.0f;
        for (uint j = first_column; j < first_column + window.kernel_width; j++) {
            float tall = 0.0f;
            for (uint i = first_row; i < first_row + window.kernel_height; i++) {
                const uint index = pixel_index(window, at.image, rows[i], columns[j]) + at.channel;
                tall += load_real(BYTES(x), index, x_codec) * row_weights[i];
            }
            total += tall * column_weights[j];
        }
        store_real(BYTES(y), target, y_codec, total);
    }
}

// Bilinear. Without a `shift`, the weights are the bits of floats.
KERNEL resize_codes(INPUT(x), const global int *restrict rows, const global int *restrict columns,
                    const global int *restrict row_weights,
                    const global int *restrict column_weights, OUTPUT(y), Window window,
                    Codec codec, int offset, int tie, int shift)
{
    Position at = output_position(window);
    if (at.image >= window.images) return;
    uint pixels[4];
    int down[4], across[4];
    UNROLL for (int tap = 0; tap < 4; tap++) {
        const uint i = 2 * at.row + tap % 2, j = 2 * at.column + tap / 2;
        pixels[tap] = pixel_index(window, at.image, rows[i], columns[j]);
        down[tap] = row_weights[i];
        across[tap] = column_weights[j];
    }
    FOR_CHANNELS(window, at) {
        long exact = 0;
        float real = 0.0f;
        UNROLL for (int tap = 0; tap < 4; tap++) {
            const int code = load_code(BYTES(x), pixels[tap] + at.channel, codec.dtype);
            if (shift) exact += (long)code * down[tap] * across[tap];
            else real += code * as_float(down[tap]) * as_float(across[tap]);
        }
        exact += offset - (exact < 0 ? tie : 0);
        const int result = shift ? (int)(exact >> shift) : (int)(real + 0.5f);
        store_integer(BYTES(y), target, codec.dtype, min(max(result, codec.low), codec.high));
    }
}
