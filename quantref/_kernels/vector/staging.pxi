# Staging: input rows, padded and in the form that the tile loop multiplies.

cdef enum Staging:
    IN_PLACE  # the tile loop reads the input itself
    COPY  # floats and int16
    FLIP  # bytes ^ flip
    WIDEN  # (bytes ^ flip) - center, as int16


cdef struct Image:
    Staging staging
    Py_ssize_t height
    Py_ssize_t width
    Py_ssize_t channels
    Py_ssize_t element_bytes
    Py_ssize_t top  # padding
    Py_ssize_t left
    Py_ssize_t stride  # input rows from one output row to the next
    Py_ssize_t span  # input rows that one output row reads
    Py_ssize_t staged_width  # with the padding, and without columns that nothing reads
    Py_ssize_t staged_pixel_bytes
    Py_ssize_t row_step  # input rows from one staged row to the next
    Py_ssize_t partner  # depthwise: input rows between the elements that share a lane
    int flip
    int center
    int32_t padding  # four staged bytes of real zero


cdef inline Py_ssize_t row_bytes(const Image* image) noexcept nogil:
    return image.width * image.channels * image.element_bytes


cdef inline void pad(char* target, int32_t padding, Py_ssize_t count) noexcept nogil:
    """Fills up to a vector too far, so staging runs left to right and scratch has slack."""
    cdef Py_ssize_t done = 0
    while done < count:
        vi_store(target + done, vi_splat(padding))
        done += VECTOR_BYTES


cdef inline void convert(const Image* image, const char* source, char* target,
                         Py_ssize_t count) noexcept nogil:
    """Stage `count` consecutive elements. A ragged last vector starts earlier instead."""
    cdef Py_ssize_t i, start = 0
    cdef int flip = image.flip, center = image.center
    if image.staging == COPY:
        memcpy(target, source, count * image.element_bytes)
    elif image.staging == FLIP and count >= VECTOR_BYTES:
        while start < count:
            i = min(start, count - VECTOR_BYTES)
            vb_store(target + i, vb_load(source + i) ^ vb_splat(flip))
            start += VECTOR_BYTES
    elif image.staging == FLIP:
        for i in range(count):
            target[i] = source[i] ^ flip
    elif count >= 2 * LANES:
        while start < count:
            i = min(start, count - 2 * LANES)
            vs_store(target + 2 * i, (vs_widen_bytes(source + i) ^ vs_splat(flip)) - vs_splat(center))
            start += 2 * LANES
    else:
        for i in range(count):
            (<int16_t*>target)[i] = (<uint8_t>source[i] ^ flip) - center


cdef const char* stage_band(const Image* image, const char* x, Py_ssize_t top, Py_ssize_t height,
                            char* scratch) noexcept nogil:
    """The input of `height` output rows from `top` on, with all its channels."""
    cdef Py_ssize_t first = top * image.stride - image.top
    cdef Py_ssize_t row, last = first + (height - 1) * image.stride + image.span
    cdef Py_ssize_t pixel_bytes = image.staged_pixel_bytes
    cdef Py_ssize_t left = min(image.left, image.staged_width)
    cdef Py_ssize_t inside = min(image.width, image.staged_width - left)
    cdef char* target = scratch
    if image.staging == IN_PLACE:
        return x + first * row_bytes(image)
    if inside == image.staged_width == image.width and image.row_step == 1:
        if first >= 0 and last <= image.height:
            convert(image, x + first * row_bytes(image), scratch,
                    (last - first) * image.width * image.channels)
            return scratch
    row = first
    while row < last:
        if 0 <= row < image.height:
            pad(target, image.padding, left * pixel_bytes)
            convert(image, x + row * row_bytes(image), target + left * pixel_bytes,
                    inside * image.channels)
            pad(target + (left + inside) * pixel_bytes, image.padding,
                (image.staged_width - left - inside) * pixel_bytes)
        else:
            pad(target, image.padding, image.staged_width * pixel_bytes)
        target += image.staged_width * pixel_bytes
        row += image.row_step
    return scratch


cdef inline vi load_lanes(Staging staging, Py_ssize_t element_bytes, const char** rows,
                          Py_ssize_t half, int flip) noexcept nogil:
    """A vector of depthwise channels: in each lane a float, two rows' words or four rows' bytes.

    Each row must hold two vectors' worth of elements, of which `half` picks one.
    """
    cdef Py_ssize_t lane
    cdef int16_t words[2 * LANES]
    if staging == FLIP:
        return vi_quad_bytes(rows, half) ^ <vi>vb_splat(flip)
    if staging == WIDEN:
        return vi_pair_bytes(rows[0] + half * LANES, rows[1] + half * LANES) ^ <vi>vs_splat(flip)
    if element_bytes == 4:
        return vi_load(rows[0] + half * VECTOR_BYTES)
    for lane in range(LANES):
        words[2 * lane] = (<const int16_t*>rows[0])[half * LANES + lane]
        words[2 * lane + 1] = (<const int16_t*>rows[1])[half * LANES + lane]
    return vi_load(words)


cdef inline void stage_lanes(Staging staging, Py_ssize_t element_bytes, const char** rows, int flip,
                             char* target) noexcept nogil:
    cdef vi first = load_lanes(staging, element_bytes, rows, 0, flip)
    cdef vi second = load_lanes(staging, element_bytes, rows, 1, flip)
    vi_store(target, first)
    vi_store(target + VECTOR_BYTES, second)


cdef inline void stage_rows(Staging staging, Py_ssize_t element_bytes, const Image* shared,
                            const char* x, Py_ssize_t top, Py_ssize_t height,
                            char* target) noexcept nogil:
    cdef Image image = shared[0]  # a copy, which the stores below cannot alias
    cdef Py_ssize_t row = top * image.stride - image.top
    cdef Py_ssize_t last = row + (height - 1) * image.stride + image.span
    cdef Py_ssize_t left = min(image.left, image.staged_width)
    cdef Py_ssize_t inside = min(image.width, image.staged_width - left)
    cdef Py_ssize_t right = image.staged_width - left - inside
    # A pixel gives a panel's worth of elements. Narrower ones are staged as one unbroken row.
    cdef Py_ssize_t elements = inside * min(image.channels, <Py_ssize_t>PANEL_LANES)
    cdef Py_ssize_t step = max(image.channels, <Py_ssize_t>PANEL_LANES) * element_bytes
    cdef Py_ssize_t i, source_row, rest = elements % PANEL_LANES
    cdef const char* rows[4]
    cdef Py_ssize_t steps[4]
    cdef char tails[4][2 * VECTOR_BYTES]
    # One stored pixel of real zero stands for every row outside the image.
    cdef char outside[2 * VECTOR_BYTES]
    cdef vi zero = vi_splat(image.padding)
    if element_bytes == 1:
        zero = <vi>vb_splat(image.padding ^ image.flip)
    vi_store(outside, zero)
    vi_store(outside + VECTOR_BYTES, zero)
    while row < last:
        for i in range(4):
            source_row = row + i * image.partner
            steps[i] = step if 0 <= source_row < image.height else 0
            rows[i] = x + source_row * row_bytes(&image) if steps[i] else <const char*>outside
        pad(target, image.padding, left * image.staged_pixel_bytes)
        target += left * image.staged_pixel_bytes
        for _ in range(elements // PANEL_LANES):
            stage_lanes(staging, element_bytes, rows, image.flip, target)
            target += 2 * VECTOR_BYTES
            for i in range(4):
                rows[i] += steps[i]
        if rest:
            memset(tails, 0, sizeof(tails))
            for i in range(4):
                rows[i] = <const char*>memcpy(tails[i], rows[i], rest * element_bytes)
            stage_lanes(staging, element_bytes, rows, image.flip, target)
            target += 4 * rest
        pad(target, image.padding, right * image.staged_pixel_bytes)
        target += right * image.staged_pixel_bytes
        row += image.row_step


cdef void stage_channels(const Image* image, const char* x, Py_ssize_t top, Py_ssize_t height,
                         Py_ssize_t channel, char* scratch) noexcept nogil:
    """The input of `height` output rows from `top` on, for one panel of a depthwise layer."""
    x += channel * image.element_bytes
    # Constant arguments give each case a loop of its own.
    if image.staging == FLIP:
        stage_rows(FLIP, 1, image, x, top, height, scratch)
    elif image.staging == WIDEN:
        stage_rows(WIDEN, 1, image, x, top, height, scratch)
    elif image.element_bytes == 4:
        stage_rows(COPY, 4, image, x, top, height, scratch)
    else:
        stage_rows(COPY, 2, image, x, top, height, scratch)
