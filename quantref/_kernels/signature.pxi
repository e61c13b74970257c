# The check of a program's inputs, and the allocation of its outputs.

cdef class Signature:
    """The name, dtype and shape of an input or output."""

    cdef str name
    cdef cnp.dtype dtype
    cdef int rank
    cdef cnp.npy_intp shape[64]

    def __init__(self, str name, cnp.dtype dtype, tuple shape):
        if len(shape) > 64:
            raise ValueError("NumPy has at most 64 dimensions")
        self.name = name
        self.dtype = dtype
        self.rank = len(shape)
        for axis in range(self.rank):
            self.shape[axis] = shape[axis]

    cdef bint fits(self, given, bint may_lack_axis):
        if not cnp.PyArray_CheckExact(given):
            return False
        cdef cnp.ndarray array = given
        cdef int axis, lacking = may_lack_axis and array.ndim == self.rank - 1 and self.shape[0] == 1
        if array.ndim + lacking != self.rank or not cnp.PyArray_ISCARRAY_RO(array):
            return False
        for axis in range(array.ndim):
            if array.shape[axis] != self.shape[axis + lacking]:
                return False
        return array.descr is self.dtype or cnp.PyArray_EquivTypes(array.descr, self.dtype)

    cdef cnp.ndarray allocate(self):
        Py_INCREF(self.dtype)  # PyArray_Empty steals a reference
        return empty_array(self.rank, self.shape, self.dtype, False)


cdef extern from "numpy/arrayobject.h":
    object empty_array "PyArray_Empty"(int rank, cnp.npy_intp* shape, cnp.dtype dtype, int fortran)
