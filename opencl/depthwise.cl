// Depthwise convolution. Each item takes LANES channels of ROWS x COLUMNS output pixels.
//
// Bytes multiply as floats, which hold the sum of up to 256 such products exactly.

#include "tensors.cl"
#include "window.cl"
#include "output_stage.cl"
#include "staging.cl"

// With a square window fixed by the build, the loops unroll and neighbours share their loads.
#ifdef SIZE
#define UNROLL_WINDOW UNROLL
#else
#define UNROLL_WINDOW
#endif

// `w` is [kernel height, kernel width, vectors].
KERNEL convolve_depthwise(INPUT(x), INPUT(w), INPUT(bias), const global Factors *restrict factors,
                          OUTPUT(y), Window window, Source source, Stage stage)
{
#ifdef SIZE
    window.kernel_height = window.kernel_width = SIZE;
    window.stride_down = window.stride_across = STRIDE;
    window.dilation_down = window.dilation_across = 1;
#endif
    const uint vectors = (window.channels + LANES - 1) / LANES;
    const Position at = position_of(get_global_id(0), (window.out_height + ROWS - 1) / ROWS,
                                    (window.out_width + COLUMNS - 1) / COLUMNS, vectors);
    if (at.image >= window.images) return;
    const int first_row = at.row * ROWS, first_column = at.column * COLUMNS;
    const int top = first_row * window.stride_down - window.pad_top;
    const int left = first_column * window.stride_across - window.pad_left;
    const uint channel = at.channel * LANES;
    const uint origin = pixel_index(window, at.image, top, left) + channel;
    const global floats *weights = (const global floats *)BYTES(w) + at.channel;

    floats partial[ROWS][COLUMNS];
    UNROLL for (int r = 0; r < ROWS; r++)
        UNROLL for (int c = 0; c < COLUMNS; c++) partial[r][c] = 0;

    UNROLL_WINDOW for (int i = 0; i < window.kernel_height; i++) {
        UNROLL_WINDOW for (int j = 0; j < window.kernel_width; j++) {
            const floats weight = weights[(i * window.kernel_width + j) * vectors];
            UNROLL for (int r = 0; r < ROWS; r++) {
                UNROLL for (int c = 0; c < COLUMNS; c++) {
                    const int row = r * window.stride_down + i * window.dilation_down;
                    const int column = c * window.stride_across + j * window.dilation_across;
                    const floats values =
                        load_chunk(BYTES(x), origin + pixel_index(window, 0, row, column),
                                   is_inside(window, top + row, left + column), source);
                    partial[r][c] = fma(values, weight, partial[r][c]);
                }
            }
        }
    }

    const sums offset = ((const global sums *)BYTES(bias))[at.channel];
    const Factors factor = factors[at.channel];
    UNROLL for (int r = 0; r < ROWS; r++) {
        UNROLL for (int c = 0; c < COLUMNS; c++) {
            const sums total = add_sums(to_sums(partial[r][c]), offset);
            const int row = first_row + r, column = first_column + c;
            const uint pixel = (at.image * window.out_height + row) * window.out_width + column;
            const sums result = finish(total, factor, stage);
            if (row < window.out_height && column < window.out_width)
                store_lanes(BYTES(y), pixel * window.channels + channel, result,
                            window.channels - channel);
        }
    }
}
