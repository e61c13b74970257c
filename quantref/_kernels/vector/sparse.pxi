# Float layers after a ReLU, where a tap is often zero for all the pixels of a tile.
#
# Each tile's other taps are listed once, and every panel then runs only those. With finite weights
# the sums stay the same. A list is its length and then the taps' numbers.

cdef Py_ssize_t list_live_taps(const char* staged, const int32_t* pixels, Py_ssize_t rows,
                               const int32_t* taps, Py_ssize_t tap_count,
                               int32_t* live) noexcept nogil:
    """Taps must come in runs of whole vectors. `live` needs a vector to spare."""
    cdef Py_ssize_t block, row, count = 0
    cdef const char* source
    cdef vi bits
    for block in range(tap_count // LANES):
        source, bits = staged + taps[block * LANES], vi_splat(0)
        for row in range(rows):
            bits |= vi_load(source + pixels[row])
        count += vi_store_where(live + count, vi_lane_numbers() + vi_splat(block * LANES), bits)
    if count == 0:
        live[0] = 0  # a tile runs at least one tap
    return max(count, 1)


cdef Py_ssize_t list_band(const Tile* tile, const char* staged, const int32_t* pixels,
                          Py_ssize_t count, int32_t* lists) noexcept nogil:
    """A list for each tile. Returns their length in all."""
    cdef Py_ssize_t rows, total = 0
    while count > 0:
        rows = next_rows(count, full_rows(2))
        lists[0] = list_live_taps(staged, pixels, rows, tile.taps, tile.tap_count, lists + 1)
        total += lists[0]
        lists += 1 + lists[0]
        pixels += rows
        count -= rows
    return total


cdef inline void sum_live_taps(Tile* tile, const int32_t* lists, const int32_t* pixels,
                               Py_ssize_t count, char* y, Py_ssize_t pitch) noexcept nogil:
    cdef Py_ssize_t rows
    while count > 0:
        rows = next_rows(count, full_rows(2))
        tile.tap_count, tile.live = lists[0], lists + 1
        TILES[<int>SPARSE_FLOATS][tile.vectors][rows](tile, pixels, y, pitch)
        lists += 1 + lists[0]
        pixels += rows
        y += rows * pitch
        count -= rows


cdef void run_sparse(Call* call) noexcept nogil:
    """Scratch holds the staged band, one tile's sums, and the lists."""
    cdef const Layer* layer = <const Layer*>call.args
    cdef const Panel* panels = <const Panel*>call.tensors[PANELS]
    cdef const int32_t* pixels = <const int32_t*>call.tensors[PIXELS]
    cdef int32_t* lists = <int32_t*>(call.scratch + layer.work_bytes) + LAST_CHUNK * PANEL_LANES
    cdef Py_ssize_t index, panel, count, live, step
    cdef const char* staged
    cdef const char* end
    cdef Task task
    cdef Tile tile
    cdef Output output
    for index in range(call.first, call.last):
        task = locate(call, layer, index)
        staged = stage_band(&layer.image, task.x, task.top, task.height, call.scratch)
        count = task.height * layer.out_width
        tile = tile_for(call, layer, &task, staged, task.first_panel)
        live = list_band(&tile, staged, pixels, count, lists)
        # The few taps that run fetch as much of the next panel as they can.
        step = min(2 * VECTOR_BYTES * tile.tap_count // live + 1, 64)
        for panel in range(task.first_panel, task.last_panel):
            tile = tile_for(call, layer, &task, staged, panel)
            output = output_for(call, layer, panel)
            tile.output, tile.prefetch_step = &output, step
            sum_live_taps(&tile, lists, pixels, count, task.y + panels[panel].column * sizeof(float),
                          layer.stage.pixel_bytes)
            end = tile.weights + 4 * VECTOR_BYTES * panels[panel].tap_count
            while tile.upcoming < end:
                prefetch(tile.upcoming, 0, 2)
                tile.upcoming += 64
