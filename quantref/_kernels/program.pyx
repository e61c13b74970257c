"""Runs a flat list of kernel calls without the GIL, in one parallel region."""

import numpy as np

from quantref.errors import QuantrefError

cimport numpy as cnp
from cpython.ref cimport PyObject, Py_INCREF
from cython.parallel cimport parallel, threadid
from libc.stdlib cimport calloc, free

from quantref._kernels.forking cimport usable_threads
from quantref._kernels.kernel cimport MAX_TENSORS, Call, KernelFunction

cnp.import_array()

include "signature.pxi"
include "team.pxi"

# An operand lies at an offset from a base: address zero, the arena, an input or an output.
cdef enum:
    ARENA = 1
    FIRST_INPUT = 2

cdef enum:
    CACHE_LINE = 64


# What a batch consists of.
cdef enum Items:
    INPUTS  # checked lists
    SAMPLES
    ROWS  # of one array


cdef struct Instruction:
    KernelFunction function  # NULL for a Python callable
    const void* args
    PyObject* label
    Py_ssize_t first_task
    Py_ssize_t tasks
    bint is_parallel
    int operand_count
    Py_ssize_t* operands  # pairs of base and offset


cdef struct Run:
    const Instruction* instructions
    Py_ssize_t count
    char** bases
    char* scratch
    Py_ssize_t scratch_bytes
    double* finish_times  # or NULL
    PyObject* errors
    long* stopped  # the runs of a batch share their template's flag
    long flag
    char padding[CACHE_LINE]  # keeps the barrier's traffic away from the fields above
    long arrivals
    char more_padding[CACHE_LINE]


cdef struct Batch:
    Run template
    char** bases  # those of each run in turn
    Py_ssize_t base_count
    Py_ssize_t arena_bytes
    long size
    long bound  # how many runs have their bases
    char padding[CACHE_LINE]
    long taken


cdef inline double barrier(Run* run, long awaited) noexcept nogil:
    """OpenMP's own barrier makes a system call, which costs more than a small layer."""
    atomic_add(&run.arrivals, 1, RELEASE)
    return wait_for(&run.arrivals, awaited)


cdef inline char* address(const Run* run, const Instruction* instruction, int i) noexcept nogil:
    return <char*>(<size_t>run.bases[instruction.operands[2 * i]] + instruction.operands[2 * i + 1])


cdef void call_python(Run* run, const Instruction* instruction) noexcept with gil:
    cdef int i
    try:
        addresses = [<size_t>address(run, instruction, i) for i in range(instruction.operand_count)]
        (<object>instruction.args)(addresses)
    except BaseException as error:
        (<list>run.errors).append(error)
        atomic_store(run.stopped, True, RELEASE)


cdef void report_bad_index(Run* run, const Instruction* instruction) noexcept with gil:
    (<list>run.errors).append(QuantrefError(f"{<object>instruction.label}: an index is out of range"))
    atomic_store(run.stopped, True, RELEASE)


cdef double execute(Run* run, int thread, int threads) noexcept nogil:
    """One thread's share of every instruction. Thread 0 runs the serial ones.

    Returns the seconds that it waited for the others.
    """
    cdef const Instruction* instruction
    cdef Call call
    cdef Py_ssize_t index
    cdef int i
    cdef long awaited = 0
    cdef double waited = 0
    cdef bint was_parallel = False
    call.scratch = run.scratch + thread * run.scratch_bytes
    call.out_of_range = False
    for index in range(run.count):
        instruction = &run.instructions[index]
        if threads > 1 and index > 0 and (was_parallel or instruction.is_parallel):
            awaited += threads
            waited += barrier(run, awaited)
        was_parallel = instruction.is_parallel
        if atomic_load(run.stopped, ACQUIRE) or (thread > 0 and not instruction.is_parallel):
            continue
        if instruction.function == NULL:
            call_python(run, instruction)
        else:
            call.args = instruction.args
            call.first = instruction.first_task
            call.last = call.first + instruction.tasks
            if instruction.is_parallel and threads > 1:
                call.last = call.first + instruction.tasks * (thread + 1) // threads
                call.first += instruction.tasks * thread // threads
            for i in range(instruction.operand_count):
                call.tensors[i] = address(run, instruction, i)
            if call.first < call.last:
                instruction.function(&call)
            if call.out_of_range:
                report_bad_index(run, instruction)
        if run.finish_times != NULL and thread == 0:
            run.finish_times[index + 1] = now()
    return waited


cdef void execute_in_team(Run* run, int thread, double* busy_seconds) noexcept nogil:
    """`busy_seconds` receives the time for which thread 0 worked."""
    cdef double start = now()
    cdef double waited = execute(run, thread, team_size())
    if thread == 0:
        busy_seconds[0] = now() - start - waited


cdef void* allocate(size_t count, size_t size) except NULL:
    cdef void* memory = calloc(count + 1, size)
    if memory == NULL:
        raise MemoryError
    return memory


def view(size_t address, Py_ssize_t size):
    """The bytes of an operand, for a Python instruction to use while it runs."""
    return cnp.PyArray_SimpleNewFromData(1, <cnp.npy_intp*>&size, cnp.NPY_UINT8, <void*>address)


class Unfit(Exception):
    """A sample is not just what the kernels read."""


cdef class Program:
    """Instructions are (label, kernel or callable, operands, range of tasks, is_parallel).

    An operand is a constant array, or a pair of base and offset.
    `workspaces` is a pool that programs may share: a call in progress takes one array from it.
    """

    cdef Instruction* instructions
    cdef Py_ssize_t count
    cdef list source  # keeps alive all that the instructions point to
    cdef list inputs
    cdef list outputs
    cdef list workspaces
    cdef Py_ssize_t arena_bytes
    cdef Py_ssize_t scratch_bytes
    cdef int threads
    cdef bint is_parallel
    cdef Ledger ledger

    def __init__(self, list instructions, list inputs, list outputs, Py_ssize_t arena_bytes,
                 Py_ssize_t scratch_bytes, int threads, list workspaces):
        cdef Instruction* instruction
        self.source = instructions
        self.inputs = [Signature(*fields) for fields in inputs]
        self.outputs = [Signature(*fields) for fields in outputs]
        self.workspaces = workspaces
        self.arena_bytes = whole_lines(arena_bytes)
        self.scratch_bytes = whole_lines(scratch_bytes)
        self.threads = threads
        self.instructions = <Instruction*>allocate(len(instructions), sizeof(Instruction))
        for label, work, operands, tasks, is_parallel in instructions:
            instruction = &self.instructions[self.count]
            self.count += 1
            if callable(work):
                instruction.args = <PyObject*>work
            elif len(operands) > MAX_TENSORS:
                raise ValueError("a kernel has too many operands")
            else:
                instruction.function = <KernelFunction><size_t>work[0]
                instruction.args = <const char*><bytes>work[1]
            instruction.label = <PyObject*>label
            instruction.first_task = tasks.start
            instruction.tasks = len(tasks)
            instruction.is_parallel = is_parallel
            instruction.operand_count = len(operands)
            instruction.operands = <Py_ssize_t*>allocate(2 * len(operands), sizeof(Py_ssize_t))
            for i, operand in enumerate(operands):
                if isinstance(operand, np.ndarray):
                    operand = 0, <size_t>cnp.PyArray_BYTES(operand)
                base, offset = operand
                instruction.operands[2 * i] = base
                instruction.operands[2 * i + 1] = offset
            self.is_parallel |= instruction.is_parallel

    def __dealloc__(self):
        for index in range(self.count):
            free(self.instructions[index].operands)
        free(self.instructions)

    def run(self, list inputs, double[::1] finish_times=None):
        """The outputs. `finish_times` receives the start, then the end of each instruction."""
        if not self.accepts(inputs, False):
            raise ValueError("the inputs do not fit this program")
        if finish_times is None:
            return self.run_one(inputs, NULL)
        if finish_times.shape[0] <= self.count:
            raise ValueError("finish_times is too short")
        return self.run_one(inputs, &finish_times[0])

    def try_run(self, given):
        """The outputs by name, or None unless `given` is just what the kernels read."""
        cdef list inputs = self.as_inputs(given, False)
        if inputs is None:
            return None
        return self.named(self.run_one(inputs, NULL))

    def run_each(self, list batch):
        """The outputs for each list of inputs. Every thread takes whole runs."""
        for inputs in batch:
            if not self.accepts(inputs, False):
                raise ValueError("the inputs do not fit this program")
        return self.run_batch(batch, INPUTS)

    def try_run_each(self, samples):
        """`try_run` for each sample of a list, or row of an array. It may lack a first axis of 1."""
        try:
            if not cnp.PyArray_CheckExact(samples):
                return self.run_batch(list(samples), SAMPLES)
            if len(samples) == 0 or not cnp.PyArray_ISCARRAY_RO(samples):
                return None
            self.checked(samples[0])
            return self.run_batch(samples, ROWS)
        except Unfit:
            return None

    cdef list checked(self, sample):
        cdef list inputs = self.as_inputs(sample, True)
        if inputs is None:
            raise Unfit
        return inputs

    cdef list run_batch(self, batch, Items items):
        """Unless the items are lists of inputs, their outputs are named."""
        cdef int threads = min(usable_threads(self.threads), len(batch))
        cdef list errors = [], results = []
        if threads < 2:
            if items == INPUTS:
                return [self.run_one(inputs, NULL) for inputs in batch]
            return [self.named(self.run_one(self.checked(each), NULL)) for each in batch]
        cdef Batch shared
        shared.size = len(batch)
        shared.bound = shared.taken = 0
        shared.base_count = self.base_count()
        shared.arena_bytes = self.arena_bytes
        self.begin(&shared.template, errors)
        cdef Py_ssize_t share = self.arena_bytes + self.scratch_bytes
        cdef Py_ssize_t table_bytes = whole_lines(shared.size * shared.base_count * sizeof(char*))
        cdef cnp.ndarray workspace = self.take_workspace(table_bytes + threads * share)
        shared.bases = <char**>aligned(workspace)
        with nogil, parallel(num_threads=threads):
            if threadid() == 0:
                self.bind_batch(&shared, batch, results, items)
            take_runs(&shared, <char*>shared.bases + table_bytes + threadid() * share)
        self.workspaces.append(workspace)
        if errors:
            raise errors[0]
        return results

    cdef void bind_batch(self, Batch* shared, batch, list results, Items items) noexcept with gil:
        """Make the results' objects, while the other threads already fill the first ones."""
        cdef Py_ssize_t item
        cdef char** bases
        try:
            for item in range(shared.size):
                bases = shared.bases + item * shared.base_count
                if items == SAMPLES:
                    batch[item] = self.checked(batch[item])
                # Rows get no objects, which one thread would have to make and to free.
                outputs = self.bind([batch] if items == ROWS else batch[item], bases)
                if items == ROWS:
                    bases[FIRST_INPUT] += item * cnp.PyArray_STRIDE(batch, 0)
                results.append(outputs if items == INPUTS else self.named(outputs))
                if item % 16 == 0:
                    atomic_store(&shared.bound, item + 1, RELEASE)
        except BaseException as error:
            (<list>shared.template.errors).append(error)
            atomic_store(shared.template.stopped, True, RELEASE)
        atomic_store(&shared.bound, shared.size, RELEASE)

    cdef list as_inputs(self, given, bint may_lack_axis):
        cdef list inputs
        if type(given) is dict and len(<dict>given) == len(self.inputs):
            inputs = [(<dict>given).get((<Signature>each).name) for each in self.inputs]
        else:
            inputs = [given]
        return inputs if self.accepts(inputs, may_lack_axis) else None

    cdef dict named(self, list outputs):
        cdef Py_ssize_t i
        cdef dict by_name = {}
        for i in range(len(outputs)):
            by_name[(<Signature>self.outputs[i]).name] = outputs[i]
        return by_name

    cdef bint accepts(self, list inputs, bint may_lack_axis):
        cdef Py_ssize_t i
        if len(inputs) != len(self.inputs):
            return False
        for i in range(len(inputs)):
            if not (<Signature>self.inputs[i]).fits(inputs[i], may_lack_axis):
                return False
        return True

    cdef Py_ssize_t base_count(self):
        return FIRST_INPUT + len(self.inputs) + len(self.outputs)

    cdef list bind(self, list inputs, char** bases):
        """Allocate the outputs, and note where they and the inputs lie."""
        cdef list outputs = [(<Signature>each).allocate() for each in self.outputs]
        cdef Py_ssize_t i
        bases[0] = NULL
        for i in range(len(inputs)):
            bases[FIRST_INPUT + i] = cnp.PyArray_BYTES(inputs[i])
        for i in range(len(outputs)):
            bases[FIRST_INPUT + len(inputs) + i] = cnp.PyArray_BYTES(outputs[i])
        return outputs

    cdef cnp.ndarray take_workspace(self, Py_ssize_t size):
        cdef cnp.ndarray workspace
        if self.workspaces:
            workspace = self.workspaces.pop()
            if workspace.shape[0] >= size + CACHE_LINE:
                return workspace
        return np.zeros(size + CACHE_LINE, np.uint8)

    cdef void begin(self, Run* run, list errors) noexcept:
        run.instructions = self.instructions
        run.count = self.count
        run.scratch_bytes = self.scratch_bytes
        run.finish_times = NULL
        run.errors = <PyObject*>errors
        run.flag = False
        run.stopped = &run.flag
        run.arrivals = 0

    cdef list run_one(self, list inputs, double* finish_times):
        cdef int threads = usable_threads(self.threads) if self.is_parallel else 1
        cdef Py_ssize_t table_bytes = whole_lines(self.base_count() * sizeof(char*))
        cdef cnp.ndarray workspace = self.take_workspace(
            table_bytes + self.arena_bytes + threads * self.scratch_bytes
        )
        cdef list errors = []
        cdef Run run
        self.begin(&run, errors)
        run.bases = <char**>aligned(workspace)
        cdef list outputs = self.bind(inputs, run.bases)
        run.bases[ARENA] = <char*>run.bases + table_bytes
        run.scratch = run.bases[ARENA] + self.arena_bytes
        run.finish_times = finish_times
        if finish_times != NULL:
            finish_times[0] = now()
        cdef double start, busy_seconds = 0
        if threads == 1 or is_resting(&self.ledger):
            with nogil:
                execute(&run, 0, 1)
        else:
            start = now()
            with nogil, parallel(num_threads=threads):
                execute_in_team(&run, threadid(), &busy_seconds)
            book_run(&self.ledger, now() - start, threads * busy_seconds)
        self.workspaces.append(workspace)
        if errors:
            raise errors[0]
        return outputs


cdef void take_runs(Batch* batch, char* memory) noexcept nogil:
    """One thread's part in a batch: a few whole runs at a time, until none is left."""
    cdef long item, last, count = 1 + batch.size // 128
    cdef Run run = batch.template
    run.scratch = memory + batch.arena_bytes
    while True:
        last = atomic_add(&batch.taken, count, RELEASE)
        if last - count >= batch.size:
            return
        wait_for(&batch.bound, min(last, batch.size))
        if atomic_load(run.stopped, ACQUIRE):
            return
        for item in range(last - count, min(last, batch.size)):
            run.bases = batch.bases + item * batch.base_count
            run.bases[ARENA] = memory
            execute(&run, 0, 1)


cdef inline Py_ssize_t whole_lines(Py_ssize_t size) noexcept:
    return (size + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE


cdef inline char* aligned(cnp.ndarray array) noexcept:
    return <char*>whole_lines(<Py_ssize_t>cnp.PyArray_BYTES(array))
