"""The native stream's words, from any engine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from ..extents import Extent
from ..kernel import Blocks, Element, Layout, Source
from ..lang import Value, index
from ..lang.control import shuffle
from . import keys
from .ars import ars
from .blocks import halves, joined, permuted_halves, philox

_TILE = 32  # Blocks side by side: a warp, or four 512-bit vectors.


@dataclass(frozen=True)
class Engine:
    layout: Callable[[int], Layout]  # For words of so many bits.
    start: Callable[[list[Value]], list[Value]]
    words: Callable[
        [list[Value], Value, int], list[Value]
    ]  # Given what `start` gave, the blocks' numbers and the bits.
    retry_key: Callable[[list[Value]], list[Value]]


def _philox_key(number: int) -> Callable[[list[Value]], list[Value]]:
    return lambda key: [half for word in keys.block(key, keys.DERIVED, number)[:2] for half in halves(word)]


def _threefry_words(key: list[Value], number: Value, bits: int) -> list[Value]:
    return regrouped(keys.block(key, keys.DRAW, number), bits)


def _philox_words(state: list[Value], number: Value, bits: int) -> list[Value]:
    return regrouped(philox(state[:2], [number, number >> 32, *state[2:]]), bits)


def _ars_words(state: list[Value], number: Value, bits: int) -> list[Value]:
    """Two blocks, a tile apart, so that the words of a normal pair are in the same lane."""
    first, lanes, words = number.lane(index(0).expr), number.lanes, []
    for tile in range(2):
        made = ars(state[:2], [first + (first & -_TILE) + tile * _TILE, state[2]], lanes, 7)
        if bits == 64:
            pairs = [made[:2], made[2:]]
            made = [
                joined(*(pair if lanes == 1 else (shuffle(pair, range(n, 2 * lanes, 2)) for n in range(2))))
                for pair in pairs
            ]
        words += made
    return words


ENGINES = {
    "threefry": Engine(lambda bits: Layout(256 // bits, _TILE), list, _threefry_words, _philox_key(1)),
    "philox": Engine(lambda bits: Layout(128 // bits, _TILE), _philox_key(0), _philox_words, _philox_key(2)),
    "ars": Engine(
        lambda bits: Layout(2, _TILE, 128 // bits, interleaved=True),
        lambda key: keys.block(key, keys.DERIVED, 3)[:3],
        _ars_words,
        _philox_key(4),
    ),
}


def regrouped(words: Sequence[Value], bits: int) -> list[Value]:
    """The same little-endian bits as words of another width."""
    if words[0].bits == bits:
        return list(words)
    if bits == 32:
        return [half for word in words for half in permuted_halves(word)]
    return [joined(*words[n : n + 2]) for n in range(0, len(words), 2)]


@dataclass(frozen=True)
class Words(Source):
    engine: str = "threefry"
    bits: int = 32

    def layout(self, size: Extent) -> Layout:
        return ENGINES[self.engine].layout(self.bits)

    def start(self, key: list[Value], size: Extent) -> Any:
        return ENGINES[self.engine].start(key)

    def values(self, state: Any, blocks: Blocks, size: Extent) -> Sequence[Value]:
        return ENGINES[self.engine].words(state, blocks.number, self.bits)


@dataclass(frozen=True)
class HalfWords(Words):
    """16 bits, in a uint32: the low halves of a period's words, and then their high halves."""

    def layout(self, size: Extent) -> Layout:
        whole = super().layout(size)
        return replace(whole, runs=2 * whole.runs)

    def values(self, state: Any, blocks: Blocks, size: Extent) -> Sequence[Value]:
        words = list(super().values(state, blocks, size))
        return [word & 0xFFFF for word in words] + [word >> 16 for word in words]


@dataclass(frozen=True)
class Substreams(Source):
    """For a draw that takes all its words from `substream`."""

    engine: str = "threefry"
    bits: int = 32
    width_multiplier: ClassVar[float] = 1

    def layout(self, size: Extent) -> Layout:
        return Layout()

    def values(self, state: Any, blocks: Blocks, size: Extent) -> Sequence[Value]:
        return [blocks.number]


def substream(element: Element, number: Value, bits: int) -> list[Value]:
    """Block `number` (uint32) of the words that belong to this element alone: 128 bits."""
    state = element.derive(ENGINES[element.source.engine].retry_key)
    return regrouped(philox(state[:2], [*halves(element.number()), state[2] + number, state[3]]), bits)
