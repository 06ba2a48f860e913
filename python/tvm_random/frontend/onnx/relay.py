"""Relay's ONNX importer, with one more operator."""

from __future__ import annotations

import importlib.util
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any
from unittest import mock

import onnx
import tvm
from tvm import relay
from tvm.relay.frontend import common
from tvm.relay.frontend import onnx as stock

from ...array import wrap
from ...core.op import Graph
from ...hosts import host
from .. import indices
from ..errors import host_importer
from . import relay_shaped
from .indices import normalize
from .model import check_supported, place_of
from .rewrite import DRAW, Keyed

_LOCK = threading.Lock()  # The importer keeps its state in globals.


@contextmanager
def _type_table() -> Iterator[None]:
    """The importer reads dtypes from `onnx.mapping`, which current onnx no longer has."""
    if importlib.util.find_spec("onnx.mapping"):
        yield
        return
    table = {code: onnx.helper.tensor_dtype_to_np_dtype(code) for code in onnx.helper.get_all_tensor_dtypes()}
    sys.modules["onnx.mapping"] = ModuleType("onnx.mapping")
    vars(sys.modules["onnx.mapping"]).update(TENSOR_TYPE_TO_NP_TYPE=table)
    try:
        yield
    finally:
        del sys.modules["onnx.mapping"]


def _shape(inputs: list[Graph], attributes: dict[str, Any], _: Any) -> Graph:
    """The stock converter ignores `start` and `end` if any size is symbolic, and takes an `end` of 0 for none."""
    x = inputs[0]
    sizes = common.infer_shape(x)
    axes = range(len(sizes))[attributes.get("start") : attributes.get("end")]
    if all(isinstance(sizes[axis], int) for axis in axes):
        return relay.const([sizes[axis] for axis in axes], "int64")
    whole = relay.shape_of(x, "int64")
    return whole if len(axes) == len(sizes) else relay.strided_slice(whole, [axes.start], [axes.stop])


def _unsqueeze(otherwise: Any, inputs: list[Graph], attributes: dict[str, Any], params: Any) -> Graph:
    """The stock converter of opset 13 reshapes, which hides the sizes that are known."""
    x, axes = inputs[0], host.constant_value(inputs[1]) if len(inputs) > 1 else None
    if axes is None:
        return otherwise(inputs, attributes, params)
    for axis in sorted(axes % (len(common.infer_shape(x)) + axes.size)):
        x = relay.expand_dims(x, int(axis))
    return common.fold_constant(x)


def _prelu(inputs: list[Graph], *_: Any) -> Graph:
    """The stock converter reshapes too."""
    x, slope = inputs
    return relay.where(relay.less(x, relay.const(0, wrap(x).dtype.name)), x * slope, x)


def _labels(x: Graph, index: Graph, axis: int) -> Graph:
    return host.unwrap(indices.inside(wrap(index), [wrap(x).shape[axis]]))


def _naming_the_node(op: str, converter: Any, inputs: list[Graph], attributes: dict[str, Any], params: Any) -> Graph:
    def is_symbolic() -> bool:
        return any(relay.ty.is_dynamic(common.infer_type(x).checked_type) for x in inputs if x is not None)

    place = place_of(op, attributes["tvm_custom"]["name"])
    with host_importer(place, is_symbolic):
        inputs = normalize(op, place, inputs, attributes, wrap)
        if op in relay_shaped.CONVERTERS:
            arrays = [x if x is None else wrap(x) for x in inputs]
            if (result := relay_shaped.CONVERTERS[op](arrays, attributes)) is not None:
                return host.unwrap(result)
            inputs = list(map(host.unwrap, arrays))
        return converter(stock.onnx_input(inputs), attributes, params)


def convert(model: Keyed, weights: dict[str, Any]) -> Any:
    def draw(inputs: list[Graph], attributes: dict[str, Any], _: Any) -> Graph:
        outputs = list(map(host.unwrap, model.sites[attributes["site"]].build(inputs, wrap)))
        return outputs[0] if len(outputs) == 1 else relay.TupleWrapper(relay.Tuple(outputs), len(outputs))

    with _LOCK:
        converters = {**stock._get_convert_map(model.opset), DRAW: draw, "Shape": _shape, "PRelu": _prelu}
        converters["Unsqueeze"] = partial(_unsqueeze, converters["Unsqueeze"])
        check_supported(model.graph, {*converters, "Constant"})
        converters = {op: partial(_naming_the_node, op, converter) for op, converter in converters.items()}
        with (
            host_importer("from_onnx"),
            _type_table(),
            # Each subgraph gets an importer of the stock class, so a subclass would not reach it.
            mock.patch.object(stock, "_get_convert_map", lambda _: converters),
            # The losses gather by their labels, those to be ignored too.
            mock.patch.object(stock, "normalize_gather_indices", _labels),
            # Adding a span copies a variable, and the key inside a loop would no longer be the parameter.
            tvm.transform.PassContext(config={"relay.frontend.fill_span": False}),
            warnings.catch_warnings(),
            stock.GraphProto({}, {}, freeze_params=True, op_type_dict={}) as importer,
        ):
            warnings.filterwarnings("ignore", "Input .* has unknown dimension shapes")
            mod, _ = importer.from_onnx(model.graph, model.opset)
            mod = relay.transform.DynamicToStatic()(mod)
    return mod.with_attr("params", {name: tvm.nd.array(array) for name, array in weights.items()}) if weights else mod
