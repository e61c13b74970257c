"""Building the integer graph from the float one, a node at a time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from quantref.analysis.statistics import TensorStatistics
from quantref.arithmetic import QuantParams, quantize
from quantref.arithmetic.dtypes import integer_range, is_byte
from quantref.errors import require
from quantref.graph import Graph, Node, Operator, State, Value, apply, constant, make_node, variable
from quantref.ops.activation import LINEAR, RELU, RELU6, Activation
from quantref.ops.movement import Identity
from quantref.ops.padding import Pad
from quantref.ops.products import Conv2D, ConvTranspose2D
from quantref.ops.unary import Activate, Dequantize, Quantize
from quantref.quantization.bias import ActiveRange
from quantref.quantization.layers import bias_of, groups_of, is_layer, is_real, weights_of
from quantref.quantization.options import FLOAT, Options
from quantref.quantization.parameters import Parameters
from quantref.quantization.placement import Placement
from quantref.quantization.targets import TFLITE, Target
from quantref.quantization.weights import Rounded, WeightFormat, round_to_nearest

# Rounds a layer's weights, given the value that the layer reads in the new graph.
Fit = Callable[[Node, Value, WeightFormat], Rounded]

# It changes no value, and no rewrite of a runtime crosses it; see `Target.needs_barriers`.
_BARRIER = Activate(Activation(-(2.0**127), 2.0**127))


@dataclass(frozen=True)
class Blueprint:
    """A float graph, and everything that decides its integer twin. `active` is by layer output."""

    graph: Graph
    tensors: Mapping[str, TensorStatistics]
    placement: Placement
    target: Target
    options: Options
    active: Mapping[str, ActiveRange]


class Builder:
    """`built` holds the twin of each float value so far, and `origins` the reverse, by name."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.graph = blueprint.graph
        self._placement = blueprint.placement
        self._target = blueprint.target
        self._options = blueprint.options
        self._parameters = Parameters(
            self.graph, blueprint.tensors, self._placement, self._target, self._options
        )
        self._conversions: dict[tuple[Value, QuantParams | None], Value] = {}
        self._outputs = set(self.graph.outputs)
        self.origins: dict[str, str] = {}
        self.built = {value: self._input(value) for value in self.graph.inputs}
        self.built |= {state.variable: state.variable for state in self.graph.states}

    def add(self, node: Node, fit: Fit | None = None) -> None:
        if is_layer(node) and node in self._placement.stored:
            outputs = self._layer(node, fit)
        elif node in self._placement.reads or node in self._placement.stored:
            outputs = self._integer_node(node)
        else:
            outputs = self._float_node(node)
        self.built.update(zip(node.outputs, outputs, strict=True))

    def finish(self) -> Graph:
        graph = self.graph
        return graph.replace(
            inputs=[self.built[value] for value in graph.inputs],
            outputs=[self._output(value) for value in graph.outputs],
            states=[State(state.variable, self._as(state.update, None)) for state in graph.states],
        )

    def _input(self, value: Value) -> Value:
        self.origins[value.name] = value.name
        if self._options.io == FLOAT or not is_real(value):
            return value
        params = self._parameters.of_activation(value, self._options.io)
        return variable(value.name, value.type.shape, quant=params)

    def _output(self, value: Value) -> Value:
        if value.data is not None or value.producer is None:
            return self.built.get(value, value)
        is_float = self._options.io == FLOAT or value.producer in self._placement.lopsided
        params = None if is_float or not is_real(value) else self._params(value, self._options.io)
        result = self._as(value, params)
        if result.producer is None or self.origins.get(result.name) != value.name:
            result = apply(Identity(), result)
        # No graph holds the new value yet, so it can still take the output's own name.
        self.origins.pop(result.name, None)
        result.name, self.origins[value.name] = value.name, value.name
        return result

    def _params(self, value: Value, precision: str) -> QuantParams:
        """The parameters that a value has at this precision, or would have."""
        if value.data is not None:
            return self._parameters.of_constant(value, precision)
        own = self.built[value].type.quant
        if own is None or own.dtype.itemsize != np.dtype(precision).itemsize:
            return self._parameters.of_activation(value, precision)
        shift = integer_range(np.dtype(precision))[0] - integer_range(own.dtype)[0]
        return QuantParams(own.scale, own.zero_point + shift, precision)

    def _as(self, value: Value, params: QuantParams | None) -> Value:
        """The twin of a value with this quantization, or in float. Each is converted once."""
        twin = self.built.get(value, value)
        if not is_real(value) or twin.type.quant == params:
            return twin
        if (value, params) not in self._conversions:
            if params is None:
                converted = apply(Dequantize(), twin, name=self._name(value, FLOAT))
                if self._target.needs_barriers and twin.type.dtype == np.int8:
                    converted = apply(_BARRIER, converted, name=self._name(value, FLOAT))
            elif value.data is not None:
                converted = constant(quantize(value.data, params), params, value.name)
            else:
                name = self._name(value, params.dtype.name)
                converted = apply(Quantize(), twin, name=name, quant=params)
            self._conversions[value, params] = converted
        return self._conversions[value, params]

    def _name(self, value: Value, role: str | None = None) -> str:
        name = value.name if role is None else f"{value.name}/{role}"
        while role and (name in self.origins or name in self.graph.values):
            name += "_"
        self.origins[name] = value.name
        return name

    def _node(self, old: Node, inputs: list[Value], params: QuantParams | None) -> list[Value]:
        op = old.op if params is None else self._without_implied_clamp(old.op, params)
        if params is not None and op == Activate(LINEAR):
            return [self._as(old.inputs[0], params)]
        names = [self._name(v, "result" if v in self._outputs else None) for v in old.outputs]
        quants = [params if is_real(value) else None for value in old.outputs]
        return list(make_node(op, inputs, names=names, quants=quants, name=old.name).outputs)

    def _without_implied_clamp(self, op: Operator, params: QuantParams) -> Operator:
        """Saturation clamps for free, and runtimes fuse only a few kinds of activation."""
        activation = getattr(op, "activation", LINEAR)
        is_usual = activation in (RELU, RELU6) and not isinstance(op, Activate)
        if activation == LINEAR or activation.slope != 1 or (is_usual and self._target is TFLITE):
            return op
        codes = quantize([activation.low, activation.high], params)
        is_implied = tuple(codes) == integer_range(params.dtype)
        return replace(op, activation=LINEAR) if is_implied else op  # type: ignore[call-arg]

    def _result_params(self, node: Node) -> QuantParams | None:
        precision = self._placement.writes.get(node)
        if precision is None or not is_real(node.output):
            return None
        fixed = self._target.fixed_params(node, precision)
        return fixed or self._parameters.of_activation(node.output, precision)

    def _float_node(self, node: Node) -> list[Value]:
        inputs = [self._as(value, None) for value in node.inputs]
        if is_layer(node) and self._target.needs_barriers and self._placement.reads:
            inputs[0] = apply(_BARRIER, inputs[0])
        return self._node(node, inputs, None)

    def _integer_node(self, node: Node) -> list[Value]:
        # Only an embedding is stored as integers without reading them.
        precision = self._placement.reads.get(node, "int8")
        operands = list(node.inputs)
        if isinstance(node.op, Pad) and node.op.mode == "constant" and len(operands) == 1:
            operands.append(constant(np.float32(0)))
        wanted = {value: self._params(value, precision) for value in filter(is_real, operands)}
        if self._target.keeps_scale(node):
            distinct = set(wanted.values())
            params = distinct.pop() if len(distinct) == 1 else self._result_params(node)
            return self._node(node, [self._as(value, params) for value in operands], params)
        params = self._result_params(node)
        inputs = [self._as(value, wanted.get(value)) for value in operands]
        if params is None and is_real(node.output):
            inputs = [_dequantized(value) for value in inputs]
        return self._node(node, inputs, params)

    def _layer(self, node: Node, fit: Fit | None) -> list[Value]:
        precision = self._placement.reads.get(node)
        x = self._as(node.inputs[0], self._params(node.inputs[0], precision) if precision else None)
        form = self._weight_format(node, x.type.quant, self._result_params(node))
        weights, bias = weights_of(node), bias_of(node)
        is_finite = np.isfinite(weights).all() and np.isfinite(bias).all()
        require(is_finite, f"{node} has NaN or infinity among its weights")
        if fit is None:
            rounded = round_to_nearest(weights.reshape(len(weights), -1), bias, form)
        else:
            rounded = fit(node, x, form)
        stored = constant(rounded.codes.reshape(weights.shape), rounded.params, node.inputs[1].name)
        inputs = [x, self._conversions.setdefault((node.inputs[1], rounded.params), stored)]
        if len(node.inputs) > 2 or rounded.bias.any():
            inputs.append(self._bias(node, rounded, form))
        if form.y is None:
            inputs = [_dequantized(value) for value in inputs]
        return self._node(node, inputs, form.y)

    def _weight_format(
        self, node: Node, x: QuantParams | None, y: QuantParams | None
    ) -> WeightFormat:
        dtype, per_channel = self._options.weights, self._options.per_channel
        if self._target is TFLITE and x is not None:
            # TFLite's uint8 kernels predate per-channel scales, and take uint8 weights only.
            if x.dtype == np.uint8:
                dtype, per_channel = "uint8", False
            require((x.dtype == np.uint8) == (dtype == "uint8"), _UINT8_WEIGHTS)
        weights = node.inputs[1].type
        is_depthwise = isinstance(node.op, Conv2D) and node.op.is_depthwise(weights)
        is_plain_depthwise = is_depthwise and 1 < groups_of(node) == weights.shape[0]
        limits_pairs = (
            self._target.saturates_pairs
            and dtype == "int8"
            and x is not None
            and is_byte(x.dtype)
            and not (is_plain_depthwise or isinstance(node.op, ConvTranspose2D))
        )
        return WeightFormat(dtype, per_channel, limits_pairs, x, y)

    def _bias(self, node: Node, rounded: Rounded, form: WeightFormat) -> Value:
        name = node.inputs[2].name if len(node.inputs) > 2 else f"{node.output.name}/bias"
        if form.x is None:
            return constant(rounded.bias.astype(np.float32), name=name)
        dtype = self._target.int16_bias if form.x.dtype == np.int16 else "int32"
        params = QuantParams(form.x.scale * rounded.params.scale, 0, dtype, 0)
        return constant(quantize(rounded.bias, params), params, name)


_UINT8_WEIGHTS = "TFLite takes uint8 weights only with uint8 activations: set activations='uint8'"


def _dequantized(value: Value) -> Value:
    return value if value.type.quant is None else apply(Dequantize(), value)


def build(blueprint: Blueprint) -> Builder:
    """A builder that has added every node, with weights rounded to nearest."""
    builder = Builder(blueprint)
    for node in blueprint.graph.nodes:
        builder.add(node)
    return builder
