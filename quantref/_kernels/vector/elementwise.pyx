"""Chains of elementwise routines, with broadcasting.

A task is one block of the output, small enough for the first-level cache. Each routine
(routines.pxi.tp) passes over the whole block before the next begins.
`quantref.runtime.cpu.elementwise` turns steps into routines.
"""

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from quantref._kernels.kernel cimport MAX_TENSORS, Call, bind
from quantref._kernels.numpy_loops cimport Loop, LoopFunction, Routine
from quantref._kernels.simd cimport *
from quantref._kernels.simd_lanes cimport *

include "bytes.pxi"
include "float_functions.pxi"
include "code_functions.pxi"
include "fixed_point.pxi"
include "division.pxi"

cdef enum:
    MAX_RANK = 6
    MAX_PLACES = 32

# The operands. The sources follow, and then the output.
cdef enum:
    INSTRUCTIONS, NUMBERS, SOURCES, FIRST_SOURCE


cdef struct Instruction:
    int64_t routine
    int64_t numbers  # an offset in bytes
    # Places: the sources, then the output, then buffers.
    int64_t y, a, b, c


cdef struct Source:
    int64_t item_bytes
    int64_t rank
    # The innermost axis first. Strides are in bytes, and zero along an axis that repeats.
    int64_t lengths[MAX_RANK]
    int64_t strides[MAX_RANK]


cdef struct Chain:
    Py_ssize_t size
    Py_ssize_t item_bytes
    Py_ssize_t block
    Py_ssize_t buffer_bytes  # each place has a buffer in scratch
    Py_ssize_t sources
    Py_ssize_t places
    Py_ssize_t instructions


cdef struct Held:
    # What a source's buffer already holds, which spares filling it again for the next block.
    const char* start
    Py_ssize_t count


cdef struct Floats:
    float low
    float high
    float alpha
    float beta


cdef struct Ints:
    int32_t low
    int32_t high
    int32_t zero_point
    int32_t flip
    int32_t shift


cdef struct Table:
    uint8_t entries[256]


cdef struct Factors:
    double factors[LANES]


cdef struct Entry:
    const char* name
    const char* numbers  # the name of its struct
    Routine routine
    int item_bytes


cdef inline vi centered(const Ints* n, vi codes) noexcept nogil:
    """Flipping the sign bit of signed codes, read as unsigned, adds a constant to them."""
    return ((codes ^ vi_splat(n.flip)) - vi_splat(n.zero_point + n.flip)) << vi_splat(n.shift)


cdef inline vf dequantized(const Quantizing* n, vi codes) noexcept nogil:
    codes = (codes ^ vi_splat(n.flip)) - vi_splat(n.zero_point + n.flip)
    return vi_to_float(codes) * vf_splat(n.scale)


cdef inline vi nearest_bfloat16(vf values) noexcept nogil:
    cdef vi bits = <vi>values
    cdef vi rounded = bits + vi_splat(0x7FFF) + ((bits >> 16) & vi_splat(1))
    return vi_select(vf_is_nan(values), bits | vi_splat(1 << 22), rounded) >> 16


cdef inline int64_t truncated(double x) noexcept nogil:
    return <int64_t>(x if (-2.0**63 < x) & (x < 2.0**63) else -2.0**63)


cdef void run_numpy_loop(char* y, const char* a, const char* b, const char* c, const void* numbers,
                         Py_ssize_t count) noexcept nogil:
    cdef const Loop* loop = <const Loop*>numbers
    cdef char* operands[3]
    operands[0], operands[1] = <char*>a, <char*>b
    operands[loop.inputs] = y
    (<LoopFunction>loop.function)(operands, &count, loop.steps, <void*>loop.data)


include "routines.pxi"


cdef inline const char* row_start(const Source* source, const char* base,
                                  Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t axis
    for axis in range(1, source.rank - 1):
        base += row % source.lengths[axis] * source.strides[axis]
        row //= source.lengths[axis]
    return base + row * source.strides[source.rank - 1]


cdef const char* fetch(const Source* source, const char* base, Py_ssize_t start, Py_ssize_t count,
                       char* buffer, Held* held) noexcept nogil:
    """Where the elements for `count` outputs lie in order, with whole vectors readable."""
    cdef Py_ssize_t size = source.item_bytes, length = source.lengths[0], step = source.strides[0]
    cdef Py_ssize_t row = 0, column = start
    if start >= length:
        row, column = start // length, start % length
    cdef const char* p = row_start(source, base, row)
    if step and column + count <= length and count >= VECTOR_BYTES:
        return p + column * step

    # Over this many elements, the start alone decides what follows it.
    cdef Py_ssize_t rows = source.lengths[1] - row % source.lengths[1]
    cdef Py_ssize_t reach = (rows if source.strides[1] == 0 else 1) * length - column
    if count <= reach and count <= held.count and held.start == p + column * step:
        return buffer
    held[0] = Held(p + column * step, min(count, reach))

    cdef char* target = buffer
    cdef Py_ssize_t part
    while True:
        part = min(count, length - column)
        if step:
            copy_bytes(target, p + column * step, part * size)
        else:
            # A buffer has a vector to spare, and one whole store beats a partial one.
            fill_bytes(target, repeated(p, size), max(part * size, <Py_ssize_t>VECTOR_BYTES))
        count -= part
        if count == 0:
            return buffer
        target += part * size
        column = 0
        row += 1
        rows -= 1
        p += source.strides[1]
        if rows == 0:
            p, rows = row_start(source, base, row), source.lengths[1]


cdef void run_chain(Call* call) noexcept nogil:
    cdef const Chain* chain = <const Chain*>call.args
    cdef const Source* sources = <const Source*>call.tensors[SOURCES]
    cdef const Instruction* instruction
    cdef char* places[MAX_PLACES]
    cdef Held held[MAX_TENSORS]
    cdef char* y
    cdef Py_ssize_t i, count, output = chain.sources
    cdef Py_ssize_t start = call.first * chain.block, end = min(call.last * chain.block, chain.size)
    for i in range(chain.sources):
        held[i] = Held(NULL, 0)
    for i in range(output + 1, chain.places):
        places[i] = call.scratch + i * chain.buffer_bytes
    while start < end:
        # The last few elements make a block of their own, which passes through buffers.
        count = min(chain.block, end - start)
        if count >= VECTOR_BYTES:
            count &= -VECTOR_BYTES
        for i in range(chain.sources):
            places[i] = <char*>fetch(&sources[i], call.tensors[FIRST_SOURCE + i], start, count,
                                     call.scratch + i * chain.buffer_bytes, &held[i])
        y = call.tensors[FIRST_SOURCE + output] + start * chain.item_bytes
        places[output] = y if count >= VECTOR_BYTES else call.scratch + output * chain.buffer_bytes
        for i in range(chain.instructions):
            instruction = <const Instruction*>call.tensors[INSTRUCTIONS] + i
            (<Routine>instruction.routine)(
                places[instruction.y], places[instruction.a], places[instruction.b],
                places[instruction.c], call.tensors[NUMBERS] + instruction.numbers, count,
            )
        if count < VECTOR_BYTES:
            copy_bytes(y, places[output], count * chain.item_bytes)
        start += count


def chain(**fields):
    cdef Chain numbers = fields
    return bind(run_chain, &numbers, sizeof(numbers))


def routines():
    """By name: the address, the name of the struct that it reads, and a result's bytes."""
    cdef Entry entry
    found = {}
    for entry in entries:
        found[entry.name.decode()] = <size_t>entry.routine, entry.numbers.decode(), entry.item_bytes
    return found


cdef union Numbers:
    Floats Floats
    Ints Ints
    ByteLimits ByteLimits
    Rescaling Rescaling
    Quantizing Quantizing
    LinearSum LinearSum
    FloatSum FloatSum
    Product Product
    Quotient Quotient
    Loop Loop


def pack(str struct_name, dict fields):
    """The bytes of a routine's struct."""
    cdef dict member = {struct_name: fields}
    cdef Numbers numbers = member
    return (<const char*>&numbers)[:sizeof(numbers)]
