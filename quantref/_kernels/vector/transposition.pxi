# Transposing a matrix of 1-, 2- or 4-byte elements.

cdef inline void transpose_tile(char* target, Py_ssize_t target_pitch, const char* source,
                                Py_ssize_t source_pitch, int size) noexcept nogil:
    """Sixteen bytes from each of `VECTOR_BYTES // size` rows become whole vectors."""
    cdef vb vectors[16]
    cdef vb zipped[16]
    cdef int i, turn, count = 16 // size
    for i in range(count):
        vectors[i] = vb_load_pieces(source + i * source_pitch, count * source_pitch)
    for turn in range(4 - size // 2):
        for i in range(count):
            zipped[i] = vb_zip(vectors[i // 2], vectors[(count + i) // 2], i % 2, size)
        for i in range(count):
            vectors[i] = zipped[i]
    for i in range(count):
        vb_store(target + i * target_pitch, vectors[i])


cdef inline void transpose_tiles(char* target, Py_ssize_t target_pitch, const char* source,
                                 Py_ssize_t source_pitch, Py_ssize_t rows, Py_ssize_t columns,
                                 int size) noexcept nogil:
    """The source has at least a tile's rows and columns. Ragged tiles overlap the ones before."""
    cdef Py_ssize_t height = VECTOR_BYTES // size, width = 16 // size
    cdef Py_ssize_t row, column, top, left = 0, right
    # A strip of columns spans a cache line, so that its few target rows are written in order.
    while left < columns:
        right = min(left + 4 * width, columns)
        top = 0
        while top < rows:
            row = min(top, rows - height)
            column = left
            while column < right:
                column = min(column, columns - width)
                transpose_tile(target + column * target_pitch + row * size, target_pitch,
                               source + row * source_pitch + column * size, source_pitch, size)
                column += width
            top += height
        left = right


cdef void transpose_whole_tiles(char* target, Py_ssize_t target_pitch, const char* source,
                                Py_ssize_t source_pitch, Py_ssize_t rows, Py_ssize_t columns,
                                int size) noexcept nogil:
    if size == 1:
        transpose_tiles(target, target_pitch, source, source_pitch, rows, columns, 1)
    elif size == 2:
        transpose_tiles(target, target_pitch, source, source_pitch, rows, columns, 2)
    else:
        transpose_tiles(target, target_pitch, source, source_pitch, rows, columns, 4)


cdef void transpose(char* target, Py_ssize_t target_pitch, const char* source,
                    Py_ssize_t source_pitch, Py_ssize_t rows, Py_ssize_t columns,
                    int size) noexcept nogil:
    """For a source of any size. One smaller than a tile passes through buffers."""
    cdef Py_ssize_t height = VECTOR_BYTES // size, width = 16 // size
    if rows >= height and columns >= width:
        transpose_whole_tiles(target, target_pitch, source, source_pitch, rows, columns, size)
        return
    cdef char tile[16 * VECTOR_BYTES]
    cdef char turned[16 * VECTOR_BYTES]
    cdef Py_ssize_t i, top, left, down, across
    for down in range((rows + height - 1) // height):
        for across in range((columns + width - 1) // width):
            top, left = down * height, across * width
            for i in range(min(height, rows - top)):
                copy_bytes(tile + 16 * i, source + (top + i) * source_pitch + left * size,
                           min(width, columns - left) * size)
            transpose_whole_tiles(turned, VECTOR_BYTES, tile, 16, height, width, size)
            for i in range(min(width, columns - left)):
                store_up_to(target + (left + i) * target_pitch + top * size,
                            vb_load(turned + i * VECTOR_BYTES), (rows - top) * size)
