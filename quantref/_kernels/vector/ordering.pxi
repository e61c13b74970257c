# The k largest elements of each row, and running sums.

from libc.stdint cimport INT64_MAX

ctypedef fused Summand:
    float
    double
    int32_t
    int64_t


cdef struct Top:
    # A task is one row of 4-byte or 8-byte elements. The outputs are values and int32 indices.
    Search search
    Py_ssize_t k


cdef inline void find_keys(const Search* search, int64_t* keys, const char* x) noexcept nogil:
    """The best element has the least key, and NaN the largest."""
    cdef Py_ssize_t i
    cdef int64_t bits, magnitude, flip = ~search.flip
    cdef int64_t infinity = <int64_t>0x7FF << 52 if search.item_bytes == 8 else 0xFF << 23
    cdef int64_t all_but_sign = INT64_MAX if search.item_bytes == 8 else 0x7FFFFFFF
    cdef bint is_float = search.is_float, is_wide = search.item_bytes == 8
    for i in range(search.length):
        bits = (<const int64_t*>x)[i] if is_wide else (<const int32_t*>x)[i]
        magnitude = bits & all_but_sign
        if is_float:
            bits = -magnitude if bits < 0 else magnitude
        keys[i] = INT64_MAX if is_float & (magnitude > infinity) else bits ^ flip


cdef void run_top(Call* call) noexcept nogil:
    """The heap holds the best so far, with the worst of them on top. Its indices are negated."""
    cdef Search search = (<const Top*>call.args).search
    cdef Py_ssize_t row, i, index, size = search.item_bytes, k = (<const Top*>call.args).k
    cdef Ranked* heap = <Ranked*>call.scratch
    cdef int64_t* keys = <int64_t*>(heap + k)
    cdef const char* x
    for row in range(call.first, call.last):
        x = call.tensors[0] + row * search.length * size
        find_keys(&search, keys, x)
        for i in range(k):
            heap[i] = Ranked(keys[i], -i)
        make_heap(heap, k)
        for i in range(k, search.length):
            if unlikely(keys[i] < heap[0].key):
                sink(heap, k, 0, Ranked(keys[i], -i))
        for i in range(k - 1, -1, -1):
            index = -pop_index(heap, i + 1)
            copy_bytes(call.tensors[1] + (row * k + i) * size, x + index * size, size)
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
        if n.is_float and n.item_bytes == 8:
            running_sum(n, <double*>y + start, <const double*>x + start)
        elif n.is_float:
            running_sum(n, <float*>y + start, <const float*>x + start)
        elif n.item_bytes == 4:
            running_sum(n, <int32_t*>y + start, <const int32_t*>x + start)
        else:
            running_sum(n, <int64_t*>y + start, <const int64_t*>x + start)
