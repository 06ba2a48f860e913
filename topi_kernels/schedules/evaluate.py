"""Computes a plan's terms for one span."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TypeAlias

from .. import _tvm, extents
from .._tvm import Expr, Tensor, tir
from ..extents import Extent
from ..lang import Value, index, widest
from ..lang.control import lanewise
from ..lang.floats import carrier, round_nearest, unfused
from .group import converted
from .plan import Plan, Term, operand_name
from .span import Span, unravel

MakeDraw: TypeAlias = Callable[[Term, dict[Hashable, Value]], Value]

_VECTOR_TYPES = ("bool", "bfloat16", *(f"{kind}{n}" for kind in ("int", "uint", "float") for n in (8, 16, 32, 64)))
_VECTOR_NODES = {
    *("Var", "IntImm", "FloatImm", "Cast", "Add", "Sub", "Mul", "Div", "Min", "Max", "Select"),
    *("EQ", "NE", "LT", "LE", "GT", "GE", "And", "Or", "Not"),
    *("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "LShift", "RShift"),
}
_VECTOR_CALLS = {
    *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "shift_left", "shift_right"),
    *("fabs", "floor", "ceil", "trunc", "round", "nearbyint", "sqrt"),
}


class Evaluator:
    """Make one for each thread or task: it reads the scalars once, there."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.group = plan, plan.group
        self._scalars = {
            term: self.group.read(term.tensor, [index(0)] * len(term.axes)) for term in plan.terms if term.is_scalar
        }

    def __call__(self, span: Span, make_draw: MakeDraw | None = None) -> Value:
        values = dict(self._scalars)
        for term in self.plan.terms:
            if term in values:
                continue
            operands = {name: values[operand] for name, operand in term.operands.items()}
            if term.kind == "draw":
                assert make_draw is not None
                value, may_be_product = make_draw(term, operands), True
            elif term.kind == "formula":
                value, may_be_product = _formula(term, operands), isinstance(term.tensor.op.body[0], tir.Mul)
            else:
                value, may_be_product = (
                    self._load(term, span) if term.kind == "load" else self._gather(term, span),
                    False,
                )
            # Fusion must not change values, as contracting this with its user's addition would.
            values[term] = (unfused(value) if may_be_product and term is not self.plan.terms[-1] else value).stored()
        return values[self.plan.terms[-1]]

    def _coordinates(self, term: Term, position: Value) -> list[Value]:
        coordinates = unravel(position, self.plan.shape)
        return [index(0) if axis is None else coordinates[axis] for axis in term.axes]

    def _gather(self, term: Term, span: Span) -> Value:
        dtype = str(term.tensor.dtype)
        values = span.gather(lambda at: self.group.read(term.tensor, self._coordinates(term, at)), carrier(dtype))
        return round_nearest(values, dtype)

    def _load(self, term: Term, span: Span) -> Value:
        memory = self.group.memory(term.tensor)
        if self.plan.covers(term):
            return span.load(memory)

        def place(position: Value) -> Value:
            flat = index(0)
            for at, extent in zip(self._coordinates(term, position), memory.shape, strict=True):
                flat = flat * index(extent) + at
            return flat

        if span.lanes == 1:
            return memory[place(span.start)]
        length, moves = self._run(term)
        if extents.known(length) and length < span.lanes:
            return span.gather(lambda at: memory[place(at)], memory.carrier)
        inside = unravel(span.start, (extents.product(self.plan.shape), length))[1] + span.lanes <= index(length)
        return span.read(
            lambda: memory.load_run(place(span.start).stored(), span.lanes if moves else 1),
            lambda at: memory[place(at)],
            memory.carrier,
            inside,
        )

    def _run(self, term: Term) -> tuple[Extent, bool]:
        """For how many positions on end a broadcast operand is consecutive (True) or constant (False)."""
        sizes = extents.shape_of(term.tensor)
        own = [at for at, size in zip(term.axes, sizes, strict=True) if not extents.is_exactly(size, 1)]
        axes = [at for at, size in enumerate(self.plan.shape) if not extents.is_exactly(size, 1)]
        moves, length = axes[-1] in own, 1
        for axis in reversed(axes):
            if (own[-1:] != [axis] or own.count(axis) > 1) if moves else axis in own:
                break
            own, length = own[:-1] if moves else own, extents.product([length, self.plan.shape[axis]])
        return length, moves


def _vectorizes(body: Expr) -> bool:
    """Whether TVM is known to make correct vector code of this. Its vectorizer and its lowering rules fail on more."""
    return all(
        _tvm.dtype_of(node) in _VECTOR_TYPES
        and (type(node).__name__ in _VECTOR_NODES or _tvm.called(node) in _VECTOR_CALLS)
        for node in _tvm.nodes_of(body)
    )


def _formula(term: Term, operands: dict[Hashable, Value]) -> Value:
    dtype = str(term.tensor.dtype)

    def element(_: Expr, *exprs: Expr) -> Expr:
        table = dict(zip(operands, exprs, strict=True))

        def on_load(tensor: Tensor, indices: list[Expr]) -> Expr:
            return converted(table[operand_name(term, tensor, indices)], str(tensor.dtype))

        body = _tvm.rewrite(term.tensor.op.body[term.tensor.value_index], on_load, lambda var: var)
        return converted(body, carrier(dtype))

    sample = element(None, *(tir.Var("operand", value.dtype) for value in operands.values()))
    kind = "vectorized" if _vectorizes(sample) else "serial"
    value = lanewise(element, carrier(dtype), list(operands.values()), widest(0, *operands.values()), kind)
    # TVM computes these in a wider type, and rounds only as it stores them.
    return round_nearest(value, dtype) if dtype == "bfloat16" or "float8" in dtype else value
