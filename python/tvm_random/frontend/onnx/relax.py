"""Relax's ONNX importer, with the random operators, and with sizes that stay symbolic."""

from __future__ import annotations

import contextlib
import io
from typing import Any

import numpy as np
import onnx
import tvm
from tvm import relax, tirx
from tvm.relax.frontend.onnx.onnx_frontend import ONNXGraphImporter, _get_convert_map, onnx_input

from topi_kernels import extents
from topi_kernels.extents import Extent

from ...array import Array, wrap
from ...core.op import Graph
from ...hosts import host
from ...hosts.relax.binding import bound
from ..errors import host_importer
from ..symbols import as_operand, bind, entries
from . import relax_shaped, sizes
from .indices import normalize
from .model import check_supported, place_of
from .rewrite import DRAW, Keyed


class _Importer(ONNXGraphImporter):
    def __init__(self, model: Keyed) -> None:
        super().__init__({}, {})
        self._sites = model.sites
        self._sizes: dict[Graph, np.ndarray] = {}  # The entries of the tensors that hold symbolic sizes.
        self._broadcasts: list[tuple[Extent, list[Extent]]] = []

    def _check_for_unsupported_ops(self, graph: Any) -> None:
        check_supported(graph, {*_get_convert_map(), DRAW, "If", "Constant"})

    def _parse_attr(self, attributes: Any) -> dict[str, Any]:
        return {**super()._parse_attr(attributes), "as_written": attributes}

    def _convert_subgraph(self, builder: Any, graph: Any) -> Graph:
        outer = dict(self._sizes)  # A symbol that a branch defines is not known outside it.
        try:
            return super()._convert_subgraph(builder, graph)
        finally:
            self._sizes = outer

    def _known(self, x: Graph) -> np.ndarray | None:
        is_small = isinstance(x, tvm.ir.GenericConst) and np.prod(x.value.shape) <= sizes.MOST_ELEMENTS
        return host.constant_value(x) if is_small else self._sizes.get(x)

    def _tensor(self, array: np.ndarray, dtype: str) -> Graph:
        if not sizes.is_symbolic(array):
            return host.constant(array)
        parts = [relax.op.arange(size, size + 1, dtype="int64") for size in map(extents.expr, array.flat)]
        x = bind(wrap(relax.op.concat(parts)).reshape(array.shape).astype(dtype))
        self._sizes[x] = array
        return x

    def _sizes_of(self, array: Array) -> list[Extent]:
        """Entries that depend on data become new symbols."""
        if (known := self._known(x := bind(array))) is None:
            known = self._sizes[x] = sizes.as_array(entries(array)).reshape(array.shape)
        return [extents.extent(size) for size in known.flat]

    def _folded(self, op: str, inputs: list[Graph], attrs: dict[str, Any], opset: int) -> Graph | None:
        if op in ("Shape", "Size"):
            shape = sizes.as_array(as_operand(inputs[0]).shape[attrs.get("start") : attrs.get("end")])
            return self._tensor(
                shape if op == "Shape" else sizes.as_array([extents.product(shape)]).reshape(()), "int64"
            )
        known = [None if x is None else self._known(x) for x in inputs]
        if not inputs or any(x is not None and array is None for x, array in zip(inputs, known, strict=True)):
            return None
        if (array := sizes.fold(op, attrs["as_written"], known, opset)) is None:
            return None
        dtype = (
            onnx.helper.tensor_dtype_to_np_dtype(attrs["to"]).name
            if op == "Cast"
            else wrap(inputs[-(op == "Where")]).dtype.name
        )
        is_size = any(x is not None and sizes.is_symbolic(x) for x in known) and array.dtype == "int64"
        return self._tensor(array.astype(dtype) if is_size else array, dtype)

    def _converted(self, op: str, inputs: list[Graph], attrs: dict[str, Any], opset: int) -> Graph:
        if (result := self._folded(op, inputs, attrs, opset)) is not None:
            return result
        if op in relax_shaped.CONVERTERS:
            node = relax_shaped.Node(list(map(as_operand, inputs)), attrs, self._sizes_of, self._broadcasts)
            if (result := relax_shaped.CONVERTERS[op](node)) is not None:
                return host.unwrap(result)
            inputs = node.inputs
        # TVM's converters read the types of their inputs, which a new expression has only once it is bound.
        inputs = [x if x is None else bound(self.bb, host.unwrap(x)) for x in inputs]
        return super()._convert_operator(op, onnx_input(inputs), attrs, opset)

    def _convert_operator(self, op_name: str, inputs: list[Graph], attrs: dict[str, Any], opset: int) -> Graph:
        def is_symbolic() -> bool:
            shapes = [getattr(x.ty, "shape", None) for x in inputs if x is not None]
            return not all(isinstance(size, tirx.IntImm) for shape in shapes for size in getattr(shape, "values", [0]))

        if op_name == DRAW:
            outputs = list(map(bind, self._sites[attrs["site"]].build(inputs, as_operand)))
            return outputs[0] if len(outputs) == 1 else relax.Tuple(outputs)
        place = place_of(op_name, attrs["tvm_custom"]["name"])
        with host_importer(place, is_symbolic):
            operands = normalize(op_name, place, inputs, attrs, as_operand)
            result = bound(self.bb, self._converted(op_name, operands, attrs, opset))
            if (wanted := attrs.get("output_shape")) and as_operand(result).shape[-len(wanted) :] != tuple(wanted):
                raise NotImplementedError("it ignores output_shape")
            is_ranked = isinstance(result.ty, relax.TensorType) and result.ty.ndim >= 0
            return bind(result) if is_ranked else result


def convert(model: Keyed, weights: dict[str, np.ndarray]) -> Any:
    with host_importer("from_onnx"), contextlib.redirect_stdout(io.StringIO()):  # It prints a node's whole inputs.
        mod = _Importer(model).from_onnx(model.graph, model.opset)
    mod = relax.transform.DeadCodeElimination()(mod)
    if weights:
        values = [tvm.runtime.tensor(array) for array in weights.values()]
        mod["main"] = mod["main"].with_attrs({"num_input": len(mod["main"].params) - len(values), "params": values})
    return mod
