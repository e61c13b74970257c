"""Non-maximum suppression: `DetectBoxes` and `SelectBoxes`."""

cimport numpy as cnp
from libc.math cimport exp
from libc.stdint cimport int32_t
from libc.string cimport memset

from quantref._kernels.kernel cimport Call, bind
from quantref._kernels.simd cimport *
from quantref._kernels.simd_lanes cimport *

cnp.import_array()

include "bytes.pxi"
include "heap.pxi"
include "rows.pxi"


cdef struct Box:
    float low[2]
    float high[2]


cdef struct Kept:
    Box box
    Py_ssize_t row  # a box suppresses only those of its own row


cdef inline float larger(float a, float b) noexcept nogil:
    """NaN if either is, as in NumPy."""
    return a if a > b or a != a else b


cdef inline float smaller(float a, float b) noexcept nogil:
    return -larger(-a, -b)


cdef inline float area(const Box* box) noexcept nogil:
    return (box.high[0] - box.low[0]) * (box.high[1] - box.low[1])


cdef inline float overlap(const Box* a, const Box* b) noexcept nogil:
    cdef float common = 1
    cdef int axis
    for axis in range(2):
        common *= larger(smaller(a.high[axis], b.high[axis]) - larger(a.low[axis], b.low[axis]), 0)
    return common / (area(a) + area(b) - common)


cdef inline bint survives(Kept candidate, const Kept* kept, Py_ssize_t count, Py_ssize_t most,
                          float max_overlap) noexcept nogil:
    """Whether its row has fewer than `most` boxes so far, and none that overlaps it."""
    cdef Py_ssize_t i
    for i in range(count):
        if kept[i].row == candidate.row:
            most -= 1
            if most == 0 or overlap(&kept[i].box, &candidate.box) > max_overlap:
                return False
    return True


cdef inline Ranked by_score(float score, Py_ssize_t index) noexcept nogil:
    """Adding zero makes the two zeros equal."""
    return Ranked(vi_first(in_order(<vi>vf_splat(score + <float>0))), index)


cdef inline Py_ssize_t add_candidates(Ranked* heap, Py_ssize_t size, const float* scores,
                                      Py_ssize_t length, float too_low, Py_ssize_t index,
                                      Py_ssize_t index_step) noexcept nogil:
    """Append the scores above a limit. Returns the new size."""
    cdef Py_ssize_t i, start = 0
    while start < length:
        if vf_any_less(vf_splat(too_low), load_up_to(scores + start, length - start, too_low)):
            for i in range(start, min(start + LANES, length)):
                if scores[i] > too_low:
                    heap[size] = by_score(scores[i], index + i * index_step)
                    size += 1
        start += LANES
    return size


cdef struct Detection:
    # One task. Scratch holds `most_kept` boxes, and then a heap of the candidates.
    Py_ssize_t boxes
    Py_ssize_t coordinates  # of an encoding
    Py_ssize_t columns  # of scores, which end with the classes
    Py_ssize_t classes
    Py_ssize_t classes_per_box
    Py_ssize_t places  # in the outputs
    Py_ssize_t most_kept
    Py_ssize_t per_class  # 0 if boxes compete by their best scores
    float too_low  # a score
    float max_overlap
    float scales[4]


cdef enum:
    ENCODINGS, SCORES, ANCHORS, CORNERS, KINDS, BEST_SCORES, COUNT


cdef inline Box decoded(const Detection* n, const float* code, const float* anchor) noexcept nogil:
    cdef Box box
    cdef float centre, half
    cdef int axis
    for axis in range(2):
        centre = <double>code[axis] / n.scales[axis] * anchor[2 + axis] + anchor[axis]
        half = 0.5 * exp(<double>code[2 + axis] / n.scales[2 + axis]) * anchor[2 + axis]
        box.low[axis], box.high[axis] = centre - half, centre + half
    return box


cdef inline void report(const Call* call, Py_ssize_t place, Box box, const float* scores,
                        Py_ssize_t kind) noexcept nogil:
    (<Box*>call.tensors[CORNERS])[place] = box
    (<float*>call.tensors[KINDS])[place] = kind
    (<float*>call.tensors[BEST_SCORES])[place] = scores[kind]


cdef void report_best_classes(const Call* call, Py_ssize_t place, Box box, const float* scores,
                              Ranked* heap) noexcept nogil:
    cdef const Detection* n = <const Detection*>call.args
    cdef Py_ssize_t i
    for i in range(n.classes):
        heap[i] = by_score(scores[i], i)
    make_heap(heap, n.classes)
    for i in range(min(n.classes_per_box, n.classes)):
        report(call, place + i, box, scores, pop_index(heap, n.classes - i))


cdef void run_detection(Call* call) noexcept nogil:
    cdef const Detection* n = <const Detection*>call.args
    cdef const float* scores = <const float*>call.tensors[SCORES] + n.columns - n.classes
    cdef const float* row
    cdef Kept* kept = <Kept*>call.scratch
    cdef Ranked* heap = <Ranked*>(kept + n.most_kept)
    cdef Py_ssize_t box, index, size = 0, count = 0
    cdef float best
    for box in range(n.boxes):
        row = scores + box * n.columns
        if n.per_class:
            size = add_candidates(heap, size, row, n.classes, n.too_low, box, n.boxes)
            continue
        best = vf_first(row_maximum(row, n.classes, vi_splat(0)))
        if best > n.too_low and not has_nan(row, n.classes):
            heap[size] = by_score(best, box)
            size += 1
    make_heap(heap, size)
    memset(call.tensors[CORNERS], 0, n.places * sizeof(Box))
    memset(call.tensors[KINDS], 0, n.places * sizeof(float))
    memset(call.tensors[BEST_SCORES], 0, n.places * sizeof(float))
    while size and count < n.most_kept:
        index = pop_index(heap, size)
        size -= 1
        kept[count].row, box = index // n.boxes, index % n.boxes
        kept[count].box = decoded(n, <const float*>call.tensors[ENCODINGS] + box * n.coordinates,
                                  <const float*>call.tensors[ANCHORS] + 4 * box)
        if not survives(kept[count], kept, count, n.per_class or n.most_kept, n.max_overlap):
            continue
        row = scores + box * n.columns
        if n.per_class:
            report(call, count, kept[count].box, row, kept[count].row)
        else:
            report_best_classes(call, count * n.classes_per_box, kept[count].box, row, heap + size)
        count += 1
    (<float*>call.tensors[COUNT])[0] = count


def detection(**fields):
    cdef Detection numbers = fields
    return bind(run_detection, &numbers, sizeof(numbers))


cdef inline Box box_at(const float* numbers, bint centered) noexcept nogil:
    cdef Box box
    cdef float first, second
    cdef int axis
    for axis in range(2):
        first, second = numbers[axis], numbers[2 + axis]
        if centered:
            first, second = first - second / <float>2, first + second / <float>2
        box.low[axis], box.high[axis] = smaller(first, second), larger(first, second)
    return box


def select_boxes(cnp.ndarray boxes, cnp.ndarray scores, Py_ssize_t most, float max_overlap,
                 float min_score, bint centered):
    """For C-contiguous float32 arrays whose shapes agree. The result's length depends on them."""
    cdef Py_ssize_t classes = scores.shape[1], length = scores.shape[2]
    cdef Py_ssize_t rows = scores.shape[0] * classes
    most = min(max(most, 0), length)
    cdef cnp.npy_intp shape[2]
    shape[0], shape[1] = rows * most, 3
    cdef cnp.ndarray selected = cnp.PyArray_EMPTY(2, shape, cnp.NPY_INT64, False)
    cdef bytearray scratch = bytearray(most * sizeof(Kept) + length * sizeof(Ranked))
    cdef Kept* kept = <Kept*><char*>scratch
    cdef Ranked* heap = <Ranked*>(kept + most)
    cdef int64_t* y = <int64_t*>selected.data
    cdef Py_ssize_t row, image, box, size, count, total = 0
    with nogil:
        for row in range(rows):
            image, count = row // classes, 0
            size = add_candidates(heap, 0, <const float*>scores.data + row * length, length,
                                  min_score, 0, 1)
            make_heap(heap, size)
            while size and count < most:
                box = pop_index(heap, size)
                size -= 1
                kept[count].row = row
                kept[count].box = box_at(<const float*>boxes.data + 4 * (image * length + box),
                                         centered)
                if survives(kept[count], kept, count, most, max_overlap):
                    y[3 * total], y[3 * total + 1], y[3 * total + 2] = image, row % classes, box
                    count += 1
                    total += 1
    return selected[:total].copy()
