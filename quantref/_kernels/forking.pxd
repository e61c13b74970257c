cdef int usable_threads(int wanted) noexcept
