"""Keeps Relay's compile time linear in the length of a chain of elementwise operators.

Relay writes a fused group as one expression, so each operator that uses a value twice can double its size.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tvm
from tvm import relay
from tvm.relay.op import OpPattern

from ...core.op import Graph

_LARGEST_EXPRESSION, _MOST_BROADCASTS = 256, 3


def is_primitive(function: Any) -> bool:
    return isinstance(function, relay.Function) and function.attrs is not None and "Primitive" in function.attrs


class _Cutter(relay.ExprMutator):
    def __init__(self, weight: Callable[[Graph], int], most: int) -> None:
        super().__init__()
        self._weight, self._most = weight, most
        self._sizes: dict[Graph, int] = {}

    def visit_function(self, function: Any) -> Any:
        return function if is_primitive(function) else super().visit_function(function)

    def visit_call(self, call: Graph) -> Graph:
        result = super().visit_call(call)
        pattern = call.op.get_attr("TOpPattern") if isinstance(call.op, tvm.ir.Op) else None
        if pattern is None or int(pattern) > OpPattern.INJECTIVE or call.op.name.startswith("tvm_random."):
            return result
        size = self._weight(call) + sum(self._sizes.get(argument, 0) for argument in result.args)
        if size > self._most:
            return relay.annotation.stop_fusion(result)
        self._sizes[result] = size
        return result


def _cut(function: Any, cutter: _Cutter) -> Any:
    relay.analysis.post_order_visit(function.body, cutter.visit)  # Operands first, so that no visit recurses far.
    return cutter.visit(function)


def cut_long_chains(function: Any) -> Any:
    return _cut(function, _Cutter(lambda _: 1, _LARGEST_EXPRESSION))


def cut_dynamic_broadcasts(function: Any) -> Any:
    """Where run-time sizes meet, the result's is their maximum, and TVM's simplifier is exponential in nested ones."""

    def meetings(call: Graph) -> int:
        return max(sum(relay.ty.is_dynamic(argument.checked_type) for argument in call.args) - 1, 0)

    return _cut(function, _Cutter(meetings, _MOST_BROADCASTS))
