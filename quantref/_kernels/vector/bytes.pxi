# Moving runs of bytes without touching any byte beyond them.

from libc.stdint cimport int64_t, uint16_t, uint32_t, uint8_t
from libc.string cimport memcpy


cdef inline void copy_ends(char* target, const char* source, Py_ssize_t count,
                           Py_ssize_t part) noexcept nogil:
    memcpy(target, source, part)
    memcpy(target + count - part, source + count - part, part)


cdef inline void copy_bytes(char* target, const char* source, Py_ssize_t count) noexcept nogil:
    """memcpy of at least one byte, without the call for short runs."""
    cdef Py_ssize_t done = 0
    if count >= 4096:
        memcpy(target, source, count)
    elif count >= VECTOR_BYTES:
        while done < count - VECTOR_BYTES:
            vb_store(target + done, vb_load(source + done))
            done += VECTOR_BYTES
        vb_store(target + count - VECTOR_BYTES, vb_load(source + count - VECTOR_BYTES))
    elif count >= 32:
        copy_ends(target, source, count, 32)
    elif count >= 16:
        copy_ends(target, source, count, 16)
    elif count >= 8:
        copy_ends(target, source, count, 8)
    elif count >= 4:
        copy_ends(target, source, count, 4)
    elif count >= 2:
        copy_ends(target, source, count, 2)
    else:
        target[0] = source[0]


cdef inline vb repeated(const char* element, Py_ssize_t size) noexcept nogil:
    """A vector full of one element of 1, 2, 4 or 8 bytes."""
    if size == 4:
        return <vb>vi_broadcast(element)
    if size == 1:
        return vb_splat(element[0])
    if size == 2:
        return <vb>vs_splat((<const uint16_t*>element)[0])
    return <vb>vl_splat((<const int64_t*>element)[0])


cdef inline void fill_bytes(char* target, vb pattern, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t done = 0
    if count < VECTOR_BYTES:
        vb_store_first(target, pattern, count)
        return
    while done < count - VECTOR_BYTES:
        vb_store(target + done, pattern)
        done += VECTOR_BYTES
    vb_store(target + count - VECTOR_BYTES, pattern)


cdef inline const char* readable(const char* p, const char* end, char* spill) noexcept nogil:
    """Where a whole vector can be loaded that begins with the bytes at p, which stop at `end`."""
    if p + VECTOR_BYTES <= end:
        return p
    memcpy(spill, p, end - p)
    return spill


cdef inline void store_up_to(char* target, vb values, Py_ssize_t count) noexcept nogil:
    if count >= VECTOR_BYTES:
        vb_store(target, values)
    else:
        vb_store_first(target, values, count)
