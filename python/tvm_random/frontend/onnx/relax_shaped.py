"""ONNX's operators that take sizes as operands, for Relax, whose own converters need most of those to be constant.

A converter returns None to leave a node to TVM's, with its inputs as it has left them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx
from tvm import relax, te, tirx, topi

from topi_kernels import extents
from topi_kernels.extents import Extent

from ...core.op import Graph
from ...hosts import host
from .. import indices
from ..builder import scalar
from .indices import reduction_of
from .sizes import depends_on_data, quotient, simplified
from ..relax_builder import RelaxBuilder

op = relax.op
_TO_THE_END = 2**31 - 1  # Exporters write this, or more, for a slice with no end.


@dataclass(frozen=True)
class Node:
    builder: RelaxBuilder
    inputs: list[Graph]
    attributes: dict[str, Any]
    sizes_of: Callable[[Graph], list[Extent]]  # The entries of an integer tensor.
    broadcasts: list[tuple[Extent, list[Extent]]]  # The symbols that broadcasts have made, each with the sizes in it.

    def sizes(self, n: int, default: Any = None) -> list[Extent]:
        return self.sizes_of(self.inputs[n]) if n < len(self.inputs) and self.inputs[n] is not None else default

    def shape(self, n: int = 0) -> list[Extent]:
        return [extents.extent(size) for size in self.builder.shape(self.inputs[n])]


def _if_equal(a: Extent, b: Extent, yes: Extent, no: Extent) -> Extent:
    a, b, yes, no = map(extents.expr, (a, b, yes, no))
    return simplified(tirx.Select(tirx.EQ(a, b), yes, no))


def _reshape(node: Node) -> Graph | None:
    old, new = node.shape(), node.sizes(1)
    if extents.known(*old, *new):
        return None
    if not node.attributes.get("allowzero"):
        for n, (size, own) in enumerate(zip(new, old, strict=False)):
            if extents.known(size) or depends_on_data(size):
                new[n] = _if_equal(size, 0, own, size)
    if not depends_on_data(*new):
        rest = quotient(old, [size for size in new if not extents.is_exactly(size, -1)])
        return op.reshape(node.inputs[0], [rest if extents.is_exactly(size, -1) else size for size in new])
    total = extents.product(old)
    rest = total // extents.larger(extents.product(_if_equal(size, -1, 1, size) for size in new), 1)
    new = [_if_equal(size, -1, rest, size) for size in new]
    wrong = _if_equal(extents.product(extents.larger(size, 0) for size in new), total, 0, 1)
    return op.reshape(node.inputs[0], node.builder.settled(new, [wrong]))


def _stretched(builder: RelaxBuilder, x: Graph, shape: list[Extent]) -> Graph:
    """`x`, with its symbolic axes as long as those of `shape`. Each is checked at run time to be that long, or 1."""
    own = builder.sizes(x)
    wanted = [
        size if extents.known(size) else other for size, other in zip(own, shape[len(shape) - len(own) :], strict=True)
    ]
    if not (axes := [n for n, size in enumerate(own) if not extents.same(size, wanted[n])]):
        return x
    wrong = [_if_equal(own[n], 1, 0, _if_equal(own[n], wanted[n], 0, 1)) for n in axes]
    strides = dict(zip(axes, builder.named([_if_equal(own[n], 1, 0, 1) for n in axes], wrong), strict=True))
    return builder.window(x, wanted, [0] * len(own), [strides.get(n, 1) for n in range(len(own))])


def _common_size(node: Node, sizes: Sequence[Extent]) -> Extent:
    """What the sizes of one axis broadcast to."""
    sizes = [size for size in sizes if not extents.is_exactly(size, 1)] or [1]
    if fixed := [size for size in sizes if extents.known(size)]:
        return fixed[0]

    def parts(size: Extent) -> list[Extent]:
        return next(([size, *within] for symbol, within in node.broadcasts if symbol.same_as(size)), [size])

    for size in sizes:
        if all(any(extents.same(other, part) for part in parts(size)) for other in sizes):
            return size
    [symbol] = node.builder.named([reduce(lambda a, b: _if_equal(a, 1, b, a), sizes)])
    node.broadcasts.append((symbol, [part for size in sizes for part in parts(size)]))
    return symbol


def _broadcast(node: Node, *shapes: list[Extent]) -> list[Extent]:
    rank = max(map(len, shapes))
    axes = zip(*([1] * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return [_common_size(node, sizes) for sizes in axes]


def _expand(node: Node) -> Graph:
    given = [
        _if_equal(size, -1, 1, size) if extents.known(size) or depends_on_data(size) else size for size in node.sizes(1)
    ]
    x, wanted = node.inputs[0], node.builder.settled(given)
    shape = _broadcast(node, node.shape(), wanted)
    if any(map(depends_on_data, given)):
        pairs = zip(wanted[::-1], shape[::-1], strict=False)
        wrong = [_if_equal(size, 1, 0, _if_equal(size, common, 0, 1)) for size, common in pairs]
        x = node.builder.provided(x, sum(wrong), 0, "its shape does not broadcast.")
    x = _stretched(node.builder, x, shape)
    return x if extents.same_shape(tuple(node.builder.sizes(x)), tuple(shape)) else op.broadcast_to(x, shape)


def _constant_of_shape(node: Node) -> Graph:
    value = onnx.numpy_helper.to_array(node.attributes["value"]).reshape(()) if "value" in node.attributes else None
    return op.broadcast_to(
        scalar(0, "float32") if value is None else host.constant(value), node.builder.settled(node.sizes(0))
    )


def _range(node: Node) -> Graph | None:
    if "int" not in (dtype := node.builder.dtype(node.inputs[0])):
        return None
    [start], [end], [step] = map(node.sizes, range(3))
    if extents.known(start, end) or not extents.known(step):
        return None
    [length] = node.builder.settled([simplified(extents.larger(-((start - end) // step), 0))])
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


def _run_time_slice(node: Node, axes: Sequence[int]) -> Graph:
    """Its bounds are worked out as tensors: in symbolic arithmetic, an end as large as an int64 would overflow."""
    builder, shape, zero, one = node.builder, node.shape(), scalar(0, "int64"), scalar(1, "int64")
    lengths = builder.vector([shape[axis] for axis in axes])
    has_steps = len(node.inputs) > 4 and node.inputs[4] is not None
    given = indices.clamped(builder, node.inputs[4], -(2**62), 2**62) if has_steps else scalar([1] * len(axes), "int64")
    backward = builder.cast(op.less(given, zero), "int64")

    def placed(index: Graph, least: Graph) -> Graph:
        index = builder.cast(index, "int64")
        from_start = op.where(op.less(index, zero), op.add(index, lengths), index)
        return builder.bind(op.minimum(op.maximum(from_start, least), op.subtract(lengths, backward)))

    starts, ends = placed(node.inputs[1], zero), placed(node.inputs[2], op.negative(backward))
    counts = op.negative(op.floor_divide(op.subtract(starts, ends), op.where(op.equal(given, zero), one, given)))
    steps = node.sizes(4, [1] * len(axes))
    sizes = node.builder.settled(node.sizes_of(builder.bind(counts)), [_if_equal(step, 0, 1, 0) for step in steps])
    firsts, strides = [0] * len(shape), [1] * len(shape)
    for axis, size, first, step in zip(axes, sizes, node.sizes_of(starts), steps, strict=True):
        shape[axis], firsts[axis], strides[axis] = size, first, step
    return builder.window(node.inputs[0], shape, firsts, strides)


def _slice(node: Node) -> Graph | None:
    if len(node.inputs) < 3:
        return None
    shape, starts, ends = node.shape(), node.sizes(1), node.sizes(2)
    axes, steps = node.sizes(3, range(len(starts))), node.sizes(4, [1] * len(starts))
    if depends_on_data(*starts, *ends) or not extents.known(*steps):
        return _run_time_slice(node, axes)
    is_fixed = extents.known(*starts, *ends, *(shape[axis] for axis in axes))
    firsts, strides = [0] * len(shape), [1] * len(shape)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        length, last = shape[axis], shape[axis] - 1 if step < 0 else shape[axis]
        firsts[axis], strides[axis] = _place(start, length, 0, last), int(np.clip(step, -_TO_THE_END, _TO_THE_END))
        span = (_place(end, length, -int(step < 0), last) - firsts[axis]) * (1 if step > 0 else -1)
        count = simplified((span + (abs(strides[axis]) - 1)) // abs(strides[axis]))
        if step < 0:  # An empty axis has no first element to start from.
            count = extents.smaller(count, length)
        shape[axis] = length if extents.same(count, length) else simplified(extents.larger(count, 0))
    if (
        is_fixed
        and all(shape[axis] for axis in axes)
        and min(steps, default=1) > 0
        and max(steps, default=1) < _TO_THE_END
    ):
        return None
    return node.builder.window(node.inputs[0], shape, firsts, strides)


def _folded_back(mode: bytes, at: Any, size: Extent, left: Extent, right: Extent) -> Any:
    """The element that a place in the padding repeats. Negative amounts crop first."""
    first = extents.larger(-left, 0)
    kept, at = extents.larger(size - first - extents.larger(-right, 0), 1), at.astype("int64") - extents.larger(left, 0)
    if mode == b"reflect":
        period = extents.larger(2 * kept - 2, 1)
        at = tirx.min(at % period, -at % period)
    elif mode == b"wrap":
        at = at % kept
    return extents.smaller(extents.larger(extents.smaller(at, kept - 1), 0) + first, size - 1)


def _pad(node: Node) -> Graph | None:
    """A negative amount crops."""
    builder, x, old, mode = node.builder, node.inputs[0], node.shape(), node.attributes.get("mode", b"constant")
    amounts = node.sizes(1, list(node.attributes.get("pads", ())))
    before, after = amounts[: len(old)], amounts[len(old) :]
    fits = extents.known(*old, *amounts) and min(amounts, default=0) >= 0
    if fits and (mode == b"constant" or all(amount < size for amount, size in zip(amounts, old * 2, strict=True))):
        return None
    if len(node.inputs) < 2 and mode == b"constant":
        return None
    shape = node.builder.settled(
        [simplified(n + left + right) for n, left, right in zip(old, before, after, strict=True)]
    )
    given = node.inputs[2] if len(node.inputs) > 2 else None
    filler = scalar(0, builder.dtype(x)) if given is None else builder.bind(op.reshape(given, ()))

    def padded(x: Any, filler: Any, shape: list[Extent], before: list[Extent], after: list[Extent]) -> Any:
        def element(*at: Any) -> Any:
            if mode == b"constant":
                inner = [i - left for i, left in zip(at, before, strict=True)]
            else:
                inner = [
                    i if all(extents.is_exactly(n, 0) for n in sides) else _folded_back(mode, i, size, *sides)
                    for i, size, *sides in zip(at, extents.shape_of(x), before, after, strict=True)
                ]
            inside = tirx.all(*(tirx.all(i >= 0, i < size) for i, size in zip(inner, x.shape, strict=True)))
            return tirx.if_then_else(inside, x(*inner), filler())

        return te.compute(shape, element, "pad")

    return builder.blocks.emit_te(padded, x, filler, shape, before, after, primfunc_name_hint="pad")


def _tile(node: Node) -> Graph | None:
    if extents.known(*(repeats := node.sizes(1))):
        return None
    shape = node.builder.settled([simplified(size * times) for size, times in zip(node.shape(), repeats, strict=True)])

    def tiled(x: Any, shape: list[Extent]) -> Any:
        return te.compute(shape, lambda *at: x(*(i % size for i, size in zip(at, x.shape, strict=True))), "tile")

    return node.builder.blocks.emit_te(tiled, node.inputs[0], shape, primfunc_name_hint="tile")


def _non_zero(node: Node) -> Graph:
    """TVM's own calls back into Python, which a deployed module cannot."""
    builder, x, shape = node.builder, node.inputs[0], node.shape() or [1]
    size = extents.product(shape)
    flags = builder.cast(op.reshape(builder.cast(x, "bool"), [size]), "int64")
    [count] = node.builder.settled(node.sizes_of(builder.bind(op.sum(flags))))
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
    if all(host.constant_value(x) is not None for x in node.inputs):
        return None
    return op.take(node.inputs[0], node.inputs[1], node.attributes["axis"])


def _one_hot(node: Node) -> Graph:
    """An index out of range sets no element."""
    builder, [depth], rank = node.builder, node.sizes(1), len(node.shape()) + 1
    axis = indices.axis_of(node.attributes.get("axis", -1), rank)
    index = op.expand_dims(builder.cast(node.inputs[0], "int64"), axis)
    index = op.where(op.less(index, scalar(0, "int64")), op.add(index, builder.number(depth)), index)
    off, on = (op.take(node.inputs[2], scalar(n, "int64"), 0) for n in range(2))
    return op.where(op.equal(index, builder.positions(builder.settled([depth])[0], rank - axis - 1)), on, off)


def _compress(node: Node) -> Graph:
    chosen = op.reshape(_non_zero(replace(node, inputs=node.inputs[1:])), [-1])
    return op.take(node.inputs[0], chosen, node.attributes["axis"])


def _aligned(node: Node) -> None:
    """Relax gives up on the shape of a broadcast unless it can prove the sizes equal."""
    shapes = [node.shape(n) for n in range(len(node.inputs))]
    if not all(extents.known(*shape) for shape in shapes):
        shape = _broadcast(node, *shapes)
        node.inputs[:] = [_stretched(node.builder, x, shape) for x in node.inputs]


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


def _scatter_elements(node: Node) -> Graph:
    x, index, updates = node.inputs
    updates = node.builder.checked(updates, node.shape(1))
    return indices.scattered(node.builder, x, index, updates, node.attributes["axis"], reduction_of(node.attributes))


def _is_infinite(node: Node) -> Graph | None:
    positive, negative = (node.attributes.get(f"detect_{sign}", 1) for sign in ("positive", "negative"))
    if positive and negative:
        return None
    x = node.builder.widened(node.inputs[0])
    if not positive and not negative:
        return op.zeros_like(x, "bool")
    return op.equal(x, scalar(np.inf if positive else -np.inf, node.builder.dtype(x)))


def _suppression(node: Node) -> None:
    """TVM's puts a default in place of a setting that is not constant, and its default drops negative scores."""
    if any(x is not None and host.constant_value(x) is None for x in node.inputs[2:]):
        raise NotImplementedError("its thresholds and max_output_boxes_per_class must be constants")
    node.inputs.extend([None] * (5 - len(node.inputs)))
    for n, default in ((3, 0), (4, np.finfo("float32").min)):
        if node.inputs[n] is None:
            node.inputs[n] = scalar(default, "float32")


def _resize(node: Node) -> None:
    if len(node.inputs) > 3 and node.inputs[3] is not None and not extents.known(*node.sizes(3)):
        node.inputs[3] = relax.ShapeExpr(node.builder.settled(node.sizes(3)))


_BROADCASTING = (
    "Add Sub Mul Div Pow Mod Where And Or Xor Less LessOrEqual Greater GreaterOrEqual "
    "Sum Mean BitShift BitwiseAnd BitwiseOr BitwiseXor"
)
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
    **dict.fromkeys(("Scatter", "ScatterElements"), _scatter_elements),
    "Compress": _compress,
    "OneHot": _one_hot,
    "Resize": _resize,
    "IsInf": _is_infinite,
    "NonMaxSuppression": _suppression,
    **{
        "Equal": partial(_compared, op.equal),
        "Min": partial(_compared, op.minimum),
        "Max": partial(_compared, op.maximum),
    },
    **dict.fromkeys(_BROADCASTING.split(), _aligned),
}
