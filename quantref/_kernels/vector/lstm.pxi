# An integer LSTM's steps through time, for one sequence, and what it shares with float_lstm.pxi.
# A dense layer has made the input's terms already.
# `quantref.runtime.cpu.lowerings.recurrent` packs the weights and sizes the scratch.

cdef enum:
    GATES = 4
    # Scratch holds the sums of each gate, then the hidden state and the cell, padded to lanes.
    HIDDEN_ROW = 4

# The operands. Only the integer kernel has those after WEIGHTS.
cdef enum:
    TERMS, FIRST_HIDDEN, FIRST_CELL, WEIGHTS, RESCALES, SIGMOID, TANH, CELL_TANH


cdef struct Sequence:
    Py_ssize_t steps
    Py_ssize_t units
    Py_ssize_t padded  # the units, rounded up to whole vectors
    # In rows of the terms and of the output.
    Py_ssize_t step_stride
    Py_ssize_t batch_stride
    bint is_coupled  # the input gate is absent, and its weights are zeros


cdef inline void feed_back(bint is_float, const int32_t* state, Py_ssize_t depth,
                           const int32_t* weights, Py_ssize_t padded, int32_t* sums) noexcept nogil:
    """Weights are [vector of units][depth][gate][lane]. A cell is one float, or two int16."""
    cdef vi[GATES] totals
    cdef vi factor
    cdef Py_ssize_t block, k, gate
    for block in range(padded // LANES):
        for gate in range(GATES):
            totals[gate] = vi_splat(0)
        for k in range(depth):
            factor = vi_broadcast(state + k)
            for gate in range(GATES):
                if is_float:
                    totals[gate] = <vi>vf_fma(<vf>totals[gate], <vf>factor, vf_load(weights))
                else:
                    totals[gate] = vi_dot2(totals[gate], factor, vi_load(weights))
                weights += LANES
        for gate in range(GATES):
            vi_store(sums + gate * padded + block * LANES, totals[gate])


cdef struct Fixed:
    int64_t multiplier
    int64_t offset
    int64_t tie
    int64_t shift


cdef struct IntegerLstm:
    Sequence shape
    Fixed forget
    Fixed update
    Fixed output
    int64_t recurrent_limit
    int cell_low
    int cell_high
    int state_zero_point
    int zero_point
    bint is_wide  # the hidden state is int16 rather than int8


cdef inline int64_t fixed(int64_t value, int64_t multiplier, int64_t offset, int64_t tie,
                          int64_t shift) noexcept nogil:
    return (value * multiplier + offset - (tie & (value >> 63))) >> shift


cdef inline int64_t scaled(const Fixed* by, int64_t value) noexcept nogil:
    return fixed(value, by.multiplier, by.offset, by.tie, by.shift)


cdef inline int64_t within(int64_t value, int64_t limit) noexcept nogil:
    """Saturated to a signed type whose largest value is `limit`."""
    return max(min(value, limit), ~limit)


cdef inline int64_t looked_up(const char* table, int64_t code) noexcept nogil:
    return (<const int16_t*>table)[<uint16_t>code]


cdef inline void add_terms(const IntegerLstm* lstm, const int16_t* terms, const int64_t* rescales,
                           int32_t* sums) noexcept nogil:
    """`rescales` has four rows, one for each field of a Fixed, with a column for each term."""
    cdef Py_ssize_t units = lstm.shape.units, gates = GATES - lstm.shape.is_coupled
    cdef Py_ssize_t gate, unit, at, count = gates * units
    cdef int64_t fed_back, limit = lstm.recurrent_limit
    sums += lstm.shape.is_coupled * lstm.shape.padded
    for gate in range(gates):
        for unit in range(units):
            at = gate * units + unit
            fed_back = fixed(sums[unit], rescales[at], rescales[count + at],
                             rescales[2 * count + at], rescales[3 * count + at])
            sums[unit] = <int32_t>within(terms[at] + within(fed_back, limit), 32767)
        sums += lstm.shape.padded


cdef inline void integer_step(const IntegerLstm* shared, const Call* call, const int32_t* sums,
                              int16_t* hidden, int16_t* cells, char* y) noexcept nogil:
    cdef IntegerLstm lstm = shared[0]  # a copy, which the stores below cannot alias
    cdef const char* sigmoid = call.tensors[SIGMOID]
    cdef const char* tanh = call.tensors[TANH]
    cdef const char* cell_tanh = call.tensors[CELL_TANH]
    cdef Py_ssize_t unit, padded = lstm.shape.padded
    cdef int64_t admit, forget, cell, code
    for unit in range(lstm.shape.units):
        forget = looked_up(sigmoid, sums[padded + unit])
        admit = 32767 - forget if lstm.shape.is_coupled else looked_up(sigmoid, sums[unit])
        cell = within(scaled(&lstm.update, admit * looked_up(tanh, sums[2 * padded + unit])), 32767)
        cell += within(scaled(&lstm.forget, forget * cells[unit]), 32767)
        cells[unit] = cell = max(min(cell, lstm.cell_high), lstm.cell_low)
        code = looked_up(sigmoid, sums[3 * padded + unit]) * looked_up(cell_tanh, cell)
        code = within(scaled(&lstm.output, code) + lstm.zero_point, 32767 if lstm.is_wide else 127)
        hidden[unit] = code - lstm.state_zero_point
        if lstm.is_wide:
            (<int16_t*>y)[unit] = code
        else:
            (<int8_t*>y)[unit] = code


cdef void run_integer_lstm(Call* call) noexcept nogil:
    cdef const IntegerLstm* lstm = <const IntegerLstm*>call.args
    cdef const Sequence* shape = &lstm.shape
    cdef char** outputs = call.tensors + CELL_TANH + 1
    cdef int32_t* sums = <int32_t*>call.scratch
    cdef int16_t* hidden = <int16_t*>(sums + HIDDEN_ROW * shape.padded)
    cdef int16_t* cell
    cdef const char* first
    cdef Py_ssize_t batch, step, unit, row = 0, units = shape.units, size = units << lstm.is_wide
    cdef Py_ssize_t term_count = (GATES - shape.is_coupled) * units
    for batch in range(call.first, call.last):
        cell = <int16_t*>outputs[2] + batch * units
        memcpy(cell, <const int16_t*>call.tensors[FIRST_CELL] + batch * units, 2 * units)
        first = call.tensors[FIRST_HIDDEN] + batch * size
        for unit in range(units):
            if lstm.is_wide:
                hidden[unit] = (<const int16_t*>first)[unit]
            else:
                hidden[unit] = (<const int8_t*>first)[unit] - lstm.state_zero_point
        for step in range(shape.steps):
            row = step * shape.step_stride + batch * shape.batch_stride
            feed_back(False, <int32_t*>hidden, (units + 1) // 2,
                      <const int32_t*>call.tensors[WEIGHTS], shape.padded, sums)
            add_terms(lstm, <const int16_t*>call.tensors[TERMS] + row * term_count,
                      <const int64_t*>call.tensors[RESCALES], sums)
            integer_step(lstm, call, sums, hidden, cell, outputs[0] + row * size)
        memcpy(outputs[1] + batch * size, outputs[0] + row * size, size)
