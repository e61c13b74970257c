"""One Layer as a launch of convolution.cl or depthwise.cl, with its weights packed."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import pyopencl as cl

from quantref.graph import TensorType, Value, constant
from quantref.ops.indexing import Gather
from quantref.runtime.lowering.layer import Layer, ceil_div, round_up, zero_point_of
from quantref.runtime.opencl import output_stage
from quantref.runtime.opencl.builder import Builder
from quantref.runtime.opencl.device import Options, Traits
from quantref.runtime.opencl.structs import Codec, dtype_of, window_struct
from quantref.runtime.opencl.tiles import choose_tile

# float32 holds the sum of this many products of bytes exactly.
_EXACT_TAPS = 256
# With fewer outputs than this, a specialized program would never repay its compilation.
_TUNED_OUTPUTS = 4096
# The row of a tap that only pads a patch: outside any image.
_NOWHERE = -(2**30)

Pack = Callable[[np.ndarray], np.ndarray]


def emit_layer(builder: Builder, layer: Layer, matrices: int = 1) -> None:
    """With several `matrices`, each image has its own."""
    if layer.is_depthwise and matrices == 1 and (layer.is_float or layer.depth <= _EXACT_TAPS):
        _emit_depthwise(builder, layer)
    else:
        _emit_tiled(builder, layer, matrices)


def _emit_depthwise(builder: Builder, layer: Layer) -> None:
    traits, window = builder.traits, layer.window
    channels = _channel_table(layer.outputs, 1, traits.lanes)
    stage = _stage(builder, layer, channels)
    options = {**stage.options, **_storage_options(layer, traits, layer.outputs)}
    options |= {"PACKED": 0, "CHUNK": traits.lanes, "WHOLE": options["ALIGNED"]}
    size, stride = window.kernel[0], window.strides[0]
    is_square = (window.kernel, window.strides) == ((size, size), (stride, stride))
    is_common = is_square and size in (3, 5) and stride <= 2 and window.dilations == (1, 1)
    if is_common and not traits.is_serial and _is_tuned(builder, layer):
        options |= {"SIZE": size, "STRIDE": stride}
    rows, columns = _depthwise_block(builder, layer, "SIZE" in options)
    height, width = layer.out_size
    blocks = layer.shape[0] * ceil_div(height, rows) * ceil_div(width, columns)

    def pack(filters: np.ndarray) -> np.ndarray:
        return filters.reshape(layer.outputs, -1)[channels.ravel()].T

    launch = builder.launch_groups if traits.is_serial else builder.launch
    launch(
        "depthwise.convolve_depthwise",
        blocks * channels.size // traits.lanes,
        layer.x,
        _float_weights(builder, layer, pack, "depthwise", 1),
        _bias(builder, layer, channels),
        stage.factors,
        layer.y,
        window_struct(layer.shape, layer.out_size, window),
        _source(layer, is_packed=False),
        stage.struct,
        **options,
        ROWS=rows,
        COLUMNS=columns,
    )


def _depthwise_block(builder: Builder, layer: Layer, shares_loads: bool) -> tuple[int, int]:
    """The rows and columns of output pixels for each item."""
    traits = builder.traits
    if traits.is_serial:
        return 1, 4
    # Larger blocks load less, once there are enough items to hide the wait for memory.
    groups = layer.y.type.size * builder.runs // (traits.lanes * traits.group)
    if groups < 16 * traits.compute_units:
        return 1, 1
    return (2, 4) if shares_loads and layer.window.kernel[0] == 3 else (1, 4)


def _emit_tiled(builder: Builder, layer: Layer, matrices: int) -> None:
    traits = builder.traits
    group_outputs, group_channels = layer.outputs // layer.groups, layer.channels // layer.groups
    is_fixed = all(value is None or value.data is not None for value in (layer.w, layer.bias))
    is_fixed = is_fixed and matrices == 1
    is_packed = is_fixed and traits.has_dot4 and not layer.is_float
    joins_runs = is_fixed and not builder.is_constant(layer.x)
    rows = layer.pixels // matrices
    chunk = _chunk(group_channels, traits, is_packed)
    word = 4 if is_packed else 1
    depth = round_up(layer.depth, max(4 * word, chunk))
    joined, apart = (builder.runs, 1) if joins_runs else (1, builder.runs)
    repeats = matrices * layer.groups * apart
    tile = choose_tile(traits, rows * joined, group_outputs, depth // word, repeats)
    width = tile.width(traits.lanes)
    channels = _channel_table(layer.outputs, layer.groups, width)

    def pack(filters: np.ndarray) -> np.ndarray:
        """[panels, depth in words, width, word], padded with zeros."""
        padded = np.pad(filters.reshape(layer.outputs, -1), ((0, 0), (0, depth - layer.depth)))
        return padded[channels].reshape(*channels.shape, -1, word).swapaxes(1, 2)

    weights: Value | cl.Buffer
    centers, excess = np.zeros(1, np.int32), None
    if is_packed:
        weights, centers, excess = _byte_weights(builder, layer, pack, width, depth)
        centers = centers[channels]
    else:
        weights = _float_weights(builder, layer, pack, (width, depth), matrices)
    stage = _stage(builder, layer, channels)
    panels = len(channels)
    shape = (rows, matrices, depth // word, layer.outputs, group_outputs, group_channels)
    builder.launch_groups(
        "convolution.convolve",
        matrices * ceil_div(rows, tile.height) * panels,
        layer.x,
        weights,
        _bias(builder, layer, channels, excess),
        _tap_table(layer, chunk, depth),
        centers,
        stage.factors,
        layer.y,
        window_struct(layer.shape, layer.out_size, layer.window),
        (*shape, panels // layer.groups, panels, joins_runs),
        _source(layer, is_packed),
        stage.struct,
        **stage.options,
        **tile.options,
        **_storage_options(layer, traits, group_outputs),
        PACKED=int(is_packed),
        CENTERS=int(centers.any()),
        CHUNK=chunk,
        WHOLE=1,
    )


def _chunk(group_channels: int, traits: Traits, is_packed: bool) -> int:
    """The elements in one load of a patch."""
    sizes = (16, 8, 4) if is_packed else (8,) if traits.is_serial else (4,)
    return next((size for size in sizes if group_channels % size == 0), 1)


def _channel_table(outputs: int, groups: int, width: int) -> np.ndarray:
    """[panels, width]: each group's outputs in whole panels. Spare places repeat the last one."""
    numbering = np.arange(outputs).reshape(groups, -1)
    spare = -numbering.shape[1] % width
    return np.pad(numbering, ((0, 0), (0, spare)), "edge").reshape(-1, width)


def _tap_table(layer: Layer, chunk: int, depth: int) -> np.ndarray:
    """The row, the column and the offset of each chunk of a patch, as int4."""
    window, (_, _, width, channels) = layer.window, layer.shape
    row, column, channel = np.indices((*window.kernel, channels // layer.groups // chunk))
    row, column = row * window.dilations[0], column * window.dilations[1]
    offset = (row * width + column) * channels + channel * chunk
    table = np.full((depth // chunk, 4), _NOWHERE, np.int32)
    table[: offset.size, :3] = np.stack([row, column, offset], -1).reshape(-1, 3)
    return table


def _source(layer: Layer, is_packed: bool) -> tuple[int, int, int]:
    """The `Source` struct."""
    kind = layer.x.type
    flips = not layer.is_float and (kind.dtype == np.uint8) == is_packed
    return 0x80808080 * flips, zero_point_of(kind) % 256 * 0x01010101, math.prod(layer.shape)


def _storage_options(layer: Layer, traits: Traits, group_outputs: int) -> Options:
    dtype = layer.y.type.dtype
    aligned = int(not traits.is_serial and group_outputs % traits.lanes == 0)
    if dtype == np.float16:
        return {"ALIGNED": aligned, "STORED": "half", "HALF": 1}
    stored = "float" if layer.is_float else {1: "uchar", 2: "ushort", 4: "uint"}[dtype.itemsize]
    return {"ALIGNED": aligned, "STORED": stored}


def _is_tuned(builder: Builder, layer: Layer) -> bool:
    return not builder.traits.is_serial and layer.y.type.size * builder.runs >= _TUNED_OUTPUTS


def _stage(builder: Builder, layer: Layer, channels: np.ndarray) -> output_stage.Stage:
    finish = output_stage.RAW_SUMS if layer.finish is None else layer.finish
    lanes = channels.reshape(-1, builder.traits.lanes)
    return output_stage.describe(finish, lanes, _is_tuned(builder, layer))


def _bias(
    builder: Builder, layer: Layer, channels: np.ndarray, excess: np.ndarray | None = None
) -> Value:
    """The bias at each place of `channels`, less the `excess` of packed sums."""
    bias = layer.bias
    if bias is not None and bias.data is None:
        plain = builder.viewed(bias, TensorType(bias.type.shape, bias.type.dtype))
        return builder.compute(Gather(), plain, constant(channels.ravel()))
    values = np.zeros(layer.outputs, np.int32) if bias is None or bias.data is None else bias.data
    values = values if excess is None else values - excess
    return constant(values[channels].astype(np.float32 if layer.is_float else np.int32))


def _key(layer: Layer, layout: object) -> tuple[object, ...]:
    return layout, layer.w.type, layer.filters_key, layer.groups


def _float_weights(
    builder: Builder, layer: Layer, pack: Pack, layout: object, matrices: int
) -> Value | cl.Buffer:
    """Packed floats. Those of codes have their zero point taken off."""
    w = layer.w
    if (data := w.data) is not None and matrices == 1:
        return builder.resident(
            data, _key(layer, layout), lambda: pack(layer.filters(data)).astype(np.float32)
        )
    # Packing the numbers of the elements tells where each one goes.
    dims = w.type.dims if matrices == 1 else w.type.dims[-2:]
    size = math.prod(dims)
    numbers = np.arange(1, size + 1, dtype=np.int32).reshape(dims)
    places = np.ascontiguousarray(pack(layer.as_filters(numbers)))
    packed = Value("", TensorType((matrices, places.size)))
    zero_point = 0 if w.type.quant is None else int(w.type.quant.zero_point.flat[0])
    count, codec = packed.type.size, Codec(dtype_of(w.type), zero_point)
    launch = partial(builder.launch, "packing.pack_weights", count)
    launch(w, places, packed, count, size, places.size, codec)
    return packed


def _byte_weights(
    builder: Builder, layer: Layer, pack: Pack, width: int, depth: int
) -> tuple[cl.Buffer, np.ndarray, np.ndarray]:
    """Packed signed bytes, each filter's zero point in them, and what x's adds to each sum."""
    data = layer.w.data
    assert data is not None

    def study() -> tuple[np.ndarray, np.ndarray]:
        filters = layer.filters(data).reshape(layer.outputs, -1)
        # Zero where the centered weights fit in a byte as they are, which saves the patch sums.
        low, high = -128 - filters.min(1, initial=0), 127 - filters.max(1, initial=0)
        return np.clip(0, low, high).astype(np.int32), filters.sum(1, np.int64)

    centers, sums = builder.weights.get(data, _key(layer, "centers"), study)

    def packed() -> np.ndarray:
        shifts = centers[_channel_table(layer.outputs, layer.groups, width)]
        return (pack(layer.filters(data)) + shifts[:, None, :, None]).astype(np.int8)

    signed_zero = zero_point_of(layer.x.type) - 128 * (layer.x.type.dtype == np.uint8)
    weights = builder.resident(data, _key(layer, ("bytes", width, depth)), packed)
    return weights, centers, signed_zero * sums
