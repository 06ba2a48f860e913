"""Relay's ONNX importer, with our conversion of each node."""

from __future__ import annotations

import importlib.util
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any
from unittest import mock

import onnx
import tvm
from tvm import relay
from tvm.relay.frontend import onnx as stock

from ...array import Array, wrap
from ...core.op import Graph
from ...hosts import host
from ...hosts.relay.constants import unfolded
from ...hosts.relay.exprs import inferred
from .. import indices
from ..errors import host_importer
from . import relay_shaped
from .convert import Converter
from .model import nodes
from .rewrite import Keyed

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


def _empty_shapes(graph: Any) -> dict[str, Any]:
    """The importer would take a size of 0 for one that is not fixed."""
    shapes = {
        x.name: [n.dim_value if n.HasField("dim_value") else None for n in x.type.tensor_type.shape.dim]
        for x in graph.input
    }
    return {name: shape for name, shape in shapes.items() if 0 in shape and None not in shape}


def _labels(x: Graph, index: Graph, axis: int) -> Graph:
    return host.unwrap(indices.inside(wrap(index), [wrap(x).shape[axis]]))


class _Converter(Converter):
    converters = relay_shaped.CONVERTERS

    def __init__(self, model: Keyed) -> None:
        self._stock = stock._get_convert_map(model.opset)
        super().__init__(model, self._stock)

    def array(self, x: Graph) -> Array:
        return wrap(x)

    def operands(self, inputs: list[Graph]) -> list[Graph]:
        return unfolded(inputs)

    def sizes_of(self, x: Array) -> list[Any]:
        return [relay_shaped.entry(x, n) for n in range(x.size)]

    def by_tvm(self, op: str, inputs: list[Graph], attributes: dict[str, Any]) -> Any:
        result = self._stock[op](stock.onnx_input(inputs), attributes, {})
        return list(result) if isinstance(result, relay.TupleWrapper) else result

    def finished(self, result: Any) -> list[Graph]:
        parts = list(map(host.unwrap, result if isinstance(result, list) else [result]))
        for found in map(inferred, parts):
            if getattr(found, "dtype", None) == "bfloat16" and relay.ty.is_dynamic(found):
                raise NotImplementedError("Relay needs a fixed shape for a tensor of bfloat16")
        return parts

    def for_importer(self, inputs: list[Graph], attributes: dict[str, Any], _: Any) -> Any:
        outputs = self(attributes["tvm_custom"]["name"], list(inputs))
        return outputs[0] if len(outputs) == 1 else relay.TupleWrapper(relay.Tuple(outputs), len(outputs))


def convert(model: Keyed, weights: dict[str, Any]) -> Any:
    with _LOCK:
        converters = dict.fromkeys((node.op_type for node in nodes(model.graph)), _Converter(model).for_importer)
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
            stock.GraphProto(_empty_shapes(model.graph), {}, freeze_params=True, op_type_dict={}) as importer,
        ):
            warnings.filterwarnings("ignore", "Input .* has unknown dimension shapes")
            mod, _ = importer.from_onnx(model.graph, model.opset)
            mod = relay.transform.DynamicToStatic()(mod)
    return mod.with_attr("params", {name: tvm.nd.array(array) for name, array in weights.items()}) if weights else mod
