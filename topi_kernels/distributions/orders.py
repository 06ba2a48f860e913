"""Permutations, by the inside-out shuffle of Fisher and Yates, and taking elements in their order."""

from __future__ import annotations

import math

from .. import extents
from .._tvm import tir
from ..extents import Extent
from ..lang import Cell, Memory, Value, const, current, index, loop, maximum, repeat_while, select
from ..schedules.span import unravel


def _one_by_one(out: Memory, targets: Memory, rows: Extent, length: Extent) -> None:
    with current().machine.workers(rows, 1, length) as worker, worker.steps():
        base = (worker.row * index(length)).stored()
        with loop(length) as i:
            target = (base + index(targets[base + i])).stored()
            out[base + i] = out[target]
            out[target] = i


def _all_at_once(out: Memory, targets: Memory, rows: Extent, length: Extent) -> None:
    """The same result, a thread to an element.

    Before step t, place p holds the last step under t that aimed at p. Failing that, it holds what step p moved there.
    """
    machine, size = current().machine, targets.size
    heads, links = (Memory.temporary(targets.shape, "int32") for _ in range(2))  # For each place, a list of its steps.
    with machine.each(size) as span:
        span.store(heads, const(-1, "int32"))
    with machine.each(size) as span:
        step = unravel(span.start, (rows, length))[1].stored()
        head = tir.address_of(
            tir.BufferLoad(heads.buffer, [(span.start - step + index(span.load(targets))).stored().expr])
        )
        span.store(links, Value(tir.call_extern("int32", "atomicExch", head, step.to("int32").expr), "int32").stored())
    with machine.each(size) as span:
        own = unravel(span.start, (rows, length))[1].stored()
        base = (span.start - own).stored()
        place, time, found = Cell(own), Cell(index(length)), Cell(index(-1))
        with repeat_while(lambda: found.peek() < 0):
            link = Cell(index(heads[base + place.peek()]))
            with repeat_while(lambda: link.peek() >= 0):
                found.set(select(link.peek() < time.peek(), maximum(link.peek(), found.peek()), found.peek()))
                link.set(index(links[base + link.peek()]))
            time.set(place.peek())
            place.set(index(targets[base + place.peek()]))
        span.store(out, found.peek())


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
