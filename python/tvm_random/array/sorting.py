"""NumPy's functions of order. NaN comes last, where TVM's sort would put it anywhere."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..hosts import host
from .core import FUNCTIONS, Array, asarray, implements, operand, wrap
from .elementwise import common_dtype, is_float
from .shapes import fixed_size


def _sortable(x: Array) -> Array:
    """In the same order, in a dtype that TVM sorts, and with infinity for NaN."""
    if is_float(x):
        return np.where(np.isnan(x), math.inf, x).astype("float64" if x.dtype == "float64" else "float32")
    return (x ^ 2**63 if x.dtype == "uint64" else x).astype("int32" if np.can_cast(x.dtype, "int32") else "int64")


@implements(np.argsort)
def _argsort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    """It is always stable."""
    a = a.ravel() if axis is None or not a.ndim else a
    axis = normalize_axis_index(axis or 0, a.ndim)
    order = wrap(host.operators.argsort(_sortable(a), axis))
    if not is_float(a):
        return order
    return np.take_along_axis(order, _argsort(np.take_along_axis(np.isnan(a), order, axis), axis), axis)


@implements(np.sort)
def _sort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    a = a.ravel() if axis is None else a
    axis = normalize_axis_index(axis or 0, a.ndim)
    ordered = np.take_along_axis(a, wrap(host.operators.argsort(_sortable(a), axis)), axis)
    if not is_float(a):
        return ordered
    places = np.arange(fixed_size("sort", a, axis)).reshape(-1, *[1] * (a.ndim - axis - 1))
    is_number = places < (a == a).sum(axis, keepdims=True)
    return np.where(is_number, np.where(np.isnan(ordered), math.inf, ordered), math.nan)


@implements(np.searchsorted)
def _searchsorted(a: Any, v: Any, side: str = "left") -> Array:
    a, v = asarray(a), asarray(v)
    if a.ndim != 1 or side not in ("left", "right"):
        raise ValueError(f"searchsorted: a must be a vector, and side left or right, got {a.type} and {side!r}.")
    if not fixed_size("searchsorted", a, 0):
        return np.zeros_like(v, "int64")
    a, v = (x.astype(common_dtype(a, v)) for x in (a, v))
    found = wrap(host.operators.searchsorted(_sortable(a), _sortable(v.ravel()), side == "right")).reshape(v.shape)
    if not is_float(a):
        return found
    numbers = (a == a).sum()
    return np.where(np.isnan(v), len(a) if side == "right" else numbers, np.minimum(found, numbers))


@implements(np.quantile)
def _quantile(a: Array, q: Any, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """By linear interpolation, for a `q` that is known."""
    if isinstance(q, Array) or isinstance(axis, tuple):
        raise TypeError("quantile: q must be known as the graph is built, and axis must be one int or None.")
    x = _sort(a if is_float(a) else a.astype("float64"), axis)
    size, shares = fixed_size("quantile", x, axis or 0), np.asarray(q, "float64")
    if not np.all((shares >= 0) & (shares <= 1)):
        raise ValueError(f"quantile: q must lie in [0, 1], got {q}.")
    x, places = np.moveaxis(x, axis or 0, 0), shares * (size - 1)
    below, above = x[np.floor(places).astype(int)], x[np.ceil(places).astype(int)]
    weight = (places % 1).reshape((*shares.shape, *[1] * (x.ndim - 1))).astype(common_dtype(x, operand(q)))
    gap = above - below
    across_an_infinite_gap = np.where(weight == 0, below, below * (1 - weight) + above * weight)
    result = np.where(np.isfinite(gap), below + gap * weight, across_an_infinite_gap)
    result = np.where(np.isnan(x[-1]), x[-1], result)
    if keepdims:
        axes = range(a.ndim) if axis is None else [axis % a.ndim]
        return np.expand_dims(result, tuple(n + shares.ndim for n in axes))
    return result


FUNCTIONS[np.median] = lambda a, axis=None, *, keepdims=False: _quantile(a, 0.5, axis, keepdims=keepdims)
FUNCTIONS[np.percentile] = lambda a, q, axis=None, *, keepdims=False: _quantile(
    a, q / 100 if isinstance(q, (int, float, Array)) else np.divide(q, 100), axis, keepdims=keepdims
)
