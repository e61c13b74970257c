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
    Py_ssize_t partner  # depthwise: input rows between the two words of a pair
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
    """Stage `count` consecutive elements."""
    cdef Py_ssize_t i = 0
    cdef int flip = image.flip, center = image.center
    if image.staging == COPY:
        memcpy(target, source, count * image.element_bytes)
    elif image.staging == FLIP:
        while i + VECTOR_BYTES <= count:
            vb_store(target + i, vb_load(source + i) ^ vb_splat(flip))
            i += VECTOR_BYTES
        for i in range(i, count):
            target[i] = source[i] ^ flip
    else:
        while i + 2 * LANES <= count:
            vs_store(target + 2 * i, (vs_widen_bytes(source + i) ^ vs_splat(flip)) - vs_splat(center))
            i += 2 * LANES
        for i in range(i, count):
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


cdef inline vi load_channels(Staging staging, Py_ssize_t element_bytes, const char* upper,
                             const char* lower, vb flip) noexcept nogil:
    """One vector of a depthwise band: floats, or each channel's words from two rows."""
    cdef int16_t words[2 * LANES]
    cdef Py_ssize_t lane
    if staging == WIDEN:
        return vi_pair_bytes(upper, lower, flip)
    if element_bytes == 4:
        return vi_load(upper)
    for lane in range(LANES):
        words[2 * lane] = (<const int16_t*>upper)[lane]
        words[2 * lane + 1] = (<const int16_t*>lower)[lane]
    return vi_load(words)


cdef inline void stage_rows(Staging staging, Py_ssize_t element_bytes, Py_ssize_t vectors,
                            const Image* shared, const char* x, Py_ssize_t top, Py_ssize_t height,
                            char* target) noexcept nogil:
    cdef Image image = shared[0]  # a copy, which the stores below cannot alias
    cdef Py_ssize_t row = top * image.stride - image.top
    cdef Py_ssize_t last = row + (height - 1) * image.stride + image.span
    cdef Py_ssize_t pitch = image.channels * element_bytes, half = LANES * element_bytes
    cdef Py_ssize_t left = min(image.left, image.staged_width)
    cdef Py_ssize_t inside = min(image.width, image.staged_width - left)
    cdef Py_ssize_t right = image.staged_width - left - inside
    cdef Py_ssize_t upper_step, lower_step
    cdef const char* upper
    cdef const char* lower
    cdef vb flip = vb_splat(image.flip)
    # One stored pixel of real zero stands for every row outside the image.
    cdef char outside[2 * VECTOR_BYTES]
    cdef char upper_few[VECTOR_BYTES]
    cdef char lower_few[VECTOR_BYTES]
    if staging == WIDEN:
        memset(outside, (image.padding ^ image.flip) & 255, sizeof(outside))
    else:
        pad(outside, image.padding, sizeof(outside))
    memset(upper_few, 0, VECTOR_BYTES)
    memset(lower_few, 0, VECTOR_BYTES)
    while row < last:
        upper_step = pitch if 0 <= row < image.height else 0
        lower_step = pitch if 0 <= row + image.partner < image.height else 0
        upper = x + row * image.width * pitch if upper_step else <const char*>outside
        lower = x + (row + image.partner) * image.width * pitch if lower_step else <const char*>outside
        pad(target, image.padding, left * image.staged_pixel_bytes)
        target += left * image.staged_pixel_bytes
        for _ in range(inside):
            if vectors == 1 and image.channels < LANES:
                copy_few(upper_few, upper, pitch)
                copy_few(lower_few, lower, pitch)
                vi_store(target, load_channels(staging, element_bytes, upper_few, lower_few, flip))
            else:
                vi_store(target, load_channels(staging, element_bytes, upper, lower, flip))
            if vectors == 2:
                vi_store(target + VECTOR_BYTES,
                         load_channels(staging, element_bytes, upper + half, lower + half, flip))
            upper += upper_step
            lower += lower_step
            target += image.staged_pixel_bytes
        pad(target, image.padding, right * image.staged_pixel_bytes)
        target += right * image.staged_pixel_bytes
        row += image.row_step


cdef void stage_channels(const Image* image, const char* x, Py_ssize_t top, Py_ssize_t height,
                         Py_ssize_t channel, Py_ssize_t vectors, char* scratch) noexcept nogil:
    """The input of `height` output rows from `top` on, for one panel of a depthwise layer."""
    x += channel * image.element_bytes
    # Constant arguments give each common case a loop of its own.
    if image.staging == WIDEN and vectors == 2:
        stage_rows(WIDEN, 1, 2, image, x, top, height, scratch)
    elif image.staging == WIDEN:
        stage_rows(WIDEN, 1, 1, image, x, top, height, scratch)
    elif image.element_bytes == 4 and vectors == 2:
        stage_rows(COPY, 4, 2, image, x, top, height, scratch)
    elif image.element_bytes == 4:
        stage_rows(COPY, 4, 1, image, x, top, height, scratch)
    else:
        stage_rows(COPY, 2, vectors, image, x, top, height, scratch)
