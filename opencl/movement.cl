// Moving elements of `size` bytes. The host widens them where neighbours move together.

#include "tensors.cl"
#include "walk.cl"

KERNEL copy_strided(INPUT(x), OUTPUT(y), Walk walk, int size)
{
    if (get_global_id(0) >= walk.size) return;
    const uint3 places = places_of(get_global_id(0), walk);
    copy_element(BYTES(x), places.x, BYTES(y), places.y, size);
}

// The walk gives the start of a row of `x` and the place of an index. An index out of range reads
// an end of the row here, and the host reports it.
KERNEL gather(INPUT(x), INPUT(indices), OUTPUT(y), Walk walk, int size, int dtype, int length,
              uint stride)
{
    if (get_global_id(0) >= walk.size) return;
    const uint3 places = places_of(get_global_id(0), walk);
    const long wanted = load_integer(BYTES(indices), places.y, dtype);
    const uint position = clamp(wanted < 0 ? wanted + length : wanted, 0L, length - 1L);
    copy_element(BYTES(x), places.x + position * stride, BYTES(y), get_global_id(0), size);
}

KERNEL choose(INPUT(condition), INPUT(a), INPUT(b), OUTPUT(y), Walk walk, int size)
{
    const uint index = get_global_id(0);
    if (index >= walk.size) return;
    const uint3 places = places_of(index, walk);
    if (BYTES(condition)[places.x]) copy_element(BYTES(a), places.y, BYTES(y), index, size);
    else copy_element(BYTES(b), places.z, BYTES(y), index, size);
}
