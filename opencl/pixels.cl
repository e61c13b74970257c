// Kernels that compute each element of an output image on its own.
//
// SERIAL   whether an item takes a whole pixel, as suits a CPU, or else one of its channels

#include "window.cl"

INLINE Position output_position(Window window)
{
    const uint shares = SERIAL ? 1 : window.channels;
    return position_of(get_global_id(0), window.out_height, window.out_width, shares);
}

// Loops over this item's channels of the pixel `at`, with the `target` index of each.
#define FOR_CHANNELS(window, at)                                          \
    for (uint share = SERIAL ? window.channels : 1,                       \
              target = get_global_id(0) * share, end = target + share;    \
         target < end; target++, at.channel++)
