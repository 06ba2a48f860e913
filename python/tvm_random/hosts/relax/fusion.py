"""The pass that fuses a draw with the key operators before it and the elementwise operators around it.

TVM's own fusion would inline a draw into a function that some other scheduler then owns.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import tvm
from tvm import relax, tirx

from ...ops.base import DTYPES, Graph
from .calls import parse
from .exprs import known_type
from .kernels import OPAQUE, Formula, Step, emit_kernel

# Limits of one kernel. They keep registers from spilling, and compile time linear in the length of a chain.
_MOST_STEPS = 32
_MOST_DRAWS = 4


def _kind(step: Step) -> str:
    parsed = parse(step.call)
    return parsed[0].kind if parsed else "formula"


def _absorbs(user: Step, step: Step) -> bool:
    parsed = parse(user.call)
    roles = {name for name, tensor in parsed[2].items() if tensor.same_as(step.var)} if parsed else {"operand"}
    if _kind(step) == "key":
        return roles == {"key"}
    return _kind(step) != "routine" and _kind(user) in ("draw", "formula") and not roles & {"key", "offset"}


def _groups(steps: dict[Graph, Step], users: dict[Graph, list[Graph | None]]) -> Iterator[list[Step]]:
    """A step joins the group of its users, if they are all in one."""
    group_of: dict[Graph, list[Step]] = {}
    for var, step in reversed(steps.items()):
        group = group_of.get(users[var][0], []) if users[var] else []
        room = len(group) < _MOST_STEPS and sum(_kind(s) == "draw" for s in [*group, step]) <= _MOST_DRAWS
        joins = group and room and all(group_of.get(u) is group and _absorbs(steps[u], step) for u in users[var])
        group_of[var] = group if joins else []
        group_of[var].insert(0, step)
    for var, group in group_of.items():
        if group[-1].var.same_as(var) and any(step.formula is None for step in group):
            yield group


def _may_write(value: Graph) -> bool:
    """Whether this overwrites a tensor in place, which Relax counts as pure, or calls a function that might."""
    callees: list[Any] = []
    relax.analysis.post_order_visit(value, lambda node: isinstance(node, relax.Call) and callees.append(node.op))
    return any(not isinstance(callee, tvm.ir.Op) or "inplace" in callee.name for callee in callees)


def _stretches(blocks: Sequence[Any]) -> Iterator[list[Any]]:
    """Runs of bindings within which work may move later: no block ends, and nothing has a side effect."""
    for block in blocks:
        run: list[Any] = []
        for binding in block.bindings:
            impure = not isinstance(block, relax.DataflowBlock) and relax.analysis.contains_impure_call(binding.value)
            if impure or _may_write(binding.value):
                yield run
                run = []
            elif isinstance(binding, relax.VarBinding):
                run.append(binding)
        yield run


@relax.expr_functor.mutator
class _Fuser(relax.PyExprMutator):
    def __init__(self, mod: Any, target: Any) -> None:
        super().__init__(mod)
        self._target = target
        self._formula: Callable[[Any], Formula | None] = cache(lambda name: Formula.of(mod[name]))
        self._groups: dict[Graph, list[Step]] = {}

    def _step(self, binding: Any) -> Step | None:
        value = binding.value
        if parse(value):
            return Step(binding.var, value)
        if not isinstance(value, relax.Call) or getattr(value.op, "name", "") != "relax.call_tir":
            return None
        typed = all(known_type(expr.ty) for expr in [value, *value.args[1].fields])
        fusible = typed and all(known_type(e.ty).dtype in DTYPES for e in [value, *value.args[1].fields])
        formula = self._formula(value.args[0]) if fusible else None
        return Step(binding.var, value, formula) if formula else None

    def visit_seq_expr_(self, seq: Graph) -> Graph:
        users: dict[Graph, list[Graph | None]] = defaultdict(list)
        for user, value in [*((b.var, b.value) for block in seq.blocks for b in block.bindings), (None, seq.body)]:
            for var in relax.analysis.free_vars(value):
                users[var].append(user)
        for bindings in _stretches(seq.blocks):
            steps = {binding.var: step for binding in bindings if (step := self._step(binding))}
            self._groups |= {group[-1].var: group for group in _groups(steps, users)}
        return super().visit_seq_expr_(seq)

    def visit_var_binding_(self, binding: Any) -> None:
        if binding.var not in self._groups:
            super().visit_var_binding_(binding)
            return
        # The steps before the last are left unused, for dead-code elimination.
        fused = emit_kernel(self.builder_, self._groups[binding.var], self._target)
        self.builder_.emit_normalized(relax.VarBinding(binding.var, self.builder_.normalize(fused)))


def _stores_float8(function: Any) -> bool:
    """TVM rounds to these types only as it stores them, so such an operator must not fuse with any other."""
    return any("float8" in str(getattr(parameter, "dtype", "")) for parameter in function.params[-1:])


def fuse_draws(target: Any) -> Any:
    """For a module in which all other operators have been legalized."""

    @tvm.transform.module_pass(opt_level=0, name="tvm_random.FuseDraws")
    def run(mod: Any, _: Any) -> Any:
        fuser = _Fuser(mod, target)
        for name, function in mod.functions_items():
            if isinstance(function, tirx.PrimFunc) and _stores_float8(function):
                fuser.builder_.update_func(name, function.with_attr("op_pattern", OPAQUE))
            if isinstance(function, relax.Function):
                fuser.builder_.update_func(name, fuser.visit_expr(function))
        return fuser.builder_.get()

    return run
