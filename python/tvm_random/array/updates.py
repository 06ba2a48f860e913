"""`x.at[index]`, and the functions that count with it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from topi_kernels import extents
from topi_kernels.extents import Shape
from topi_kernels.kernel import Routine
from topi_kernels.routines import updates

from ..core import roles
from ..core.kinds import RoutineOp
from ..core.op import DTYPES, Call, Graph
from ..hosts import host
from .bounds import look_up, within
from .core import Array, asarray, called, implements, known, operand
from .elementwise import common_dtype, converted
from .indexing import flat_places


def _updated(x: Array, places: Array, values: Any, how: str) -> Array:
    """`places` are flat and inside `x`, and `values` broadcasts to them. It may have a wider dtype than `x`."""
    values = asarray(values, common_dtype(x, operand(values)))
    values = np.broadcast_to(values, places.shape) if values.ndim else values
    if any(extents.is_exactly(n, 0) for n in places.type.shape):
        return x
    return called(UPDATE, x=x, places=places, values=values, how=how)


def _product_of_the_others(x: Array, places: Array, values: Array) -> Array:
    """For each value, the product of all else that goes to its place."""
    is_zero = values == 0
    factors = np.where(is_zero, 1, values)
    product = look_up(_updated(x, places, factors, "multiply"), places)
    zeros = look_up(_updated(np.zeros_like(x, "int32"), places, is_zero, "add"), places)
    return np.where(zeros > is_zero, 0, product / factors)


def flat_numbers(x: Array) -> Array:
    """The number of each element of `x`, as if that were flattened."""
    if extents.known(*x.type.shape):
        return asarray(np.arange(x.size, dtype="int32" if x.size < 2**31 else "int64").reshape(x.shape))
    ones = np.ones_like(x, "int64")
    before = 0  # How many elements come before each one, over the axes so far.
    for axis in range(x.ndim):
        before = before * ones.sum(axis, keepdims=True) + ones.cumsum(axis) - 1
    return before


def scatter(like: Array, places: Array, values: Any) -> Array:
    """Zeros in the type of `like`, with the values added at the flat places. It is the gradient of a read."""
    return _updated(np.zeros_like(like), places, values, "add")


def _is_zero(x: Graph) -> bool:
    value = host.constant_value(host.graphs.operands(x)[0] if host.graphs.op_name(x) == "broadcast_to" else x)
    return value is not None and not value.any()


def add_up(terms: Sequence[Array]) -> Array:
    """The sum of arrays of one type. A term that `scatter` made costs only the elements that it touches."""
    dense, sparse = list[Array](), list[dict[str, Graph]]()
    for term in terms:
        call, arguments = host.graphs.our_call(host.unwrap(term)) or (None, {})
        if call and call.op is UPDATE and call.options["how"] == "add" and _is_zero(arguments["x"]):
            sparse.append(arguments)
        else:
            dense.append(term)
    result = functools.reduce(operator.add, dense) if dense else asarray(sparse[0]["x"])
    for arguments in sparse:
        result = _updated(result, asarray(arguments["places"]), arguments["values"], "add")
    return result


def _slopes(how: str, g: Array, x: Array, places: Array, values: Array) -> tuple[Array, Array]:
    """The gradients of an update by `x` and by the values, at a cost that grows with the size of `x`."""
    if how == "multiply":
        return _updated(g, places, values, "multiply"), look_up(g, places) * _product_of_the_others(x, places, values)
    if how == "set":
        numbers = flat_numbers(places)
        is_last = look_up(_updated(np.zeros_like(x, numbers.dtype), places, numbers, "set"), places) == numbers
        return _updated(g, places, 0, "set"), np.where(is_last, look_up(g, places), 0)
    result = _updated(x, places, values, how)
    x_wins, value_wins = x == result, values == look_up(result, places)
    share = g / _updated(x_wins.astype("int32"), places, value_wins, "add").astype(g.dtype)
    return np.where(x_wins, share, 0), np.where(value_wins, look_up(share, places), 0)


def _gradient(call: Call, arguments: dict[str, Graph], grad: Graph) -> dict[str, Graph | None]:
    x, places, values = (asarray(arguments[name]) for name in UPDATE.operands)
    how, g = call.options["how"], np.broadcast_to(asarray(grad), x.shape)
    if how == "add" or (how == "set" and not places.ndim):
        return {"x": g if how == "add" else _updated(g, places, 0, "set"), "values": look_up(g, places)}
    values = values.astype(x.dtype)
    if not extents.known(*x.type.shape, *places.type.shape) or places.size**2 > x.size:
        return dict(zip(("x", "values"), _slopes(how, g, x, places, values), strict=True))
    # A few places are taken out of a large array. The repeats of a place share the slot of its last one.
    flat = places.ravel()
    slots = np.where(flat[:, None] == flat, np.arange(flat.size), 0).max(1).reshape(places.shape)
    by_slots, by_values = _slopes(how, look_up(g, flat), look_up(x, flat), slots, values)
    return {"x": _updated(g, places, look_up(by_slots, slots), "set"), "values": by_values}


def _dtype(call: Call) -> str:
    call.assume(extents.product(call.types["places"].shape) < 2**31, "an update has under 2**31 places. Split it.")
    return call.expect("x", DTYPES).dtype


UPDATE = RoutineOp(
    "array.update",
    tuple(map(roles.tensor, ("x", "places", "values"))),
    key=None,
    consumes_key=False,
    shape_rule=lambda call: call.types["x"].shape,
    dtype_rule=_dtype,
    stages=lambda call, tensors, result: call.stage(
        Routine(updates.update, {"how": call.options["how"]}), tensors, result
    ),
    derivative=_gradient,
)


def fit_values(name: str, values: Any, dtype: Any, shape: Shape) -> Array:
    """Converts the values of an assignment, and checks that they broadcast to the shape of what they replace."""
    values = converted(operand(values), dtype)
    while values.ndim > len(shape) and extents.is_exactly(values.type.shape[0], 1):
        values = values[0]
    sizes = [pair for pair in zip(values.type.shape[::-1], shape[::-1], strict=False) if extents.known(*pair)]
    if values.ndim > len(shape) or any(size not in (1, other) for size, other in sizes):
        raise ValueError(f"{name}: the values {values.type} must broadcast to the index's shape {list(shape)}.")
    return values


@dataclass(frozen=True)
class Place:
    """Each method gives a new array. A place that the index repeats is updated each time, in order."""

    x: Array
    places: Array

    def set(self, values: Any) -> Array:
        return self.update(values, "set")

    def add(self, values: Any) -> Array:
        return self.update(values, "add")

    def multiply(self, values: Any) -> Array:
        return self.update(values, "multiply")

    def min(self, values: Any) -> Array:
        return self.update(values, "min")

    def max(self, values: Any) -> Array:
        return self.update(values, "max")

    def update(self, values: Any, how: str) -> Array:
        x, values = self.x, operand(values)
        dtype = x.dtype if how == "set" else common_dtype(x, values)
        if not np.can_cast(dtype, x.dtype, "same_kind"):
            raise TypeError(f"at.{how}: {common_dtype(values)} values do not fit {x.type}. Cast one or the other.")
        # As in NumPy, wider values meet the elements in their own dtype, and only the result is narrowed.
        is_narrowing_harmless = how in (("add", "multiply") if dtype.kind in "iu" else ("min", "max"))
        dtype = x.dtype if is_narrowing_harmless else dtype
        values = fit_values(f"at.{how}", values, dtype, self.places.type.shape)
        return _updated(x, self.places, values, how).astype(x.dtype)


@implements(Array.at)
@dataclass(frozen=True)
class _Indexer:
    x: Array

    def __getitem__(self, index: Any) -> Place:
        return Place(self.x.copy(), flat_places(self.x, index))


def _counted(places: Array, length: int, weights: Any, dtype: Any) -> Array:
    zeros = np.zeros_like(places, dtype, shape=length)
    return _updated(zeros, places, asarray(1 if weights is None else weights, dtype), "add")


def _check_weights(name: str, x: Array, weights: Any) -> None:
    if weights is not None and not extents.same_shape(x.type.shape, asarray(weights).type.shape):
        raise ValueError(f"{name}: weights must have the shape of {x.type}, got {asarray(weights).type}.")


@implements(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Array:
    value, x = known(operand(x)), asarray(x)
    if x.ndim != 1 or x.dtype.kind not in "biu":
        raise TypeError(f"bincount: x must be a vector of integers, got {x.type}.")
    length = minlength if value is None else len(np.bincount(value, minlength=minlength))
    if operator.index(length) < 1:
        raise ValueError("bincount: the length of the result must be fixed. Give it as minlength.")
    _check_weights("bincount", x, weights)
    return _counted(within(x, 0, length - 1, "bin"), length, weights, "int64" if weights is None else "float64")


def _even_bins(x: Array, edges: np.ndarray) -> Array:
    """For values within the edges. A product finds the bin or its neighbour, and the edges then decide."""
    count, table = len(edges) - 1, asarray(edges)
    guess = np.clip((x.astype("float64") - edges[0]) * (count / (float(edges[-1]) - float(edges[0]))), 0, count - 1)
    guess = guess.astype("int64")
    return guess - (x < look_up(table, guess)) + (x >= look_up(table, guess + 1))


@implements(np.histogram)
def _histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    a, bins = asarray(a), bins if isinstance(bins, str) else known(operand(bins))
    if bins is None or isinstance(bins, str) or (np.ndim(bins) == 0 and range is None):
        raise TypeError("histogram: the bins must be fixed. Give their edges as a NumPy array, or a count and a range.")
    _check_weights("histogram", a, weights)
    x, edges = a.ravel(), np.histogram_bin_edges(np.zeros(0, a.dtype), bins, range)
    count, is_inside = len(edges) - 1, (x >= edges[0]) & (x <= edges[-1])
    x = np.where(is_inside, x, edges[0])
    places = np.searchsorted(edges, x, "right") - 1 if np.ndim(bins) else _even_bins(x, edges)
    places = np.where(is_inside, np.minimum(places, count - 1), count)  # A spare bin takes what is outside.
    if weights is None:
        totals = _counted(places, count + 1, None, "int64")[:count]
    else:
        weights = asarray(weights).ravel()
        wide = "float64" if "float" in weights.dtype.name else "int64"
        totals = _counted(places, count + 1, weights, wide)[:count].astype(weights.dtype)
    return totals / np.diff(edges).astype("float64") / totals.sum() if density else totals, asarray(edges)
