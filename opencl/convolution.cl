// Convolutions, dense layers and matrix products, as one tiled matrix product.
//
// Each row is the patch under one output pixel, and each column a filter. Both are read in words:
// a float, or four bytes if PACKED. A work-group of DOWN x ACROSS items takes one tile of the
// output, and brings STEP words of its patches and filters at a time into local memory. Each item
// keeps ROWS x VECTORS vectors of sums in registers.
//
// CENTERS   whether packed filters have zero points, which take the sum of each patch

#include "tensors.cl"
#include "window.cl"
#include "output_stage.cl"
#include "staging.cl"
#include "dot4.cl"

#define TILE_ROWS (ROWS * DOWN)
#define TILE_VECTORS (VECTORS * ACROSS)
#define WORD_ELEMENTS (PACKED ? 4 : 1)
#define STEP_CHUNKS (STEP * WORD_ELEMENTS / CHUNK)
// So many items share the loading of one patch, which leaves each of them 8 patches at most.
#define LOADERS LEAST(LEAST(GROUP, STEP_CHUNKS), GROUP == 1 ? 1 : 8 * GROUP / TILE_ROWS)
#define LEAST(a, b) ((a) < (b) ? (a) : (b))
// Spare words put neighbouring patches in different banks.
#define PATCH_WORDS (STEP + (DOWN > 1 ? 4 : 0))

#if PACKED
typedef uint word;
typedef uints words;

INLINE words multiply_add(word a, words b, words sum)
{
    return (words)(dot4(a, b.x, sum.x), dot4(a, b.y, sum.y), dot4(a, b.z, sum.z),
                   dot4(a, b.w, sum.w));
}
#else
typedef float word;
typedef floats words;

INLINE words multiply_add(word a, words b, words sum) { return fma((words)a, b, sum); }
#endif

// Floats hold the sums of bytes exactly for one STEP, and are then added to integers. A CPU
// does so with all sums: only its innermost loop then has to be unrolled, which it compiles slowly.
#define FLUSHES (!PACKED && (FINISH != BY_ACTIVATION || GROUP == 1))
#if GROUP == 1
#define UNROLL_ON_GPU _Pragma("nounroll")
#else
#define UNROLL_ON_GPU UNROLL
#endif

typedef struct {
    int rows;           // for each matrix
    int matrices;       // more than one if each image has its own filters
    int depth;          // in words: a multiple of 4, and of a chunk
    int outputs;
    int group_outputs;
    int group_channels;
    int group_panels;   // a panel is the filters of one tile
    int panels;
    int joins_runs;     // whether all runs have these filters, and so can share tiles
} Product;

// `taps` has the row, the column and the offset of each chunk within a patch. `w` is
// [matrices, panels, depth, TILE_VECTORS]; the other tables are [panels, TILE_VECTORS].
KERNEL convolve(INPUT(x), INPUT(w), INPUT(bias), const global int4 *restrict taps,
                const global uints *restrict centers, const global Factors *restrict factors,
                OUTPUT(y), Window window, Product product, Source source, Stage stage)
{
    local int4 origins[TILE_ROWS];
    local word patches[TILE_ROWS][PATCH_WORDS] __attribute__((aligned(64)));
#if DOWN > 1
    local words filters[STEP * TILE_VECTORS];
#endif

    const uint item = get_local_id(0), down = item / ACROSS, across = item % ACROSS;
    const uint run = product.joins_runs ? 0 : get_group_id(1);
    const uint rows = product.rows * (product.joins_runs ? get_num_groups(1) : 1);
    const uint tile = get_group_id(0) + (get_group_id(1) - run) * get_num_groups(0);
    const uint panel = tile % product.panels, band = tile / product.panels;
    const uint bands = (rows + TILE_ROWS - 1) / TILE_ROWS;
    const uint matrix = band / bands, first_row = band % bands * TILE_ROWS;
    if (matrix >= product.matrices) return;
    const uint group = panel / product.group_panels;

    for (uint i = item; i < TILE_ROWS; i += GROUP) {
        const uint row = matrix * rows + min(first_row + i, rows - 1);
        const Position at = position_of(row, window.out_height, window.out_width, 1);
        const int top = at.row * window.stride_down - window.pad_top;
        const int left = at.column * window.stride_across - window.pad_left;
        const uint index = pixel_index(window, at.image, top, left);
        origins[i] = (int4)(top, left, index + group * product.group_channels, 0);
    }

    const global uchar *pixels = BYTES_OF_RUN(x, run);
    const global words *weights = (const global words *)BYTES_OF_RUN(w, run) +
                                  (size_t)(matrix * product.panels + panel) * product.depth *
                                      TILE_VECTORS;
    words partial[ROWS][VECTORS];
    sums totals[ROWS][VECTORS];
    uint patch_sums[ROWS];
    UNROLL for (int r = 0; r < ROWS; r++) {
        patch_sums[r] = 0;
        UNROLL for (int v = 0; v < VECTORS; v++) {
            partial[r][v] = 0;
            totals[r][v] = 0;
        }
    }

    for (int start = 0; start < product.depth; start += STEP) {
        const int count = min(STEP, product.depth - start);
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int c = item % LOADERS; c < count * WORD_ELEMENTS / CHUNK; c += LOADERS) {
            const int4 tap = taps[start / STEP * STEP_CHUNKS + c];
            UNROLL_ON_GPU for (int first = 0; first < TILE_ROWS; first += GROUP / LOADERS) {
                const int row = first + item / LOADERS;
                if (TILE_ROWS % (GROUP / LOADERS) && row >= TILE_ROWS) break;
                const int4 at = as_int4(as_uint4(origins[row]) + as_uint4(tap));
                ((local chunk *)patches[row])[c] =
                    load_chunk(pixels, at.z, is_inside(window, at.x, at.y), source);
            }
        }
#if DOWN > 1
        UNROLL for (int first = 0; first < STEP * TILE_VECTORS; first += GROUP)
            if (first + item < count * TILE_VECTORS) filters[first + item] = weights[first + item];
#else
        const global words *filters = weights;
#endif
        weights += STEP * TILE_VECTORS;
        barrier(CLK_LOCAL_MEM_FENCE);

        for (int four = 0; four < count / 4; four++) {
            UNROLL_ON_GPU for (int i = 0; i < 4; i++) {
                const int k = 4 * four + i;
                UNROLL for (int r = 0; r < ROWS; r++) {
                    const word a = patches[down + r * DOWN][k];
                    UNROLL for (int v = 0; v < VECTORS; v++) {
                        const words b = filters[k * TILE_VECTORS + v * ACROSS + across];
                        partial[r][v] = multiply_add(a, b, partial[r][v]);
                    }
#if CENTERS
                    patch_sums[r] = dot4(a, 0x01010101, patch_sums[r]);
#endif
                }
            }
        }
#if FLUSHES
        UNROLL for (int r = 0; r < ROWS; r++) {
            UNROLL for (int v = 0; v < VECTORS; v++) {
                totals[r][v] = add_sums(totals[r][v], to_sums(partial[r][v]));
                partial[r][v] = 0;
            }
        }
#endif
    }

    UNROLL_ON_GPU for (int v = 0; v < VECTORS; v++) {
        const uint vector = panel * TILE_VECTORS + v * ACROSS + across;
        const int column = (vector - group * product.group_panels * TILE_VECTORS) * LANES;
        if (column >= product.group_outputs) break;
        const sums offset = ((const global sums *)BYTES_OF_RUN(bias, run))[vector];
        const Factors factor = factors[vector];
        UNROLL_ON_GPU for (int r = 0; r < ROWS; r++) {
#if FLUSHES
            const sums total = totals[r][v];
#elif PACKED
            const uints excess = CENTERS ? centers[vector] * patch_sums[r] : (uints)0;
            const sums total = as_ints(partial[r][v] - excess);
#else
            const sums total = partial[r][v];
#endif
            const uint row = first_row + down + r * DOWN;
            const uint index =
                (matrix * rows + row) * product.outputs + group * product.group_outputs + column;
            const sums result = finish(add_sums(total, offset), factor, stage);
            if (row < rows)
                store_lanes(BYTES_OF_RUN(y, run), index, result, product.group_outputs - column);
        }
    }
}
