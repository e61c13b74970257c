"""Strided copies, gathers and scatters. `quantref.runtime.lowering.regions` describes the regions."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from quantref._kernels.kernel cimport Call, bind
from quantref._kernels.simd cimport *
from quantref._kernels.simd_lanes cimport *

include "bytes.pxi"
include "transposition.pxi"

cdef enum:
    MAX_RANK = 12

ctypedef fused Element:
    uint8_t
    uint32_t


# How the two innermost axes are copied.
cdef enum Method:
    ROWS  # the first is contiguous on both sides
    FILL  # the first repeats one element
    TRANSPOSE  # the first is contiguous in the target, and the second in the source
    ELEMENTS


cdef struct Region:
    int64_t source  # an operand's number
    int64_t target
    int64_t source_offset
    int64_t target_offset
    int64_t method
    int64_t item_bytes  # 1, 2, 4 or 8
    int64_t rank  # at least 2
    int64_t shared_axis  # the one that tasks divide
    # The innermost axis first, with strides in bytes.
    int64_t lengths[MAX_RANK]
    int64_t source_strides[MAX_RANK]
    int64_t target_strides[MAX_RANK]


cdef struct Copy:
    Py_ssize_t regions  # listed in the first operand
    Py_ssize_t tasks


cdef inline void interleave(Element* target, const Element* source, Py_ssize_t pitch,
                            Py_ssize_t count, int planes) noexcept nogil:
    cdef Py_ssize_t i
    cdef int plane
    for i in range(count):
        for plane in range(planes):
            target[i * planes + plane] = source[plane * pitch + i]


cdef inline void separate(Element* target, const Element* source, Py_ssize_t pitch,
                          Py_ssize_t count, int planes) noexcept nogil:
    cdef Py_ssize_t i
    cdef int plane
    for i in range(count):
        for plane in range(planes):
            target[plane * pitch + i] = source[i * planes + plane]


cdef bint transpose_few_planes(const Region* region, Element* target,
                               const Element* source) noexcept nogil:
    """Images of two to four channels, too narrow for a tile. The compiler vectorizes these."""
    cdef Py_ssize_t rows = region.lengths[0], columns = region.lengths[1]
    cdef Py_ssize_t source_pitch = region.source_strides[0] // <Py_ssize_t>sizeof(Element)
    cdef Py_ssize_t target_pitch = region.target_strides[1] // <Py_ssize_t>sizeof(Element)
    if rows == target_pitch == 2:
        interleave(target, source, source_pitch, columns, 2)
    elif rows == target_pitch == 3:
        interleave(target, source, source_pitch, columns, 3)
    elif rows == target_pitch == 4:
        interleave(target, source, source_pitch, columns, 4)
    elif columns == source_pitch == 2:
        separate(target, source, target_pitch, rows, 2)
    elif columns == source_pitch == 3:
        separate(target, source, target_pitch, rows, 3)
    elif columns == source_pitch == 4:
        separate(target, source, target_pitch, rows, 4)
    else:
        return False
    return True


cdef inline void copy_elements(const Region* region, char* target, const char* source,
                               int size) noexcept nogil:
    cdef Py_ssize_t step = region.source_strides[0], target_step = region.target_strides[0]
    cdef Py_ssize_t i, row, count = region.lengths[0]
    for row in range(region.lengths[1]):
        for i in range(count):
            memcpy(target + i * target_step, source + i * step, size)
        source += region.source_strides[1]
        target += region.target_strides[1]


cdef void copy_plane(const Region* region, char* target, const char* source) noexcept nogil:
    cdef Py_ssize_t row, size = region.item_bytes, row_bytes = region.lengths[0] * size
    cdef Py_ssize_t pitch = region.source_strides[1], target_pitch = region.target_strides[1]
    if region.method == ROWS:
        for row in range(region.lengths[1]):
            copy_bytes(target + row * target_pitch, source + row * pitch, row_bytes)
    elif region.method == FILL:
        for row in range(region.lengths[1]):
            fill_bytes(target + row * target_pitch, repeated(source + row * pitch, size), row_bytes)
    elif region.method == TRANSPOSE:
        if size == 1 and transpose_few_planes(region, <uint8_t*>target, <const uint8_t*>source):
            return
        if size == 4 and transpose_few_planes(region, <uint32_t*>target, <const uint32_t*>source):
            return
        transpose(target, target_pitch, source, region.source_strides[0], region.lengths[0],
                  region.lengths[1], size)
    elif size == 1:
        copy_elements(region, target, source, 1)
    elif size == 2:
        copy_elements(region, target, source, 2)
    elif size == 4:
        copy_elements(region, target, source, 4)
    else:
        copy_elements(region, target, source, 8)


cdef void copy_region(const Region* region, char* target, const char* source) noexcept nogil:
    cdef Py_ssize_t index[MAX_RANK]
    cdef Py_ssize_t axis
    for axis in range(MAX_RANK):
        index[axis] = 0
    while True:
        copy_plane(region, target, source)
        # Count up the outer axes, like an odometer.
        for axis in range(2, region.rank):
            index[axis] += 1
            source += region.source_strides[axis]
            target += region.target_strides[axis]
            if index[axis] < region.lengths[axis]:
                break
            source -= index[axis] * region.source_strides[axis]
            target -= index[axis] * region.target_strides[axis]
            index[axis] = 0
        else:
            return


cdef void run_copy(Call* call) noexcept nogil:
    cdef const Copy* copy = <const Copy*>call.args
    cdef Region region
    cdef Py_ssize_t i, axis, first, last
    for i in range(copy.regions):
        region = (<const Region*>call.tensors[0])[i]
        axis = region.shared_axis
        first = region.lengths[axis] * call.first // copy.tasks
        last = region.lengths[axis] * call.last // copy.tasks
        region.lengths[axis] = last - first
        region.target_offset += first * region.target_strides[axis]
        region.source_offset += first * region.source_strides[axis]
        if first < last:
            copy_region(&region, call.tensors[region.target] + region.target_offset,
                        call.tensors[region.source] + region.source_offset)


cdef inline int64_t index_at(const char* indices, Py_ssize_t i, bint is_wide) noexcept nogil:
    return (<const int64_t*>indices)[i] if is_wide else (<const int32_t*>indices)[i]


cdef struct Gather:
    # The input is [batches, groups, length] slices, and the indices are [batches, count].
    # A task is one slice of the output.
    Py_ssize_t groups
    Py_ssize_t length
    Py_ssize_t count
    Py_ssize_t slice_bytes
    bint has_wide_indices


cdef inline bint gather_slices(const Gather* gather, char* y, const char* x, const char* indices,
                               Py_ssize_t first, Py_ssize_t last, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i, length = gather.length
    cdef bint is_wide = gather.has_wide_indices
    cdef int64_t index
    for i in range(first, last):
        index = index_at(indices, i, is_wide)
        if index < -length or index >= length:
            return False
        copy_bytes(y + i * size, x + (index + length if index < 0 else index) * size, size)
    return True


cdef void run_gather(Call* call) noexcept nogil:
    cdef const Gather* gather = <const Gather*>call.args
    cdef Py_ssize_t group, first, last, count = gather.count, size = gather.slice_bytes
    cdef const char* x
    cdef const char* indices
    cdef char* y
    cdef bint fits
    for group in range(call.first // count, (call.last - 1) // count + 1):
        x = call.tensors[0] + group * gather.length * size
        indices = call.tensors[1] + group // gather.groups * count * (4 << gather.has_wide_indices)
        y = call.tensors[2] + group * count * size
        first, last = max(call.first - group * count, 0), min(call.last - group * count, count)
        if size == 1:
            fits = gather_slices(gather, y, x, indices, first, last, 1)
        elif size == 4:
            fits = gather_slices(gather, y, x, indices, first, last, 4)
        else:
            fits = gather_slices(gather, y, x, indices, first, last, size)
        if not fits:
            call.out_of_range = True
            return


cdef struct Pick:
    # A task is `width` slices of the output, each with `depth` coordinates of its own.
    # The third operand has the length and the stride in bytes that go with each coordinate.
    Py_ssize_t width
    Py_ssize_t depth
    Py_ssize_t slice_bytes
    Py_ssize_t slice_step  # in the input, from one of a task's slices to the next
    Py_ssize_t group_tasks  # this many tasks read from one group of the input
    Py_ssize_t group_bytes
    bint has_wide_indices


cdef inline bint pick_slices(const Pick* pick, const Call* call, Py_ssize_t task, Py_ssize_t depth,
                             Py_ssize_t size) noexcept nogil:
    cdef const char* x = call.tensors[0] + task // pick.group_tasks * pick.group_bytes
    cdef const char* indices = call.tensors[1]
    cdef const int64_t* axes = <const int64_t*>call.tensors[2]
    cdef char* y = call.tensors[3]
    cdef Py_ssize_t i, axis, offset
    cdef int64_t index, length, first_length = axes[0], first_stride = axes[1]
    for i in range(task * pick.width, (task + 1) * pick.width):
        offset = 0
        for axis in range(depth):
            index = index_at(indices, i * depth + axis, pick.has_wide_indices)
            length = axes[2 * axis] if axis else first_length
            if unlikely(<uint64_t>index >= <uint64_t>length):
                index += length
                if <uint64_t>index >= <uint64_t>length:
                    return False
            offset += index * (axes[2 * axis + 1] if axis else first_stride)
        copy_bytes(y + i * size, x + offset, size)
        x += pick.slice_step
    return True


cdef void run_pick(Call* call) noexcept nogil:
    cdef Pick pick = (<const Pick*>call.args)[0]
    cdef Py_ssize_t task
    cdef bint fits = True
    for task in range(call.first, call.last):
        if pick.depth > 1:
            fits &= pick_slices(&pick, call, task, pick.depth, pick.slice_bytes)
        elif pick.slice_bytes == 1:
            fits &= pick_slices(&pick, call, task, 1, 1)
        elif pick.slice_bytes == 2:
            fits &= pick_slices(&pick, call, task, 1, 2)
        elif pick.slice_bytes == 4:
            fits &= pick_slices(&pick, call, task, 1, 4)
        elif pick.slice_bytes == 8:
            fits &= pick_slices(&pick, call, task, 1, 8)
        else:
            fits &= pick_slices(&pick, call, task, 1, pick.slice_bytes)
    call.out_of_range = not fits


include "scatter.pxi"


def pick(**fields):
    cdef Pick numbers = fields
    return bind(run_pick, &numbers, sizeof(numbers))


def copy(**fields):
    cdef Copy numbers = fields
    return bind(run_copy, &numbers, sizeof(numbers))


def gather(**fields):
    cdef Gather numbers = fields
    return bind(run_gather, &numbers, sizeof(numbers))
