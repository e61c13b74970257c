// Lays out weights that the model computes, as the host lays out constant ones.

#include "tensors.cl"

// `places` has, for each packed float of one matrix, its place in `w` from 1, or 0 for a zero.
KERNEL pack_weights(INPUT(w), const global int *restrict places, OUTPUT(packed), uint count,
                    uint matrix_size, uint packed_size, Codec codec)
{
    const uint index = get_global_id(0);
    if (index >= count) return;
    const uint place = places[index % packed_size], first = index / packed_size * matrix_size;
    const float weight = place ? load_real(BYTES(w), first + place - 1, codec) : 0.0f;
    ((global float *)BYTES(packed))[index] = weight;
}
