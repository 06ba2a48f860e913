"""Reads an ONNX model into one graph that is safe to edit."""

from __future__ import annotations

import numbers
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError, Message  # type: ignore[import-untyped, unused-ignore]

from topi_kernels._tvm import HAS_RELAY

from ..errors import ModelError, UnsupportedModel, summary

STANDARD = ("", "ai.onnx")
_FIRST_OUTPUT_ONLY = () if HAS_RELAY else ("LayerNormalization", "SkipLayerNormalization", "BatchNormalization")
_MODES = (("RoiAlign", "mode", b"max"), ("ScatterElements", "reduction", b"mean"), ("SpaceToDepth", "mode", b"CRD"))


def read(source: Any, shapes: Mapping[str, Sequence[int]]) -> Any:
    """A copy of the model, with its functions inlined and the given shapes fixed."""
    if isinstance(source, onnx.ModelProto):
        model, name = onnx.ModelProto(), "the model"
        model.CopyFrom(source)
    elif isinstance(source, (str, os.PathLike)):
        model, name = _load(os.fspath(source)), os.fspath(source)
    else:
        raise TypeError(f"from_onnx: model must be an onnx.ModelProto or a path, got {type(source).__name__}.")
    # A file that is cut off between two fields still parses.
    if not model.graph.output or not any(entry.domain in STANDARD for entry in model.opset_import):
        raise ModelError(f"from_onnx: {name} has no outputs or names no ONNX opset. If it is truncated, copy it again.")
    if model.functions:
        model = _inlined(model)
    for node in nodes(model.graph):
        _spell_as_tensor(node)
        for attribute in [
            a for a in node.attribute if a.name == "reduction" and a.s == b"none" and "Scatter" in node.op_type
        ]:
            node.attribute.remove(attribute)  # It is the default, and Relay does not know the word.
        node.name = node.name or next(iter(node.output), "")
    _list_axes(model.graph, {})
    _fix_shapes(model.graph, shapes)
    return model


def weights_to_inputs(graph: Any) -> dict[str, np.ndarray]:
    """Makes them the last inputs, and returns their values. Scalars and integers stay: they are settings and sizes."""
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    weights = {name: array for name, array in arrays.items() if "float" in array.dtype.name and array.ndim}
    for node in nodes(graph):
        if node.op_type in ("Resize", "Upsample", "OneHot"):  # TVM needs their other operands as constants.
            weights = {name: array for name, array in weights.items() if name not in node.input[1:]}
    declared = [
        onnx.helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer if t.name in weights
    ]
    for field in (graph.input, graph.initializer):
        for n in reversed([n for n, value in enumerate(field) if value.name in weights]):
            del field[n]
    graph.input.extend(declared)
    return weights


def place_of(op: str, name: str) -> str:
    return f"from_onnx: {op} node {name!r}"


def _misread(node: Any, used: Collection[str]) -> str | None:
    """What there is in the node that TVM's converter would take, and get wrong."""
    op, given = node.op_type, {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    if op in _FIRST_OUTPUT_ONLY and any(name in used for name in node.output[1:] if name):
        return "outputs after the first"
    overhangs = given.get("auto_pad", b"").startswith(b"SAME") or (
        given.get("ceil_mode") and given.get("count_include_pad")
    )
    if op == "AveragePool" and overhangs and max(given.get("dilations", [1])) > 1:
        return "dilations with auto_pad, or with both ceil_mode and count_include_pad"
    return next(
        (f"{name}={value.decode()}" for kind, name, value in _MODES if (op, given.get(name)) == (kind, value)), None
    )


def check_supported(graph: Any, supported: Collection[str]) -> None:
    graphs = [graph, *(inner for node in nodes(graph) for inner in subgraphs(node))]
    used = {name for node in nodes(graph) for name in node.input} | {y.name for g in graphs for y in g.output}
    for node in nodes(graph):
        if fault := _misread(node, used):
            raise UnsupportedModel(f"{place_of(node.op_type, node.name)}: TVM gets {fault} wrong. Export without that.")
        if node.op_type not in supported:
            raise UnsupportedModel(f"{place_of(node.op_type, node.name)} has no converter in TVM. Export without it.")


def opset(model: Any) -> int:
    return next(entry.version for entry in model.opset_import if entry.domain in STANDARD)


def subgraphs(node: Any) -> list[Any]:
    """An If's then-branch comes first, in whichever order the file has the two."""
    attributes = sorted(node.attribute, key=lambda attribute: attribute.name != "then_branch")
    return [attribute.g for attribute in attributes if attribute.HasField("g")]


def nodes(graph: Any) -> Iterator[Any]:
    """Those of its subgraphs too."""
    for node in graph.node:
        yield node
        for inner in subgraphs(node):
            yield from nodes(inner)


def data_files(path: Path) -> set[Path]:
    messages, found = [_load(os.fspath(path), weights=False)], set()
    while messages:  # Tensors also lie in attributes, subgraphs, functions and sparse tensors.
        message = messages.pop()
        if isinstance(message, onnx.TensorProto):
            found |= {path.parent / entry.value for entry in message.external_data if entry.key == "location"}
            continue
        for field, value in message.ListFields():
            if field.message_type:
                messages += [value] if isinstance(value, Message) else value
    return found


def _load(path: str, *, weights: bool = True) -> Any:
    if not os.path.isfile(path):
        raise FileNotFoundError(f"from_onnx: there is no file {path}. Pass the path of an ONNX model.")
    try:
        return onnx.load(path, format="protobuf", load_external_data=weights)
    except DecodeError:
        raise ModelError(f"from_onnx: {path} is truncated, or is not an ONNX model. Copy or export it again.") from None
    except (onnx.checker.ValidationError, ValueError) as error:
        raise ModelError(
            f"from_onnx: cannot read the weights of {path} ({summary(error)}). Keep its data files whole and beside it."
        ) from None


def _inlined(model: Any) -> Any:
    # The inliner ignores the defaults of a function's attributes, so each call spells them out.
    defaults = {(f.domain, f.name, f.overload): f.attribute_proto for f in model.functions}
    for call in (node for body in (model.graph, *model.functions) for node in nodes(body)):
        given = {attribute.name for attribute in call.attribute}
        call.attribute.extend(
            a for a in defaults.get((call.domain, call.op_type, call.overload), ()) if a.name not in given
        )
    try:
        return onnx.inliner.inline_local_functions(model, convert_version=True)
    except (onnx.checker.ValidationError, RuntimeError) as error:
        raise ModelError(f"from_onnx: cannot inline the model's functions ({summary(error)}).") from None


def _spell_as_tensor(node: Any) -> None:
    """A function passes an attribute on as `Constant(value_float=...)`, a form that TVM does not read."""
    dtypes = {"value_float": "float32", "value_floats": "float32", "value_int": "int64", "value_ints": "int64"}
    for attribute in node.attribute:
        if node.op_type == "Constant" and attribute.name in dtypes:
            value = np.array(onnx.helper.get_attribute_value(attribute), dtypes[attribute.name])
            attribute.CopyFrom(onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(value)))


def _list_axes(graph: Any, outer: dict[str, Any]) -> None:
    """torch writes the one axis of an Unsqueeze as a scalar, which TVM does not read."""
    constants = outer | {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            constants[node.output[0]] = node.attribute[0].t
        axes = constants.get(node.input[1]) if node.op_type in ("Squeeze", "Unsqueeze") and node.input[1:] else None
        if axes is not None and not axes.dims:
            node.input[1] = f"{node.output[0]}/axes as a list"
            graph.initializer.append(
                onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(axes)[None], node.input[1])
            )
        for inner in subgraphs(node):
            _list_axes(inner, constants)


def _fix_shapes(graph: Any, shapes: Mapping[str, Sequence[int]]) -> None:
    weights = {tensor.name for tensor in graph.initializer}
    inputs = {value.name: value.type.tensor_type for value in graph.input if value.name not in weights}
    for name, shape in shapes.items():
        if name not in inputs:
            raise ValueError(f"from_onnx: shapes names {name!r}, but the model's inputs are {list(inputs)}.")
        if not isinstance(shape, Sequence) or not all(isinstance(n, numbers.Integral) and n > 0 for n in shape):
            raise ValueError(f"from_onnx: shapes[{name!r}] must be a sequence of positive integers, got {shape!r}.")
        if inputs[name].HasField("shape") and len(shape) != (rank := len(inputs[name].shape.dim)):
            raise ValueError(f"from_onnx: shapes[{name!r}] must have the input's {rank} dimensions, got {shape!r}.")
        fixed = onnx.helper.make_tensor_type_proto(inputs[name].elem_type, [int(n) for n in shape])
        inputs[name].CopyFrom(fixed.tensor_type)
