"""Ways to damage a file: in its bytes, or in one field, which gets past the parser."""

import copy
import dataclasses
import math
from functools import cache

import numpy as np
import onnx
from google.protobuf.descriptor import FieldDescriptor

from quantref.formats.tflite.builtins import READERS
from quantref.formats.tflite.decode import decode
from quantref.formats.tflite.encode import encode

SMALL = [0, 0, 1, 1, -1, -1, 2, -2, 3, 4, 5, 7, 8, 9, 16, 17, 33]
LARGE = [127, 255, -129, 1000, 2**16, 2**24, 2**30, 2**31 - 1, -(2**31), 2**32, 2**40]
LARGE += [2**63 - 1, -(2**63)]
REALS = [0.0, -0.0, -1.0, 0.5, 1.0, 300.0, 1e-45, 1e-20, 1e-6, 1e9, 3e38, math.inf, -math.inf]
REALS += [math.nan]


def damaged_bytes(random, data):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 5])):
        at = random.randrange(len(data) or 1)
        # Headers lie at the start.
        at = at % 128 if random.random() < 0.2 else at
        style = random.randrange(12)
        if style == 0:
            del data[at:]
        elif style == 1:
            data[at : at + random.randrange(8)] = data[random.randrange(at + 1) :][:4]
        elif style < 6:
            word = number(random, 0) % 2**32
            data[at & ~3 : (at & ~3) + 4] = word.to_bytes(4, "little")
        else:
            data[at : at + 1] = [random.choice([random.randrange(256), *b"\0\1\2\xff9-,"])]
    return bytes(data)


def number(random, old):
    if isinstance(old, float):
        return random.choice([*REALS, old * 2.0 ** random.randint(-40, 40)])
    if isinstance(old, bool):
        return not old
    return random.choice(random.choice([SMALL, SMALL, LARGE, [old + 1, old - 1, 2 * old, -old]]))


def damaged_list(random, items, change):
    """In place: an item changed, dropped, repeated or swapped."""
    at, style = random.randrange(len(items) or 1), random.randrange(10)
    if not items:
        items.append(change(0))
    elif style == 0:
        del items[at]
    elif style == 1:
        items.insert(at, copy.deepcopy(random.choice(items)))
    elif style == 2:
        items[at], items[0] = items[0], items[at]
    else:
        items[at] = change(items[at])
    return items


def damaged_array(random, array):
    if random.random() < 0.15 or not array.size:
        return np.resize(array, random.choice([0, 1, array.size // 2, array.size + 1]))
    changed = np.array(array, order="C")
    flat = changed.reshape(-1)
    where = slice(None) if random.random() < 0.2 else random.randrange(array.size)
    flat[where] = np.array(number(random, 1.0 if array.dtype.kind in "fV" else 1)).astype(
        flat.dtype
    )
    return changed


def damaged_value(random, value):
    """Any of JSON's values, an array or a record, with one part of it changed."""
    if isinstance(value, np.ndarray):
        return damaged_array(random, value)
    if isinstance(value, list):
        return damaged_list(random, list(value), lambda item: damaged_value(random, item))
    if dataclasses.is_dataclass(value):
        return type(value)(**damaged_value(random, vars(value)))
    if isinstance(value, dict) and value:
        key = random.choice(list(value))
        return value | {key: damaged_value(random, value[key])}
    if isinstance(value, bytes):
        return damaged_bytes(random, value)
    if isinstance(value, int | float):
        return number(random, value)
    return random.choice(["", "x0", "\n\x1b", value]) if isinstance(value, str) else value


def resizer(random, shapes):
    """Changes one length wherever it occurs. Shapes then often still agree, and reach a kernel."""
    old = random.choice([length for shape in shapes for length in shape] or [1])
    new = random.choice([0, 1, 1, 2, 3, 7, 15, 16, 17, 31, 33, 65, 130])

    def resized(shape):
        changed = [new if length == old else length for length in shape]
        return changed if math.prod(changed) < 100_000 else list(shape)

    return resized


_decoded = cache(decode)


def damaged_tflite(random, data):
    """None if the change cannot be stored, such as a number too wide for its field."""
    model = copy.copy(_decoded(data))
    graph = copy.copy(model.subgraphs[0])
    model.subgraphs = [graph]
    is_resized = random.random() < 0.3
    if is_resized:
        resized = resizer(random, [tensor.shape for tensor in graph.tensors])
        graph.tensors = [_with_shape(tensor, resized(tensor.shape)) for tensor in graph.tensors]
    for _ in range(random.choice([1, 1, 1, 2, 3]) - is_resized):
        part = random.choices(["tensors", "operations", "inputs", "outputs"], [20, 12, 1, 1])[0]
        change = {"tensors": _tensor, "operations": _operation}.get(part, number)
        items = list(getattr(graph, part))
        if items and random.random() < 0.9:
            at = random.randrange(len(items))
            items[at] = change(random, items[at])
        elif items:
            damaged_list(random, items, lambda item: item)
        setattr(graph, part, items)
    try:
        return encode(model)
    except Exception:
        return None


def _with_shape(tensor, shape):
    changes = {"shape": shape}
    if tensor.data is not None:
        changes["data"] = np.resize(tensor.data, 8 * math.prod(shape))
    if tensor.scale is not None and tensor.scale.size > 1:
        for name in ("scale", "zero_point"):
            changes[name] = np.resize(getattr(tensor, name), shape[tensor.quantized_dimension])
    return tensor if shape == tensor.shape else dataclasses.replace(tensor, **changes)


def _tensor(random, tensor):
    fields = ["shape"] * 4 + ["type", "is_variable", "shape_signature"]
    fields += ["data"] * 6 * (tensor.data is not None)
    fields += (
        ["scale", "scale", "zero_point", "quantized_dimension"] * 2 * (tensor.scale is not None)
    )
    field = random.choice(fields)
    old = getattr(tensor, field)
    if field == "shape_signature":
        new = [random.choice([dim, -1]) for dim in tensor.shape]
    elif field == "data" and old.size % 4 == 0:
        new = damaged_array(random, old.view(np.int32 if tensor.type else np.float32)).view(
            np.uint8
        )
    else:
        new = damaged_value(random, old)
    return dataclasses.replace(tensor, **{field: new})


def _operation(random, operation):
    fields = ["name", "inputs", "inputs", "outputs"] + ["options"] * 6 * bool(operation.options)
    field = random.choice(fields + ["custom_options"] * 6 * bool(operation.custom_options))
    old = getattr(operation, field)
    new = random.choice(list(READERS)) if field == "name" else damaged_value(random, old)
    return dataclasses.replace(operation, **{field: new})


def damaged_onnx(random, data):
    """None if the change cannot be stored."""
    model = onnx.ModelProto.FromString(data)
    nodes = model.graph.node
    names = ["", *(name for node in nodes for name in (*node.input, *node.output))]
    is_resized = random.random() < 0.3
    try:
        if is_resized:
            _resize(random, model.graph)
        for _ in range(random.choice([1, 1, 1, 2, 3]) - is_resized):
            parts = [nodes, nodes, model.graph.input, *[model.graph.initializer] * 2]
            parts.append([attribute for node in nodes for attribute in node.attribute])
            part = random.choice([each for each in parts if each])
            _message(random, model if random.random() < 0.1 else random.choice(part), names)
    except (ValueError, TypeError, IndexError, KeyError, onnx.defs.SchemaError):
        return None
    return model.SerializeToString()


def _resize(random, graph):
    inputs = [info.type.tensor_type.shape.dim for info in graph.input]
    resized = resizer(random, [[dim.dim_value for dim in dims] for dims in inputs])
    for dims in inputs:
        for dim, length in zip(dims, resized([dim.dim_value for dim in dims]), strict=True):
            if dim.HasField("dim_value"):
                dim.dim_value = length
    for tensor in graph.initializer:
        array = np.resize(onnx.numpy_helper.to_array(tensor), resized(tensor.dims))
        tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))


def _message(random, message, names):
    if isinstance(message, onnx.TensorProto) and random.random() < 0.7:
        array = damaged_array(random, onnx.numpy_helper.to_array(message))
        message.CopyFrom(onnx.numpy_helper.from_array(array, message.name))
        return
    if isinstance(message, onnx.NodeProto) and random.random() < 0.3:
        _new_attribute(random, message)
        return
    present = [pair for pair in message.ListFields() if pair[0].name not in ("name", "doc_string")]
    field, old = random.choice(present)

    def change(value):
        if field.type == FieldDescriptor.TYPE_MESSAGE:
            _message(random, value, names)
            return value
        if field.type == FieldDescriptor.TYPE_STRING:
            return random.choice(_operator_names() if field.name == "op_type" else names)
        return damaged_value(random, value)

    if field.is_repeated:
        items = damaged_list(random, copy.deepcopy(list(old)), change)
        del old[:]
        old.extend(items)
    elif random.random() < 0.04:
        message.ClearField(field.name)
    elif field.type == FieldDescriptor.TYPE_MESSAGE:
        change(old)
    else:
        setattr(message, field.name, change(old))


def _new_attribute(random, node):
    name, declared = random.choice(sorted(onnx.defs.get_schema(node.op_type).attributes.items()))
    one = [number(random, 1.0 if "FLOAT" in declared.type.name else 1) for _ in range(4)]
    value = one[: random.choice([1, 2, 2, 4])] if declared.type.name.endswith("S") else one[0]
    kept = [copy.deepcopy(each) for each in node.attribute if each.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, onnx.helper.make_attribute(name, value)])


@cache
def _operator_names():
    return sorted({schema.name for schema in onnx.defs.get_all_schemas()})
