// Quantizing and dequantizing with a scale for each channel.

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
