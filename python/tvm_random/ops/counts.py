"""Poisson and binomial counts. Each returns `(next_key, values)`."""

from __future__ import annotations

from typing import Any

import numpy as np

from topi_kernels.distributions import counts

from ..core.op import Call
from ..core.rules import probability
from ..typing import DType, Engine, Key, Operand, Shape, Size, Tensor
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
    key: Key, shape: Shape, dtype: DType = "int32", *, rate: Operand, engine: Engine = "threefry", offset: Size = 0
) -> tuple[Tensor, Tensor]:
    """Draws Poisson counts.

    Parameters
    ----------
    key
        A uint64[10] key, or a batch of them. Use it only once.
    shape
        The shape to draw, for each key.
    dtype
        int32 or int64.
    rate
        The mean, up to 2**30, or 2**50 for int64. A bad one at run time gives -1.
    engine
        The hash that makes the bits. "philox" is the fastest on a GPU, and "ars5" on a CPU with AES instructions.
    offset
        Where to start: element i is element `offset + i` of the same draw.

    Returns
    -------
    next_key : Tensor
        The key to go on from.
    x : Tensor
        The values, in the shape `[*batch, *shape]`.

    Examples
    --------
    >>> draw = tr.jit(lambda key: tr.poisson(key, 100_000, rate=4))
    >>> key, x = draw(tr.key_data(0))
    >>> round(float(x.mean()), 1)
    4.0
    """
    return draw(_POISSON, key, shape, dtype=dtype, rate=rate, engine=engine, offset=offset)


@public(_BINOMIAL)
def binomial(
    key: Key,
    shape: Shape,
    dtype: DType = "int32",
    *,
    n: Operand,
    p: Operand,
    engine: Engine = "threefry",
    offset: Size = 0,
) -> tuple[Tensor, Tensor]:
    """Draws the number of successes in `n` trials.

    A bad parameter at run time gives -1.

    Parameters
    ----------
    key
        A uint64[10] key, or a batch of them. Use it only once.
    shape
        The shape to draw, for each key.
    dtype
        int32 or int64.
    n
        The number of trials: under 2**31, or up to 2**50 for int64.
    p
        The probability of each success.
    engine
        The hash that makes the bits. "philox" is the fastest on a GPU, and "ars5" on a CPU with AES instructions.
    offset
        Where to start: element i is element `offset + i` of the same draw.

    Returns
    -------
    next_key : Tensor
        The key to go on from.
    x : Tensor
        The values, in the shape `[*batch, *shape]`.

    Examples
    --------
    >>> draw = tr.jit(lambda key: tr.binomial(key, 100_000, n=10, p=0.3))
    >>> key, x = draw(tr.key_data(0))
    >>> round(float(x.mean()), 1)
    3.0
    """
    return draw(_BINOMIAL, key, shape, dtype=dtype, n=n, p=p, engine=engine, offset=offset)
