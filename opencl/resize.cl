// Interpolation, with one item for each output element. Indices and weights are [length, taps],
// and the window's kernel size is the number of taps.

#include "tensors.cl"
#include "window.cl"

#define AT(row, column) (pixel_index(image, at.image, row, column) + at.channel)

KERNEL resize_reals(INPUT(x), const global int *restrict rows, const global int *restrict columns,
                    const global float *restrict row_weights,
                    const global float *restrict column_weights, OUTPUT(y), Window image,
                    Codec x_codec, Codec y_codec)
{
    const Position at =
        position_of(get_global_id(0), image.out_height, image.out_width, image.channels);
    if (at.image >= image.images) return;
    const uint first_row = at.row * image.kernel_height;
    const uint first_column = at.column * image.kernel_width;
    float total = 0.0f;
    for (uint j = first_column; j < first_column + image.kernel_width; j++) {
        float tall = 0.0f;
        for (uint i = first_row; i < first_row + image.kernel_height; i++)
            tall += load_real(BYTES(x), AT(rows[i], columns[j]), x_codec) * row_weights[i];
        total += tall * column_weights[j];
    }
    store_real(BYTES(y), get_global_id(0), y_codec, total);
}

// Bilinear. Without a `shift`, the weights are the bits of floats.
KERNEL resize_codes(INPUT(x), const global int *restrict rows, const global int *restrict columns,
                    const global int *restrict row_weights,
                    const global int *restrict column_weights, OUTPUT(y), Window image, Codec codec,
                    int offset, int tie, int shift)
{
    const Position at =
        position_of(get_global_id(0), image.out_height, image.out_width, image.channels);
    if (at.image >= image.images) return;
    long exact = 0;
    float real = 0.0f;
    UNROLL for (int tap = 0; tap < 4; tap++) {
        const uint i = 2 * at.row + tap % 2, j = 2 * at.column + tap / 2;
        const int code = load_code(BYTES(x), AT(rows[i], columns[j]), codec.dtype);
        if (shift) exact += (long)code * row_weights[i] * column_weights[j];
        else real += code * as_float(row_weights[i]) * as_float(column_weights[j]);
    }
    exact += offset - (exact < 0 ? tie : 0);
    const int result = shift ? (int)(exact >> shift) : (int)(real + 0.5f);
    store_integer(BYTES(y), get_global_id(0), codec.dtype, clamp(result, codec.low, codec.high));
}
