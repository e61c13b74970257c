// Quantizing and dequantizing with a scale for each channel, or one that comes from the data.

#include "tensors.cl"
#include "walk.cl"

// The walk goes through the two tables of codecs.
KERNEL convert_channels(INPUT(x), const global Codec *restrict x_codecs,
                        const global Codec *restrict y_codecs, OUTPUT(y), Walk walk)
{
    const uint index = get_global_id(0);
    if (index >= walk.size) return;
    const uint3 places = places_of(index, walk);
    store_real(BYTES(y), index, y_codecs[places.y], load_real(BYTES(x), index, x_codecs[places.x]));
}

// DynamicQuantize. `moments` starts with the least and the largest element of x.
KERNEL quantize_to_range(INPUT(x), INPUT(moments), OUTPUT(y), OUTPUT(scale), OUTPUT(zero_point),
                         uint count)
{
    const uint index = get_global_id(0);
    if (index >= count) return;
    const global float *extremes = (const global float *)BYTES(moments);
    const float low = fmin(extremes[0], 0.0f), high = fmax(extremes[1], 0.0f);
    Codec codec = {.dtype = UINT8, .scale = high > low ? (high - low) / 255.0f : 1.0f, .high = 255};
    codec.zero_point = quantize(-low, codec);
    BYTES(y)[index] = quantize(((const global float *)BYTES(x))[index], codec);
    if (index == 0) {
        *(global float *)BYTES(scale) = codec.scale;
        *BYTES(zero_point) = codec.zero_point;
    }
}
