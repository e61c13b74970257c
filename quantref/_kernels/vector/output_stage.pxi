# The output stage: from a panel's sums to stored results.
# `quantref.runtime.cpu.products.output_stage` chooses the mode and fills in the numbers.

cdef enum Mode:
    CLAMP  # floats
    CURVE  # floats, through a function first
    RAW  # the int32 sums themselves
    # Rescaling to bytes. Each fixed-point mode does more than the one before.
    FIXED  # the offset lies in the bias, and in an addend for the product's high half
    FIXED_SIGNED  # a 64-bit offset, and another for negative sums
    FIXED_BOOSTED  # sums shift left first, for multipliers of a half and above
    SPLIT  # fixed point, exactly, from the multiplier as two floats
    SPLIT_SIGNED
    FLOAT32  # the float modes serve where the product cannot pass 32 bits
    FLOAT64
    GENERAL  # any rule and any integer output, from int64 sums


cdef inline bint is_usual(Mode mode) noexcept nogil:
    """Whether a mode is common enough on this instruction set to be built into the loops."""
    if mode == SPLIT or mode == SPLIT_SIGNED:
        return DIRECTED_ROUNDING
    return mode != FIXED_SIGNED or not DIRECTED_ROUNDING


cdef enum Curve:
    LEAKY
    HARD_SWISH
    SILU
    GELU


cdef struct Stage:
    Mode mode
    Py_ssize_t element_bytes
    Py_ssize_t pixel_bytes
    Py_ssize_t channels  # in a group; only where they are fewer than its lanes is a panel ragged
    # Floats take the curve, then the residual, then the clamp.
    Curve curve
    float slope
    bint has_residual
    bint is_curve_alone
    float real_low
    float real_high
    # Bytes are computed as uint8. Unless that is all, they are clamped as int8, and `flip` of
    # -128 makes them uint8 again. For GENERAL the limits are the output's own.
    int zero_point
    bint is_plain_uint8
    int low
    int high
    int flip
    # For GENERAL.
    Mode rounding
    int accumulator_bits
    bint saturates
    bint is_leaky


cdef struct PanelNumbers:
    int32_t bias[PANEL_LANES]  # or the bits of floats
    # For SPLIT these four are floats: the multiplier's two parts, the offset and the negative one.
    int32_t multiplier[PANEL_LANES]  # or the bits of a float32 factor
    int32_t odd_multiplier[PANEL_LANES]  # those of the odd lanes, moved to the even ones
    int32_t shift[PANEL_LANES]  # what remains after dropping the product's low half
    int32_t addend[PANEL_LANES]  # or the boost
    # Each vector's even lanes, then its odd lanes; or float64 factors, in order.
    int64_t offset[PANEL_LANES]
    int64_t negative_offset[PANEL_LANES]


cdef struct Output:
    # One panel's output stage, in the call at hand.
    const Stage* stage
    const PanelNumbers* numbers
    Py_ssize_t vectors
    Py_ssize_t to_residual  # from the address of a result to that of its residual
    Py_ssize_t width  # the lanes that are channels
    Mode mode


cdef struct Rescaler:
    # What the rescaling of bytes reads, as values that the compiler can keep in registers.
    vi multiplier[2]
    vi odd_multiplier[2]
    vi shift[2]
    vi addend[2]
    vs zero_point
    bint is_plain_uint8
    const Stage* stage
    const PanelNumbers* numbers


cdef inline Rescaler load_rescaler(const Output* output) noexcept nogil:
    cdef Rescaler rescaler
    cdef Py_ssize_t vector
    for vector in range(2):
        rescaler.multiplier[vector] = vi_load(output.numbers.multiplier + vector * LANES)
        rescaler.odd_multiplier[vector] = vi_load(output.numbers.odd_multiplier + vector * LANES)
        rescaler.shift[vector] = vi_load(output.numbers.shift + vector * LANES)
        rescaler.addend[vector] = vi_load(output.numbers.addend + vector * LANES)
    rescaler.zero_point = vs_splat(output.stage.zero_point)
    rescaler.is_plain_uint8 = output.stage.is_plain_uint8
    rescaler.stage = output.stage
    rescaler.numbers = output.numbers
    return rescaler


cdef inline vl with_offset(vl products, const PanelNumbers* numbers, Py_ssize_t lane) noexcept nogil:
    return products + vl_by_sign(
        products, vl_load(numbers.negative_offset + lane), vl_load(numbers.offset + lane)
    )


cdef inline vi rescale(Mode mode, const Rescaler* rescaler, Py_ssize_t vector, vi sums) noexcept nogil:
    cdef vi limit, multiplier = rescaler.multiplier[vector], addend = rescaler.addend[vector]
    cdef vf reals, offset = <vf>rescaler.shift[vector]
    if mode == SPLIT or mode == SPLIT_SIGNED:
        if mode == SPLIT_SIGNED:
            offset = vf_select(vi_less(sums, vi_splat(0)), <vf>addend, offset)
        reals = vi_to_float(sums)
        offset = vf_fma_down(offset, reals, <vf>rescaler.odd_multiplier[vector])
        return vf_round_down(vf_fma_down(offset, reals, <vf>multiplier))
    if mode == FLOAT32:
        return vf_round(vi_to_float(sums) * <vf>multiplier)
    if mode == FLOAT64:
        return vi_scale_in_double(sums, <const double*>rescaler.numbers.offset + vector * LANES)
    if mode == FIXED_BOOSTED:
        limit = vi_splat(0x7FFFFFFF) >> addend
        sums = vi_max(vi_min(sums, limit), ~limit) * (vi_splat(1) << addend)
    cdef vl even = vi_multiply_even(sums, multiplier)
    cdef vl odd = vi_multiply_even(vi_odd_lanes(sums), rescaler.odd_multiplier[vector])
    if mode == FIXED:
        return (vi_high_halves(even, odd) + addend) >> rescaler.shift[vector]
    even = with_offset(even, rescaler.numbers, vector * LANES)
    odd = with_offset(odd, rescaler.numbers, vector * LANES + LANES // 2)
    return vi_high_halves(even, odd) >> rescaler.shift[vector]


cdef inline vb to_codes(Mode mode, const Rescaler* rescaler, Py_ssize_t vectors, vi a, vi b, vi c,
                        vi d) noexcept nogil:
    """Four vectors of sums make one of bytes: two pixels of a wide panel, or four of a narrow one."""
    cdef const Stage* stage = rescaler.stage
    cdef vb codes = vb_narrow_unsigned(
        rescale(mode, rescaler, 0, a),
        rescale(mode, rescaler, vectors - 1, b),
        rescale(mode, rescaler, 0, c),
        rescale(mode, rescaler, vectors - 1, d),
        rescaler.zero_point,
    )
    if likely(rescaler.is_plain_uint8):
        return codes
    codes = vb_max(codes ^ vb_splat(-128), vb_splat(stage.low))
    return vb_min(codes, vb_splat(stage.high)) ^ vb_splat(stage.flip)


cdef inline void store_codes(vb codes, Py_ssize_t vectors, Py_ssize_t count, Py_ssize_t width,
                             char* y, Py_ssize_t pitch) noexcept nogil:
    """The first `count` pixels of `to_codes`."""
    cdef Py_ssize_t pixel
    if unlikely(width < vectors * LANES) or (vectors == 1 and count < 4):
        for pixel in range(count):
            vb_store_some(y + pixel * pitch, codes, pixel * vectors * LANES, width)
    elif vectors == 2:
        vb_store_half(y, codes, 0)
        if count > 1:
            vb_store_half(y + pitch, codes, 1)
    elif pitch == LANES:
        vb_store(y, codes)
    else:
        vb_store_quarter(y, codes, 0)
        vb_store_quarter(y + pitch, codes, 1)
        vb_store_quarter(y + 2 * pitch, codes, 2)
        vb_store_quarter(y + 3 * pitch, codes, 3)


cdef inline void finish_bytes(Mode mode, Py_ssize_t vectors, const Output* output, const char* sums,
                              Py_ssize_t count, char* y) noexcept nogil:
    cdef Rescaler rescaler = load_rescaler(output)
    cdef Py_ssize_t pitch = output.stage.pixel_bytes, width = output.width, step = 4 // vectors
    cdef vb codes
    cdef vi a, b
    while count > 0:
        a, b = vi_load(sums), vi_load(sums + VECTOR_BYTES)
        if count == 1:
            codes = to_codes(mode, &rescaler, vectors, a, b, a, b)  # half the work
        else:
            codes = to_codes(mode, &rescaler, vectors, a, b, vi_load(sums + 2 * VECTOR_BYTES),
                             vi_load(sums + 3 * VECTOR_BYTES))
        store_codes(codes, vectors, min(count, step), width, y, pitch)
        sums += 4 * VECTOR_BYTES
        y += step * pitch
        count -= step


cdef inline void finish_either_width(Mode mode, const Output* output, const char* sums,
                                     Py_ssize_t count, char* y) noexcept nogil:
    # Constant arguments give each mode and width a loop of its own.
    if output.vectors == 2:
        finish_bytes(mode, 2, output, sums, count, y)
    else:
        finish_bytes(mode, 1, output, sums, count, y)


cdef inline vf through_curve(Curve curve, vf values, float slope) noexcept nogil:
    if curve == LEAKY:
        return vf_leaky(values, vf_splat(slope))
    if curve == HARD_SWISH:
        return vf_hard_swish(values)
    if curve == SILU:
        return vf_silu(values)
    return vf_gelu(values)


cdef inline void finish_curve(Curve curve, const Output* output, const char* sums, Py_ssize_t count,
                              char* y) noexcept nogil:
    """The usual case, in a tight loop: a wide, whole panel, and nothing after the curve."""
    cdef Py_ssize_t vector, pitch = output.stage.pixel_bytes
    cdef float slope = output.stage.slope
    for _ in range(count):
        for vector in range(2):
            vf_store(y + vector * VECTOR_BYTES,
                     through_curve(curve, vf_load(sums + vector * VECTOR_BYTES), slope))
        sums += 2 * VECTOR_BYTES
        y += pitch


cdef void finish_words(const Output* output, const char* sums, Py_ssize_t count,
                       char* y) noexcept nogil:
    """Floats and raw sums, which keep their four bytes."""
    cdef Stage stage = output.stage[0]  # a copy, which the stores below cannot alias
    cdef Py_ssize_t pixel, vector, width, vectors = output.vectors, to_residual = output.to_residual
    cdef char* target
    cdef vf values
    for vector in range(vectors):
        width = min(output.width - vector * LANES, <Py_ssize_t>LANES)
        target = y + vector * VECTOR_BYTES
        for pixel in range(count):
            values = vf_load(sums + (pixel * vectors + vector) * VECTOR_BYTES)
            if unlikely(stage.mode == CURVE):
                values = through_curve(stage.curve, values, stage.slope)
            if stage.has_residual and width == LANES:
                values += vf_load(target + to_residual)
            elif stage.has_residual:
                values += <vf>vb_load_some(target + to_residual, 4 * width)
            if stage.mode != RAW:
                values = clamp(values, vf_splat(stage.real_low), vf_splat(stage.real_high))
            if width == LANES:
                vf_store(target, values)
            else:
                vb_store_some(target, <vb>values, 0, 4 * width)
            target += stage.pixel_bytes


cdef void finish_floats(const Output* output, const char* sums, Py_ssize_t count,
                        char* y) noexcept nogil:
    cdef const Stage* stage = output.stage
    if not (stage.is_curve_alone and output.width == PANEL_LANES):
        finish_words(output, sums, count, y)
    elif stage.curve == LEAKY:
        finish_curve(LEAKY, output, sums, count, y)
    elif stage.curve == HARD_SWISH:
        finish_curve(HARD_SWISH, output, sums, count, y)
    elif stage.curve == SILU:
        finish_curve(SILU, output, sums, count, y)
    else:
        finish_curve(GELU, output, sums, count, y)


cdef void finish(const Output* output, const char* sums, Py_ssize_t count, char* y) noexcept nogil:
    """Store `count` pixels of one panel. Three vectors past the last sum must be readable."""
    cdef Mode mode = output.mode
    if mode == FIXED:
        finish_either_width(FIXED, output, sums, count, y)
    elif mode == FIXED_SIGNED:
        finish_either_width(FIXED_SIGNED, output, sums, count, y)
    elif mode == FIXED_BOOSTED:
        finish_either_width(FIXED_BOOSTED, output, sums, count, y)
    elif DIRECTED_ROUNDING and mode == SPLIT:
        finish_either_width(SPLIT, output, sums, count, y)
    elif DIRECTED_ROUNDING and mode == SPLIT_SIGNED:
        finish_either_width(SPLIT_SIGNED, output, sums, count, y)
    elif mode == FLOAT32:
        finish_either_width(FLOAT32, output, sums, count, y)
    elif mode == FLOAT64:
        finish_either_width(FLOAT64, output, sums, count, y)
    else:
        finish_floats(output, sums, count, y)
