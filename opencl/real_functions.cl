// Elementwise operators on real values. A unary one ignores b.
//
// FUNCTION, if defined, builds one operator alone. Otherwise one program serves all of them.

#include "tensors.cl"
#include "walk.cl"

// Those before Sigmoid give the bits of their definitions, if division rounds correctly.
enum Function {
    Add, Subtract, Multiply, Divide, Maximum, Minimum, SquaredDifference, PRelu, FloorDivide, Mod,
    FloorMod, Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual, IsNan, IsInf, Activate,
    Quantize, Dequantize, Cast, Abs, Negate, Sign, Square, Floor, Ceil, Round, Reciprocal, Sqrt,
    Rsqrt, HardSwish, HardSigmoid,
    Sigmoid, Silu, Tanh, Gelu, Erf, Elu, Softplus, Exp, Expm1, Log, Log1p, Power, Sin, Cos, Atan2
};

INLINE float floor_mod(float a, float b)
{
    const float rest = fmod(a, b);
    if (rest == 0.0f) return copysign(0.0f, b);
    return (rest < 0.0f) != (b < 0.0f) ? rest + b : rest;
}

INLINE float gelu(float x, bool approximates)
{
    const float gate = approximates ? tanh(0.7978845608f * (x + 0.044715f * x * x * x))
                                    : erf(x * M_SQRT1_2_F);
    return 0.5f * x * (1.0f + gate);
}

// `alpha` and `beta` are the operator's attributes.
INLINE float compute(int function, float a, float b, float alpha, float beta)
{
    switch (function) {
    case Add: return a + b;
    case Subtract: return a - b;
    case Multiply: return a * b;
    case Divide: return a / b;
    case Maximum: return larger(a, b);
    case Minimum: return smaller(a, b);
    case SquaredDifference: return (a - b) * (a - b);
    case PRelu: return a < 0.0f ? a * b : a;
    case FloorDivide: return floor(a / b);
    case Mod: return fmod(a, b);
    case FloorMod: return floor_mod(a, b);
    case Equal: return a == b;
    case NotEqual: return a != b;
    case Less: return a < b;
    case LessEqual: return a <= b;
    case Greater: return a > b;
    case GreaterEqual: return a >= b;
    case IsNan: return isnan(a);
    case IsInf: return fabs(a) == INFINITY;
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
    case HardSwish: return a * smaller(larger(a + 3.0f, 0.0f), 6.0f) / 6.0f;
    case HardSigmoid: return smaller(larger(a * alpha + beta, 0.0f), 1.0f);
    case Sigmoid: return 1.0f / (1.0f + exp(-a));
    case Silu: return a / (1.0f + exp(-a));
    case Tanh: return tanh(a);
    case Gelu: return gelu(a, alpha != 0.0f);
    case Erf: return erf(a);
    case Elu: return a < 0.0f ? alpha * expm1(a) : a;
    case Softplus: return larger(a, 0.0f) + log1p(exp(-fabs(a)));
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
#endif
    if (get_global_id(0) >= walk.size) return;
    const uint3 places = places_of(get_global_id(0), walk);
    float result = compute(function, load_real(BYTES(a), places.x, a_codec),
                           load_real(BYTES(b), places.y, b_codec), alpha, beta);
    ACTIVATE(result, activation);
    store_real(BYTES(y), get_global_id(0), y_codec, result);
}
