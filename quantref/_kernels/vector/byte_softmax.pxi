# Softmax of 8-bit codes, as `quantref.ops.formulas` defines its three forms.
# The operands are x, 256 exponentials by distance from the maximum, and y.

cdef enum Form:
    FIXED  # FixedSoftmax
    RECIPROCAL  # FloatSoftmax
    RATIO  # RatioSoftmax

cdef enum:
    # Sums in order wait for each addition, so several rows advance together.
    GROUP = 8


cdef struct ByteSoftmax:
    Form form
    Py_ssize_t length
    Py_ssize_t pitch  # of a row's exponentials in scratch: whole vectors of bytes
    Py_ssize_t out_bytes  # 1 or 2
    int x_flip  # makes the codes signed
    int y_flip
    int zero_point
    int low
    int high
    float factor  # or the output's scale


cdef inline int64_t doubling_product(int64_t a, int64_t b) noexcept nogil:
    return (a * b + (1 << 30)) >> 31


cdef inline int64_t saturated(int64_t value) noexcept nogil:
    return max(min(value, <int64_t>INT32_MAX), <int64_t>INT32_MIN)


cdef extern from * nogil:
    int leading_zeros "__builtin_clzll"(uint64_t value)


cdef inline Rescaling fixed_reciprocal(int64_t total, Py_ssize_t out_bits) noexcept nogil:
    """`fixed_point.reciprocal`, with the rounding shift that follows the product."""
    cdef int step, exponent = 63 - leading_zeros(total)
    cdef int64_t half = <int64_t>((<uint64_t>total << (63 - exponent)) >> 33)
    cdef int64_t error, estimate = 1515870810 + doubling_product(half, -1010580540)  # 48/17, -32/17
    for step in range(3):
        error = (1 << 29) - doubling_product(half, estimate)
        estimate += saturated(doubling_product(estimate, error) * 4)
    cdef int shift = exponent + 12 - out_bits
    cdef Rescaling rescaling = Rescaling(0, 0, 0, 0, 0, 0)
    if shift < 32:  # or else every result is zero
        rescaling.multiplier = saturated(estimate * 2)
        rescaling.down = shift - 1
        rescaling.offset = rescaling.negative_offset = (1 << 30) + (<int64_t>1 << (30 + shift))
    return rescaling


cdef inline uint8_t largest_code(const uint8_t* x, Py_ssize_t length, int flip) noexcept nogil:
    cdef Py_ssize_t i
    cdef signed char best = -128
    if length < VECTOR_BYTES:
        for i in range(length):
            best = max(best, <signed char>(x[i] ^ flip))
        return best ^ flip
    cdef vb flips = vb_splat(flip), codes = vb_load(x + length - VECTOR_BYTES) ^ flips
    for i in range(length // VECTOR_BYTES):
        codes = vb_max(codes, vb_load(x + i * VECTOR_BYTES) ^ flips)
    codes = vb_max(codes, <vb>(<vi>codes << 8))
    codes = vb_max(codes, <vb>(<vi>codes << 16))
    return (vi_first(largest_lane(<vi>codes)) >> 24) ^ flip


cdef inline void look_up_row(const ByteSoftmax* n, const uint8_t* x, const int32_t* table,
                             int32_t* exps) noexcept nogil:
    cdef uint8_t largest = largest_code(x, n.length, n.x_flip)
    cdef Py_ssize_t i
    for i in range(1, 5):
        vi_store(exps + n.pitch - i * LANES, vi_splat(0))
    for i in range(n.length):
        exps[i] = table[<uint8_t>(largest - x[i])]


cdef inline vi nearest_ratio(vf exps, vf factor, vf total) noexcept nogil:
    """`even(exps * factor / total)`: exact products tell on which side of a half it lies."""
    cdef vf estimate = vf_min(exps * (factor / total), vf_splat(2.0**17))
    cdef vf half = vi_to_float(vf_truncate(estimate)) + vf_splat(0.5)
    cdef vf left = exps * factor, right = half * total, zero = vf_splat(0)
    cdef vf errors = (vf_fma_exactly(zero - left, exps, factor)
                      - vf_fma_exactly(zero - right, half, total))
    cdef vf gap = vf_select(vf_less(zero, vf_abs(left - right)), left - right, errors)
    return vf_round(half + vf_sign(gap) * vf_splat(0.25))


cdef inline vi softmax_steps(Form form, const int32_t* exps, const Rescaling* rescaling, vf factor,
                             vf total) noexcept nogil:
    if form == FIXED:
        return rescaled(rescaling, vi_load(exps))
    if form == RECIPROCAL:
        return round_away(vf_min(vf_load(exps) * factor, vf_splat(2.0**17)))
    return nearest_ratio(vf_load(exps), factor, total)


cdef inline void finish_row(Form form, const ByteSoftmax* n, const int32_t* exps, float sum,
                            char* y) noexcept nogil:
    cdef Rescaling rescaling
    cdef int64_t fixed_total = 0
    cdef Py_ssize_t i, start
    cdef int16_t halves[LANES]
    cdef vi steps[4]
    cdef vf factor = vf_splat(<float>1 / (sum * n.factor) if form == RECIPROCAL else n.factor)
    if form == FIXED:
        for i in range(n.pitch):
            fixed_total += (<uint32_t>exps[i] + 2048) >> 12
        rescaling = fixed_reciprocal(fixed_total, 8 * n.out_bytes)
    if n.out_bytes == 2:
        for i in range((n.length + LANES - 1) // LANES):
            steps[0] = softmax_steps(form, exps + i * LANES, &rescaling, factor, vf_splat(sum))
            vi_store_halves(halves, vi_clamp(steps[0] + vi_splat(n.zero_point), n.low, n.high))
            copy_bytes(y + 2 * i * LANES, <char*>halves, 2 * min(n.length - i * LANES, LANES))
        return
    start = 0
    while start < n.length:
        for i in range(4):
            steps[i] = softmax_steps(form, exps + start + i * LANES, &rescaling, factor, vf_splat(sum))
        store_up_to(y + start, vb_splat(n.y_flip) ^ vb_narrow(
            steps[0], steps[1], steps[2], steps[3], vs_splat(n.zero_point + n.y_flip)
        ), n.length - start)
        start += VECTOR_BYTES


cdef inline void add_in_order(const float* exps, Py_ssize_t pitch, Py_ssize_t length, int rows,
                              float* sums) noexcept nogil:
    cdef float totals[GROUP]
    cdef Py_ssize_t i
    cdef int row
    for row in range(rows):
        totals[row] = 0
    for i in range(length):
        for row in range(rows):
            totals[row] += exps[row * pitch + i]
    for row in range(rows):
        sums[row] = totals[row]


cdef void run_byte_softmax(Call* call) noexcept nogil:
    cdef ByteSoftmax n = (<const ByteSoftmax*>call.args)[0]
    cdef int32_t* exps = <int32_t*>call.scratch
    cdef float sums[GROUP]
    cdef Py_ssize_t row, rows, first = call.first
    cdef char* y
    while first < call.last:
        rows = GROUP if n.form != FIXED and call.last - first >= GROUP else 1
        for row in range(rows):
            look_up_row(&n, <const uint8_t*>call.tensors[0] + (first + row) * n.length,
                        <const int32_t*>call.tensors[1], exps + row * n.pitch)
        if rows == GROUP:
            add_in_order(<const float*>exps, n.pitch, n.length, GROUP, sums)
        elif n.form != FIXED:
            add_in_order(<const float*>exps, n.pitch, n.length, 1, sums)
        for row in range(rows):
            y = call.tensors[2] + (first + row) * n.length * n.out_bytes
            if n.form == FIXED:
                finish_row(FIXED, &n, exps, 0, y)
            elif n.form == RECIPROCAL:
                finish_row(RECIPROCAL, &n, exps + row * n.pitch, sums[row], y)
            else:
                finish_row(RATIO, &n, exps + row * n.pitch, sums[row], y)
        first += rows
