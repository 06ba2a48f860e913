"""The importers' view of Relay."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import relay
from tvm.relay.frontend import common

from ..core.op import Graph
from ..hosts import host
from .builder import Builder, Size, scalar


def _plain(size: Size) -> Size:
    constant = None if isinstance(size, int) else host.constant_value(size)
    return size if constant is None else int(constant)


class RelayBuilder(Builder):
    op = relay

    def bind(self, x: Graph) -> Graph:
        return x

    def dtype(self, x: Graph) -> str:
        return common.infer_type(x).checked_type.dtype

    def shape(self, x: Graph) -> list[Any]:
        sizes = relay.shape_of(x, "int64")
        return [
            n if isinstance(n, int) else relay.take(sizes, relay.const(at))
            for at, n in enumerate(common.infer_shape(x))
        ]

    def cast(self, x: Graph, dtype: str) -> Graph:
        return x if self.dtype(x) == dtype else relay.cast(x, dtype)

    def sizes(self, x: Graph) -> list[Size]:
        return self.shape(x)

    def number(self, size: Size) -> Graph:
        return scalar(size, "int64") if isinstance(size, int) else size

    def vector(self, sizes: Sequence[Size]) -> Graph:
        if all(isinstance(size, int) for size in sizes):
            return scalar(sizes, "int64")
        # Relay's stack of scalars has no shape function.
        return relay.concatenate([relay.expand_dims(self.number(size), 0) for size in sizes], 0)

    def same(self, a: Size, b: Size) -> bool:
        return isinstance(a, int) and isinstance(b, int) and a == b

    def smaller(self, a: Size, b: Size) -> Size:
        return min(a, b) if isinstance(a, int) and isinstance(b, int) else relay.minimum(*map(self.number, (a, b)))

    def positions(self, size: Size, axes_after: int = 0) -> Graph:
        if isinstance(size := _plain(size), int):
            return host.constant(np.arange(size, dtype="int64").reshape(size, *[1] * axes_after))
        x = relay.arange(self.number(0), size, self.number(1), "int64")
        return relay.expand_dims(x, 1, axes_after) if axes_after else x

    def reshape_like(self, x: Graph, like: Graph) -> Graph:
        sizes = self.sizes(like)
        return relay.reshape(x, sizes if all(isinstance(size, int) for size in sizes) else self.vector(sizes), True)

    def provided(self, x: Graph, size: Size, most: Size, complaint: str) -> Graph:
        size, most = _plain(size), _plain(most)
        if isinstance(size, int) and isinstance(most, int):
            if size > most:
                raise ValueError(complaint)
            return x
        # Relay has no assertion, but it refuses at run time to reshape one element into two.
        count = relay.cast(relay.greater(self.number(size), self.number(most)), "int64") + self.number(1)
        zeros = relay.reshape(scalar([0], "int64"), relay.reshape(count, [1]))
        return x - relay.cast(relay.take(zeros, relay.const(0)), self.dtype(x))
