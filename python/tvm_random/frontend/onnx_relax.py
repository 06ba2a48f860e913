"""Relax's ONNX importer, with one more operator."""

from __future__ import annotations

from typing import Any

import onnx
from tvm import relax
from tvm.relax.frontend.onnx.onnx_frontend import ONNXGraphImporter

from ..core.op import Graph
from .errors import host_importer
from .onnx_model import nodes
from .onnx_rewrite import DRAW, Keyed
from .relax_builder import RelaxBuilder


class _Importer(ONNXGraphImporter):
    def __init__(self, model: Keyed) -> None:
        super().__init__({}, {})
        self._sites = model.sites

    def _check_for_unsupported_ops(self, graph: Any) -> None:
        others = [onnx.NodeProto(op_type=node.op_type) for node in nodes(graph) if node.op_type != DRAW]
        super()._check_for_unsupported_ops(onnx.GraphProto(node=others))

    def _convert_operator(self, op_name: str, inputs: list[Graph], attrs: dict[str, Any], opset: int) -> Graph:
        if op_name != DRAW:
            return super()._convert_operator(op_name, inputs, attrs, opset)
        outputs = self._sites[attrs["site"]].build(RelaxBuilder(self.bb), list(inputs))
        return outputs[0] if len(outputs) == 1 else relax.Tuple(outputs)


def convert(model: Keyed) -> Any:
    with host_importer("from_onnx"):
        return _Importer(model).from_onnx(model.graph, model.opset)
