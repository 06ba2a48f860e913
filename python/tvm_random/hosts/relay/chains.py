"""Keeps Relay's compile time linear in the length of a chain of elementwise operators.

Relay writes a fused group as one expression, so each operator that uses a value twice can double its size.
"""

from __future__ import annotations

from typing import Any

import tvm
from tvm import relay
from tvm.relay.op import OpPattern

from ...core.op import Graph

_LARGEST_EXPRESSION = 256


def is_primitive(function: Any) -> bool:
    return isinstance(function, relay.Function) and function.attrs is not None and "Primitive" in function.attrs


class _Cutter(relay.ExprMutator):
    def __init__(self) -> None:
        super().__init__()
        self._sizes: dict[Graph, int] = {}

    def visit_function(self, function: Any) -> Any:
        return function if is_primitive(function) else super().visit_function(function)

    def visit_call(self, call: Graph) -> Graph:
        result = super().visit_call(call)
        pattern = call.op.get_attr("TOpPattern") if isinstance(call.op, tvm.ir.Op) else None
        if pattern is None or int(pattern) > OpPattern.INJECTIVE or call.op.name.startswith("tvm_random."):
            return result
        size = 1 + sum(self._sizes.get(argument, 0) for argument in result.args)
        if size > _LARGEST_EXPRESSION:
            return relay.annotation.stop_fusion(result)
        self._sizes[result] = size
        return result


def cut_long_chains(function: Any) -> Any:
    cutter = _Cutter()
    relay.analysis.post_order_visit(function.body, cutter.visit)  # Operands first, so that no visit recurses far.
    return cutter.visit(function)
