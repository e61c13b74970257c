# Softmax, log-softmax and L2 normalization of codes, as `quantref.ops.formulas` defines them.
# The operands are x, the form's tables, and y. A task is one row.

from libc.math cimport logf


cdef enum Form:
    # The tables of these are `exps` by distance from the maximum, the same as four planes of
    # bytes, and then any `logs`.
    FIXED_SOFTMAX
    FIXED_LOG_SOFTMAX
    FLOAT_SOFTMAX
    FLOAT_LOG_SOFTMAX
    RATIO_SOFTMAX
    # The tables are int16: 65,536 exponentials by distance, then 65,536 reciprocals.
    WIDE_SOFTMAX
    FIXED_L2_NORMALIZE


cdef enum:
    PLANES = 256  # where tables start, in words
    LOGS = 512


cdef struct CodeRows:
    Form form
    Py_ssize_t length
    Py_ssize_t pitch  # words between rows in scratch: the length, and VECTOR_BYTES to spare
    Py_ssize_t input_bytes
    Py_ssize_t out_bytes  # 1 or 2
    int x_flip  # makes the codes signed
    int y_flip
    int x_zero_point
    int zero_point
    int low
    int high
    int early_shift
    float x_scale
    float factor  # or the output's scale


cdef struct Row:
    const uint8_t* x
    int32_t* words  # in scratch
    uint8_t largest
    float total
    # From words to steps.
    Rescaling rescaling
    int left_shift
    int32_t logarithm
    float factor
    float offset
    float whole  # the steps of a share of 1
    float safe_distance  # an estimate this near to a whole number rounds as the exact ratio does


cdef inline void look_up_exps(const Row* row, Py_ssize_t length, const int32_t* tables,
                              const char* end) noexcept nogil:
    """Zeros follow them. Where a byte lookup is three instructions, four beat a lookup of words."""
    cdef const uint8_t* x = row.x
    cdef int32_t* exps = row.words
    cdef uint8_t largest = row.largest
    cdef char spill[VECTOR_BYTES]
    cdef vb distances
    cdef vb planes[4]
    cdef Py_ssize_t i, part
    if LANES < 16:
        for i in range(length):
            exps[i] = tables[<uint8_t>(largest - x[i])]
    else:
        for i in range((length + VECTOR_BYTES - 1) // VECTOR_BYTES):
            distances = vb_load(readable(<const char*>x + i * VECTOR_BYTES, end, spill))
            distances = vb_deal(vb_splat(largest) - distances)
            for part in range(4):
                planes[part] = vb_look_up(<const uint8_t*>(tables + PLANES) + 256 * part, distances)
            for part in range(4):
                vb_store(exps + i * VECTOR_BYTES + part * LANES, vb_zip(
                    vb_zip(planes[0], planes[1], part // 2, 1),
                    vb_zip(planes[2], planes[3], part // 2, 1), part % 2, 2,
                ))
    vi_store(exps + length, vi_splat(0))


cdef inline void add_in_order(Row* rows, Py_ssize_t count, Py_ssize_t length,
                              Py_ssize_t pitch) noexcept nogil:
    """Each addition waits for the last, so each row takes a lane."""
    cdef float columns[4 * LANES]
    cdef float total
    cdef vf totals = vf_splat(0)
    cdef Py_ssize_t i, column
    if count == 1:
        total = 0
        for i in range(length):
            total += (<const float*>rows.words)[i]
        rows.total = total
        return
    for i in range((length + 3) // 4):
        transpose_tile(<char*>columns, VECTOR_BYTES, <const char*>(rows.words + 4 * i),
                       4 * pitch, 4)
        for column in range(4):
            totals += vf_load(columns + column * LANES)
    vf_store(columns, totals)
    for i in range(count):
        rows[i].total = columns[i]


cdef inline int64_t fixed_total(const int32_t* exps, Py_ssize_t length) noexcept nogil:
    cdef int64_t total = 0
    cdef Py_ssize_t i
    for i in range((length + LANES - 1) & -LANES):
        total += (<uint32_t>exps[i] + 2048) >> 12
    return total


cdef inline Rescaling rounding_twice(int64_t mantissa, int shift) noexcept nogil:
    """For `shift_right(times(value, mantissa), shift)`, with a shift that is not negative."""
    if shift > 31:
        return Rescaling(0, 0, 0, 0, 0, 0)
    if shift == 0:
        return Rescaling(mantissa, 0, 1, 0, 1 << 30, 1 << 30)
    cdef int64_t offset = (1 << 30) + (<int64_t>1 << (30 + shift))
    return Rescaling(mantissa, 0, 0, shift - 1, offset, offset + INT32_MIN)


cdef inline void settle(Form form, const CodeRows* n, Row* row,
                        const int32_t* tables) noexcept nogil:
    """Work out what turns this row's words into steps."""
    cdef Py_ssize_t i, length = n.length
    cdef const uint8_t* x = row.x
    cdef int32_t* words = row.words
    cdef uint8_t largest = row.largest
    cdef int64_t total = 0
    cdef int exponent, x_flip = n.x_flip, zero = n.x_zero_point, early_shift = n.early_shift
    if form == FIXED_SOFTMAX:
        total = fixed_total(words, length)
        row.rescaling = rounding_twice(reciprocal_mantissa(total),
                                       bit_length(total) + 11 - 8 * n.out_bytes)
    elif form == FIXED_LOG_SOFTMAX:
        row.logarithm = logarithm(fixed_total(words, length), 19)
        for i in range(length):
            words[i] = tables[LOGS + <uint8_t>(largest - x[i])]
    elif form == FLOAT_SOFTMAX:
        row.factor = <float>1 / (row.total * n.factor)
    elif form == FLOAT_LOG_SOFTMAX:
        for i in range(length):
            words[i] = <signed char>(x[i] ^ x_flip) - x_flip
        row.factor = n.x_scale / n.factor
        row.offset = n.x_scale * <float>(<signed char>(largest ^ x_flip) - x_flip)
        row.offset = (row.offset + logf(row.total)) / n.factor
    elif form == FIXED_L2_NORMALIZE:
        for i in range(length):
            words[i] = <signed char>(x[i] ^ x_flip) - x_flip - zero
            total += <uint32_t>(words[i] * words[i])
        total = inverse_sqrt(total, &exponent)
        exponent += 7 - early_shift
        row.rescaling = rounding_twice(total, max(-exponent, 0))
        row.left_shift = early_shift + max(exponent, 0)
    else:
        row.whole = n.factor
        row.factor = n.factor / row.total
        row.safe_distance = 0.5 - n.factor * 2.0**-21


cdef vi nearest_ratio(vf exps, vf factor, vf total) noexcept nogil:
    """`even(exps * factor / total)`: exact products tell on which side of a half it lies."""
    cdef vf estimate = vf_min(exps * (factor / total), vf_splat(2.0**17))
    cdef vf half = vi_to_float(vf_truncate(estimate)) + vf_splat(0.5)
    cdef vf left = exps * factor, right = half * total, zero = vf_splat(0)
    cdef vf errors = (vf_fma_exactly(zero - left, exps, factor)
                      - vf_fma_exactly(zero - right, half, total))
    cdef vf gap = vf_select(vf_less(zero, vf_abs(left - right)), left - right, errors)
    return vf_round(half + vf_sign(gap) * vf_splat(0.25))


cdef inline vi steps_of(Form form, const Row* row, Py_ssize_t i) noexcept nogil:
    cdef vi words = vi_load(row.words + i)
    cdef vf steps
    if form == FIXED_SOFTMAX:
        return rescaled(&row.rescaling, words)
    if form == FIXED_L2_NORMALIZE:
        return rescaled(&row.rescaling, words << vi_splat(row.left_shift))
    if form == FIXED_LOG_SOFTMAX:
        # The result is never positive, and its size fits an unsigned word.
        words = vi_splat(row.logarithm) - words
        return -((vi_high_bits(words, 21) + vi_splat(1)) >> 1)
    if form == FLOAT_LOG_SOFTMAX:
        steps = vi_to_float(words) * vf_splat(row.factor) - vf_splat(row.offset)
        return vf_round(vf_clamp(steps, -2.0**17, 2.0**17))
    steps = <vf>words * vf_splat(row.factor)
    if form == FLOAT_SOFTMAX:
        return round_away(vf_min(steps, vf_splat(2.0**17)))
    cdef vi nearest = vf_round(steps)
    if vf_any_less(vf_splat(row.safe_distance), vf_abs(steps - vi_to_float(nearest))):
        return nearest_ratio(<vf>words, vf_splat(row.whole), vf_splat(row.total))
    return nearest


cdef inline void store_row(Form form, const CodeRows* n, Row row, char* y) noexcept nogil:
    cdef Py_ssize_t i, start = 0, length = n.length
    cdef int16_t halves[2 * LANES]
    cdef vi steps[4]
    if n.out_bytes == 2:
        for i in range((length + LANES - 1) // LANES):
            steps[0] = steps_of(form, &row, i * LANES) + vi_splat(n.zero_point)
            vi_store_halves(halves, vi_clamp(steps[0], n.low, n.high))
            vb_store_first(y + 2 * i * LANES, vb_load(halves), 2 * min(length - i * LANES, LANES))
        return
    while start < length:
        for i in range(4):
            steps[i] = vi_splat(0)
            if start + i * LANES < length:
                steps[i] = steps_of(form, &row, start + i * LANES)
        store_up_to(y + start, vb_splat(n.y_flip) ^ vb_narrow(
            steps[0], steps[1], steps[2], steps[3], vs_splat(n.zero_point + n.y_flip)
        ), length - start)
        start += VECTOR_BYTES


cdef inline void byte_rows(Form form, const Call* call) noexcept nogil:
    """Several rows go through each phase together, so that their long latencies overlap."""
    cdef CodeRows n = (<const CodeRows*>call.args)[0]
    cdef const int32_t* tables = <const int32_t*>call.tensors[1]
    cdef const char* end = call.tensors[0] + n.input_bytes
    cdef Row rows[LANES]
    cdef Py_ssize_t i, count, first = call.first
    while first < call.last:
        count = min(call.last - first, <Py_ssize_t>LANES)
        for i in range(count):
            rows[i].x = <const uint8_t*>call.tensors[0] + (first + i) * n.length
            rows[i].words = <int32_t*>call.scratch + i * n.pitch
        if form != FIXED_L2_NORMALIZE:
            look_up_rows(&n, rows, count, tables, end)
        for i in range(count):
            settle(form, &n, &rows[i], tables)
        for i in range(count):
            store_row(form, &n, rows[i], call.tensors[2] + (first + i) * n.length * n.out_bytes)
        first += count


cdef void look_up_rows(const CodeRows* n, Row* rows, Py_ssize_t count, const int32_t* tables,
                       const char* end) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        rows[i].largest = largest_code(rows[i].x, n.length, n.x_flip, end)
    for i in range(count):
        look_up_exps(&rows[i], n.length, tables, end)
    if n.form >= FLOAT_SOFTMAX:
        add_in_order(rows, count, n.length, n.pitch)


cdef void wide_softmax(const int16_t* x, int16_t* y, Py_ssize_t length,
                       const int16_t* tables) noexcept nogil:
    cdef int16_t largest = -32768
    cdef int64_t total = 0
    cdef Py_ssize_t i
    for i in range(length):
        largest = max(largest, x[i])
    for i in range(length):
        y[i] = tables[largest - x[i]]
        total += y[i]
    total = max(total, 1)
    cdef int shift = bit_length(total) - 1
    cdef int32_t inverse = tables[min(shift_right(total << 16, shift), 131071)]
    cdef uint32_t half = 1u << min(shift, 31) >> 1
    for i in range(length):
        y[i] = min((<uint32_t>max(y[i] * inverse, 0) + half) >> min(shift, 31), 32767u)


cdef void run_code_rows(Call* call) noexcept nogil:
    cdef const CodeRows* n = <const CodeRows*>call.args
    cdef Py_ssize_t row
    if n.form == FIXED_SOFTMAX:
        byte_rows(FIXED_SOFTMAX, call)
    elif n.form == FIXED_LOG_SOFTMAX:
        byte_rows(FIXED_LOG_SOFTMAX, call)
    elif n.form == FLOAT_SOFTMAX:
        byte_rows(FLOAT_SOFTMAX, call)
    elif n.form == FLOAT_LOG_SOFTMAX:
        byte_rows(FLOAT_LOG_SOFTMAX, call)
    elif n.form == RATIO_SOFTMAX:
        byte_rows(RATIO_SOFTMAX, call)
    elif n.form == FIXED_L2_NORMALIZE:
        byte_rows(FIXED_L2_NORMALIZE, call)
    else:
        for row in range(call.first, call.last):
            wide_softmax(<const int16_t*>call.tensors[0] + row * n.length,
                         <int16_t*>call.tensors[2] + row * n.length, n.length,
                         <const int16_t*>call.tensors[1])
