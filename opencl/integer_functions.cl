// Elementwise operators on plain integers and booleans.

#include "tensors.cl"
#include "walk.cl"

enum Function {
    Add, Subtract, Multiply, Maximum, Minimum, Equal, NotEqual, Less, LessEqual, Greater,
    GreaterEqual, BitwiseAnd, BitwiseOr, BitwiseXor, BitwiseNot, LogicalAnd, LogicalOr, LogicalXor,
    LogicalNot, Abs, Negate, Cast
};

// Results wrap, which only unsigned arithmetic may do.
INLINE long compute(int function, long a, long b)
{
    switch (function) {
    case Add: return (ulong)a + (ulong)b;
    case Subtract: return (ulong)a - (ulong)b;
    case Multiply: return (ulong)a * (ulong)b;
    case Maximum: return max(a, b);
    case Minimum: return min(a, b);
    case Equal: return a == b;
    case NotEqual: return a != b;
    case Less: return a < b;
    case LessEqual: return a <= b;
    case Greater: return a > b;
    case GreaterEqual: return a >= b;
    case BitwiseAnd: return a & b;
    case BitwiseOr: return a | b;
    case BitwiseXor: return a ^ b;
    case BitwiseNot: return ~a;
    case LogicalAnd: return a && b;
    case LogicalOr: return a || b;
    case LogicalXor: return !a != !b;
    case LogicalNot: return !a;
    case Abs: return abs(a);
    case Negate: return -(ulong)a;
    default: return a;
    }
}

KERNEL map_integers(INPUT(a), INPUT(b), OUTPUT(y), Walk walk, int function, int dtype, int y_dtype)
{
    if (get_global_id(0) >= walk.size) return;
    const uint3 places = places_of(get_global_id(0), walk);
    const long result = compute(function, load_integer(BYTES(a), places.x, dtype),
                                load_integer(BYTES(b), places.y, dtype));
    store_integer(BYTES(y), get_global_id(0), y_dtype, result);
}
