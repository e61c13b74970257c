// Summarize, for calibration. BIN_SHIFT, FIRST_KEY and BINS_PER_SIGN are as in ops/statistics.py.

#include "tensors.cl"

#define BINS (2 * BINS_PER_SIGN)

// Reduces `size` values to three planes of `count`: minima, maxima and sums of squares. `count` is
// a multiple of the channels, so each item keeps to one. If it `merges`, x is three such planes.
KERNEL take_moments(INPUT(x), OUTPUT(y), uint size, uint count, int merges)
{
    const uint own = get_global_id(0);
    if (own >= count) return;
    const global float *values = (const global float *)BYTES(x);
    const size_t plane = merges ? size : 0;
    float low = INFINITY, high = -INFINITY, squares = 0.0f;
    for (uint index = own; index < size; index += count) {
        const float value = values[index];
        low = fmin(low, value);
        high = fmax(high, values[index + plane]);
        squares += merges ? values[index + 2 * plane] : value * value;
    }
    global float *moments = (global float *)BYTES(y) + own;
    moments[0] = low;
    moments[count] = high;
    moments[2 * (size_t)count] = squares;
}

KERNEL clear_bins(OUTPUT(counts))
{
    ((global int *)BYTES(counts))[get_global_id(0)] = 0;
}

// Each work-group counts `share` values in local memory, then adds the bins that it used.
KERNEL count_bins(INPUT(x), OUTPUT(counts), uint size, uint share)
{
    local int bins[BINS];
    for (int bin = get_local_id(0); bin < BINS; bin += GROUP) bins[bin] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint first = get_group_id(0) * share, end = min(first + share, size);
    for (uint index = first + get_local_id(0); index < end; index += GROUP) {
        const uint bits = ((const global uint *)BYTES(x))[index];
        const int key = (bits & INT_MAX) >> BIN_SHIFT;
        const int bin = clamp(key - FIRST_KEY, 0, BINS_PER_SIGN - 1) + (bits >> 31) * BINS_PER_SIGN;
        if (GROUP == 1) bins[bin]++;
        else atomic_inc(bins + bin);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int bin = get_local_id(0); bin < BINS; bin += GROUP)
        if (bins[bin]) atomic_add((global int *)BYTES(counts) + bin, bins[bin]);
}
