"""Further continuous distributions. Each returns `(next_key, values)`."""

from __future__ import annotations

from typing import Any

import numpy as np

from topi_kernels.distributions import continuous, derivatives
from topi_kernels.distributions import gamma as gammas
from topi_kernels.streams.engines import Substreams

from ..core.op import Call, Graph
from ..core.rules import finite, not_negative, positive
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
    key: Graph, shape: Any, dtype: Any = "float32", rate: Any = 1.0, *, engine: str = "threefry", offset: Any = 0
) -> Graph:
    """Exponential, with the mean 1 / rate."""
    return draw(_EXPONENTIAL, key, shape, dtype=dtype, rate=rate, engine=engine, offset=offset)


@public(_GUMBEL)
def gumbel(
    key: Graph,
    shape: Any,
    dtype: Any = "float32",
    loc: Any = 0.0,
    scale: Any = 1.0,
    *,
    engine: str = "threefry",
    offset: Any = 0,
) -> Graph:
    """Gumbel, for maxima: the long tail is on the right."""
    return draw(_GUMBEL, key, shape, dtype=dtype, loc=loc, scale=scale, engine=engine, offset=offset)


@public(_LAPLACE)
def laplace(
    key: Graph,
    shape: Any,
    dtype: Any = "float32",
    loc: Any = 0.0,
    scale: Any = 1.0,
    *,
    engine: str = "threefry",
    offset: Any = 0,
) -> Graph:
    """Laplace: exponential on either side of `loc`."""
    return draw(_LAPLACE, key, shape, dtype=dtype, loc=loc, scale=scale, engine=engine, offset=offset)


@public(_GAMMA)
def gamma(
    key: Graph,
    shape: Any,
    dtype: Any = "float32",
    *,
    alpha: Any,
    scale: Any = 1.0,
    engine: str = "threefry",
    offset: Any = 0,
) -> Graph:
    """Gamma, with the shape parameter `alpha`, and so the mean alpha * scale."""
    return draw(_GAMMA, key, shape, dtype=dtype, alpha=alpha, scale=scale, engine=engine, offset=offset)


@public(_BETA)
def beta(
    key: Graph, shape: Any, dtype: Any = "float32", *, alpha: Any, beta: Any, engine: str = "threefry", offset: Any = 0
) -> Graph:
    """Beta, with the mean alpha / (alpha + beta)."""
    return draw(_BETA, key, shape, dtype=dtype, alpha=alpha, beta=beta, engine=engine, offset=offset)
