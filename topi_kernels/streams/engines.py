"""The native stream's words, from either engine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ..extents import Extent
from ..kernel import Blocks, Element, Layout, Source
from ..lang import Value
from . import keys
from .blocks import halves, joined, permuted_halves, philox

_TILE = 32  # Blocks side by side: a warp, or four 512-bit vectors.


@dataclass(frozen=True)
class Engine:
    words: int  # 64-bit words in a block.
    start: Callable[[list[Value]], list[Value]]
    block: Callable[[list[Value], Value], list[Value]]
    retry_key: Callable[[list[Value]], list[Value]]


def _philox_key(number: int) -> Callable[[list[Value]], list[Value]]:
    return lambda key: [half.stored() for word in keys.block(key, keys.DERIVED, number)[:2] for half in halves(word)]


def _threefry_block(key: list[Value], number: Value) -> list[Value]:
    return keys.block(key, keys.DRAW, number)


def _philox_block(state: list[Value], number: Value) -> list[Value]:
    return philox(state[:2], [number, number >> 32, *state[2:]])


ENGINES = {
    "threefry": Engine(4, list, _threefry_block, _philox_key(1)),
    "philox": Engine(2, _philox_key(0), _philox_block, _philox_key(2)),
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
        return Layout(ENGINES[self.engine].words * 64 // self.bits, _TILE)

    def start(self, key: list[Value], size: Extent) -> Any:
        return ENGINES[self.engine].start(key)

    def values(self, state: Any, blocks: Blocks, size: Extent) -> Sequence[Value]:
        return regrouped(ENGINES[self.engine].block(state, blocks.number), self.bits)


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
