"""What the importers need of a graph IR, and the draws that they build alike."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ..core.op import Graph
from ..hosts import host
from ..ops import masks, normal, uniform

Size: TypeAlias = Any  # An int if it is known. Otherwise symbolic on Relax, and an int64 scalar tensor on Relay.


class Builder(ABC):
    op: Any  # The host's operators. Only those that Relay and Relax spell alike are used through it.

    @abstractmethod
    def bind(self, x: Graph) -> Graph:
        """`x`, in a form whose type is known."""

    @abstractmethod
    def dtype(self, x: Graph) -> str: ...

    @abstractmethod
    def shape(self, x: Graph) -> list[Any]:
        """In the form that a draw takes."""

    @abstractmethod
    def cast(self, x: Graph, dtype: str) -> Graph: ...

    @abstractmethod
    def sizes(self, x: Graph) -> list[Size]: ...

    @abstractmethod
    def number(self, size: Size) -> Graph:
        """As an int64 scalar."""

    @abstractmethod
    def vector(self, sizes: Sequence[Size]) -> Graph: ...

    @abstractmethod
    def same(self, a: Size, b: Size) -> bool:
        """Whether the two are known to be equal."""

    @abstractmethod
    def smaller(self, a: Size, b: Size) -> Size: ...

    @abstractmethod
    def positions(self, size: Size, axes_after: int = 0) -> Graph:
        """0, 1, ... up to `size`, followed by axes of length 1."""

    @abstractmethod
    def reshape_like(self, x: Graph, like: Graph) -> Graph: ...

    @abstractmethod
    def provided(self, x: Graph, size: Size, most: Size, complaint: str) -> Graph:
        """`x`, provided that `size` is at most `most`. If not, it is an error: now if both are known, else when run."""

    def widened(self, x: Graph) -> Graph:
        """As float32, unless it is float64."""
        return x if self.dtype(x) in ("float32", "float64") else self.cast(x, "float32")

    def ones_like(self, x: Graph, dtype: str) -> Graph:
        return self.cast(self.op.ones_like(self.cast(x, "float32")), dtype)


def scalar(value: Any, dtype: str) -> Graph:
    return host.constant(np.asarray(value, dtype))


@dataclass(frozen=True)
class Stream:
    """The key of one node of a model, which makes one draw from it."""

    builder: Builder
    key: Graph
    engine: str

    def draw(self, function: Any, *args: Any, **kwargs: Any) -> Graph:
        return self.builder.bind(function(self.key, *args, engine=self.engine, **kwargs)[1])

    def uniform(self, model: Any, dtype: str, low: float, high: float) -> Graph:
        """`model` is a shape or a tensor. ONNX and torch allow a range of no width, which `uniform` does not."""
        if low == high:
            return self.normal(model, dtype, low, 0.0)
        return self.draw(uniform.uniform_like if host.is_graph(model) else uniform.uniform, model, dtype, low, high)

    def normal(self, model: Any, dtype: str, mean: Any, scale: Any) -> Graph:
        return self.draw(normal.normal_like if host.is_graph(model) else normal.normal, model, dtype, mean, scale)

    def bernoulli(self, like: Graph, dtype: str, p: Any) -> Graph:
        return self.builder.cast(self.draw(masks.bernoulli, self.builder.shape(like), p), dtype)

    def dropout(self, x: Graph, rate: Any, *, with_mask: bool) -> list[Graph]:
        """The output, and if asked the mask of the elements kept. One draw serves both, so no key is used twice."""
        if not with_mask:
            return [self.draw(masks.dropout, x, rate)]
        builder, op, wide = self.builder, self.builder.op, self.builder.widened(x)
        zero = scalar(0, builder.dtype(wide))
        scale = self.draw(masks.dropout, builder.bind(op.ones_like(wide)), rate)
        mask = builder.bind(op.not_equal(scale, zero))
        return [builder.cast(op.where(mask, op.multiply(wide, scale), zero), builder.dtype(x)), mask]
