// Elementwise operators on real values. A unary one ignores b.
//
// One program serves them all, unless FUNCTION, A_DTYPE, B_DTYPE and Y_DTYPE fix its choices.
// An item takes LANES neighbours along the walk's innermost axis.

#include "tensors.cl"
#include "vectors.cl"
#include "walk.cl"

// Those before Sigmoid give the bits of their definitions, if division rounds correctly.
enum Function {
    Add, Subtract, Multiply, Divide, Maximum, Minimum, SquaredDifference, PRelu, FloorDivide, Mod,
    FloorMod, Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual, IsNan, IsInf, Activate,
    Quantize, Dequantize, Cast, Abs, Negate, Sign, Square, Floor, Ceil, Round, Reciprocal, Sqrt,
    Rsqrt, HardSwish, HardSigmoid,
    Sigmoid, Silu, Tanh, Gelu, Erf, Elu, Softplus, Exp, Expm1, Log, Log1p, Power, Sin, Cos, Atan2
};

#define TRUTH(condition) ((condition) ? (floats)1.0f : (floats)0.0f)

INLINE floats floor_mod(floats a, floats b)
{
    const floats rest = fmod(a, b), wrapped = (rest < 0.0f) != (b < 0.0f) ? rest + b : rest;
    return rest == 0.0f ? copysign((floats)0.0f, b) : wrapped;
}

INLINE floats gelu(floats x, bool approximates)
{
    if (!approximates) return 0.5f * x * (1.0f + erf(x * M_SQRT1_2_F));
    return 0.5f * x * (1.0f + tanh(0.7978845608f * (x + 0.044715f * x * x * x)));
}

INLINE floats up_to(floats x, float limit) { return x < 0.0f ? 0.0f : x > limit ? limit : x; }

// `alpha` and `beta` are the operator's attributes.
INLINE floats compute(int function, floats a, floats b, float alpha, float beta)
{
    switch (function) {
    case Add: return a + b;
    case Subtract: return a - b;
    case Multiply: return a * b;
    case Divide: return a / b;
    case Maximum: return LARGER(a, b);
    case Minimum: return SMALLER(a, b);
    case SquaredDifference: return (a - b) * (a - b);
    case PRelu: return a < 0.0f ? a * b : a;
    case FloorDivide: return floor(a / b);
    case Mod: return fmod(a, b);
    case FloorMod: return floor_mod(a, b);
    case Equal: return TRUTH(a == b);
    case NotEqual: return TRUTH(a != b);
    case Less: return TRUTH(a < b);
    case LessEqual: return TRUTH(a <= b);
    case Greater: return TRUTH(a > b);
    case GreaterEqual: return TRUTH(a >= b);
    case IsNan: return TRUTH(isnan(a));
    case IsInf: return TRUTH(fabs(a) == INFINITY);
    case Abs: return fabs(a);
    case Negate: return -a;
    case Sign: return a > 0.0f ? 1.0f : a < 0.0f ? -1.0f : fabs(a);
    case Square: return a * a;
    case Floor: return floor(a);
    case Ceil: return ceil(a);
    case Round: return rint(a);
    case Reciprocal: return 1.0f / a;
    case Sqrt: return sqrt(a);
    case Rsqrt: return 1.0f / sqrt(a);
    case HardSwish: return a * up_to(a + 3.0f, 6.0f) / 6.0f;
    case HardSigmoid: return up_to(a * alpha + beta, 1.0f);
    case Sigmoid: return 1.0f / (1.0f + exp(-a));
    case Silu: return a / (1.0f + exp(-a));
    case Tanh: return tanh(a);
    case Gelu: return gelu(a, alpha != 0.0f);
    case Erf: return erf(a);
    case Elu: return a < 0.0f ? alpha * expm1(a) : a;
    case Softplus: return LARGER(a, 0.0f) + log1p(exp(-fabs(a)));
    case Exp: return exp(a);
    case Expm1: return expm1(a);
    case Log: return log(a);
    case Log1p: return log1p(a);
    case Power: return pow(a, b);
    case Sin: return sin(a);
    case Cos: return cos(a);
    case Atan2: return atan2(a, b);
    default: return a;
    }
}

KERNEL map_reals(INPUT(a), INPUT(b), OUTPUT(y), Walk walk, int function, float alpha, float beta,
                 Activation activation, Codec a_codec, Codec b_codec, Codec y_codec)
{
#ifdef FUNCTION
    function = FUNCTION;
    a_codec.dtype = A_DTYPE;
    b_codec.dtype = B_DTYPE;
    y_codec.dtype = Y_DTYPE;
#endif
    const uint first = get_global_id(0) * LANES;
    if (first >= walk.size) return;
    const uint3 places = places_of(first, walk);
    union {
        floats all;
        float lanes[LANES];
    } a, b, y;
    UNROLL for (int lane = 0; lane < LANES; lane++) {
        a.lanes[lane] = load_real(BYTES(a), places.x + lane * walk.axes[0].strides[0], a_codec);
        b.lanes[lane] = load_real(BYTES(b), places.y + lane * walk.axes[0].strides[1], b_codec);
    }
    y.all = compute(function, a.all, b.all, alpha, beta);
    ACTIVATE(y.all, activation);
    for (int lane = 0; lane < LANES; lane++)
        store_real(BYTES(y), first + lane, y_codec, y.lanes[lane]);
}
