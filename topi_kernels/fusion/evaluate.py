"""Computes a plan's terms for one span."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TypeAlias

from .. import extents
from .._tvm import tir
from ..extents import Extent
from ..lang import Value, index
from ..lang.floats import carrier, round_nearest, unfused
from ..launch.span import Span, unravel
from .formula import formula
from .plan import Plan, Term

MakeDraw: TypeAlias = Callable[[Term, dict[Hashable, Value]], Value]


class Evaluator:
    """Make one for each thread or task: it reads the scalars once, there."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.group = plan, plan.group
        self._operands = {operand for term in plan.terms for operand in term.operands.values()}
        self._scalars = {
            term: self.group.read(term.tensor, [index(0)] * len(term.axes)) for term in plan.terms if term.is_scalar
        }

    def __call__(self, span: Span, make_draw: MakeDraw | None = None) -> list[Value]:
        values = dict(self._scalars)
        for term in self.plan.terms:
            if term in values:
                continue
            operands = {name: values[operand] for name, operand in term.operands.items()}
            if term.kind == "draw":
                assert make_draw is not None
                value, may_be_product = make_draw(term, operands), True
            elif term.kind == "formula":
                value, may_be_product = formula(term, operands), isinstance(term.tensor.op.body[0], tir.Mul)
            else:
                value, may_be_product = (
                    self._load(term, span) if term.kind == "load" else self._gather(term, span),
                    False,
                )
            # Fusion must not change values, as contracting this with its user's addition would.
            values[term] = (unfused(value) if may_be_product and term in self._operands else value).stored()
        return [values[term] for term in self.plan.results]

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
