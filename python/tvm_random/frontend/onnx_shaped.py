"""ONNX's operators that take sizes as operands, for Relax, whose own converters need most of those to be constant.

A converter returns None to leave a node to TVM's, with its inputs as it has left them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
from tvm import relax, te, tirx, topi

from topi_kernels import extents
from topi_kernels.extents import Extent

from ..core.op import Graph
from ..hosts import host
from .builder import scalar
from .onnx_sizes import quotient, simplified
from .relax_builder import RelaxBuilder

op = relax.op
_TO_THE_END = 2**31 - 1  # Exporters write this, or more, for a slice with no end.


@dataclass(frozen=True)
class Node:
    builder: RelaxBuilder
    inputs: list[Graph]
    attributes: dict[str, Any]
    sizes_of: Callable[[Graph], list[Extent]]  # The entries of an integer tensor.

    def sizes(self, n: int, default: Any = None) -> list[Extent]:
        return self.sizes_of(self.inputs[n]) if n < len(self.inputs) and self.inputs[n] is not None else default

    def shape(self, n: int = 0) -> list[Extent]:
        return [extents.extent(size) for size in self.builder.shape(self.inputs[n])]


def _reshape(node: Node) -> Graph | None:
    old, new = node.shape(), node.sizes(1)
    if extents.known(*old, *new):
        return None
    if not node.attributes.get("allowzero"):
        new = [old[n] if extents.is_exactly(size, 0) else size for n, size in enumerate(new)]
    given = [size for size in new if not extents.is_exactly(size, -1)]
    return op.reshape(node.inputs[0], [quotient(old, given) if extents.is_exactly(size, -1) else size for size in new])


def _stretched(builder: RelaxBuilder, x: Graph, shape: list[Extent]) -> Graph:
    """`x`, of which each axis that is not 1 is checked at run time to be as long as that of `shape`."""
    own = [extents.extent(size) for size in builder.shape(x)]
    pairs = zip(own, shape[len(shape) - len(own) :], strict=True)
    wanted = [1 if extents.is_exactly(size, 1) else other for size, other in pairs]
    return builder.checked(x, wanted)


def _broadcast(*shapes: list[Extent]) -> list[Extent]:
    """A symbolic size is taken not to be 1, unless all others are."""
    rank = max(map(len, shapes))
    axes = zip(*([1] * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return [min(sizes, key=lambda n: (extents.is_exactly(n, 1), not extents.known(n))) for sizes in axes]


def _expand(node: Node) -> Graph:
    shape = _broadcast(node.shape(), [1 if extents.is_exactly(size, -1) else size for size in node.sizes(1)])
    x = _stretched(node.builder, node.inputs[0], shape)
    return x if extents.same_shape(tuple(node.shape()), tuple(shape)) else op.broadcast_to(x, shape)


def _constant_of_shape(node: Node) -> Graph:
    value = onnx.numpy_helper.to_array(node.attributes["value"]).reshape(()) if "value" in node.attributes else None
    return op.broadcast_to(scalar(0, "float32") if value is None else host.constant(value), node.sizes(0))


def _range(node: Node) -> Graph | None:
    if "int" not in (dtype := node.builder.dtype(node.inputs[0])):
        return None
    [start], [end], [step] = map(node.sizes, range(3))
    if extents.known(start, end) or not extents.known(step):
        return None
    length = simplified(extents.larger(-((start - end) // step), 0))
    return op.add(
        op.multiply(node.builder.cast(op.arange(0, length, 1, "int64"), dtype), node.inputs[2]), node.inputs[0]
    )


def _place(index: Extent, length: Extent, least: Extent, most: Extent) -> Extent:
    """One end of a slice."""
    if extents.known(index) and abs(index) >= _TO_THE_END:
        return most if index > 0 else least
    if extents.same(index, length):
        return most
    if extents.is_exactly(index, 0) and most is length:
        return 0
    index = extents.expr(index)
    from_start = simplified(tirx.Select(index < 0, index + length, index))
    return simplified(extents.smaller(extents.larger(from_start, least), most))


def _slice(node: Node) -> Graph | None:
    if len(node.inputs) < 3:
        return None
    shape, starts = node.shape(), node.sizes(1)
    axes, steps = node.sizes(3, range(len(starts))), node.sizes(4, [1] * len(starts))
    if not extents.known(*axes, *steps) or extents.known(*starts, *node.sizes(2), *(shape[axis] for axis in axes)):
        return None
    firsts, strides = [0] * len(shape), [1] * len(shape)
    for axis, start, end, step in zip(axes, starts, node.sizes(2), steps, strict=True):
        length, last = shape[axis], shape[axis] - 1 if step < 0 else shape[axis]
        firsts[axis], strides[axis] = _place(start, length, 0, last), step
        span = (_place(end, length, -int(step < 0), last) - firsts[axis]) * (1 if step > 0 else -1)
        count = simplified((span + (abs(step) - 1)) // abs(step))
        shape[axis] = length if extents.same(count, length) else simplified(extents.larger(count, 0))

    def sliced(x: Any, shape: list[Extent], firsts: list[Extent]) -> Any:
        return te.compute(
            shape, lambda *at: x(*(a + i * n for a, i, n in zip(firsts, at, strides, strict=True))), "slice"
        )

    return node.builder.blocks.emit_te(sliced, node.inputs[0], shape, firsts, primfunc_name_hint="slice")


def _pad(node: Node) -> Graph | None:
    """A negative amount crops."""
    if len(node.inputs) < 2 or node.attributes.get("mode", b"constant") != b"constant":
        return None
    shape, amounts = node.shape(), node.sizes(1)
    if extents.known(*shape, *amounts) and min(amounts) >= 0:
        return None
    axes, before = node.sizes(3, range(len(shape))), [0] * len(shape)
    for axis, left, right in zip(axes, amounts, amounts[len(axes) :], strict=False):
        before[axis], shape[axis] = left, simplified(shape[axis] + left + right)
    given = node.inputs[2] if len(node.inputs) > 2 else None
    filler = (
        scalar(0, node.builder.dtype(node.inputs[0])) if given is None else node.builder.bind(op.reshape(given, ()))
    )

    def padded(x: Any, filler: Any, shape: list[Extent], before: list[Extent]) -> Any:
        def element(*at: Any) -> Any:
            inner = [i - left for i, left in zip(at, before, strict=True)]
            inside = tirx.all(*(tirx.all(i >= 0, i < size) for i, size in zip(inner, x.shape, strict=True)))
            return tirx.if_then_else(inside, x(*inner), filler())

        return te.compute(shape, element, "pad")

    return node.builder.blocks.emit_te(padded, node.inputs[0], filler, shape, before, primfunc_name_hint="pad")


def _tile(node: Node) -> Graph | None:
    if extents.known(*(repeats := node.sizes(1))):
        return None
    shape = [simplified(size * times) for size, times in zip(node.shape(), repeats, strict=True)]

    def tiled(x: Any, shape: list[Extent]) -> Any:
        return te.compute(shape, lambda *at: x(*(i % size for i, size in zip(at, x.shape, strict=True))), "tile")

    return node.builder.blocks.emit_te(tiled, node.inputs[0], shape, primfunc_name_hint="tile")


def _non_zero(node: Node) -> Graph:
    """TVM's own calls back into Python, which a deployed module cannot."""
    builder, x, shape = node.builder, node.inputs[0], node.shape() or [1]
    size = extents.product(shape)
    flags = builder.cast(op.reshape(builder.cast(x, "bool"), [size]), "int64")
    [count] = node.sizes_of(builder.bind(op.sum(flags)))
    # Each element goes to its rank among the chosen, counted from 1, or else to place 0.
    places = op.multiply(op.cumsum(flags, 0), flags)
    packed = builder.bind(op.scatter_elements(op.zeros([size + 1], "int64"), places, op.arange(0, size, 1, "int64")))

    def coordinates(packed: Any, shape: list[Extent], count: Extent) -> Any:
        def along(axis: int) -> Any:
            return te.compute(
                [1, count], lambda _, n: packed[n + 1] // extents.product(shape[axis + 1 :]) % shape[axis]
            )

        return topi.concatenate([along(axis) for axis in range(len(shape))], 0)

    return builder.blocks.emit_te(coordinates, packed, shape, count, primfunc_name_hint="non_zero")


def _gather(node: Node) -> Graph | None:
    """TVM's makes six operators of any index, in case it is negative."""
    index, axis = host.constant_value(node.inputs[1]), node.attributes.get("axis", 0)
    size = node.shape()[axis]
    if index is None or not extents.known(size) or host.constant_value(node.inputs[0]) is not None:
        return None
    if not ((-size <= index) & (index < size)).all():
        raise ValueError(f"an index is outside the {size} entries of its axis: {index}.")
    return op.take(node.inputs[0], host.constant(np.asarray(index % max(size, 1))), axis, mode="clip")


def _aligned(node: Node) -> None:
    """Relax gives up on the shape of a broadcast unless it can prove the sizes equal."""
    shapes = [node.shape(n) for n in range(len(node.inputs))]
    if not all(extents.known(*shape) for shape in shapes):
        node.inputs[:] = [_stretched(node.builder, x, _broadcast(*shapes)) for x in node.inputs]


def _compared(operator: Callable[..., Graph], node: Node) -> Graph | None:
    _aligned(node)
    return node.builder.on_bools(operator, node.inputs, "bool") if len(node.inputs) == 2 else None


def _concat(node: Node) -> None:
    first = node.shape()
    axis = node.attributes.get("axis", 0) % len(first)
    for n, x in enumerate(node.inputs):
        if not extents.known(*first, *(own := node.shape(n))):
            node.inputs[n] = node.builder.checked(x, [*first[:axis], own[axis], *first[axis + 1 :]])


def _scatter_nd(node: Node) -> None:
    *rows, depth = node.shape(1)
    node.inputs[2] = node.builder.checked(node.inputs[2], [*rows, *node.shape()[depth:]])


def _scatter_elements(node: Node) -> None:
    """With a negative axis, TVM's writes out of bounds. So it does if the indices outgrow the data."""
    axis = node.attributes["axis"] = node.attributes.get("axis", 0) % len(node.shape())
    pairs = enumerate(zip(node.shape(1), node.shape(), strict=True))
    within = [own if n == axis else simplified(extents.smaller(own, most)) for n, (own, most) in pairs]
    node.inputs[1:] = [node.builder.checked(x, within) for x in node.inputs[1:]]


def _resize(node: Node) -> None:
    if len(node.inputs) > 3 and node.inputs[3] is not None and not extents.known(*node.sizes(3)):
        node.inputs[3] = relax.ShapeExpr(node.sizes(3))


_BROADCASTING = "Add Sub Mul Div Pow Mod Where And Or Xor Less LessOrEqual Greater GreaterOrEqual"
CONVERTERS: dict[str, Callable[[Node], Graph | None]] = {
    "Reshape": _reshape,
    "Expand": _expand,
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "Slice": _slice,
    "Pad": _pad,
    "Tile": _tile,
    "NonZero": _non_zero,
    "Gather": _gather,
    "Concat": _concat,
    "ScatterND": _scatter_nd,
    "ScatterElements": _scatter_elements,
    "Resize": _resize,
    **{
        "Equal": partial(_compared, op.equal),
        "Min": partial(_compared, op.minimum),
        "Max": partial(_compared, op.maximum),
    },
    **dict.fromkeys(_BROADCASTING.split(), _aligned),
}
