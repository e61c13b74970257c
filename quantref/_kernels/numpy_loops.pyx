"""Finds NumPy's inner loops, and has the kernels that call them along an axis."""

cimport numpy as cnp
from libc.string cimport memcpy

from quantref._kernels.kernel cimport Call, bind

cnp.import_array()

ctypedef int (*SearchFunction)(void* row, Py_ssize_t length, Py_ssize_t* index,
                               void* array) noexcept nogil


cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyArray_ArrFuncs:
        void* argmax
        void* argmin

    PyArray_ArrFuncs* PyDataType_GetArrFuncs(cnp.dtype dtype)


def inner_loop(cnp.ufunc ufunc, tuple dtypes):
    """The addresses of the loop for these inputs and this output, and of its data; or None."""
    codes = "".join(dtype.char for dtype in dtypes)
    signature = f"{codes[:ufunc.nin]}->{codes[ufunc.nin:]}"
    # The Python attribute: only some releases of NumPy declare the C field of that name.
    cdef list signatures = getattr(ufunc, "types")
    if signature not in signatures:
        return None
    cdef Py_ssize_t loop = signatures.index(signature)
    if ufunc.functions[loop] == NULL:
        return None
    return <size_t>ufunc.functions[loop], 0 if ufunc.data == NULL else <size_t>ufunc.data[loop]


cdef struct Fold:
    # The input is [groups, length, width]. A task is `block` columns of one group.
    Loop loop
    size_t convert  # a routine that widens the input's elements in scratch, or 0
    Py_ssize_t source_bytes
    Py_ssize_t length
    Py_ssize_t width
    Py_ssize_t block
    int64_t initial  # in its first bytes


cdef inline void fold_in(const Fold* fold, char* y, Py_ssize_t y_step, char* x, Py_ssize_t count,
                         char* scratch) noexcept nogil:
    if fold.convert:
        (<Routine>fold.convert)(scratch, x, NULL, NULL, NULL, count)
        x = scratch
    cdef char* operands[3]
    cdef Py_ssize_t steps[3]
    operands[0], operands[1], operands[2] = y, x, y
    steps[0], steps[1], steps[2] = y_step, fold.loop.steps[1], y_step
    (<LoopFunction>fold.loop.function)(operands, &count, steps, <void*>fold.loop.data)


cdef void run_fold(Call* call) noexcept nogil:
    """In NumPy's own order, which a float sum depends on."""
    cdef const Fold* fold = <const Fold*>call.args
    cdef Py_ssize_t size = fold.loop.steps[2], pitch = fold.width * fold.source_bytes
    cdef Py_ssize_t blocks = (fold.width + fold.block - 1) // fold.block
    cdef Py_ssize_t task, group, column, count, i
    cdef char* x
    cdef char* y
    for task in range(call.first, call.last):
        group, column = task // blocks, task % blocks * fold.block
        x = call.tensors[0] + group * fold.length * pitch + column * fold.source_bytes
        y = call.tensors[1] + (group * fold.width + column) * size
        count = min(fold.block, fold.width - column)
        for i in range(count):
            memcpy(y + i * size, &fold.initial, size)
        if fold.width > 1:
            for i in range(fold.length):
                fold_in(fold, y, size, x + i * pitch, count, call.scratch)
            continue
        i = 0
        while i < fold.length:
            count = min(fold.block, fold.length - i) if fold.convert else fold.length
            fold_in(fold, y, 0, x + i * pitch, count, call.scratch)
            i += count


def fold(**fields):
    cdef Fold numbers = fields
    return bind(run_fold, &numbers, sizeof(numbers))


cdef struct Search:
    # A task is one row.
    SearchFunction function
    Py_ssize_t length
    Py_ssize_t row_bytes


cdef void run_search(Call* call) noexcept nogil:
    cdef const Search* search = <const Search*>call.args
    cdef Py_ssize_t row
    for row in range(call.first, call.last):
        search.function(call.tensors[0] + row * search.row_bytes, search.length,
                        <Py_ssize_t*>call.tensors[1] + row, NULL)


def search(cnp.dtype dtype, Py_ssize_t length, bint largest):
    """The kernel for `argmax` or `argmin` of rows."""
    cdef PyArray_ArrFuncs* functions = PyDataType_GetArrFuncs(dtype)
    cdef void* function = functions.argmax if largest else functions.argmin
    cdef Search numbers = Search(<SearchFunction>function, length, length * dtype.itemsize)
    return bind(run_search, &numbers, sizeof(numbers))
