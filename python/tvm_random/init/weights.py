"""Initialisers of one weight."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from topi_kernels.docstrings import sharing
from topi_kernels.streams.engines import Substreams

from ..array import asarray, like, pair
from ..core.op import FLOATS, INTEGERS, Call, Graph
from ..core.rules import finite
from ..ops import normal, uniform
from ..ops.apply import dimensions
from ..ops.native import declare, draw
from ..typing import DType, Key, Shape, Tensor
from .connections import Connections

_documented = sharing(
    {
        "shape": "(outputs, inputs, ...), as in torch.",
        "rows": "(start, stop) of the first axis, or a tuple of slices, draws only that part of the whole weight.",
        "key": "A uint64[10] key, or a batch of them. Use it only once.",
        "dtype": "float16, bfloat16, float32 or float64.",
        "gain": "It multiplies the standard deviation.",
        "a": "The slope of leaky_relu below 0.",
        "mode": '"fan_in" or "fan_out".',
        "nonlinearity": "The activation that follows, by torch's name. It sets the gain.",
    },
    {"next_key : Tensor": "The key to go on from.", "weight : Tensor": "The values."},
)

Rows = tuple[int, int] | slice | tuple[slice, ...] | None
Initialiser = Callable[..., Graph]

_LINEAR = ("linear", "sigmoid", *(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3)))
_GAINS = {**dict.fromkeys(_LINEAR, 1.0), "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}


def _fits_the_dtype(call: Call) -> None:
    if (dtype := call.options.get("dtype")) in INTEGERS:
        limits = np.iinfo(dtype)
        call.require("value", lambda x: (x >= limits.min) & (x <= limits.max) & (x % 1 == 0), f"a value of {dtype}")
    elif np.all(np.isfinite(np.asarray(call.known("value"), "float64"))):
        finite("value")(call)


# As a draw, because TVM would fold its own `full` into a tensor of constants.
_CONSTANT = declare(
    "constant",
    lambda element, value: element.real(value),
    _fits_the_dtype,
    parameters="value",
    source=Substreams,
    consumes_key=False,
    dtypes=(*FLOATS, *INTEGERS),
)


def fixed_sizes(op: str, shape: Any) -> tuple[int, ...]:
    sizes = dimensions(op, shape)
    if not all(isinstance(size, int) for size in sizes):
        raise TypeError(f"{op}: shape must be known when the graph is built, got {list(sizes)}.")
    return sizes


class UsedShape(tuple[int, ...]):
    """The shape of a weight in a graph, which also tells how the graph uses the weight."""

    connections: Connections | None = None


def _fans(op: str, shape: Any) -> tuple[int, int]:
    if isinstance(shape, UsedShape) and shape.connections:
        return shape.connections.fans
    if len(sizes := fixed_sizes(op, shape)) < 2:
        raise ValueError(
            f"{op}: shape must have two or more axes to have fans, got {list(sizes)}. Use constant for a bias."
        )
    return sizes[1] * math.prod(sizes[2:]), sizes[0] * math.prod(sizes[2:])


@_documented
def fans(shape: Shape) -> tuple[int, int]:
    """Gives the number of inputs and of outputs that each weight is connected to.

    Returns
    -------
    fan_in : int
        The inputs, times the size of the kernel.
    fan_out : int
        The outputs, times the same.

    Examples
    --------
    >>> tr.init.fans((64, 3, 7, 7))
    (147, 3136)
    """
    return _fans("fans", shape)


def shard(op: str, shape: Any, rows: Rows) -> tuple[slice, ...]:
    """A slice for each axis."""
    sizes = fixed_sizes(op, shape)
    parts: Any = () if rows is None else (rows,) if isinstance(rows, slice) else rows
    is_listed = isinstance(parts, (tuple, list, np.ndarray))
    if not is_listed or not all(isinstance(part, slice) for part in parts):
        bounds = fixed_sizes(op, rows) if is_listed else ()
        if not sizes or len(bounds) != 2 or not bounds[0] <= bounds[1] <= sizes[0]:
            raise ValueError(
                f"{op}: rows must be (start, stop) within the first axis of {list(sizes)}, or slices, got {rows}."
            )
        parts = [slice(*bounds)]
    if len(parts) > len(sizes):
        raise ValueError(f"{op}: rows has {len(parts)} slices. Give at most one for each axis of {list(sizes)}.")
    return (*parts, *[slice(None)] * (len(sizes) - len(parts)))


def sizes_of_a_shard(op: str, shape: Any, rows: Rows) -> list[int]:
    return [len(range(size)[part]) for size, part in zip(fixed_sizes(op, shape), shard(op, shape, rows), strict=True)]


def _draw(op: str, key: Graph, shape: Any, dtype: Any, rows: Rows, gain: float, fan: float) -> Graph:
    """With the variance gain**2 / fan."""
    if not isinstance(gain, numbers.Real) or not 0 < float(gain) < math.inf:
        raise ValueError(f"{op}: gain must be a positive number, got {gain!r}. For zeros, use constant.")
    (first, *others), sizes = shard(op, shape, rows), list(fixed_sizes(op, shape))
    deviation, offset, places = float(gain) / math.sqrt(fan or 1), 0, range(sizes[0])[first]
    if places.step == 1:  # An offset spares the other rows under any compiler. Only `tr.compile` spares other slices.
        first, sizes[0], offset = slice(None), len(places), places.start * math.prod(sizes[1:])
    if op.endswith("normal"):
        after, values = normal.normal(key, sizes, dtype, scale=deviation, offset=offset)
    else:
        bound = math.sqrt(3) * deviation
        after, values = uniform.uniform(key, sizes, dtype, -bound, bound, offset=offset)
    if any(part != slice(None) for part in (first, *others)):
        values = like(asarray(values)[(..., first, *others)], [key])
    return pair(after, values)


def _kaiming(op: str, shape: Any, a: float, mode: str, nonlinearity: str) -> tuple[float, int]:
    gains = {**_GAINS, "leaky_relu": math.sqrt(2 / (1 + a * a))}
    for name, given, choices in (("mode", mode, ("fan_in", "fan_out")), ("nonlinearity", nonlinearity, gains)):
        if given not in choices:
            raise ValueError(f"{op}: {name} must be one of {', '.join(choices)}, got {given!r}.")
    return gains[nonlinearity], _fans(op, shape)[mode == "fan_out"]


@_documented
def xavier_uniform(
    key: Key, shape: Shape, dtype: DType = "float32", gain: float = 1.0, *, rows: Rows = None
) -> tuple[Tensor, Tensor]:
    """Draws uniform weights with the variance 2 gain**2 / (fan_in + fan_out).

    Examples
    --------
    >>> key, weight = tr.jit(lambda key: tr.init.xavier_uniform(key, (50, 150)))(tr.key_data(0))
    >>> round(float(weight.std()), 2)
    0.1
    """
    return _draw("xavier_uniform", key, shape, dtype, rows, gain, sum(_fans("xavier_uniform", shape)) / 2)


@_documented
def xavier_normal(
    key: Key, shape: Shape, dtype: DType = "float32", gain: float = 1.0, *, rows: Rows = None
) -> tuple[Tensor, Tensor]:
    """Draws normal weights with the variance 2 gain**2 / (fan_in + fan_out).

    Examples
    --------
    >>> key, weight = tr.jit(lambda key: tr.init.xavier_normal(key, (50, 150)))(tr.key_data(0))
    >>> round(float(weight.std()), 2)
    0.1
    """
    return _draw("xavier_normal", key, shape, dtype, rows, gain, sum(_fans("xavier_normal", shape)) / 2)


@_documented
def kaiming_uniform(
    key: Key,
    shape: Shape,
    dtype: DType = "float32",
    a: float = 0.0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    *,
    rows: Rows = None,
) -> tuple[Tensor, Tensor]:
    """Draws uniform weights with the variance gain**2 / fan.

    Examples
    --------
    >>> key, weight = tr.jit(lambda key: tr.init.kaiming_uniform(key, (50, 200)))(tr.key_data(0))
    >>> round(float(weight.std()), 2)
    0.1
    """
    return _draw("kaiming_uniform", key, shape, dtype, rows, *_kaiming("kaiming_uniform", shape, a, mode, nonlinearity))


@_documented
def kaiming_normal(
    key: Key,
    shape: Shape,
    dtype: DType = "float32",
    a: float = 0.0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    *,
    rows: Rows = None,
) -> tuple[Tensor, Tensor]:
    """Draws normal weights with the variance gain**2 / fan.

    Examples
    --------
    >>> key, weight = tr.jit(lambda key: tr.init.kaiming_normal(key, (50, 200)))(tr.key_data(0))
    >>> round(float(weight.std()), 2)
    0.1
    """
    return _draw("kaiming_normal", key, shape, dtype, rows, *_kaiming("kaiming_normal", shape, a, mode, nonlinearity))


@_documented
def lecun_uniform(key: Key, shape: Shape, dtype: DType = "float32", *, rows: Rows = None) -> tuple[Tensor, Tensor]:
    """Draws uniform weights with the variance 1 / fan_in.

    Examples
    --------
    >>> key, weight = tr.jit(lambda key: tr.init.lecun_uniform(key, (50, 100)))(tr.key_data(0))
    >>> round(float(weight.std()), 2)
    0.1
    """
    return _draw("lecun_uniform", key, shape, dtype, rows, 1.0, _fans("lecun_uniform", shape)[0])


@_documented
def lecun_normal(key: Key, shape: Shape, dtype: DType = "float32", *, rows: Rows = None) -> tuple[Tensor, Tensor]:
    """Draws normal weights with the variance 1 / fan_in. They are not truncated.

    Examples
    --------
    >>> key, weight = tr.jit(lambda key: tr.init.lecun_normal(key, (50, 100)))(tr.key_data(0))
    >>> round(float(weight.std()), 2)
    0.1
    """
    return _draw("lecun_normal", key, shape, dtype, rows, 1.0, _fans("lecun_normal", shape)[0])


@_documented
def constant(
    key: Key, shape: Shape, dtype: DType = "float32", value: float = 0.0, *, rows: Rows = None
) -> tuple[Tensor, Tensor]:
    """Fills a weight with one value, at run time, so that the library does not store it.

    Parameters
    ----------
    key
        A key. The values do not depend on it.
    dtype
        Any float or integer type.
    value
        The value.

    Examples
    --------
    >>> key, weight = tr.jit(lambda key: tr.init.constant(key, 2, value=1))(tr.key_data(0))
    >>> weight.tolist()
    [1.0, 1.0]
    """
    return draw(_CONSTANT, key, sizes_of_a_shard("constant", shape, rows), dtype=dtype, value=value, engine="threefry")
