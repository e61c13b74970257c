# Packing the right side of a matrix product while the model runs, as attention needs.
# The layout is that of `quantref.runtime.cpu.products.packing`, which packs constant weights.

cdef struct Matrices:
    Kind kind  # FLOATS, or WORDS from bytes
    Py_ssize_t depth
    Py_ssize_t columns
    Py_ssize_t depth_stride  # in elements
    Py_ssize_t column_stride
    Py_ssize_t panels
    Py_ssize_t packed_bytes  # of one matrix
    int flip
    int center


cdef void run_pack_matrices(Call* call) noexcept nogil:
    """A task is one panel of one matrix. The operands are the matrices, the panels, the result."""
    cdef Matrices shape = (<const Matrices*>call.args)[0]
    cdef const Panel* panel
    cdef char* target
    cdef Py_ssize_t index, matrix, first, lanes, width
    for index in range(call.first, call.last):
        matrix = index // shape.panels
        panel = <const Panel*>call.tensors[1] + index % shape.panels
        first = matrix * shape.depth * shape.columns + panel.column * shape.column_stride
        target = call.tensors[2] + matrix * shape.packed_bytes + panel.weights
        lanes = panel.vectors * LANES
        width = min(lanes, shape.columns)
        if width < lanes or (shape.kind == WORDS and shape.depth % 2):
            memset(target, 0, panel.tap_count * lanes * 4)
        if shape.kind == FLOATS:
            pack_floats(&shape, <const float*>call.tensors[0] + first, <float*>target, lanes, width)
        else:
            pack_words(&shape, <const uint8_t*>call.tensors[0] + first, <int16_t*>target, lanes, width)


cdef inline void pack_floats(const Matrices* shape, const float* source, float* target,
                             Py_ssize_t lanes, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t k, lane
    for k in range(shape.depth):
        if shape.column_stride == 1 and width == PANEL_LANES:
            memcpy(target, source, 2 * VECTOR_BYTES)
        else:
            for lane in range(width):
                target[lane] = source[lane * shape.column_stride]
        source += shape.depth_stride
        target += lanes


cdef inline void pack_words(const Matrices* shape, const uint8_t* source, int16_t* target,
                            Py_ssize_t lanes, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t k = 0, lane, vector
    cdef const uint8_t* row
    cdef int16_t* pairs
    cdef vs words
    if shape.column_stride == 1 and width == lanes:
        while k + 1 < shape.depth:
            row = source + k * shape.depth_stride
            for vector in range(lanes // LANES):
                lane = vector * LANES
                words = <vs>vi_pair_bytes(row + lane, row + shape.depth_stride + lane)
                words = (words ^ vs_splat(shape.flip)) - vs_splat(shape.center)
                vs_store(target + k * lanes + 2 * lane, words)
            k += 2
    for k in range(k, shape.depth):
        row = source + k * shape.depth_stride
        pairs = target + k // 2 * 2 * lanes + k % 2
        for lane in range(width):
            pairs[2 * lane] = (row[lane * shape.column_stride] ^ shape.flip) - shape.center
