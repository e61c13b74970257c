# An LSTM on floats, in all its variants. With int8 weights, each product quantizes its row first.

# After the operands that lstm.pxi names. With int8 weights, TERMS is the input itself.
cdef enum:
    VECTORS = 4
    PROJECTION, INPUT_WEIGHTS, FLOAT_OUTPUTS

# The rows of VECTORS. Each has `GATES * padded` floats, by gate or else by output of the projection.
cdef enum:
    BIASES, PEEPHOLES, GAINS, RECURRENT_SCALES, INPUT_SCALES, PROJECTION_BIASES, PROJECTION_SCALES


cdef struct Activation:
    float low
    float high
    float slope


cdef struct FloatLstm:
    Sequence shape
    Py_ssize_t features
    Py_ssize_t width  # of the hidden state
    Py_ssize_t row_length  # of VECTORS and of each row of scratch
    Py_ssize_t projected  # a quarter of the width in whole vectors, or 0 without a projection
    float cell_limit
    float projection_limit
    bint uses_tanh
    Activation activation
    bint has_peepholes
    bint has_gains
    bint is_hybrid
    bint asymmetric


cdef struct State:
    const FloatLstm* lstm
    const float* vectors
    # The rows of scratch.
    float* sums
    float* terms
    float* cell
    float* hidden
    int8_t* codes
    int16_t* centered


cdef inline const float* vector(const State* state, int row) noexcept nogil:
    return state.vectors + row * state.lstm.row_length


cdef void multiply(const State* state, const float* row, Py_ssize_t depth, const char* weights,
                   int scales, Py_ssize_t padded, float* sums) noexcept nogil:
    if not state.lstm.is_hybrid:
        feed_back(True, <const int32_t*>row, depth, <const int32_t*>weights, padded, <int32_t*>sums)
        return
    cdef Rows rows = Rows(depth, state.lstm.asymmetric)
    cdef float scale
    cdef int32_t zero_point
    cdef Py_ssize_t i
    quantize_row(&rows, row, state.codes, &scale, &zero_point)
    for i in range(depth):
        state.centered[i] = state.codes[i] - zero_point
    feed_back(False, <const int32_t*>state.centered, (depth + 1) // 2, <const int32_t*>weights,
              padded, <int32_t*>sums)
    cdef const float* weight_scales = vector(state, scales)
    for i in range(GATES * padded):
        sums[i] = <float>(<int32_t*>sums)[i] * (scale * weight_scales[i])


cdef void finish_gate(const State* state, Py_ssize_t gate, const float* terms) noexcept nogil:
    """Turn a gate's sums into the argument of its activation."""
    cdef const FloatLstm* lstm = state.lstm
    cdef Py_ssize_t i, units = lstm.shape.units, start = gate * lstm.shape.padded
    cdef float* sums = state.sums + start
    cdef const float* peepholes = vector(state, PEEPHOLES) + start
    cdef const float* gains = vector(state, GAINS) + start
    cdef const float* biases = vector(state, BIASES) + start
    cdef float mean, deviation
    terms += start if lstm.is_hybrid else (gate - lstm.shape.is_coupled) * units
    for i in range(units):
        sums[i] += terms[i]
    for i in range(units if lstm.has_peepholes and gate != 2 else 0):
        sums[i] += state.cell[i] * peepholes[i]
    if lstm.has_gains:
        mean = row_sum(sums, units, 0, False) / units
        deviation = sqrt(row_sum(sums, units, mean, True) / units + 1e-8)
        for i in range(units):
            sums[i] = (sums[i] - mean) / deviation * gains[i]
    for i in range(units):
        sums[i] += biases[i]


cdef inline vf squashed(const FloatLstm* lstm, vf x) noexcept nogil:
    if lstm.uses_tanh:
        return vf_tanh(x)
    x = vf_leaky(x, vf_splat(lstm.activation.slope))
    return vf_clamp(x, lstm.activation.low, lstm.activation.high)


cdef void float_step(const State* state, const float* terms) noexcept nogil:
    """From the sums of the gates to the cell, and to the hidden state before any projection."""
    cdef const FloatLstm* lstm = state.lstm
    cdef Py_ssize_t gate, block, padded = lstm.shape.padded
    cdef const float* sums
    cdef vf admit, forget, cell
    for gate in range(lstm.shape.is_coupled, GATES - 1):
        finish_gate(state, gate, terms)
    for block in range(padded // LANES):
        sums = state.sums + block * LANES
        forget = vf_sigmoid(vf_load(sums + padded))
        admit = vf_splat(1) - forget if lstm.shape.is_coupled else vf_sigmoid(vf_load(sums))
        cell = admit * squashed(lstm, vf_load(sums + 2 * padded))
        cell += forget * vf_load(state.cell + block * LANES)
        vf_store(state.cell + block * LANES, vf_clamp(cell, -lstm.cell_limit, lstm.cell_limit))
    finish_gate(state, GATES - 1, terms)
    for block in range(padded // LANES):
        cell = squashed(lstm, vf_load(state.cell + block * LANES))
        sums = state.sums + 3 * padded + block * LANES
        vf_store(state.hidden + block * LANES, vf_sigmoid(vf_load(sums)) * cell)


cdef void project(const State* state, const char* weights) noexcept nogil:
    cdef const FloatLstm* lstm = state.lstm
    cdef Py_ssize_t block, unit
    cdef vf total
    multiply(state, state.hidden, lstm.shape.units, weights, PROJECTION_SCALES, lstm.projected,
             state.sums)
    for block in range(GATES * lstm.projected // LANES):
        unit = block * LANES
        total = vf_load(state.sums + unit) + vf_load(vector(state, PROJECTION_BIASES) + unit)
        vf_store(state.hidden + unit, vf_clamp(total, -lstm.projection_limit, lstm.projection_limit))


cdef void run_float_lstm(Call* call) noexcept nogil:
    cdef const FloatLstm* lstm = <const FloatLstm*>call.args
    cdef const Sequence* shape = &lstm.shape
    cdef char** outputs = call.tensors + FLOAT_OUTPUTS
    cdef float* rows = <float*>call.scratch
    cdef Py_ssize_t batch, step, row, length = lstm.row_length
    cdef State state = State(lstm, <const float*>call.tensors[VECTORS], rows, rows + length,
                             rows + 2 * length, rows + 3 * length, <int8_t*>(rows + 4 * length),
                             <int16_t*>(rows + 5 * length))
    cdef Py_ssize_t cell_bytes = shape.units * sizeof(float)
    cdef Py_ssize_t hidden_bytes = lstm.width * sizeof(float)
    cdef const float* terms
    for batch in range(call.first, call.last):
        memset(state.cell, 0, shape.padded * sizeof(float))
        memcpy(state.hidden, call.tensors[FIRST_HIDDEN] + batch * hidden_bytes, hidden_bytes)
        memcpy(state.cell, call.tensors[FIRST_CELL] + batch * cell_bytes, cell_bytes)
        for step in range(shape.steps):
            row = step * shape.step_stride + batch * shape.batch_stride
            terms = <const float*>call.tensors[TERMS]
            if lstm.is_hybrid:
                multiply(&state, terms + row * lstm.features, lstm.features,
                         call.tensors[INPUT_WEIGHTS], INPUT_SCALES, shape.padded, state.terms)
                terms = state.terms
            else:
                terms += row * (GATES - shape.is_coupled) * shape.units
            multiply(&state, state.hidden, lstm.width, call.tensors[WEIGHTS], RECURRENT_SCALES,
                     shape.padded, state.sums)
            float_step(&state, terms)
            if lstm.projected:
                project(&state, call.tensors[PROJECTION])
            memcpy(outputs[0] + row * hidden_bytes, state.hidden, hidden_bytes)
        memcpy(outputs[1] + batch * hidden_bytes, state.hidden, hidden_bytes)
        memcpy(outputs[2] + batch * cell_bytes, state.cell, cell_bytes)
