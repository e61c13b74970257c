# A heap with its highest rank on top. Of equal keys, the lower index ranks higher.

from libc.stdint cimport int64_t


cdef struct Ranked:
    int64_t key
    int64_t index


cdef inline bint outranks(Ranked a, Ranked b) noexcept nogil:
    return (a.key > b.key) | ((a.key == b.key) & (a.index < b.index))


cdef inline void sink(Ranked* heap, Py_ssize_t size, Py_ssize_t place, Ranked entry) noexcept nogil:
    """Put an entry at a place, or below that place."""
    cdef Py_ssize_t child
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and outranks(heap[child + 1], heap[child])
        if outranks(entry, heap[child]):
            break
        heap[place] = heap[child]
        place = child
    heap[place] = entry


cdef inline void make_heap(Ranked* heap, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t place
    for place in range(size // 2 - 1, -1, -1):
        sink(heap, size, place, heap[place])


cdef inline int64_t pop_index(Ranked* heap, Py_ssize_t size) noexcept nogil:
    """Remove the top from a heap that had this size."""
    cdef int64_t index = heap[0].index
    sink(heap, size - 1, 0, heap[size - 1])
    return index
