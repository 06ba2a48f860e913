"""Poisson and binomial counts. Each returns `(next_key, values)`."""

from __future__ import annotations

from typing import Any

import numpy as np

from topi_kernels.distributions import counts

from ..core.op import Call, Graph
from ..core.rules import probability
from .native import declare, draw, public

__all__ = ["binomial", "poisson"]


def _rate(call: Call) -> None:
    most = counts.LARGEST_RATE[call.choose("dtype", counts.LARGEST_RATE)]
    call.require("rate", lambda x: (x >= 0) & (x <= most), f"from 0 to {most} for this dtype")


def _trials(call: Call) -> None:
    most = counts.MOST_TRIALS[call.choose("dtype", counts.MOST_TRIALS)]
    call.require(
        "n", lambda x: (x >= 0) & (x <= most) & (np.floor(x) == x), f"a whole number up to {most} for this dtype"
    )


_COUNT: dict[str, Any] = {"bits": 64, "dtypes": ("int32", "int64"), "loops": True}
_POISSON = declare("poisson", counts.poisson, _rate, parameters="rate", **_COUNT)
_BINOMIAL = declare("binomial", counts.binomial, _trials, probability("p"), parameters="n p", **_COUNT)


@public(_POISSON)
def poisson(
    key: Graph, shape: Any, dtype: Any = "int32", *, rate: Any, engine: str = "threefry", offset: Any = 0
) -> Graph:
    """Poisson counts, for a rate up to 2**30 (int64: 2**50). A bad run-time rate gives -1."""
    return draw(_POISSON, key, shape, dtype=dtype, rate=rate, engine=engine, offset=offset)


@public(_BINOMIAL)
def binomial(
    key: Graph, shape: Any, dtype: Any = "int32", *, n: Any, p: Any, engine: str = "threefry", offset: Any = 0
) -> Graph:
    """Successes in `n` trials (under 2**31; int64: up to 2**50) of the probability `p`. Bad at run time gives -1."""
    return draw(_BINOMIAL, key, shape, dtype=dtype, n=n, p=p, engine=engine, offset=offset)
