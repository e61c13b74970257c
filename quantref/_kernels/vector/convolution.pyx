"""Convolutions, dense layers and matrix products.

Each task copies a band of input rows into scratch (staging.pxi). For every panel of output
channels, the tile loop sums products (tile.pxi.tp), and the output stage turns the sums into
results (output_stage.pxi). `quantref.runtime.cpu.products` packs the weights and plans the bands.
"""

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from quantref._kernels.kernel cimport Call, bind
from quantref._kernels.simd cimport *
from quantref._kernels.simd_lanes cimport *

cdef enum:
    PANEL_LANES = 2 * LANES
    CHUNK = 48  # pixels at a time, where sums wait in scratch for the output stage
    LAST_CHUNK = 64  # so that no chunk is a sliver

include "float_functions.pxi"
include "output_stage.pxi"
include "general_stage.pxi"
include "tile.pxi"
include "staging.pxi"


cdef struct Panel:
    int64_t column  # its first output channel
    int64_t vectors  # 1 or 2
    int64_t source  # where its channels, or its group's, start in a staged pixel
    int64_t first_tap
    int64_t tap_count
    int64_t weights  # an offset in bytes


cdef struct Layer:
    Image image
    Stage stage
    Kind kind
    Py_ssize_t out_height
    Py_ssize_t out_width
    # An image's output rows come in units, which its bands share as evenly as they can.
    Py_ssize_t unit_rows
    Py_ssize_t units
    Py_ssize_t bands
    Py_ssize_t images
    Py_ssize_t panels
    Py_ssize_t splits  # tasks that share one band's panels; the first splits come first
    Py_ssize_t image_weights  # bytes between images' weights, which differ in batched products
    Py_ssize_t work_bytes  # where scratch continues after the staged band


# The operands of every kernel here.
cdef enum:
    X, WEIGHTS, NUMBERS, GENERAL_NUMBERS, PANELS, TAPS, PIXELS, RESIDUAL, Y


cdef struct Task:
    const char* x  # the image
    char* y  # the band's first output pixel
    const char* weights
    Py_ssize_t top  # the band's first output row
    Py_ssize_t height
    Py_ssize_t first_panel
    Py_ssize_t last_panel


cdef inline Task locate(const Call* call, const Layer* layer, Py_ssize_t index) noexcept nogil:
    cdef Task task
    cdef Py_ssize_t split, band = index, image = 0
    # The smallest layers take no longer than a few divisions.
    task.first_panel, task.last_panel = 0, layer.panels
    task.top, task.height = 0, layer.out_height
    if layer.splits > 1:
        split, band = index // (layer.images * layer.bands), index % (layer.images * layer.bands)
        task.first_panel = layer.panels * split // layer.splits
        task.last_panel = layer.panels * (split + 1) // layer.splits
    if band >= layer.bands:
        band, image = band % layer.bands, band // layer.bands
    if layer.bands > 1:
        task.top = layer.units * band // layer.bands * layer.unit_rows
        task.height = min(layer.units * (band + 1) // layer.bands * layer.unit_rows,
                          layer.out_height) - task.top
    task.x = call.tensors[X] + image * layer.image.height * row_bytes(&layer.image)
    task.y = call.tensors[Y] + (
        (image * layer.out_height + task.top) * layer.out_width * layer.stage.pixel_bytes
    )
    task.weights = call.tensors[WEIGHTS] + image * layer.image_weights
    return task


cdef inline Py_ssize_t next_chunk(Py_ssize_t remaining) noexcept nogil:
    return remaining if remaining <= LAST_CHUNK else <Py_ssize_t>CHUNK


cdef inline Output output_for(const Call* call, const Layer* layer, Py_ssize_t index) noexcept nogil:
    cdef Output output
    output.stage = &layer.stage
    output.numbers = <const PanelNumbers*>call.tensors[NUMBERS] + index
    output.vectors = (<const Panel*>call.tensors[PANELS])[index].vectors
    output.to_residual = <size_t>call.tensors[RESIDUAL] - <size_t>call.tensors[Y]
    output.width = min(layer.stage.channels, output.vectors * LANES)
    output.mode = layer.stage.mode
    return output


cdef inline Tile tile_for(const Call* call, const Layer* layer, const Task* task,
                          const char* staged, Py_ssize_t index) noexcept nogil:
    cdef const Panel* panel = <const Panel*>call.tensors[PANELS] + index
    cdef Tile tile
    tile.kind = layer.kind
    tile.vectors = panel.vectors
    tile.source = staged + panel.source
    tile.taps = <const int32_t*>call.tensors[TAPS] + panel.first_tap
    tile.tap_count = panel.tap_count
    tile.weights = task.weights + panel.weights
    tile.start = <const PanelNumbers*>call.tensors[NUMBERS] + index  # the bias comes first
    tile.output = NULL
    tile.work = call.scratch + layer.work_bytes
    tile.upcoming = tile.weights + panel.tap_count * panel.vectors * VECTOR_BYTES
    return tile


cdef inline void compute_panel(const Call* call, const Layer* layer, const Task* task,
                               const char* staged, Py_ssize_t index) noexcept nogil:
    """One panel of output channels, for every pixel of a band."""
    cdef const Panel* panel = <const Panel*>call.tensors[PANELS] + index
    cdef const int32_t* pixels = <const int32_t*>call.tensors[PIXELS]
    cdef const Stage* stage = &layer.stage
    cdef Tile tile = tile_for(call, layer, task, staged, index)
    cdef Output output = output_for(call, layer, index)
    cdef Py_ssize_t count, remaining = task.height * layer.out_width
    cdef char* y = task.y + panel.column * stage.element_bytes
    if stage.mode != GENERAL:
        tile.output = &output
        sum_pixels(&tile, pixels, remaining, y, stage.pixel_bytes)
        return
    while remaining > 0:
        count = next_chunk(remaining)
        sum_in_int64(tile, pixels, count, tile.work)
        finish_general(&output, <const GeneralNumbers*>call.tensors[GENERAL_NUMBERS] + index,
                       <const int64_t*>tile.work, count, y)
        y += count * stage.pixel_bytes
        pixels += count
        remaining -= count


cdef void sum_in_int64(Tile tile, const int32_t* pixels, Py_ssize_t count,
                       char* sums) noexcept nogil:
    """Sums that may pass 32 bits, from runs of taps that cannot: 127 * 2 * 32768 * 255 < 2^31."""
    cdef int64_t* totals = <int64_t*>sums
    cdef int32_t* parts = <int32_t*>(totals + LAST_CHUNK * PANEL_LANES)
    cdef Py_ssize_t i, vectors = tile.vectors, remaining = tile.tap_count
    memset(totals, 0, count * vectors * LANES * sizeof(int64_t))
    while remaining > 0:
        tile.tap_count = min(remaining, 127)
        sum_pixels(&tile, pixels, count, <char*>parts, vectors * VECTOR_BYTES)
        for i in range(count * vectors * LANES):
            totals[i] += parts[i]
        tile.taps += tile.tap_count
        tile.weights += tile.tap_count * vectors * VECTOR_BYTES
        remaining -= tile.tap_count


cdef void run_direct(Call* call) noexcept nogil:
    cdef const Layer* layer = <const Layer*>call.args
    cdef const char* staged
    cdef Py_ssize_t index, panel
    cdef Task task
    for index in range(call.first, call.last):
        task = locate(call, layer, index)
        staged = stage_band(&layer.image, task.x, task.top, task.height, call.scratch)
        for panel in range(task.first_panel, task.last_panel):
            compute_panel(call, layer, &task, staged, panel)


cdef void run_depthwise(Call* call) noexcept nogil:
    """Stages one panel's channels at a time, so that the band stays in the first-level cache."""
    cdef const Layer* layer = <const Layer*>call.args
    cdef const Panel* panels = <const Panel*>call.tensors[PANELS]
    cdef Py_ssize_t index, panel, channel
    cdef Task task
    for index in range(call.first, call.last):
        task = locate(call, layer, index)
        for panel in range(task.first_panel, task.last_panel):
            channel = panels[panel].column - panels[panel].source // 4
            stage_channels(&layer.image, task.x, task.top, task.height, channel, call.scratch)
            compute_panel(call, layer, &task, call.scratch, panel)


include "sliding.pxi"
include "sparse.pxi"
include "winograd.pxi"
include "packing.pxi"


def direct(**fields):
    cdef Layer layer = fields
    return bind(run_direct, &layer, sizeof(layer))


def depthwise(**fields):
    cdef Layer layer = fields
    return bind(run_depthwise, &layer, sizeof(layer))


def sliding(**fields):
    cdef Layer layer = fields
    return bind(run_sliding, &layer, sizeof(layer))


def sparse(**fields):
    cdef Layer layer = fields
    return bind(run_sparse, &layer, sizeof(layer))


def winograd(**fields):
    cdef Layer layer = fields
    return bind(run_winograd, &layer, sizeof(layer))


def pack_matrices(**fields):
    cdef Matrices matrices = fields
    return bind(run_pack_matrices, &matrices, sizeof(matrices))
