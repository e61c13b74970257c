// A tensor read as [outer, length, inner], with a team of items for each row along `length`.
//
// A team is a power of two of neighbours in a work-group. Teams beyond the last row repeat it and
// store nothing, so that every item reaches every barrier.

typedef struct {
    uint count;  // outer * inner
    uint length, inner, team;
} Rows;

typedef struct {
    uint number;
    uint first;   // the index of its first element
    uint member;  // this item's place in the team
    bool stores;
} Row;

INLINE Row own_row(Rows rows)
{
    const uint wanted = get_group_id(0) * (GROUP / rows.team) + get_local_id(0) / rows.team;
    const uint number = min(wanted, rows.count - 1);
    const uint first = number / rows.inner * rows.length * rows.inner + number % rows.inner;
    const Row row = {number, first, get_local_id(0) % rows.team, wanted == number};
    return row;
}

// Loops over this item's share of the row: the element `index` is at `position` along it.
#define FOR_SHARE(rows, row)                                                        \
    for (uint position = row.member, index = row.first + position * rows.inner;     \
         position < rows.length; position += rows.team, index += rows.team * rows.inner)

enum Fold { SUM, PRODUCT, MAXIMUM, MINIMUM };

INLINE float fold_reals(int fold, float a, float b)
{
    if (fold == SUM) return a + b;
    if (fold == PRODUCT) return a * b;
    return fold == MAXIMUM ? LARGER(a, b) : SMALLER(a, b);
}

INLINE long fold_integers(int fold, long a, long b)
{
    if (fold == SUM) return (ulong)a + (ulong)b;
    if (fold == PRODUCT) return (ulong)a * (ulong)b;
    return fold == MAXIMUM ? max(a, b) : min(a, b);
}

// Gives each member the fold of the whole team's values. `shared` has GROUP elements.
#define DEFINE_TEAM_FOLD(name, type, fold_two)                             \
    INLINE type name(int fold, type value, local type *shared, Rows rows)  \
    {                                                                      \
        barrier(CLK_LOCAL_MEM_FENCE);                                      \
        shared[get_local_id(0)] = value;                                   \
        barrier(CLK_LOCAL_MEM_FENCE);                                      \
        const uint leader = get_local_id(0) & -rows.team;                  \
        value = shared[leader];                                            \
        for (uint member = 1; member < rows.team; member++)                \
            value = fold_two(fold, value, shared[leader + member]);        \
        return value;                                                      \
    }

DEFINE_TEAM_FOLD(team_reals, float, fold_reals)
DEFINE_TEAM_FOLD(team_integers, long, fold_integers)

// A sum in x, and what its additions rounded away in y, so that long rows stay accurate.
INLINE float2 add_carefully(float2 total, float value)
{
    const float sum = total.x + value, added = sum - total.x;
    return (float2)(sum, total.y + ((total.x - (sum - added)) + (value - added)));
}

INLINE float settled(float2 total) { return isfinite(total.y) ? total.x + total.y : total.x; }
