"""What a schedule needs to know about a kind of target."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from .. import extents
from ..extents import Extent
from ..lang import index
from ..lang.value import Value
from .span import Span
from .team import Solo, Team

# Rows up to this long go one to a lane or a thread; a longer one gets a vector or a thread block to itself.
_SHORT_ROW = 64


@dataclass(frozen=True)
class Worker:
    """A task or a thread. It serves one row, and `steps()` loops over its share of that row's steps."""

    row: Value
    steps: Callable[[], AbstractContextManager[Value]]


class Machine(ABC):
    kind: str
    gpu: bool
    lanes: int  # How many elements one Value holds.
    register_words = 0  # How many 64-bit words a vector register holds, if the hash runs in those.

    @abstractmethod
    def hash_lanes(self, bits: int) -> int:
        """How many blocks of `bits`-bit words fit in the registers at once."""

    @abstractmethod
    def workers(self, rows: Extent, steps: Extent, work: Extent) -> AbstractContextManager[Worker]:
        """One launch that shares out `steps` steps in each of `rows` rows. A step is about `work` elements' worth."""

    @abstractmethod
    def crews(self, rows: Extent, length: Extent) -> AbstractContextManager[Team]:
        """One launch that gives each row a team whose members split its columns."""

    def lanes_for(self, count: Extent, most: int) -> int:
        """At most `most` lanes, and no more than `count` elements need."""
        return min(most, 1 << max(count - 1, 0).bit_length()) if extents.known(count) else most

    @contextmanager
    def each(self, count: Extent, work: Extent = 1, *, lanes: int = 16) -> Iterator[Span]:
        """One launch over `count` independent items, a vector of them at a time."""
        lanes = self.lanes_for(count, min(self.lanes, lanes))
        with (
            self.workers(1, extents.ceil_div(count, lanes), extents.product([work, lanes])) as worker,
            worker.steps() as step,
        ):
            yield Span(step * lanes, lanes, None if extents.divides(lanes, count) else (index(0), index(count)))

    @contextmanager
    def teams(self, rows: Extent, length: Extent) -> Iterator[Team]:
        """One launch that gives each row the kind of team that suits its length."""
        if extents.known(length) and length <= _SHORT_ROW:
            with self.each(rows, length) as span:
                yield Solo(span, length)
        else:
            with self.crews(rows, length) as team:
                yield team
