"""The derivatives of TVM's operators, in terms of Arrays. Relay's and Relax's own lack many, and differ."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from topi_kernels import extents

from ..array import Array, wrap
from ..array.indexing import moved_back
from ..core.op import Graph
from ..hosts import host

graphs = host.graphs


def _split(wins: Array, ties: Array, g: Array) -> list[Any]:
    """By `where`, so that an infinite gradient does not reach the operand that lost."""
    share = np.where(ties, g * 0.5, g)
    return [np.where(wins | ties, share, 0), np.where(wins, 0, share)]


def _power(g: Array, z: Array, x: Array, y: Array) -> list[Any]:
    return [g * np.where(y == 0, 0, y * x ** (y - 1)), g * np.where(x == 0, 0, z * np.log(x))]


# From the result's gradient g, the result z and the operands, to each operand's gradient in the result's shape.
ELEMENTWISE: dict[str, Callable[..., list[Any]]] = {
    "add": lambda g, z, x, y: [g, g],
    "subtract": lambda g, z, x, y: [g, -g],
    "multiply": lambda g, z, x, y: [g * y, g * x],
    "divide": lambda g, z, x, y: [g / y, -g * z / y],
    "mod": lambda g, z, x, y: [g, -g * np.trunc(x / y)],
    "power": _power,
    "maximum": lambda g, z, x, y: _split(x > y, x == y, g),
    "minimum": lambda g, z, x, y: _split(x < y, x == y, g),
    "where": lambda g, z, test, x, y: [None, np.where(test, g, 0), np.where(test, 0, g)],
    "negative": lambda g, z, x: [-g],
    "abs": lambda g, z, x: [g * np.sign(x)],
    "square": lambda g, z, x: [g * x * 2],
    "exp": lambda g, z, x: [g * z],
    "log": lambda g, z, x: [g / x],
    "sqrt": lambda g, z, x: [g * 0.5 / z],
    "rsqrt": lambda g, z, x: [g * z / x * -0.5],
    "sigmoid": lambda g, z, x: [g * z * (1 - z)],
    "erf": lambda g, z, x: [g * np.exp(-x * x) * (2 / math.sqrt(math.pi))],
    "nn.relu": lambda g, z, x: [np.where(x > 0, g, 0)],
    "sin": lambda g, z, x: [g * np.cos(x)],
    "cos": lambda g, z, x: [-g * np.sin(x)],
    "tan": lambda g, z, x: [g * (1 + z * z)],
    "sinh": lambda g, z, x: [g * np.cosh(x)],
    "cosh": lambda g, z, x: [g * np.sinh(x)],
    "tanh": lambda g, z, x: [g * (1 - z * z)],
    "asin": lambda g, z, x: [g / np.sqrt(1 - x * x)],
    "acos": lambda g, z, x: [-g / np.sqrt(1 - x * x)],
    "atan": lambda g, z, x: [g / (1 + x * x)],
    "asinh": lambda g, z, x: [g / np.cosh(z)],
    "acosh": lambda g, z, x: [g / np.sinh(z)],
    **dict.fromkeys(("cast", "astype", "copy", "broadcast_to"), lambda g, z, x: [g]),
    **dict.fromkeys(("floor", "ceil", "trunc", "round", "sign", "zeros_like", "ones_like"), lambda g, z, x: [None]),
}
_RESHAPES = ("reshape", "expand_dims", "squeeze", "flatten")
_MOVES = ("strided_slice", "take", "tile", "repeat", "flip", "reverse", "gather", "gather_elements")


def _reduction(name: str, g: Array, z: Array, x: Array, attrs: Any) -> Array:
    named = range(x.ndim) if attrs.axis is None else [int(axis) % x.ndim for axis in attrs.axis]
    axes = tuple(
        n for n in range(x.ndim) if (n in named) != (attrs.axis is not None and bool(getattr(attrs, "exclude", 0)))
    )
    g, z = (y if attrs.keepdims else np.expand_dims(y, axes) for y in (g, z))
    if name in ("max", "min"):
        return np.where(x == z, g / (x == z).astype(g.dtype).sum(axes, keepdims=True), 0)
    if name == "prod":
        zeros, others = (x == 0).sum(axes, keepdims=True), np.where(x == 0, 1, x)
        return np.where(zeros > (x == 0), 0, g * others.prod(axes, keepdims=True) / others)
    return np.broadcast_to(g / math.prod(x.shape[n] for n in axes) if name == "mean" else g, x.shape)


def _running(name: str, g: Array, z: Array, x: Array, axis: int) -> Array:
    def from_the_end(terms: Array) -> Array:
        return np.flip(np.flip(terms, axis).cumsum(axis), axis)

    if name == "cumsum":
        return from_the_end(g)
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
    if name in ELEMENTWISE:
        found = ELEMENTWISE[name](g, z, *arrays)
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
    elif name in _MOVES and extents.known(*arrays[0].type.shape):
        found = [moved_back(g, arrays[0].shape, lambda places: graphs.with_operands(node, [places, *operands[1:]]))]
    else:
        return None
    return list(zip(operands, found, strict=False))
