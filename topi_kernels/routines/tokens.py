"""Sampling from logits, with top-k, top-p and min-p, in a few passes over the row and no sort.

Tokens rank by logit, and the lower index first in a tie. Each filter keeps a prefix of that ranking.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from .. import extents
from ..elementary import decay, high_product
from ..lang import (
    Cell,
    Memory,
    Value,
    any_lane,
    cast,
    const,
    fold,
    index,
    lazy_select,
    maximum,
    minimum,
    repeat_while,
    select,
)
from ..lang.floats import SMALLEST_NORMAL, is_nan
from ..launch.machine import current_machine
from ..launch.span import broadcast, unravel
from ..launch.team import Column, Team, Weight, adding
from .weights import INVALID, fixed_point

# Words for each row. A rejection leaves about 1/e of the weight, so all are used up less than once in 2**50.
ATTEMPTS = 64
_LAST = 2**31 - 1


@dataclass(frozen=True)
class _Prefix:
    """The tokens that rank no lower than one with this logit and this index would."""

    logit: Value
    last: Value

    def holds(self, logit: Value, column: Column) -> Value:
        return (logit > self.logit) | ((logit >= self.logit) & (column.number <= self.last))


class _Row:
    def __init__(self, team: Team, logits: Memory, temperature: Value) -> None:
        self.team, self.logits, dtype = team, logits, logits.carrier

        def scan(column: Column) -> list[Value]:
            x = column.load(logits)
            return [x, is_nan(x).to("int32")]

        self.top, nans = team.reduce(scan, (maximum, const(-math.inf, dtype)), adding("int32"))
        self.valid = ((self.top > -math.inf) & nans.eq(0)).stored()
        self.coldness = (1 / maximum(temperature.to(dtype), SMALLEST_NORMAL[dtype])).stored()

    def share(self, logit: Value) -> Value:
        """The token's probability, over that of the best."""
        # Halved, so that no two finite logits overflow. Where the top is +inf, only its equals count.
        gap = ((logit * 0.5 - self.top * 0.5) * self.coldness * 2).to("float32")
        return select(logit >= self.top, 1, decay(minimum(maximum(gap, -80), 0)))

    def weights(self, prefix: _Prefix | None = None) -> Weight:
        def weight(column: Column) -> Value:
            logit = column.load(self.logits)
            share = self.share(logit) if prefix is None else select(prefix.holds(logit, column), self.share(logit), 0)
            return fixed_point(share, self.team.length)

        return weight

    def total(self, weight: Weight) -> Value:
        return self.team.reduce(lambda column: [weight(column)], adding("uint64"))[0]

    def sample(self, word: Value, total: Value, weight: Weight) -> Value:
        token = self.team.find(weight, high_product(word, total).stored())
        return minimum(token, index(self.team.length).to("int32") - 1).stored()

    def best(self) -> Value:
        def place(column: Column) -> list[Value]:
            return [select(column.load(self.logits) >= self.top, column.number, _LAST)]

        return self.team.reduce(place, (minimum, const(_LAST, "int32")))[0]

    def count(self, least: Value, *, strictly: bool = False) -> Value:
        def counted(column: Column) -> list[Value]:
            logit = column.load(self.logits)
            return [(logit > least if strictly else logit >= least).to("int32")]

        return self.team.reduce(counted, adding("int32"))[0]

    def top_k(self, k: Value) -> list[Value]:
        """The `_Prefix` of k tokens. The k-th logit is found a bit at a time, in the order of floats."""
        dtype, bits = self.logits.carrier, self.top.bits
        word, sign = f"uint{bits}", 1 << bits - 1

        def as_float(rank: Value) -> Value:
            x = select(rank >= sign, rank ^ sign, ~rank).view(dtype).stored()
            return select(is_nan(x) & (rank < sign), -math.inf, x).stored()

        def try_bit(n: Value, state: list[Value]) -> list[Value]:
            rank = (state[0] | const(sign, word) >> n.to(word)).stored()
            return [select(self.count(as_float(rank)) >= k, rank, state[0])]

        logit = as_float(fold(bits, [const(0, word).spread(self.team.row.lanes)], try_bit)[0])
        ties = (k - self.count(logit, strictly=True) - 1).to("uint64").stored()

        def tied(column: Column) -> Value:
            x = column.load(self.logits)
            return ((x >= logit) & (x <= logit)).to("uint64")

        return [logit, self.team.find(tied, ties)]


def categorical(out: Memory, logits: Memory, words: Memory) -> None:
    with current_machine().teams(out.size, logits.shape[-1]) as team:
        row = _Row(team, logits, const(1, "float32"))
        weight = team.kept(row.weights())
        token = row.sample(words[team.row], row.total(weight), weight)
        with team.once():
            out[team.row] = select(row.valid, token, INVALID)


def _of_row(setting: Memory | float, out: Memory, row: Value, dtype: str) -> Value:
    if not isinstance(setting, Memory):
        return cast(setting, dtype)
    place = index(0)
    for at, size in zip(broadcast(unravel(row, out.shape), setting.shape, index(0)), setting.shape, strict=True):
        place = place * index(size) + (at if extents.known(size) else minimum(at, index(size) - 1))
    return setting[place].to(dtype).stored()


def sample_tokens(out: Memory, logits: Memory, words: Memory, **settings: Memory | float) -> None:
    """Draws from the top k. A token that top-p or min-p excludes rules out all below it too, and it draws again."""
    with current_machine().teams(out.size, logits.shape[-1]) as team:
        lanes, length = team.row.lanes, index(team.length)
        temperature, top_p, min_p = (
            _of_row(settings[n], out, team.row, "float32") for n in ("temperature", "top_p", "min_p")
        )
        k = _of_row(settings["top_k"], out, team.row, "int64")
        row = _Row(team, logits, temperature)
        valid = row.valid & (temperature >= 0) & (top_p >= 0) & (top_p <= 1) & (min_p >= 0) & (min_p <= 1) & (k >= -1)
        valid, greedy = valid.stored(), (temperature <= 0) | (top_p <= 0) | k.eq(1)
        waiting, token = Cell(valid & ~greedy, lanes), Cell(const(INVALID, "int32"), lanes)

        everything = [const(-math.inf, logits.carrier).spread(lanes), const(_LAST, "int32").spread(lanes)]
        limited = waiting.get() & (k > 0) & (k < length)
        logit, last = map(Cell, lazy_select(everything, limited, lambda: row.top_k(minimum(k, length).to("int32"))))
        total, attempt = Cell(row.total(row.weights(_Prefix(logit.get(), last.get())))), Cell(index(0))
        fraction = select(valid & (top_p < 1), top_p * 2.0**64, 0).to("uint64").stored()
        nucleus = high_product(total.get(), fraction) + (total.peek() * fraction > 0).to("uint64")  # Rounded up.
        nucleus = maximum(nucleus, 1).stored()

        with repeat_while(lambda: any_lane(waiting.peek()) & (attempt.peek() < ATTEMPTS)):
            word = words[team.row * ATTEMPTS + attempt.peek()]
            drawn = row.sample(word, total.get(), row.weights(_Prefix(logit.get(), last.get())))
            above = _Prefix(logits[team.base + index(drawn)], (drawn - 1).stored())
            likely = (row.share(above.logit) >= min_p).stored()
            needed = (top_p < 1) | ~likely
            [before] = lazy_select([const(0, "uint64").spread(lanes)], needed, lambda: [row.total(row.weights(above))])
            kept = (likely & ((top_p >= 1) | (before < nucleus))).stored()
            token.set(select(waiting.peek() & kept, drawn, token.peek()))
            waiting.set(waiting.peek() & ~kept)
            for cell, value in (
                (logit, above.logit),
                (last, above.last),
                (total, before),
                (attempt, attempt.get() + 1),
            ):
                cell.set(value)

        [result] = lazy_select([token.peek()], valid & (token.peek() < 0), lambda: [row.best()])
        with team.once():
            out[team.row] = result
