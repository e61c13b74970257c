# NumPy's compiled inner loops. They need no GIL, so kernels can call them.

from libc.stdint cimport int64_t

ctypedef void (*LoopFunction)(char** operands, const Py_ssize_t* count, const Py_ssize_t* steps,
                              void* data) noexcept nogil

# An elementwise routine of routines.pxi.tp. It may round `count` up to a multiple of VECTOR_BYTES.
ctypedef void (*Routine)(char* y, const char* a, const char* b, const char* c, const void* numbers,
                         Py_ssize_t count) noexcept nogil


cdef struct Loop:
    size_t function
    size_t data
    int64_t inputs  # 1 or 2
    Py_ssize_t steps[3]  # in bytes: of the inputs, and then of the output
