# The index of the largest key along an axis. A key is `x ^ flip`, which also serves for minima.

cdef enum Layout:
    ACROSS  # the input is [groups, length, width]; a task is one vector of a group's columns
    SHORT_ROWS  # [width, length]; a task turns a vector's worth of rows into columns first
    LONG_ROWS  # [width, length] of 4-byte elements; a task is one row


cdef struct Search:
    Layout layout
    Py_ssize_t length  # at most 256 for bytes
    Py_ssize_t width
    Py_ssize_t item_bytes  # 1 or 4
    Py_ssize_t index_bytes  # 4 or 8
    Py_ssize_t input_bytes
    int flip
    bint is_float
    bint takes_last


cdef inline vi key_of(const Search* search, vi bits) noexcept nogil:
    if not search.is_float:
        return bits ^ vi_splat(search.flip)
    # As in NumPy, NaN wins. Adding zero makes the two zeros equal.
    cdef vi key = in_order(<vi>(<vf>bits + vf_splat(0))) ^ vi_splat(search.flip)
    return vi_select(vf_is_nan(<vf>bits), vi_splat(0x7FFFFFFF), key)


cdef inline void store_indices(const Search* search, char* y, vi indices,
                               Py_ssize_t count) noexcept nogil:
    cdef int32_t lanes[LANES]
    cdef Py_ssize_t i
    if search.index_bytes == 4:
        store_up_to(y, <vb>indices, 4 * count)
        return
    vi_store(lanes, indices)
    if count >= LANES:
        for i in range(LANES):
            (<int64_t*>y)[i] = lanes[i]
    else:
        for i in range(count):
            (<int64_t*>y)[i] = lanes[i]


cdef inline void search_columns(const Search* search, const char* x, Py_ssize_t pitch,
                                const char* end, char* y, Py_ssize_t count) noexcept nogil:
    """For `count` columns, no more than a vector holds."""
    cdef char spill[VECTOR_BYTES]
    cdef Py_ssize_t i, step = -1 if search.takes_last else 1
    cdef Py_ssize_t index = search.length - 1 if search.takes_last else 0
    cdef vi key, wins, best = ~vi_splat(0x7FFFFFFF), found = vi_splat(index)
    cdef vb byte_key, byte_best = vb_splat(-128), byte_index = vb_splat(index)
    cdef vb byte_found = byte_index, byte_step = vb_splat(step), flip = vb_splat(search.flip)
    if search.item_bytes == 4:
        for i in range(search.length):
            key = key_of(search, vi_load(readable(x + index * pitch, end, spill)))
            found = vi_select(vi_less(best, key), vi_splat(index), found)
            best = vi_max(best, key)
            index += step
        store_indices(search, y, found, count)
        return
    for i in range(search.length):
        byte_key = vb_load(readable(x + index * pitch, end, spill)) ^ flip
        wins = <vi>vb_less(byte_best, byte_key)
        byte_found = <vb>vi_select(wins, <vi>byte_index, <vi>byte_found)
        byte_best = vb_max(byte_best, byte_key)
        byte_index += byte_step
        index += step
    vb_store(spill, byte_found)
    for i in range((count + LANES - 1) // LANES):
        store_indices(search, y + i * LANES * search.index_bytes, vi_widen_bytes(spill + i * LANES),
                      count - i * LANES)


cdef inline void search_row(const Search* search, const int32_t* row, char* y) noexcept nogil:
    """Each lane keeps its own best, and the last vector overlaps the one before."""
    cdef Py_ssize_t i, start, vectors = (search.length + LANES - 1) // LANES
    # Ranks put the preferred index highest.
    cdef vi order = vi_splat(0 if search.takes_last else -1), lowest = ~vi_splat(0x7FFFFFFF)
    cdef vi key, wins, best = lowest, rank = vi_lane_numbers() ^ order
    for i in range(vectors):
        start = min(i * LANES, search.length - LANES)
        key = key_of(search, vi_load(row + start))
        wins = ~vi_less(key, best) if search.takes_last else vi_less(best, key)
        rank = vi_select(wins, (vi_lane_numbers() + vi_splat(start)) ^ order, rank)
        best = vi_max(best, key)
    rank = largest_lane(vi_select(vi_equal(best, largest_lane(best)), rank, lowest))
    store_indices(search, y, rank ^ order, 1)


cdef void run_arg_extreme(Call* call) noexcept nogil:
    cdef Search search = (<const Search*>call.args)[0]
    cdef Py_ssize_t size = search.item_bytes, lanes = VECTOR_BYTES // size
    cdef Py_ssize_t vectors = (search.width + lanes - 1) // lanes, row_bytes = search.length * size
    cdef Py_ssize_t task, group, column, count
    cdef const char* x = call.tensors[0]
    cdef char* y
    for task in range(call.first, call.last):
        if search.layout == LONG_ROWS:
            search_row(&search, <const int32_t*>(x + task * row_bytes),
                       call.tensors[1] + task * search.index_bytes)
            continue
        group, column = task // vectors, task % vectors * lanes
        count = min(lanes, search.width - column)
        y = call.tensors[1] + (group * search.width + column) * search.index_bytes
        if search.layout == ACROSS:
            search_columns(&search, x + group * search.width * row_bytes + column * size,
                           search.width * size, x + search.input_bytes, y, count)
        else:
            transpose(call.scratch, VECTOR_BYTES, x + column * row_bytes, row_bytes, count,
                      reach(column + count, &search), size)
            search_columns(&search, call.scratch, VECTOR_BYTES,
                           call.scratch + search.length * VECTOR_BYTES, y, count)


cdef inline Py_ssize_t reach(Py_ssize_t rows_so_far, const Search* search) noexcept nogil:
    """The columns to transpose. A whole tile is faster, if the input goes on for that long."""
    cdef bint has_more = (search.width - rows_so_far) * search.length * search.item_bytes >= 16
    return max(search.length, 16 // search.item_bytes) if has_more else search.length
