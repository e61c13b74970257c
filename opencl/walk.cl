// A loop over an index space, which up to three operands follow by their own strides.

#define MAX_RANK 6

// The innermost axis comes first. Strides wrap, and so can be negative.
typedef struct {
    uint size, rank;
    uint first[3];
    struct {
        uint length, strides[3];
    } axes[MAX_RANK];
} Walk;

// The element of each operand at this index.
INLINE uint3 places_of(uint index, Walk walk)
{
    uint3 places = (uint3)(walk.first[0], walk.first[1], walk.first[2]);
    UNROLL for (int axis = 0; axis < MAX_RANK; axis++) {
        const uint3 strides = (uint3)(walk.axes[axis].strides[0], walk.axes[axis].strides[1],
                                      walk.axes[axis].strides[2]);
        if (axis + 1 == walk.rank) return places + index * strides;
        const uint outer = index / walk.axes[axis].length;
        places += (index - outer * walk.axes[axis].length) * strides;
        index = outer;
    }
    return places;
}
