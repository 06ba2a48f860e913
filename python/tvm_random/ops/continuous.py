"""Further continuous distributions. Each returns `(next_key, values)`."""

from __future__ import annotations

import numpy as np

from topi_kernels.distributions import continuous, derivatives
from topi_kernels.distributions import gamma as gammas
from topi_kernels.streams.engines import Substreams

from ..core.op import Call
from ..core.rules import finite, not_negative, positive
from ..typing import DType, Engine, Key, Operand, Shape, Size, Tensor
from .gradients import location_scale
from .native import declare, draw, public

__all__ = ["beta", "exponential", "gamma", "gumbel", "laplace"]


def _has_a_finite_mean(call: Call) -> None:
    call.require("rate", lambda x: (x > 0) & (x < np.inf), "positive and finite")
    call.require("rate", lambda x: 1 / x < np.inf, "large enough to have a finite inverse", computed=True)


_LOCATED = finite("loc"), not_negative("scale")
_EXPONENTIAL = declare(
    "exponential", continuous.exponential, _has_a_finite_mean, parameters="rate", slope=derivatives.exponential
)
_GUMBEL = declare("gumbel", continuous.gumbel, *_LOCATED, parameters="loc scale", derivative=location_scale)
_LAPLACE = declare("laplace", continuous.laplace, *_LOCATED, parameters="loc scale", derivative=location_scale)
_GAMMA = declare(
    "gamma",
    gammas.gamma,
    positive("alpha"),
    not_negative("scale"),
    parameters="alpha scale",
    source=Substreams,
    loops=True,
    slope=derivatives.gamma,
)
_BETA = declare(
    "beta",
    gammas.beta,
    positive("alpha beta"),
    parameters="alpha beta",
    source=Substreams,
    loops=True,
    slope=derivatives.beta,
)


@public(_EXPONENTIAL)
def exponential(
    key: Key,
    shape: Shape,
    dtype: DType = "float32",
    rate: Operand = 1.0,
    *,
    engine: Engine = "threefry",
    offset: Size = 0,
) -> tuple[Tensor, Tensor]:
    """Draws from an exponential distribution.

    Parameters
    ----------
    key
        A uint64[10] key, or a batch of them. Use it only once.
    shape
        The shape to draw, for each key.
    dtype
        float16, bfloat16, float32 or float64.
    rate
        The inverse of the mean, above 0.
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
    >>> draw = tr.jit(lambda key: tr.exponential(key, 10_000, rate=2))
    >>> key, x = draw(tr.key_data(0))
    >>> round(float(x.mean()), 1)
    0.5
    """
    return draw(_EXPONENTIAL, key, shape, dtype=dtype, rate=rate, engine=engine, offset=offset)


@public(_GUMBEL)
def gumbel(
    key: Key,
    shape: Shape,
    dtype: DType = "float32",
    loc: Operand = 0.0,
    scale: Operand = 1.0,
    *,
    engine: Engine = "threefry",
    offset: Size = 0,
) -> tuple[Tensor, Tensor]:
    """Draws from a Gumbel distribution, whose long tail is on the right.

    Parameters
    ----------
    key
        A uint64[10] key, or a batch of them. Use it only once.
    shape
        The shape to draw, for each key.
    dtype
        float16, bfloat16, float32 or float64.
    loc
        The mode.
    scale
        The width, 0 or more.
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
    >>> draw = tr.jit(lambda key: tr.gumbel(key, 10_000))
    >>> key, x = draw(tr.key_data(0))
    >>> round(float(x.mean()), 1)
    0.6
    """
    return draw(_GUMBEL, key, shape, dtype=dtype, loc=loc, scale=scale, engine=engine, offset=offset)


@public(_LAPLACE)
def laplace(
    key: Key,
    shape: Shape,
    dtype: DType = "float32",
    loc: Operand = 0.0,
    scale: Operand = 1.0,
    *,
    engine: Engine = "threefry",
    offset: Size = 0,
) -> tuple[Tensor, Tensor]:
    """Draws from a Laplace distribution, which is exponential on either side of `loc`.

    Parameters
    ----------
    key
        A uint64[10] key, or a batch of them. Use it only once.
    shape
        The shape to draw, for each key.
    dtype
        float16, bfloat16, float32 or float64.
    loc
        The mode.
    scale
        The width, 0 or more.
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
    >>> draw = tr.jit(lambda key: tr.laplace(key, 10_000, loc=3))
    >>> key, x = draw(tr.key_data(0))
    >>> round(float(x.mean()), 1)
    3.0
    """
    return draw(_LAPLACE, key, shape, dtype=dtype, loc=loc, scale=scale, engine=engine, offset=offset)


@public(_GAMMA)
def gamma(
    key: Key,
    shape: Shape,
    dtype: DType = "float32",
    *,
    alpha: Operand,
    scale: Operand = 1.0,
    engine: Engine = "threefry",
    offset: Size = 0,
) -> tuple[Tensor, Tensor]:
    """Draws from a gamma distribution, whose mean is alpha * scale.

    Parameters
    ----------
    key
        A uint64[10] key, or a batch of them. Use it only once.
    shape
        The shape to draw, for each key.
    dtype
        float16, bfloat16, float32 or float64.
    alpha
        The shape parameter, above 0.
    scale
        The width, 0 or more.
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
    >>> draw = tr.jit(lambda key: tr.gamma(key, 10_000, alpha=3, scale=0.5))
    >>> key, x = draw(tr.key_data(0))
    >>> round(float(x.mean()), 1)
    1.5
    """
    return draw(_GAMMA, key, shape, dtype=dtype, alpha=alpha, scale=scale, engine=engine, offset=offset)


@public(_BETA)
def beta(
    key: Key,
    shape: Shape,
    dtype: DType = "float32",
    *,
    alpha: Operand,
    beta: Operand,
    engine: Engine = "threefry",
    offset: Size = 0,
) -> tuple[Tensor, Tensor]:
    """Draws from a beta distribution, whose mean is alpha / (alpha + beta).

    Parameters
    ----------
    key
        A uint64[10] key, or a batch of them. Use it only once.
    shape
        The shape to draw, for each key.
    dtype
        float16, bfloat16, float32 or float64.
    alpha, beta
        The shape parameters, above 0.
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
    >>> draw = tr.jit(lambda key: tr.beta(key, 10_000, alpha=2, beta=3))
    >>> key, x = draw(tr.key_data(0))
    >>> round(float(x.mean()), 1)
    0.4
    """
    return draw(_BETA, key, shape, dtype=dtype, alpha=alpha, beta=beta, engine=engine, offset=offset)
