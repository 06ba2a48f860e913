"""The normal distribution, and those made from it. Each returns `(next_key, values)`."""

from __future__ import annotations

from typing import Any

import numpy as np

from topi_kernels.distributions import continuous, derivatives, truncated
from topi_kernels.distributions.basics import Normals

from ..core import roles
from ..core.op import Call, Graph
from ..core.rules import finite, least_value, not_negative, ordered, together
from .gradients import location_scale
from .native import declare, draw, public

__all__ = ["lognormal", "normal", "normal_like", "truncated_normal"]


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


_MEAN_AND_SCALE = finite("mean"), not_negative("scale")
_NORMAL, _NORMAL_LIKE = (
    declare(
        name,
        continuous.normal,
        *_MEAN_AND_SCALE,
        parameters="mean scale",
        shape_from=shape_from,
        source=Normals,
        derivative=location_scale,
    )
    for name, shape_from in (("normal", roles.SHAPE), ("normal_like", roles.LIKE))
)
_TRUNCATED = declare(
    "truncated_normal",
    truncated.truncated_normal,
    ordered(),
    *_MEAN_AND_SCALE,
    _holds_a_value,
    parameters="low high mean scale",
    loops=True,
    slope=derivatives.truncated_normal,
)
_LOGNORMAL = declare(
    "lognormal",
    continuous.lognormal,
    *_MEAN_AND_SCALE,
    parameters="mean scale",
    source=Normals,
    slope=derivatives.lognormal,
)


@public(_NORMAL)
def normal(
    key: Graph,
    shape: Any,
    dtype: Any = "float32",
    mean: Any = 0.0,
    scale: Any = 1.0,
    *,
    engine: str = "threefry",
    offset: Any = 0,
) -> Graph:
    """Normal, with the standard deviation `scale`."""
    return draw(_NORMAL, key, shape, dtype=dtype, mean=mean, scale=scale, engine=engine, offset=offset)


@public(_NORMAL_LIKE)
def normal_like(
    key: Graph,
    x: Graph,
    dtype: Any = None,
    mean: Any = 0.0,
    scale: Any = 1.0,
    *,
    engine: str = "threefry",
    offset: Any = 0,
) -> Graph:
    """`normal` in the shape of `x`, and by default in its dtype."""
    return draw(
        _NORMAL_LIKE, key, optional=["dtype"], like=x, dtype=dtype, mean=mean, scale=scale, engine=engine, offset=offset
    )


@public(_TRUNCATED)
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


@public(_LOGNORMAL)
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
