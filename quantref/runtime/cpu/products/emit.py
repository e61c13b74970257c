"""One layer as a call of a convolution kernel."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from quantref.errors import require
from quantref.graph import TensorType, Value
from quantref.runtime.cpu.builder import Builder
from quantref.runtime.cpu.products import output_stage, packing, schedule
from quantref.runtime.cpu.products.bands import divide_work
from quantref.runtime.cpu.products.kind import Kind
from quantref.runtime.cpu.products.method import Method, choose_method, may_skip_zeros, study
from quantref.runtime.cpu.products.output_stage import Mode
from quantref.runtime.cpu.products.packing import Packed, Panels
from quantref.runtime.cpu.products.reshaping import reshaped
from quantref.runtime.lowering.layer import Layer, zero_point_of

_Result = TypeVar("_Result")
Operand = Value | np.ndarray


def emit_layer(builder: Builder, layer: Layer) -> None:
    """Weights that are not constant are packed by a step of their own."""
    isa, w = builder.isa, layer.w.data
    layer = reshaped(layer, isa.lanes)
    mode = output_stage.choose_mode(layer, builder.isa)
    weights = _Weights(builder, layer)
    facts = None
    if w is not None and not layer.is_float:
        facts = weights.derive("facts", lambda filters: study(layer, filters, isa))
    method = choose_method(layer, mode, facts, isa)
    panels = _panels(layer, method, isa.lanes)
    packed, sums = weights.derive(method, lambda filters: _pack(builder, layer, method, filters))
    # Zero times infinity must still make NaN.
    skips = w is not None and may_skip_zeros(layer, method, isa.lanes)
    if skips and weights.derive("is finite", _are_finite):
        method = replace(method, sparse=True)
    zero = schedule.staged_zero(layer, method.kind, isa)[2]

    def numbers(sums: np.ndarray, bias: np.ndarray | None = None) -> list[np.ndarray]:
        return _numbers(layer, mode, panels, bias, zero * sums)

    def repack(w: np.ndarray, *bias: np.ndarray) -> list[np.ndarray]:
        packed, sums = _pack(builder, layer, method, layer.filters(w))
        return [packed.weights, *numbers(sums, *bias)]

    bias = [] if layer.bias is None else [layer.bias]
    operands: Sequence[Operand] = [packed.weights, *numbers(sums, *(each.data for each in bias))]
    if w is None:
        operands = _computed(builder, repack, [layer.w, *bias], operands)
    elif bias and bias[0].data is None:
        tables = _computed(builder, lambda bias: numbers(sums, bias), bias, operands[1:])
        operands = [packed.weights, *tables]
    _call(builder, layer, method, mode, packed, operands)


def emit_matrices(builder: Builder, layer: Layer, transposed: bool) -> None:
    """A product with a computed matrix for each image, or one for all. Its bias is constant."""
    lanes = builder.isa.lanes
    method = Method(Kind.FLOATS if layer.is_float else Kind.WORDS)
    panels = _panels(layer, method, lanes)
    taps = packing.taps_per_run(layer, method.kind)
    matrices = layer.w.type.size // (layer.channels * layer.outputs)
    words = int(panels.vectors.sum()) * lanes * taps
    layout = Packed(np.broadcast_to(np.int32(0), words), np.full(len(panels), taps))
    weights = Value("", TensorType((matrices, words), np.int32))
    flip = 128 if layer.w.type.dtype == np.int8 else 0
    kernel = builder.isa.convolution.pack_matrices(
        kind=method.kind,
        depth=layer.channels,
        columns=layer.outputs,
        depth_stride=1 if transposed else layer.outputs,
        column_stride=layer.channels if transposed else 1,
        panels=len(panels),
        packed_bytes=4 * words,
        flip=flip,
        center=zero_point_of(layer.w.type) + flip,
    )
    table = _panel_table(layer, method, panels, layout)
    tasks = matrices * len(panels)
    builder.call(kernel, [layer.w, table], [weights], tasks=tasks, cycles=layer.w.type.size / 2)
    mode = output_stage.choose_mode(layer, builder.isa)
    numbers = _numbers(layer, mode, panels, None if layer.bias is None else layer.bias.data, 0)
    _call(builder, layer, method, mode, layout, [weights, *numbers], 4 * words * (matrices > 1))


class _Weights:
    """Derives things from a layer's filters, once for all plans where they are constant."""

    def __init__(self, builder: Builder, layer: Layer) -> None:
        self._cache = builder.weights
        self._layer = layer
        self._filters: np.ndarray | None = None

    def derive(self, key: object, function: Callable[[np.ndarray], _Result]) -> _Result:
        layer, w = self._layer, self._layer.w

        def make() -> _Result:
            if self._filters is None:
                stored = np.zeros(w.type.dims, w.type.dtype) if w.data is None else w.data
                self._filters = layer.narrow_filters(stored)
            return function(self._filters)

        if w.data is None:
            return make()
        return self._cache.get(
            w.data, (key, w.type, layer.filters_key, layer.runs, layer.groups), make
        )


def _are_finite(filters: np.ndarray) -> bool:
    return bool(np.isfinite([filters.min(), filters.max()]).all())


def _panels(layer: Layer, method: Method, lanes: int) -> Panels:
    groups = 1 if layer.is_depthwise else layer.groups
    return packing.divide_channels(layer.outputs, groups, lanes, method.sliding)


def _pack(
    builder: Builder, layer: Layer, method: Method, filters: np.ndarray
) -> tuple[Packed, np.ndarray]:
    """The packed weights, and the sum of each filter where staging leaves a zero point in."""
    kind, panels = method.kind, _panels(layer, method, builder.isa.lanes)

    def to_taps(filters: np.ndarray) -> np.ndarray:
        filters = filters if layer.is_float else filters.astype(np.int16)
        if method.winograd:
            return packing.winograd_taps(filters, method.winograd)
        if method.sliding:
            return packing.sliding_taps(filters, kind, layer.window.strides[0])
        return packing.as_taps(layer, filters, kind)

    sums = np.zeros(len(filters), np.int64)
    if not layer.is_float:
        sums = filters.sum(axis=(1, 2, 3), dtype=np.int64)
    if not kind.is_exact_bytes:
        return packing.pack(filters, to_taps, panels, kind), sums
    return packing.pack_bytes(filters, to_taps, panels, kind, builder.isa.dot4_saturates), sums


def _numbers(
    layer: Layer, mode: Mode, panels: Panels, bias: np.ndarray | None, excess: Any
) -> list[np.ndarray]:
    """The output stage's tables. `excess` is what the staged zero point adds to each sum."""
    start: np.ndarray = np.zeros(layer.outputs, np.float32 if layer.is_float else np.int64)
    if bias is not None:
        start += bias
    if not layer.is_float:
        start -= excess
    return [
        output_stage.panel_numbers(layer, mode, panels, start),
        output_stage.general_numbers(layer, mode, panels, start),
    ]


def _computed(
    builder: Builder, work: Callable[..., list[np.ndarray]], inputs: list[Value], like: Any
) -> list[Value]:
    outputs = [Value("", TensorType(array.shape, array.dtype)) for array in like]
    builder.python(work, inputs, outputs)
    return outputs


def _panel_table(layer: Layer, method: Method, panels: Panels, packed: Packed) -> np.ndarray:
    """A `Panel` struct for each panel."""
    counts = packed.tap_counts
    sizes = 4 * panels.lanes * panels.vectors * counts
    group_bytes = layer.channels // layer.groups * method.kind.dtype.itemsize
    table = np.zeros((len(panels), 6), np.int64)
    table[:, 0] = panels.channels[:, 0]
    table[:, 1] = panels.vectors
    table[:, 2] = panels.groups * group_bytes
    if method.kind.is_depthwise:
        # Staging takes two vectors of channels, so for a narrow last panel it starts earlier.
        table[:, 2] = 4 * np.maximum(table[:, 0] - max(layer.channels - 2 * panels.lanes, 0), 0)
    if packed.taps is not None:
        table[:, 3] = np.cumsum(counts) - counts
    table[:, 4] = counts // method.points if method.winograd else counts
    table[:, 5] = np.cumsum(sizes) - sizes
    return table


def _call(
    builder: Builder,
    layer: Layer,
    method: Method,
    mode: Mode,
    packed: Packed,
    operands: Sequence[Operand],
    image_weights: int = 0,
) -> None:
    isa = builder.isa
    panels = _panels(layer, method, isa.lanes)
    image = schedule.describe_image(layer, method, isa)
    weight_bytes = packed.weights.nbytes
    bands = divide_work(layer, method, image, weight_bytes, len(panels), isa, builder.threads)
    work_bytes, scratch = schedule.scratch_fields(layer, method, image, bands.height, isa.lanes)
    require(
        max(scratch, image.band_bytes(bands.height)) < 2**31,
        "a band of this layer's padded input passes 2 GiB",
    )
    taps = schedule.tap_offsets(layer, method, image).astype(np.int32)
    if method.sliding:
        kind = layer.x.type
        pixels = np.full(layer.shape[2] * layer.channels, zero_point_of(kind), kind.dtype)
    else:
        pixels = schedule.pixel_offsets(layer, method, image, bands.height, isa.lanes)
        pixels = pixels.astype(np.int32)
    builder.call(
        getattr(isa.convolution, method.kernel)(
            image=vars(image),
            stage=output_stage.stage_fields(layer, mode),
            kind=method.kind,
            out_height=layer.out_size[0],
            out_width=layer.out_size[1],
            unit_rows=bands.unit_rows,
            units=bands.units,
            images=layer.shape[0],
            bands=bands.count,
            panels=len(panels),
            splits=bands.splits,
            image_weights=image_weights,
            work_bytes=work_bytes,
        ),
        [
            layer.x,
            *operands,
            _panel_table(layer, method, panels, packed),
            taps if packed.taps is None else taps[packed.taps],
            pixels,
            layer.residual or layer.x,
        ],
        [layer.y],
        tasks=layer.shape[0] * bands.count * bands.splits,
        cycles=1.5 * layer.pixels * len(panels) * (len(taps) + 4),
        scratch=scratch,
    )
