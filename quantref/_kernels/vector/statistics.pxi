# The statistics of calibration and of dynamic quantization. See `quantref.ops.statistics`.

from libc.math cimport rintf

cdef enum:
    BLOCK = 256  # values whose bins are computed before any is counted
    PERIODS = 4


cdef struct Summary:
    # Task 0 makes the moments, and task 1 the counts.
    Py_ssize_t size
    Py_ssize_t channels
    Py_ssize_t period  # a multiple of the channels, long enough to fill vectors
    int bin_shift
    int first_key
    int bins_per_sign  # or 0, for one count of all


cdef inline void note_values(float* moments, Py_ssize_t pitch, vf values,
                             vf squares) noexcept nogil:
    vf_store(moments, vf_min(values, vf_load(moments)))
    vf_store(moments + pitch, vf_max(values, vf_load(moments + pitch)))
    vf_store(moments + 2 * pitch, vf_load(moments + 2 * pitch) + squares)


cdef inline void note_periods(float* moments, Py_ssize_t pitch, const float* x) noexcept nogil:
    cdef vf values, low = vf_load(moments), high = vf_load(moments + pitch)
    cdef vf squares = vf_load(moments + 2 * pitch)
    cdef Py_ssize_t period
    for period in range(PERIODS):
        values = vf_load(x + period * pitch)
        low, high = vf_min(values, low), vf_max(values, high)
        squares += values * values
    vf_store(moments, low)
    vf_store(moments + pitch, high)
    vf_store(moments + 2 * pitch, squares)


cdef void find_moments(const Summary* summary, const float* x, float* y,
                       float* scratch) noexcept nogil:
    """Scratch holds moments for each place in the period, which then merge by channel."""
    cdef Py_ssize_t channels = summary.channels, pitch = (summary.period + LANES - 1) & -LANES
    cdef Py_ssize_t i, count, start = 0
    cdef vf values
    for i in range(pitch):
        scratch[i], scratch[pitch + i], scratch[2 * pitch + i] = INFINITY, -INFINITY, 0
    # Several periods at a time spare loads and stores of the moments.
    while pitch == summary.period and start + PERIODS * pitch <= summary.size:
        for i in range(pitch // LANES):
            note_periods(scratch + i * LANES, pitch, x + start + i * LANES)
        start += PERIODS * pitch
    while start < summary.size:
        count = min(summary.period, summary.size - start)
        i = 0
        while i + LANES <= count:
            values = vf_load(x + start + i)
            note_values(scratch + i, pitch, values, values * values)
            i += LANES
        if i < count:
            values = <vf>vi_load_first(x + start + i, count - i)
            note_values(scratch + i, pitch, load_tail(x + start + i, count - i, vf_splat(NAN)),
                        values * values)
        start += count
    for i in range(summary.period - 1, channels - 1, -1):
        scratch[i - channels] = min(scratch[i - channels], scratch[i])
        scratch[pitch + i - channels] = max(scratch[pitch + i - channels], scratch[pitch + i])
        scratch[2 * pitch + i - channels] += scratch[2 * pitch + i]
    for i in range(3):
        memcpy(y + i * channels, scratch + i * pitch, channels * sizeof(float))


cdef inline vi bins_of(const Summary* summary, vi bits) noexcept nogil:
    cdef vi key = ((bits & vi_splat(0x7FFFFFFF)) >> summary.bin_shift) - vi_splat(summary.first_key)
    key = vi_min(vi_max(key, vi_splat(0)), vi_splat(summary.bins_per_sign - 1))
    key += (bits >> 31) & vi_splat(summary.bins_per_sign)
    # Half of a ReLU's outputs are zero. Counted in one place, each would wait for the last.
    cdef vi spare = vi_splat(2 * summary.bins_per_sign) + vi_lane_numbers()
    return vi_select(vi_equal(key, vi_splat(0)), spare, key)


cdef void count_bins(const Summary* summary, const float* x, int32_t* y,
                     int32_t* counts) noexcept nogil:
    cdef Py_ssize_t i, count, start = 0, total = 2 * summary.bins_per_sign
    cdef int32_t bins[BLOCK + LANES]
    memset(counts, 0, (total + LANES) * sizeof(int32_t))
    while start < summary.size:
        count = min(<Py_ssize_t>BLOCK, summary.size - start)
        i = 0
        while i + LANES <= count:
            vi_store(bins + i, bins_of(summary, vi_load(x + start + i)))
            i += LANES
        vi_store(bins + i, bins_of(summary, vi_load_first(x + start + i, count - i)))
        for i in range(count):
            counts[bins[i]] += 1
        start += count
    for i in range(LANES):
        counts[0] += counts[total + i]
    memcpy(y, counts, total * sizeof(int32_t))


cdef void run_summarize(Call* call) noexcept nogil:
    cdef Summary summary = (<const Summary*>call.args)[0]
    cdef const float* x = <const float*>call.tensors[0]
    if call.first == 0:
        find_moments(&summary, x, <float*>call.tensors[1], <float*>call.scratch)
    if call.last == 2 and summary.bins_per_sign:
        count_bins(&summary, x, <int32_t*>call.tensors[2], <int32_t*>call.scratch)
    elif call.last == 2:
        (<int32_t*>call.tensors[2])[0] = summary.size


cdef struct DynamicRange:
    Py_ssize_t size
    Py_ssize_t parts


cdef void run_extremes(Call* call) noexcept nogil:
    """A task finds the least and the largest of one part, and of zero."""
    cdef const DynamicRange* numbers = <const DynamicRange*>call.args
    cdef const float* x = <const float*>call.tensors[0]
    cdef Py_ssize_t part, i, end
    cdef vf first, second, low, high
    for part in range(call.first, call.last):
        i, end = numbers.size * part // numbers.parts, numbers.size * (part + 1) // numbers.parts
        low = high = vf_splat(0)
        while i < end:
            if i + 2 * LANES <= end:
                first, second = vf_load(x + i), vf_load(x + i + LANES)
                i += 2 * LANES
            else:
                first = second = <vf>vi_load_first(x + i, min(end - i, <Py_ssize_t>LANES))
                i += LANES
            low, high = vf_min(vf_min(first, second), low), vf_max(vf_max(first, second), high)
        (<float*>call.tensors[1])[2 * part] = -vf_first(largest_float(-low))
        (<float*>call.tensors[1])[2 * part + 1] = vf_first(largest_float(high))


cdef void run_dynamic_range(Call* call) noexcept nogil:
    """From those extremes to a scale, and a zero point as uint8 and as int32."""
    cdef const float* extremes = <const float*>call.tensors[0]
    cdef float low = 0, high = 0
    cdef Py_ssize_t part
    for part in range((<const DynamicRange*>call.args).parts):
        low, high = min(low, extremes[2 * part]), max(high, extremes[2 * part + 1])
    cdef float scale = (high - low) / <float>255 if high > low else 1
    cdef float steps = -low / scale
    cdef int zero_point = <int>rintf(min(steps, 255)) if steps > 0 else 0
    (<float*>call.tensors[1])[0] = scale
    (<uint8_t*>call.tensors[2])[0] = zero_point
    (<int32_t*>call.tensors[3])[0] = zero_point
