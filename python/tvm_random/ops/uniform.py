"""Bits, and uniform floats and integers. Each returns `(next_key, values)`."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from topi_kernels.distributions import continuous, integers

from ..core import roles
from ..core.op import INTEGERS, UNSIGNED, Call, Graph
from ..core.rules import finite, least_value, ordered, together
from .gradients import between
from .native import declare, draw, public

__all__ = ["bits", "randint", "threefry_generate", "uniform", "uniform_like"]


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
        shape_from=shape_from,
        derivative=between,
    )
    for name, shape_from in (("uniform", roles.SHAPE), ("uniform_like", roles.LIKE))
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


@public(_GENERATE)
def threefry_generate(key: Graph, shape: Any, *, engine: str = "threefry", offset: Any = 0) -> Graph:
    """The stream's 64-bit words."""
    return draw(_GENERATE, key, shape, dtype="uint64", engine=engine, offset=offset)


@public(_BITS)
def bits(key: Graph, shape: Any, dtype: Any = "uint32", *, engine: str = "threefry", offset: Any = 0) -> Graph:
    """Random bits, as any unsigned type."""
    return draw(_BITS, key, shape, dtype=dtype, engine=engine, offset=offset)


@public(_UNIFORM)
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


@public(_UNIFORM_LIKE)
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


@public(_RANDINT)
def randint(
    key: Graph, shape: Any, dtype: Any = "int32", *, low: Any = 0, high: Any, engine: str = "threefry", offset: Any = 0
) -> Graph:
    """Integers in [low, high), with no bias. A run-time range that is empty, or does not fit the dtype, gives `low`."""
    return draw(_RANDINT, key, shape, dtype=dtype, low=low, high=high, engine=engine, offset=offset)
