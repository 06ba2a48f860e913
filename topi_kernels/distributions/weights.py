"""Sampling from weights. They are held as integers, so that sums are exact and the same in any order."""

from __future__ import annotations

import math
from collections.abc import Callable

from .. import extents
from ..elementary import high_product
from ..extents import Extent
from ..lang import Memory, Value, const, current, fold, index, maximum, minimum, override, select, when
from ..lang.floats import is_finite
from ..schedules.span import unravel
from ..schedules.team import Column, halvings

INVALID = -1  # The index for a row that has no distribution.
_SLICES_A_CLASS = 16


def fixed_point(share: Value, length: Extent) -> Value:
    """floor(share * 2**40) for a float32 in [0, 1], and 2**32 in place of 2**40 where a row's sum could overflow."""
    word = share.view("uint32").stored()
    spare = select(index(length) > 2**23, const(8, "uint32"), 0)
    shift = minimum((spare + 127) - (word >> 23), 63)
    return ((word & 0x7FFFFF | 0x800000).to("uint64") << 17) >> shift.to("uint64")


def _running_totals(probs: Memory, *, keep_tiny: bool = False) -> Memory:
    """Of each row's weights. A row with a negative or non-finite entry gets zeros."""
    *batch, length = probs.shape
    totals, real = Memory.temporary(probs.shape, "uint64"), "float64" if probs.dtype == "float64" else "float32"

    def size(column: Column) -> list[Value]:
        p = column.load(probs).to(real)
        return [select((p >= 0) & is_finite(p), p, math.inf)]

    with current().machine.teams(extents.product(batch), length) as team:
        [top] = team.reduce(size, (maximum, const(0, real)))

        def weight(column: Column) -> Value:
            p = column.load(probs).to(real)
            scaled = fixed_point((p / top).to("float32"), length)
            return select((p > 0) & is_finite(top), maximum(scaled, 1) if keep_tiny else scaled, 0)

        with team.running_total(weight) as (column, total):
            column.store(totals, total)
    return totals


def count_passed(length: Extent, lanes: int, passed: Callable[[Value], Value]) -> Value:
    """By bisection, the first int32 index that is not `passed`, or else the last."""

    def halve(_: Value, state: list[Value]) -> list[Value]:
        at, count = state
        half = count // 2
        return [select(passed(at + maximum(half - 1, 0)), at + half, at), count - half]

    return fold(halvings(length), [const(0, "int32").spread(lanes), index(length).to("int32")], halve)[0]


def with_replacement(out: Memory, probs: Memory, words: Memory) -> None:
    """Each row of `probs` serves an equal, consecutive part of `out`."""
    totals, length, rows = _running_totals(probs), probs.shape[-1], extents.product(probs.shape[:-1])
    machine, each = current().machine, extents.ceil_div(out.size, extents.larger(rows, 1))

    def search(row: Value, word: Value) -> Value:
        base = (row * index(length)).stored()
        total = totals[base + index(length) - 1]
        target = high_product(word, total).stored()
        found = count_passed(length, word.lanes, lambda n: totals[base + index(n)] <= target)
        return select(total > 0, found, INVALID)

    bits = (length * _SLICES_A_CLASS).bit_length() if extents.known(length, each) else 64
    if bits == 64 or each < 4 << bits:
        with machine.each(out.size, 8) as span:
            span.store(out, search(unravel(span.positions, (rows, each))[0], span.load(words)))
        return
    # For many samples, a table of the class where each slice of the words starts. Most slices lie within one class.
    guide = Memory.temporary((rows, (1 << bits) + 1), "int32")
    with machine.each(guide.size, 8) as span:
        row, part = unravel(span.positions, guide.shape)
        span.store(guide, search(row, select(part < 1 << bits, part.to("uint64") << 64 - bits, -1).stored()))
    with machine.each(out.size, 2, lanes=1) as span:
        row, word = unravel(span.start, (rows, each))[0].stored(), span.load(words)
        place = (row * guide.shape[1] + index(word >> 64 - bits)).stored()
        first = guide[place]
        span.store(out, override([first], first < guide[place + 1], lambda: [search(row, word)])[0])


def without_replacement(out: Memory, probs: Memory, words: Memory, batch: int) -> None:
    """A series of draws for each key, from one vector. Each keeps a Fenwick tree, and takes out what it has drawn."""
    rows = extents.product(out.shape[:batch])
    totals, length, machine = _running_totals(probs, keep_tiny=True), probs.shape[-1], current().machine
    trees, count = Memory.temporary((rows, length), "uint64"), extents.ceil_div(out.size, extents.larger(rows, 1))

    def first(n: Value) -> Value:
        return select(n > 0, totals[maximum(n - 1, 0)], 0)

    with machine.each(trees.size) as span:
        node = (unravel(span.positions, trees.shape)[1] + 1).stored()
        span.store(trees, first(node) - first(node & node - 1))

    with machine.workers(rows, 1, count) as worker, worker.steps():
        base, size, levels = (worker.row * index(length) - 1).stored(), index(length).stored(), index(halvings(length))

        def descend(level: Value, state: list[Value]) -> list[Value]:
            at, left = state
            node = (at + index(const(1, "uint64") << (levels - level).to("uint64"))).stored()
            part = trees[base + minimum(node, size)]
            passed = (node <= size) & (part <= left)
            return [select(passed, node, at), select(passed, left - part, left)]

        def draw(n: Value, state: list[Value]) -> list[Value]:
            place, remaining = (worker.row * index(count) + n).stored(), state[0]
            found = fold(levels + 1, [index(0), high_product(words[place], remaining)], descend)[0]
            found = minimum(found, size - 1).stored()
            weight = select(remaining > 0, first(found + 1) - first(found), 0).stored()
            out[place] = select(remaining > 0, found, INVALID)

            def ascend(_: Value, nodes: list[Value]) -> list[Value]:
                with when(nodes[0] <= size):
                    trees[base + nodes[0]] = trees[base + nodes[0]] - weight
                return [(nodes[0] | nodes[0] - 1) + 1]

            fold(levels + 1, [found + 1], ascend)
            return [remaining - weight]

        fold(count, [first(size)], draw)
