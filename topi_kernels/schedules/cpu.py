"""The schedule for `llvm`: wide vectors, and tasks for TVM's thread pool."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tvm.target.codegen import target_has_features

from .. import extents
from .._tvm import Target
from ..extents import Extent
from ..lang import Cell, Value, const, fold, index, loop, minimum, otherwise, repeat_while, select, when
from ..lang.control import lane_numbers, lanes_of
from .machine import Machine, Worker
from .span import Span, unravel
from .team import Column, Reducer, Team, Term, Weight, accumulate, adding

# Elements in a task: some microseconds of work, beside which deriving its key again costs nothing.
_TASK = 1 << 14

# feature: (lanes, register_words, blocks of 64-bit words at once, of 32-bit words). The first that the target has.
# Four vectors of state fill half the registers. Narrower than AVX2, 64-bit rotates are fastest in scalar registers.
_WIDTHS = {"avx512f": (32, 8, 32, 64), "avx2": (16, 4, 8, 32)}
_OTHER_WIDTHS = (16, 0, 1, 16)


class Cpu(Machine):
    kind, gpu = "llvm", False

    def __init__(self, target: Target) -> None:
        found = (widths for feature, widths in _WIDTHS.items() if target_has_features(feature, target))
        self.lanes, self.register_words, self._wide, self._narrow = next(found, _OTHER_WIDTHS)

    def hash_lanes(self, bits: int) -> int:
        return self._wide if bits == 64 else self._narrow

    @contextmanager
    def workers(self, rows: Extent, steps: Extent, work: Extent) -> Iterator[Worker]:
        small = extents.known(rows, steps, work) and rows * steps * work <= 2 * _TASK
        grain = max(steps, 1) if small else max(_TASK // work, 1) if extents.known(work) and work else 1
        per_row = extents.ceil_div(steps, grain)
        with loop(extents.product([rows, per_row]), "serial" if small else "parallel") as task:
            row, part = unravel(task, (rows, per_row))
            first = (part * grain).stored()

            @contextmanager
            def own_steps() -> Iterator[Value]:
                with loop(grain if extents.divides(grain, steps) else minimum(index(steps) - first, grain)) as i:
                    yield first + i

            yield Worker(row.stored(), own_steps)

    @contextmanager
    def crews(self, rows: Extent, length: Extent) -> Iterator[Team]:
        with self.workers(rows, 1, length) as worker:
            yield _Vector(worker.row, length, self.lanes)


def _across_lanes(value: Value, reducer: Reducer) -> Value:
    while value.lanes > 1:
        half, value = value.lanes // 2, value.stored()
        value = reducer[0](lanes_of(value, index(0).expr, half), lanes_of(value, index(half).expr, half))
    return value.stored()


class _Vector(Team):
    """The lanes of one vector, which moves along the row."""

    def __init__(self, row: Value, length: Extent, lanes: int) -> None:
        super().__init__(row, length)
        self.lanes = lanes

    def _columns(self, chunk: Value, *, whole: bool) -> tuple[Column, Value]:
        """The columns of a chunk, and which of them exist."""
        start = chunk * self.lanes
        span = Span(self.base + start, self.lanes, None if whole else (self.base, self.base + index(self.length)))
        numbers = lane_numbers(start.to("int32"), self.lanes)
        return Column(numbers, span.load, span.store), numbers < index(self.length).to("int32")

    def reduce(self, term: Term, *reducers: Reducer) -> list[Value]:
        def whole(chunk: Value, totals: list[Value]) -> list[Value]:
            return accumulate(reducers, totals, term(self._columns(chunk, whole=True)[0]))

        def last(_: Value, totals: list[Value]) -> list[Value]:
            column, real = self._columns(chunks, whole=False)
            terms = [select(real, x, identity) for x, (_, identity) in zip(term(column), reducers, strict=True)]
            return accumulate(reducers, totals, terms)

        chunks = index(self.length) // self.lanes
        totals = fold(chunks, [identity.spread(self.lanes) for _, identity in reducers], whole)
        if not extents.divides(self.lanes, self.length):
            totals = fold(minimum(index(self.length) % self.lanes, 1), totals, last)
        return [_across_lanes(total, reducer) for total, reducer in zip(totals, reducers, strict=True)]

    def find(self, weight: Weight, target: Value) -> Value:
        chunk, left, going = Cell(index(0)), Cell(target), Cell(const(True, "bool"))
        weights = Cell(const(0, "uint64"), self.lanes)
        with repeat_while(going.peek):
            column, real = self._columns(chunk.get(), whole=extents.divides(self.lanes, self.length))
            found = select(real, weight(column), 0).stored()
            total = _across_lanes(found, adding("uint64"))
            with when((total <= left.peek()) & ((chunk.peek() + 1) * self.lanes < index(self.length))):
                left.set(left.peek() - total)
                chunk.set(chunk.peek() + 1)
            with otherwise():
                weights.set(found)
                going.set(False)

        def pass_lane(lane: Value, state: list[Value]) -> list[Value]:
            running = state[0] + weights.peek().lane(lane.expr)
            return [running, select(running <= left.peek(), state[1] + 1, state[1])]

        return fold(self.lanes, [const(0, "uint64"), (chunk.peek() * self.lanes).to("int32")], pass_lane)[1]
