"""Further elementwise distributions. Each returns `(next_key, values)`; docs/distributions.md defines the values."""

from __future__ import annotations

from typing import Any

import numpy as np

from topi_kernels.distributions import continuous, counts, truncated
from topi_kernels.distributions import gamma as gammas
from topi_kernels.distributions.basics import Normals
from topi_kernels.engines import Substreams

from .ops.base import Call, Graph
from .ops.gradients import location_scale
from .ops.native import declare, draw, finite, least_value, not_negative, ordered, positive, probability, together


def _rate(call: Call) -> None:
    most = counts.LARGEST_RATE[call.choose("dtype", counts.LARGEST_RATE)]
    call.require("rate", lambda x: (x >= 0) & (x <= most), f"from 0 to {most} for this dtype")


def _trials(call: Call) -> None:
    most = counts.MOST_TRIALS[call.choose("dtype", counts.MOST_TRIALS)]
    call.require(
        "n", lambda x: (x >= 0) & (x <= most) & (np.floor(x) == x), f"a whole number up to {most} for this dtype"
    )


def _holds_a_value(call: Call) -> None:
    dtype, given = call.float_dtype, together(*map(call.computed, ("low", "high", "mean", "scale")))
    if dtype is None or given is None:
        return
    low, high, mean, scale = given
    with np.errstate(all="ignore"):
        first, last = mean + scale * low, mean + scale * high
    if np.any(empty := (first < last) & (least_value(first, dtype).astype(last.dtype) > last)):
        call.fail(
            f"{dtype} has no value from low to high, that is from {first[empty][0]} to {last[empty][0]}. "
            "Widen the range or the dtype."
        )


def _has_a_finite_mean(call: Call) -> None:
    call.require("rate", lambda x: (x > 0) & (x < np.inf), "positive and finite")
    call.require("rate", lambda x: 1 / x < np.inf, "large enough to have a finite inverse", computed=True)


_LOCATED = finite("loc"), not_negative("scale")
_NORMAL = finite("mean"), not_negative("scale")
_COUNT: dict[str, Any] = {"bits": 64, "dtypes": ("int32", "int64"), "loops": True}

_TRUNCATED = declare(
    "truncated_normal",
    truncated.truncated_normal,
    ordered(),
    *_NORMAL,
    _holds_a_value,
    parameters="low high mean scale",
    loops=True,
)
_LOGNORMAL = declare("lognormal", continuous.lognormal, *_NORMAL, parameters="mean scale", source=Normals)
_EXPONENTIAL = declare("exponential", continuous.exponential, _has_a_finite_mean, parameters="rate")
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
)
_BETA = declare("beta", gammas.beta, positive("alpha beta"), parameters="alpha beta", source=Substreams, loops=True)
_POISSON = declare("poisson", counts.poisson, _rate, parameters="rate", **_COUNT)
_BINOMIAL = declare("binomial", counts.binomial, _trials, probability("p"), parameters="n p", **_COUNT)


def truncated_normal(
    key: Graph,
    shape: Any,
    dtype: Any = "float32",
    low: Any = -2.0,
    high: Any = 2.0,
    mean: Any = 0.0,
    scale: Any = 1.0,
    *,
    engine: str = "threefry",
    offset: Any = 0,
) -> Graph:
    """Normal, but only from `low` to `high`, which are in standard deviations and may be infinite or far in a tail."""
    return draw(
        _TRUNCATED, key, shape, dtype=dtype, low=low, high=high, mean=mean, scale=scale, engine=engine, offset=offset
    )


def lognormal(
    key: Graph,
    shape: Any,
    dtype: Any = "float32",
    mean: Any = 0.0,
    scale: Any = 1.0,
    *,
    engine: str = "threefry",
    offset: Any = 0,
) -> Graph:
    """The exponential of `normal` with these parameters."""
    return draw(_LOGNORMAL, key, shape, dtype=dtype, mean=mean, scale=scale, engine=engine, offset=offset)


def exponential(
    key: Graph, shape: Any, dtype: Any = "float32", rate: Any = 1.0, *, engine: str = "threefry", offset: Any = 0
) -> Graph:
    """Exponential, with the mean 1 / rate."""
    return draw(_EXPONENTIAL, key, shape, dtype=dtype, rate=rate, engine=engine, offset=offset)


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


def beta(
    key: Graph, shape: Any, dtype: Any = "float32", *, alpha: Any, beta: Any, engine: str = "threefry", offset: Any = 0
) -> Graph:
    """Beta, with the mean alpha / (alpha + beta)."""
    return draw(_BETA, key, shape, dtype=dtype, alpha=alpha, beta=beta, engine=engine, offset=offset)


def poisson(
    key: Graph, shape: Any, dtype: Any = "int32", *, rate: Any, engine: str = "threefry", offset: Any = 0
) -> Graph:
    """Poisson counts, for a rate up to 2**30 (int64: 2**50). A bad run-time rate gives -1."""
    return draw(_POISSON, key, shape, dtype=dtype, rate=rate, engine=engine, offset=offset)


def binomial(
    key: Graph, shape: Any, dtype: Any = "int32", *, n: Any, p: Any, engine: str = "threefry", offset: Any = 0
) -> Graph:
    """Successes in `n` trials (int64: up to 2**50) of the probability `p`. A bad run-time parameter gives -1."""
    return draw(_BINOMIAL, key, shape, dtype=dtype, n=n, p=p, engine=engine, offset=offset)
