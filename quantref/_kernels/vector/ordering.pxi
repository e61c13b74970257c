# The k largest elements of each row, and running sums.

ctypedef fused Summand:
    float
    int32_t
    int64_t


cdef struct Top:
    # A task is one row of 4-byte elements. The outputs are values and indices.
    Search search
    Py_ssize_t k


cdef inline void sink(int64_t* heap, Py_ssize_t size, Py_ssize_t place,
                      int64_t entry) noexcept nogil:
    """Put an entry at a place of a heap that has its least on top, or below that place."""
    cdef Py_ssize_t child
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and heap[child + 1] < heap[child]
        if entry < heap[child]:
            break
        heap[place] = heap[child]
        place = child
    heap[place] = entry


cdef inline int64_t ranked(const int32_t* keys, Py_ssize_t index) noexcept nogil:
    """Of equal keys, the earlier ranks higher."""
    return <int64_t>keys[index] * (<int64_t>1 << 32) + ~<uint32_t>index


cdef void run_top(Call* call) noexcept nogil:
    cdef Search search = (<const Top*>call.args).search
    cdef Py_ssize_t row, i, start, index, length = search.length, k = (<const Top*>call.args).k
    cdef int64_t* heap = <int64_t*>call.scratch
    cdef int32_t* keys = <int32_t*>(heap + k)
    cdef const int32_t* x
    cdef int32_t best
    cdef vi bits, key, lowest = ~vi_splat(0x7FFFFFFF)
    for row in range(call.first, call.last):
        x = <const int32_t*>call.tensors[0] + row * length
        for i in range((length + LANES - 1) // LANES):
            start = i * LANES
            bits = <vi>load_up_to(<const float*>x + start, length - start, 0)
            key = key_of(&search, bits)
            if search.is_float:
                key = vi_select(vf_is_nan(<vf>bits), lowest, key)  # here NaN comes last
            vi_store(keys + start, key)
        for i in range(k - 1, -1, -1):
            sink(heap, k, i, ranked(keys, i))
        start = k
        while start < length:
            best = vi_first(largest_lane(vi_load(keys + start)))
            if start + LANES > length or best > heap[0] >> 32:
                for i in range(start, min(start + LANES, length)):
                    if keys[i] > heap[0] >> 32:
                        sink(heap, k, 0, ranked(keys, i))
            start += LANES
        for i in range(k - 1, -1, -1):
            index = ~<uint32_t>heap[0]
            sink(heap, i, 0, heap[i])
            (<int32_t*>call.tensors[1])[row * k + i] = x[index]
            (<int32_t*>call.tensors[2])[row * k + i] = index


cdef struct RunningSum:
    # The input is [tasks, length, width].
    Py_ssize_t length
    Py_ssize_t width
    Py_ssize_t item_bytes
    bint is_float
    bint exclusive
    bint reverse


cdef void running_sum(const RunningSum* n, Summand* y, const Summand* x) noexcept nogil:
    cdef Py_ssize_t i, column, width = n.width, step = -width if n.reverse else width
    cdef Py_ssize_t lag = step if n.exclusive else 0
    cdef Summand total
    if n.reverse:
        x += (n.length - 1) * width
        y += (n.length - 1) * width
    for column in range(width):
        y[column] = 0 if n.exclusive else x[column]
    if width == 1:
        total = y[0]
        for i in range(1, n.length):
            total += x[i * step - lag]
            y[i * step] = total
        return
    for i in range(1, n.length):
        for column in range(width):
            y[i * step + column] = y[(i - 1) * step + column] + x[i * step - lag + column]


cdef void run_running_sum(Call* call) noexcept nogil:
    cdef const RunningSum* n = <const RunningSum*>call.args
    cdef const char* x = call.tensors[0]
    cdef char* y = call.tensors[1]
    cdef Py_ssize_t task, start
    for task in range(call.first, call.last):
        start = task * n.length * n.width
        if n.is_float:
            running_sum(n, <float*>y + start, <const float*>x + start)
        elif n.item_bytes == 4:
            running_sum(n, <int32_t*>y + start, <const int32_t*>x + start)
        else:
            running_sum(n, <int64_t*>y + start, <const int64_t*>x + start)
