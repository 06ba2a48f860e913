"""Stochastic rounding. It returns `(next_key, values)`."""

from __future__ import annotations

from typing import Any

from topi_kernels.distributions import rounding
from topi_kernels.lang.floats import FLOAT8, NARROW
from topi_kernels.streams.engines import HalfWords, Words

from ..core import roles
from ..core.kinds import DrawOp
from ..core.op import Graph
from ..hosts import host
from .native import draw, engine, public

__all__ = ["stochastic_round"]

_ROUND = DrawOp(
    "stochastic_round",
    (roles.KEY, roles.tensor("x"), roles.OFFSET),
    function=rounding.stochastic_round,
    source=lambda call, dtype: (HalfWords if dtype == "bfloat16" else Words)(call.options["engine"]),
    constants=engine,
    dtypes=(*NARROW, *FLOAT8),
    parameter_dtypes=("float32",),
    is_rounded=True,
    derivative=lambda call, arguments, grad: {"x": host.cast(grad, "float32")},
)


@public(_ROUND)
def stochastic_round(key: Graph, x: Graph, dtype: Any, *, engine: str = "threefry", offset: Any = 0) -> Graph:
    """Rounds float32."""
    return draw(_ROUND, key, x=x, dtype=dtype, engine=engine, offset=offset)
