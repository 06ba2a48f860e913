"""Permutations, by the inside-out shuffle of Fisher and Yates, and taking elements in their order."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .. import extents
from .._tvm import tir
from ..extents import Extent
from ..lang import Cell, Memory, Value, const, current, index, loop, maximum, repeat_while, select
from ..schedules.span import unravel


@contextmanager
def _in_turn(rows: Extent, length: Extent) -> Iterator[tuple[Value, Value]]:
    """A launch that goes along each row in order: the start of the row, and the place within it."""
    with current().machine.workers(rows, 1, length) as worker, worker.steps(), loop(length) as n:
        yield (worker.row * index(length)).stored(), n


def _one_by_one(out: Memory, targets: Memory, rows: Extent, length: Extent) -> None:
    with _in_turn(rows, length) as (base, n):
        target = (base + index(targets[base + n])).stored()
        out[base + n] = out[target]
        out[target] = n


class _Lists:
    """For each place in a row, a linked list of the row's elements that `place_of` sends there, in no set order."""

    def __init__(self, shape: tuple[Extent, Extent], place_of: Callable[[Value], Value]) -> None:
        machine, self.shape = current().machine, shape
        self._heads, self._links = (Memory.temporary(shape, "int32") for _ in range(2))
        with machine.each(self._heads.size) as span:
            span.store(self._heads, const(-1, "int32"))
        if machine.kind == "cuda":
            with self.each() as (base, n):
                head = tir.address_of(tir.BufferLoad(self._heads.buffer, [(base + place_of(base + n)).stored().expr]))
                earlier = tir.call_extern("int32", "atomicExch", head, n.to("int32").expr)
                self._links[base + n] = Value(earlier, "int32").stored()
        else:
            with _in_turn(*shape) as (base, n):
                place = (base + place_of(base + n)).stored()
                self._links[base + n] = self._heads[place]
                self._heads[place] = n

    @contextmanager
    def each(self) -> Iterator[tuple[Value, Value]]:
        """A launch over all places: the start of the row, and the place within it."""
        with current().machine.each(self._heads.size, 4, lanes=1) as span:
            place = unravel(span.start, self.shape)[1].stored()
            yield (span.start - place).stored(), place

    @contextmanager
    def members(self, base: Value, place: Value) -> Iterator[Value]:
        link = Cell(index(self._heads[base + place]))
        with repeat_while(lambda: link.peek() >= 0):
            yield link.get()
            link.set(index(self._links[base + link.peek()]))


def _all_at_once(out: Memory, targets: Memory, rows: Extent, length: Extent) -> None:
    """The same result, a thread to an element.

    Before step t, place p holds the last step under t that aimed at p. Failing that, it holds what step p moved there.
    """
    lists = _Lists((rows, length), lambda at: index(targets[at]))
    with lists.each() as (base, own):
        place, time, found = Cell(own), Cell(index(length)), Cell(index(-1))
        with repeat_while(lambda: found.peek() < 0):
            with lists.members(base, place.get()) as step:
                found.set(select(step < time.peek(), maximum(step, found.peek()), found.peek()))
            time.set(place.peek())
            place.set(index(targets[base + place.peek()]))
        out[base + own] = found.peek()


def sort_by_random_words(out: Memory, words: Memory, x: Memory | None = None) -> None:
    """Each row of `x`, or of indices, in the stable order of uniform uint32. A bucket holds one of those on average."""
    rows, length = extents.product(out.shape[:-1]), out.shape[-1]

    def bucket(at: Value) -> Value:
        return index(words[at].to("uint64") * index(length).to("uint64") >> 32).stored()

    lists, ends = _Lists((rows, length), bucket), Memory.temporary(out.shape, "int32")
    with lists.each() as (base, place):
        size = Cell(const(0, "int32"))
        with lists.members(base, place):
            size.set(size.peek() + 1)
        ends[base + place] = size.peek()
    with (
        current().machine.crews(rows, length) as team,
        team.running_total(lambda column: column.load(ends).to("uint64")) as (column, total),
    ):
        column.store(ends, total)
    with lists.each() as (base, n):
        word, place = words[base + n], bucket(base + n)
        rank = Cell(index(ends[base + place]))
        with lists.members(base, place) as other:
            rival = words[base + other]
            rank.set(select((rival > word) | (rival.eq(word) & (other >= n)), rank.peek() - 1, rank.peek()))
        out[base + rank.peek()] = n if x is None else x[base + n]


def permutation(out: Memory, targets: Memory) -> None:
    """Step i moves the content of place `targets[i]` to place i, and puts i in its stead."""
    shuffle = _all_at_once if current().machine.kind == "cuda" else _one_by_one
    shuffle(out, targets, extents.product(out.shape[:-1]), out.shape[-1])


def take(out: Memory, x: Memory, indices: Memory, axis: int, batch: int) -> None:
    """Along `axis`. The first `batch` axes of `x` and `indices` match. A negative index gives NaN, or else 0."""
    between, inner = extents.product(x.shape[batch:axis]), extents.product(x.shape[axis + 1 :])
    shape = (extents.product(x.shape[:batch]), between, extents.product(indices.shape[batch:]), inner)
    missing = math.nan if "float" in x.dtype else 0

    def read(position: Value, lanes: int = 1) -> Value:
        row, middle, n, column = (at.stored() for at in unravel(position, shape))
        chosen = index(indices[row * index(shape[2]) + n]).stored()
        start = ((row * index(between) + middle) * index(x.shape[axis]) + maximum(chosen, 0)) * index(inner) + column
        return select(chosen < 0, missing, x.load_run(start.stored(), lanes))

    with current().machine.each(out.size) as span:
        if span.lanes == 1 or (extents.known(inner) and inner < span.lanes):
            span.store(out, span.gather(read, x.carrier))
        else:
            inside = unravel(span.start, (out.size, inner))[1] + span.lanes <= index(inner)
            span.store(out, span.read(lambda: read(span.start, span.lanes), read, x.carrier, inside))


def prefix(out: Memory, rows: Memory, batch: int) -> None:
    """The start of each row."""
    shape = (extents.product(out.shape[:batch]), extents.product(out.shape[batch:]))
    with current().machine.each(out.size) as span:
        row, column = unravel(span.positions, shape)
        span.store(out, rows[row * index(rows.shape[-1]) + column])
