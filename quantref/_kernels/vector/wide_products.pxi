# Products of elements too wide for the tile kernel, with the columns in the lanes.

ctypedef fused Wide:
    int32_t
    int64_t
    double


cdef struct Matrices:
    # x is [tasks, depth] and w is [batches, depth, columns]. A task is one row of the output.
    Py_ssize_t batch_rows  # how many rows meet each matrix of w
    Py_ssize_t depth
    Py_ssize_t columns
    Py_ssize_t item_bytes
    bint is_float


cdef void multiply_rows(const Call* call, Wide* y) noexcept nogil:
    cdef Matrices n = (<const Matrices*>call.args)[0]
    cdef Py_ssize_t row, k, i, width = n.columns
    cdef const Wide* x
    cdef const Wide* w
    cdef Wide a, b, c, d
    y += call.first * width
    for row in range(call.first, call.last):
        x = <const Wide*>call.tensors[0] + row * n.depth
        w = <const Wide*>call.tensors[1] + row // n.batch_rows * n.depth * width
        memset(y, 0, width * sizeof(Wide))
        # Four terms at a time spare loads and stores of the sums.
        for k in range(n.depth // 4):
            a, b, c, d = x[0], x[1], x[2], x[3]
            for i in range(width):
                y[i] += a * w[i] + b * w[width + i] + c * w[2 * width + i] + d * w[3 * width + i]
            x += 4
            w += 4 * width
        for k in range(n.depth % 4):
            a = x[k]
            for i in range(width):
                y[i] += a * w[k * width + i]
        y += width


cdef enum:
    TILE_ROWS = 4
    DOUBLES = LANES // 2


cdef inline void multiply_tile(const Matrices* n, double* y, const double* x, const double* w,
                               Py_ssize_t rows, int vectors) noexcept nogil:
    """With too few rows, the last one repeats."""
    cdef vd sums[TILE_ROWS][3]
    cdef vd factor
    cdef Py_ssize_t k, row, i
    for row in range(TILE_ROWS):
        for i in range(vectors):
            sums[row][i] = vd_splat(0)
    for k in range(n.depth):
        for row in range(TILE_ROWS):
            factor = vd_splat(x[min(row, rows - 1) * n.depth + k])
            for i in range(vectors):
                sums[row][i] = vd_fma(sums[row][i], factor, <vd>vi_load(w + i * DOUBLES))
        w += n.columns
    for row in range(TILE_ROWS):
        for i in range(vectors):
            vi_store(y + min(row, rows - 1) * n.columns + i * DOUBLES, <vi>sums[row][i])


cdef inline void multiply_doubles(const Call* call, int vectors) noexcept nogil:
    """A panel of columns stays in the cache for many rows. The last one overlaps its neighbour."""
    cdef Matrices n = (<const Matrices*>call.args)[0]
    cdef Py_ssize_t panel, column, row, end, start = call.first, width = vectors * DOUBLES
    cdef const double* w
    while start < call.last:
        end = min(call.last, start + 64, (start // n.batch_rows + 1) * n.batch_rows)
        w = <const double*>call.tensors[1] + start // n.batch_rows * n.depth * n.columns
        for panel in range((n.columns + width - 1) // width):
            column, row = min(panel * width, n.columns - width), start
            while row < end:
                multiply_tile(&n, <double*>call.tensors[2] + row * n.columns + column,
                              <const double*>call.tensors[0] + row * n.depth, w + column,
                              end - row, vectors)
                row += TILE_ROWS
        start = end


cdef void run_matrices(Call* call) noexcept nogil:
    cdef const Matrices* n = <const Matrices*>call.args
    if n.is_float and n.columns >= 3 * DOUBLES:
        multiply_doubles(call, 3)
    elif n.is_float and n.columns >= DOUBLES:
        multiply_doubles(call, 1)
    elif n.is_float:
        multiply_rows(call, <double*>call.tensors[2])
    elif n.item_bytes == 4:
        multiply_rows(call, <int32_t*>call.tensors[2])
    else:
        multiply_rows(call, <int64_t*>call.tensors[2])


cdef struct RunningProduct:
    # The input is int32 [tasks, length, width]. Each product is rescaled as by `FixedRescale`.
    Py_ssize_t length
    Py_ssize_t width
    int64_t multiplier
    int64_t offset
    int64_t tie
    int64_t shift


cdef void run_running_product(Call* call) noexcept nogil:
    cdef RunningProduct n = (<const RunningProduct*>call.args)[0]
    cdef Py_ssize_t task, row, i
    cdef const int32_t* x
    cdef int32_t* y
    cdef int64_t product
    for task in range(call.first, call.last):
        x = <const int32_t*>call.tensors[0] + task * n.length * n.width
        y = <int32_t*>call.tensors[1] + task * n.width
        memcpy(y, x, n.width * sizeof(int32_t))
        for row in range(1, n.length):
            for i in range(n.width):
                product = <int64_t>y[i] * x[row * n.width + i]
                product = product * n.multiplier + n.offset - (product >> 63 & n.tie)
                y[i] = <int32_t>(product >> n.shift)
