"""The running results of one task of a reduction, and how the terms of a brick join them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from .. import extents
from ..lang import Memory, Value, fold, index, loop, minimum, select, when
from ..launch.machine import current_machine
from ..launch.span import unravel
from ..launch.team import Reducer, Team, across_lanes
from .bricks import Axis, Brick, Bricks, size_of

Store = Callable[[Value, Value], None]  # Takes the number of a result within the pile, and its value.


class Totals:
    """For a team of one thread. It goes through the brick in order."""

    def __init__(self, team: Team, bricks: Bricks, reducer: Reducer) -> None:
        self.team, self.bricks, self.reducer = team, bricks, reducer
        self.merge, self.identity = reducer
        self.totals = Memory.local(self.count, self.identity.dtype)
        with loop(self.count) as n:
            self.totals[n] = self.identity

    @property
    def count(self) -> int:
        """How many running results a thread holds."""
        return int(self.bricks.results)

    def add(self, brick: Brick, terms: Memory) -> None:
        self._add(self.bricks.axes, brick.slices, terms, brick.start, index(0))

    def _add(self, axes: Sequence[Axis], count: Value, terms: Memory, start: Value, result: Value) -> None:
        axis, *inner = axes
        if axis.reduced and not inner:
            self.totals[result] = self.merge(self.totals[result], self._total(terms, start.stored(), count, axis.size))
            return
        with loop(count) as n:
            at = start + n * size_of(inner)
            result = result if axis.reduced else result + n * size_of(inner, reduced=False)
            if inner:
                self._add(inner, index(inner[0].size), terms, at, result)
            else:
                self.totals[result] = self.merge(self.totals[result], terms[at].to(self.identity.dtype))

    def _total(self, terms: Memory, start: Value, count: Value, most: int) -> Value:
        """Of consecutive terms: whole vectors first, and then the rest."""

        def run(first: Value, turns: Value, lanes: int, total: Value) -> Value:
            def step(n: Value, state: list[Value]) -> list[Value]:
                return [self.merge(state[0], terms.load_run(first + n * lanes, lanes).to(total.dtype))]

            return fold(turns, [total.spread(lanes)], step)[0]

        lanes = current_machine().lanes
        if most < lanes:
            return run(start, count, 1, self.identity)
        total = across_lanes(run(start, count // lanes, lanes, self.identity), self.reducer)
        return run((start + (count - count % lanes)).stored(), count % lanes, 1, total)

    def finish(self, results: Value, store: Store) -> None:
        with loop(results) as n:
            store(n, self.totals[n])


class SharedTotals(Totals):
    """For a thread block. A thread keeps some results, or where those are few, one of a result's `shares`."""

    def __init__(self, team: Team, bricks: Bricks, reducer: Reducer) -> None:
        self.depth = size_of(bricks.axes, reduced=True)
        # One thread adds the shares up, so there should be no more of them than each has terms.
        balanced = math.isqrt(self.depth * bricks.turns) if extents.known(bricks.turns) else self.depth
        self.shares = max(min(team.size // bricks.results, self.depth, balanced), 1)
        super().__init__(team, bricks, reducer)

    @property
    def count(self) -> int:
        return int(extents.ceil_div(self.bricks.results, self.team.size))

    def _place(self, result: Value, term: Value) -> Value:
        """Where in the brick a result's term lies."""
        axes, place = self.bricks.axes, index(0)
        kept, reduced = (
            iter(unravel(number, [axis.size for axis in axes if axis.reduced == kind]))
            for number, kind in ((result, False), (term, True))
        )
        for axis in axes:
            place = place * axis.size + next(reduced if axis.reduced else kept)
        return place.stored()

    def add(self, brick: Brick, terms: Memory) -> None:
        length, results = self.bricks.length(brick), self.bricks.results
        with loop(self.count, "unrolled") as n:
            slot = (n * self.team.size + self.team.member).stored()
            result, share = (slot % results).stored(), (slot // results).stored()
            with when(share < self.shares), loop(extents.ceil_div(self.depth, self.shares)) as turn:
                term = (turn * self.shares + share).stored()
                place = self._place(result, minimum(term, self.depth - 1))
                x = terms[brick.start + minimum(place, length - 1)].to(self.identity.dtype)
                self.totals[n] = self.merge(
                    self.totals[n], select((term < self.depth) & (place < length), x, self.identity)
                )

    def finish(self, results: Value, store: Store) -> None:
        team = self.team
        if self.shares == 1:
            with loop(self.count, "unrolled") as n, when(n * team.size + team.member < results):
                store(n * team.size + team.member, self.totals[n])
            return
        shares = team.array(team.size, self.identity.dtype)
        team.wait()
        shares[team.member] = self.totals[0]
        team.wait()
        with when(team.member < results):

            def step(n: Value, state: list[Value]) -> list[Value]:
                return [self.merge(state[0], shares[n * self.bricks.results + team.member])]

            store(team.member, fold(self.shares, [self.identity], step)[0])
