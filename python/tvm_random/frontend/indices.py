"""Keeps a model's indices inside its tensors. TVM's operators read and write wherever an index points."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ..core.op import Graph
from ..hosts import host
from .builder import Builder, Size, scalar


def axis_of(axis: int, rank: int) -> int:
    """Counted from the first."""
    if not -rank <= axis < rank:
        raise ValueError(f"the axis {axis} is outside the {rank} axes of its input. Use one in [{-rank}, {rank}).")
    return axis % rank


def clamped(builder: Builder, x: Graph, least: Size, most: Size) -> Graph:
    op = builder.op
    return builder.bind(op.minimum(op.maximum(builder.cast(x, "int64"), builder.number(least)), builder.number(most)))


def inside(builder: Builder, index: Graph, sizes: Sequence[Size], *, wraps: bool = True) -> Graph:
    """`index` as int64 in [0, size). Several sizes are those of the coordinates along its last axis.

    If it `wraps`, a negative index counts from the end. Whatever is then out of range is an error if that can be told
    now, and is otherwise clamped.
    """
    op, constant = builder.op, host.constant_value(index)
    if constant is not None and all(isinstance(size, int) for size in sizes):
        return host.constant(_checked(constant.astype("int64"), sizes, wraps))
    index, zero, one = builder.cast(index, "int64"), scalar(0, "int64"), scalar(1, "int64")
    ends = builder.number(sizes[0]) if len(sizes) == 1 else builder.vector(sizes)
    shape = builder.sizes(index)
    if wraps:
        index = op.where(op.less(index, zero), op.add(index, ends), index)
    index = builder.bind(op.maximum(op.minimum(index, op.subtract(ends, one)), zero))
    for size in sizes:
        if not isinstance(size, int) or size == 0:  # An empty axis has no element to clamp to.
            complaint = "it indexes an empty axis. Give the axis an element, or pass no index."
            index = builder.provided(index, functools.reduce(builder.smaller, shape, 1), size, complaint)
    return index


def _checked(index: np.ndarray, sizes: Sequence[int], wraps: bool) -> np.ndarray:
    ends = np.broadcast_to(sizes[0] if len(sizes) == 1 else sizes, index.shape)
    if (outside := (index < -ends * wraps) | (index >= ends)).any():
        size = ends[outside][0]
        raise ValueError(
            f"the index {index[outside][0]} is outside an axis of {size} elements. "
            f"Use one in [{-size * wraps}, {size})."
        )
    return np.asarray(np.where(index < 0, index + ends, index))


def along(builder: Builder, x: Graph, index: Graph, axis: int, *, wraps: bool = True) -> Graph:
    """The index of an elementwise gather or scatter, whose other axes are matched with those of `x`."""
    sizes, own = builder.sizes(x), builder.sizes(index)
    if len(own) != len(sizes):
        raise ValueError(f"its indices have {len(own)} axes. Give them the {len(sizes)} of its data.")
    index = inside(builder, index, [sizes[axis]], wraps=wraps)
    for n, (length, most) in enumerate(zip(own, sizes, strict=True)):
        if n != axis:
            complaint = f"its indices are longer than its data along axis {n}. Shorten them."
            index = builder.provided(index, length, most, complaint)
    return index


def offsets(builder: Builder, coordinates: Sequence[Graph], sizes: Sequence[Size]) -> Graph:
    """The places in a flattened tensor of these sizes."""
    op, total = builder.op, coordinates[0]
    for coordinate, size in zip(coordinates[1:], sizes[1:], strict=True):
        total = op.add(op.multiply(total, builder.number(size)), coordinate)
    return builder.bind(total)


def scattered(builder: Builder, x: Graph, index: Graph, updates: Graph, axis: int, reduction: str) -> Graph:
    """An elementwise scatter. TVM's takes the index to be as long as `x` on every axis but the first and `axis`."""
    op, sizes, own = builder.op, builder.sizes(x), builder.sizes(index)
    if all(builder.same(own[n], sizes[n]) for n in range(1, len(sizes)) if n != axis):
        return builder.bind(op.scatter_elements(x, index, updates, axis, reduction))
    coordinates = [index if n == axis else builder.positions(size, len(own) - n - 1) for n, size in enumerate(own)]
    flat = [op.reshape(part, [-1]) for part in (x, offsets(builder, coordinates, sizes), updates)]
    return builder.reshape_like(op.scatter_elements(*flat, 0, reduction), x)
