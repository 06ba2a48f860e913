"""A pass that replaces calls of stock operators, by name."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import tvm
from tvm import relax

from ...core.op import Graph

Rule: TypeAlias = Callable[[Any, Graph], Graph | None]  # Takes a BlockBuilder and a typed call. None declines.


def op_name(value: Graph) -> str:
    """That of a stock operator, without its namespace, or else the empty string."""
    is_operator = isinstance(value, relax.Call) and isinstance(value.op, tvm.ir.Op)
    return value.op.name.removeprefix("relax.") if is_operator else ""


def bindings_of(function: Graph) -> list[Any]:
    """Those in its branches too, which come after those around them."""
    nodes: list[Graph] = []
    relax.analysis.post_order_visit(function, nodes.append)
    sequences = [node for node in reversed(nodes) if isinstance(node, relax.SeqExpr)]
    return [binding for sequence in sequences for block in sequence.blocks for binding in block.bindings]


@relax.expr_functor.mutator
class _Rewriter(relax.PyExprMutator):
    def __init__(self, mod: Any, rules: Mapping[str, Rule]) -> None:
        super().__init__(mod)
        self._rules = rules

    def visit_call_(self, call: Graph) -> Graph:
        call = super().visit_call_(call)
        if (rule := self._rules.get(op_name(call))) is None:
            return call
        result = rule(self.builder_, call := self.builder_.normalize(call))
        return call if result is None else result


def rewrite_calls(name: str, rules: Mapping[str, Rule]) -> Any:
    """It leaves alone the functions that are marked for another compiler."""

    @tvm.transform.module_pass(opt_level=0, name=f"tvm_random.{name}")
    def run(mod: Any, _: Any) -> Any:
        rewriter = _Rewriter(mod, rules)
        for variable, function in mod.functions_items():
            if isinstance(function, relax.Function) and not {"Codegen", "Composite"} & set(function.attrs.keys()):
                rewriter.builder_.update_func(variable, rewriter.visit_expr(function))
        return rewriter.builder_.get()

    return run


def replace_slices(mod: Any, rule: Callable[[Graph, int, slice], Graph | None]) -> Any:
    def on_a_slice(builder: Any, call: Graph) -> Graph | None:
        x, *settings = call.args
        numbers = [number for setting in settings for number in getattr(setting, "fields", [None])]
        is_constant = len(numbers) == len(settings) and all(isinstance(n, tvm.tirx.IntImm) for n in numbers)
        source = builder.lookup_binding(x) if isinstance(x, relax.Var) else None
        if not is_constant or source is None:
            return None
        axis, *bounds = map(int, numbers)
        return rule(source, axis % x.ty.ndim, slice(*bounds))

    values = (b.value for f in mod.functions.values() if isinstance(f, relax.Function) for b in bindings_of(f))
    if not any(op_name(value) == "strided_slice" for value in values):
        return mod
    return rewrite_calls("ReplaceSlices", {"strided_slice": on_a_slice})(mod)
