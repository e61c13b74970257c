# The contract between a program and its kernels.
#
# A kernel computes tasks `first` to `last` of one step. Tasks own their outputs, so the thread
# count never changes results. A kernel is serial, never allocates, and stays inside its tensors.

cdef enum:
    MAX_TENSORS = 12


cdef struct Call:
    const void* args  # the kernel's own struct, of numbers only
    char* tensors[MAX_TENSORS]  # inputs, then outputs
    char* scratch  # this thread's own, 64-byte aligned
    Py_ssize_t first
    Py_ssize_t last
    bint out_of_range  # a kernel sets this on meeting a bad index, which stops the run


ctypedef void (*KernelFunction)(Call* call) noexcept nogil


cdef inline tuple bind(KernelFunction function, const void* args, size_t size):
    """A kernel with its arguments, as Python holds it until a program is built."""
    return <size_t>function, (<const char*>args)[:size]
