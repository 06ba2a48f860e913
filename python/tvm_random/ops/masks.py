"""Bernoulli trials, and dropout. Each returns `(next_key, values)`."""

from __future__ import annotations

from typing import Any

from topi_kernels.distributions import integers

from ..core import roles
from ..core.op import Graph
from ..core.rules import probability
from .gradients import replayed
from .native import declare, draw, public

__all__ = ["bernoulli", "dropout"]

_BERNOULLI = declare("bernoulli", integers.bernoulli, probability("p"), parameters="p", dtypes=("bool",))
_DROPOUT = declare(
    "dropout",
    integers.dropout,
    probability("rate"),
    parameters="rate",
    shape_from=roles.tensor("x"),
    bits=32,
    derivative=lambda call, arguments, grad: {"x": replayed(call, arguments, x=grad)},
)


@public(_BERNOULLI)
def bernoulli(key: Graph, shape: Any, p: Any, *, engine: str = "threefry", offset: Any = 0) -> Graph:
    """True with the probability `p`, to within 2**-33. A run-time p of NaN, or under 0, is never; over 1 is always."""
    return draw(_BERNOULLI, key, shape, dtype="bool", p=p, engine=engine, offset=offset)


@public(_DROPOUT)
def dropout(key: Graph, x: Graph, rate: Any, *, engine: str = "threefry", offset: Any = 0) -> Graph:
    """0 where `bernoulli(rate)` is true, and `x / (1 - rate)` elsewhere. Its gradient draws the mask again.

    >>> key, y = tr.jit(lambda key, x: tr.dropout(key, x, 0.5))(tr.key_data(0), np.ones(100, "float32"))
    >>> np.unique(y).tolist()
    [0.0, 2.0]
    """
    return draw(_DROPOUT, key, x=x, rate=rate, engine=engine, offset=offset)
