"""Bits, and the draws that models use most. Each returns `(next_key, values)`."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from topi_kernels.distributions import continuous, integers
from topi_kernels.distributions.basics import Normals

from .ops.base import INTEGERS, UNSIGNED, Call, Graph
from .ops.gradients import between, location_scale, replayed
from .ops.native import declare, draw, finite, least_value, not_negative, ordered, probability, together


def _fit_the_dtype(call: Call) -> None:
    if (dtype := call.float_dtype) is None:
        return
    largest, low, high = float(ml_dtypes.finfo(dtype).max), call.known("low"), call.known("high")
    for name in ("low", "high"):
        call.require(name, lambda x: abs(x) <= largest, f"within the range of {dtype}")
    bounds = together(low, call.computed("high"))
    if bounds and not np.all(least_value(bounds[0], dtype) < bounds[1].astype(dtype)):
        call.fail(f"{dtype} has no value from low={low} to below high={high}. Widen the range or the dtype.")


def _integer_range(call: Call) -> None:
    dtype = call.choose("dtype", INTEGERS)
    limits = np.iinfo(dtype)
    for name in ("low", "high"):
        call.require(name, lambda x: not isinstance(x, float), "an integer")
    call.require("low", lambda x: (x >= limits.min) & (x <= limits.max), f"a value of {dtype}")
    call.require(
        "high", lambda x: (x > limits.min) & (x <= limits.max + 1), f"a value of {dtype}, or one past its last"
    )


_GENERATE = declare("threefry_generate", integers.bits, dtypes=("uint64",))
_BITS = declare("bits", integers.bits, dtypes=UNSIGNED)
_UNIFORM, _UNIFORM_LIKE = (
    declare(
        name,
        continuous.uniform,
        finite("low high"),
        ordered(computed=False),
        _fit_the_dtype,
        parameters="low high",
        model=model,
        derivative=between,
    )
    for name, model in (("uniform", "shape"), ("uniform_like", "like"))
)
_NORMAL, _NORMAL_LIKE = (
    declare(
        name,
        continuous.normal,
        finite("mean"),
        not_negative("scale"),
        parameters="mean scale",
        model=model,
        source=Normals,
        derivative=location_scale,
    )
    for name, model in (("normal", "shape"), ("normal_like", "like"))
)
_BERNOULLI = declare("bernoulli", integers.bernoulli, probability("p"), parameters="p", dtypes=("bool",))
_DROPOUT = declare(
    "dropout",
    integers.dropout,
    probability("rate"),
    parameters="rate",
    model="x",
    bits=32,
    derivative=lambda call, arguments, grad: {"x": replayed(call, arguments, x=grad)},
)
_RANDINT = declare(
    "randint",
    integers.randint,
    _integer_range,
    ordered(),
    parameters="low high",
    bits=64,
    dtypes=INTEGERS,
    parameter_dtypes=INTEGERS,
    loops=True,
)


def threefry_generate(key: Graph, shape: Any, *, engine: str = "threefry", offset: Any = 0) -> Graph:
    """The stream's 64-bit words."""
    return draw(_GENERATE, key, shape, dtype="uint64", engine=engine, offset=offset)


def bits(key: Graph, shape: Any, dtype: Any = "uint32", *, engine: str = "threefry", offset: Any = 0) -> Graph:
    """Random bits, as any unsigned type."""
    return draw(_BITS, key, shape, dtype=dtype, engine=engine, offset=offset)


def uniform(
    key: Graph,
    shape: Any,
    dtype: Any = "float32",
    low: Any = 0.0,
    high: Any = 1.0,
    *,
    engine: str = "threefry",
    offset: Any = 0,
) -> Graph:
    """Uniform on [low, high). No rounding ever gives `high`.

    >>> key, x = tr.jit(lambda key: tr.uniform(key, (2, 3)))(tr.key_data(0))
    >>> x.shape, x.dtype.name
    ((2, 3), 'float32')
    """
    return draw(_UNIFORM, key, shape, dtype=dtype, low=low, high=high, engine=engine, offset=offset)


def uniform_like(
    key: Graph,
    x: Graph,
    dtype: Any = None,
    low: Any = 0.0,
    high: Any = 1.0,
    *,
    engine: str = "threefry",
    offset: Any = 0,
) -> Graph:
    """`uniform` in the shape of `x`, and by default in its dtype."""
    return draw(
        _UNIFORM_LIKE, key, optional=["dtype"], like=x, dtype=dtype, low=low, high=high, engine=engine, offset=offset
    )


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


def bernoulli(key: Graph, shape: Any, p: Any, *, engine: str = "threefry", offset: Any = 0) -> Graph:
    """True with the probability `p`, to within 2**-33."""
    return draw(_BERNOULLI, key, shape, dtype="bool", p=p, engine=engine, offset=offset)


def dropout(key: Graph, x: Graph, rate: Any, *, engine: str = "threefry", offset: Any = 0) -> Graph:
    """0 where `bernoulli(rate)` is true, and `x / (1 - rate)` elsewhere. Its gradient draws the mask again.

    >>> key, y = tr.jit(lambda key, x: tr.dropout(key, x, 0.5))(tr.key_data(0), np.ones(100, "float32"))
    >>> np.unique(y).tolist()
    [0.0, 2.0]
    """
    return draw(_DROPOUT, key, x=x, rate=rate, engine=engine, offset=offset)


def randint(
    key: Graph, shape: Any, dtype: Any = "int32", *, low: Any = 0, high: Any, engine: str = "threefry", offset: Any = 0
) -> Graph:
    """Integers in [low, high), with no bias. A run-time range that is empty, or does not fit the dtype, gives `low`."""
    return draw(_RANDINT, key, shape, dtype=dtype, low=low, high=high, engine=engine, offset=offset)
