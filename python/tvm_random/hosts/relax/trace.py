"""Follows keys through a Relax module, for `check_keys`."""

from __future__ import annotations

from typing import Any

import tvm
import tvm_ffi
from tvm import relax

from ...ops.base import Graph
from ...reuse import Ledger
from .calls import parse


class _Tracer:
    """Relax is in normal form, so this recurses only into branches and callees."""

    def __init__(self, mod: Any, ledger: Ledger) -> None:
        self.mod, self.ledger = mod, ledger
        self.values: dict[Graph, Any] = {}
        self.functions: dict[int, Graph] = {}
        self.open: list[tuple[Graph, str]] = []

    def enter(self, function: Graph, arguments: list[Any], name: str) -> Any:
        if sum(function.same_as(outer) for outer, _ in self.open) > 1:  # Twice round shows what a loop does.
            return self.ledger.unknown(f"from {name}")
        outer, self.values = self.values, self.values | dict(zip(function.params, arguments, strict=True))
        self.open.append((function, name))
        result = self.visit(function.body, name)
        self.open.pop()
        self.values = outer
        return result

    def visit(self, expr: Graph, name: str) -> Any:
        ledger = self.ledger
        if isinstance(expr, relax.GlobalVar):
            return self.visit(self.mod[expr], expr.name_hint)
        if isinstance(expr, relax.Function):
            self.functions[number := ledger.value(expr, name)] = expr
            return number
        if isinstance(expr, relax.Var):
            return self.values[expr] if expr in self.values else ledger.value(expr, expr.name)
        if isinstance(expr, relax.SeqExpr):
            for binding in (binding for block in expr.blocks for binding in block.bindings):
                self.values[binding.var] = self.visit(binding.value, binding.var.name)
            return self.visit(expr.body, name)
        if isinstance(expr, relax.Tuple):
            return tuple(self.visit(field, name) for field in expr.fields)
        if isinstance(expr, relax.TupleGetItem):
            return ledger.field(self.visit(expr.tuple_value, name), expr.index)
        if isinstance(expr, relax.If):
            test, results = self.visit(expr.cond, name), []
            for way, branch in ((True, expr.true_branch), (False, expr.false_branch)):
                with ledger.branch(test, way):
                    results.append(self.visit(branch, name))
            return ledger.merge(results[0], results[1], test)
        if isinstance(expr, relax.Call):
            return self.call(expr, name)
        return ledger.value(tvm_ffi.structural_hash(expr), "that is a constant")

    def call(self, expr: Graph, name: str) -> Any:
        arguments = [self.visit(argument, name) for argument in expr.args]
        if parsed := parse(expr):
            op, options, tensors = parsed
            where = f"({name}) in {' > '.join(name for _, name in self.open)}"
            return self.ledger.call(op, options, dict(zip([*tensors, "shape"], arguments, strict=False)), expr, where)
        if isinstance(expr.op, tvm.ir.Op):
            if not (expr.op.has_attr("FPurity") and expr.op.get_attr("FPurity")):
                return self.ledger.unknown(name)
            return self.ledger.value((expr.op, tvm_ffi.structural_hash([expr.attrs, expr.ty]), *arguments), name)
        callee = self.functions.get(self.visit(expr.op, name))
        label = expr.op.name_hint if isinstance(expr.op, relax.GlobalVar) else getattr(expr.op, "name", "function")
        return self.ledger.unknown(name) if callee is None else self.enter(callee, arguments, f"{label} ({name})")


def trace(mod: Any, name: Any, ledger: Ledger) -> None:
    if isinstance(function := mod[name], relax.Function):
        _Tracer(mod, ledger).enter(function, [ledger.unknown(p.name) for p in function.params], name.name_hint)
