// Any elementwise function of one 8-bit or 16-bit tensor, or of two 8-bit ones, as a table.

#include "tensors.cl"
#include "walk.cl"

KERNEL look_up(INPUT(x), const global uchar *restrict table, OUTPUT(y), uint count, int dtype,
               int size)
{
    const uint index = get_global_id(0);
    if (index >= count) return;
    copy_element(table, load_code(BYTES(x), index, dtype), BYTES(y), index, size);
}

// The table is [256, 256].
KERNEL look_up_pairs(INPUT(a), INPUT(b), const global uchar *restrict table, OUTPUT(y), Walk walk,
                     int size)
{
    const uint index = get_global_id(0);
    if (index >= walk.size) return;
    const uint3 places = places_of(index, walk);
    copy_element(table, BYTES(a)[places.x] << 8 | BYTES(b)[places.y], BYTES(y), index, size);
}

INLINE uint4 bytes_of(uint word) { return (uint4)word >> (uint4)(0, 8, 16, 24) & 255; }

// As either of those, from bytes to bytes, with four elements for each place of the walk.
KERNEL look_up_words(INPUT(a), INPUT(b), const global uchar *restrict table, OUTPUT(y), Walk walk,
                     int has_pairs)
{
    const uint index = get_global_id(0);
    if (index >= walk.size) return;
    const uint3 places = places_of(index, walk);
    uint4 keys = bytes_of(((const global uint *)BYTES(a))[places.x]);
    if (has_pairs) keys = keys << 8 | bytes_of(((const global uint *)BYTES(b))[places.y]);
    ((global uchar4 *)BYTES(y))[index] =
        (uchar4)(table[keys.x], table[keys.y], table[keys.z], table[keys.w]);
}
