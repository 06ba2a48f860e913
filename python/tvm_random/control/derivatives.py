"""The derivatives of TVM's operators that are not elementwise, in terms of Arrays. The hosts' own rules lack many."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from topi_kernels import extents

from ..array import Array, wrap
from ..array.indexing import moved_back
from ..array.table import BY_STOCK_NAME
from ..core.op import Graph
from ..hosts import host

graphs = host.graphs


_RESHAPES = ("reshape", "expand_dims", "squeeze", "flatten")
_MOVES = ("strided_slice", "take", "tile", "repeat", "flip", "reverse", "gather", "gather_elements")


def _product_before(rows: Array) -> Array:
    """Of the elements before each one in its row. A quotient of products would be lost to zeros and to underflow."""
    if extents.is_exactly(rows.type.shape[-1], 1):
        return np.ones_like(rows)
    return np.concatenate([np.ones_like(rows[..., :1]), rows[..., :-1].cumprod(-1)], -1).reshape(rows.shape)


def _reduction(name: str, g: Array, z: Array, x: Array, attrs: Any) -> Array:
    named = range(x.ndim) if attrs.axis is None else [int(axis) % x.ndim for axis in attrs.axis]
    axes = tuple(
        n for n in range(x.ndim) if (n in named) != (attrs.axis is not None and bool(getattr(attrs, "exclude", 0)))
    )
    g, z = (y if attrs.keepdims else np.expand_dims(y, axes) for y in (g, z))
    if name in ("max", "min"):
        return np.where(x == z, g / (x == z).astype(g.dtype).sum(axes, keepdims=True), 0)
    if name == "prod":
        ends = range(-len(axes), 0)
        moved = np.moveaxis(x, axes, ends)
        rows = moved.reshape([*moved.shape[: x.ndim - len(axes)], math.prod(x.shape[n] for n in axes)])
        others = _product_before(rows) * np.flip(_product_before(np.flip(rows, -1)), -1)
        return g * np.moveaxis(others.reshape(moved.shape), ends, axes)
    return np.broadcast_to(g / math.prod(x.shape[n] for n in axes) if name == "mean" else g, x.shape)


def _of_running_products(g: Array, x: Array) -> Array:
    """Solves s[i] = g[i] + x[i + 1] s[i + 1] with no division. Each round doubles how far ahead a sum reaches."""
    size, reach, factors = x.shape[-1], 1, x[..., 1:]
    while reach < size:
        g = np.concatenate([g[..., :-reach] + factors * g[..., reach:], g[..., -reach:]], -1)
        factors, reach = factors[..., :-reach] * factors[..., reach:], 2 * reach
    before = _product_before(x)
    return np.where((before == 0) & np.isinf(g), 0, before * g)


def _running(name: str, g: Array, z: Array, x: Array, axis: int) -> Array:
    def from_the_end(terms: Array) -> Array:
        return np.flip(np.flip(terms, axis).cumsum(axis), axis)

    if name == "cumsum":
        return from_the_end(g)
    if extents.known(x.type.shape[axis]):
        return np.moveaxis(_of_running_products(np.moveaxis(g, axis, -1), np.moveaxis(x, axis, -1)), -1, axis)
    is_first_zero = (x == 0) & ((x == 0).cumsum(axis) == 1)
    without_it = from_the_end(g * np.where(is_first_zero, 1, x).cumprod(axis))
    return np.where(is_first_zero, without_it, from_the_end(g * z) / np.where(x == 0, 1, x))


def _product(name: str, g: Array, a: Array, b: Array, attrs: Any) -> list[Any]:
    if a.ndim == 1 or b.ndim == 1:
        g = g[..., None] if b.ndim == 1 else g
        by_a, by_b = _product(
            name, g[..., None, :] if a.ndim == 1 else g, np.atleast_2d(a), b[:, None] if b.ndim == 1 else b, attrs
        )
        return [by_a[..., 0, :] if a.ndim == 1 else by_a, by_b[..., 0] if b.ndim == 1 else by_b]
    swap_a, swap_b = getattr(attrs, "transpose_a", False), getattr(attrs, "transpose_b", name == "nn.dense")
    by_a, by_b = g @ (b if swap_b else b.mT), (a if swap_a else a.mT) @ g
    return [by_a.mT if swap_a else by_a, by_b.mT if swap_b else by_b]


def derivative(node: Graph, g: Array) -> list[tuple[Graph, Any]] | None:
    """Each operand with its gradient, in a shape that it broadcasts to. None if there is no rule here."""
    name, operands, z = graphs.op_name(node), graphs.operands(node), wrap(node)
    if name in ("concat", "concatenate"):
        parts, axis = graphs.operands(operands[0]), int(node.attrs.axis)
        sizes = [wrap(x).shape[axis] for x in parts]
        return (
            list(zip(parts, np.split(g, np.cumsum(sizes)[:-1], axis), strict=True)) if extents.known(*sizes) else None
        )
    arrays = [wrap(x) for x in operands if graphs.tensor_type(x)]
    if entry := BY_STOCK_NAME.get(name):
        found = entry.derivative(g, z, *arrays) if entry.derivative else []
    elif name in _RESHAPES:
        found = [g.reshape(arrays[0].shape)]
    elif name in ("transpose", "permute_dims"):
        found = [
            g.T if node.attrs.axes is None else g.transpose(np.argsort([int(n) % g.ndim for n in node.attrs.axes]))
        ]
    elif name in ("sum", "mean", "max", "min", "prod"):
        found = [_reduction(name, g, z, arrays[0], node.attrs)]
    elif name in ("cumsum", "cumprod") and not node.attrs.exclusive:
        found = [_running(name, g, z, arrays[0].reshape(z.shape), int(node.attrs.axis or 0)).reshape(arrays[0].shape)]
    elif name in ("matmul", "nn.dense", "nn.matmul", "nn.batch_matmul"):
        found = _product(name, g, arrays[0], arrays[1], node.attrs)
    elif name == "scatter_elements" and node.attrs.reduction == "add" and g.ndim == 1:  # The gradient of a move.
        found = [g, None, g[arrays[1]]]
    elif name in _MOVES and extents.known(*arrays[0].type.shape):
        found = [moved_back(g, arrays[0].shape, lambda places: graphs.with_operands(node, [places, *operands[1:]]))]
    else:
        return None
    return list(zip(operands, found, strict=False))
