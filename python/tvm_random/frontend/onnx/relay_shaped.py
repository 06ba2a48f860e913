"""ONNX's operators that take sizes as operands, for Relay, whose own converters trust those to be in range.

A converter returns None to leave a node to TVM's.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from tvm import relay
from tvm.relay.frontend.common import fold_constant

from ...core.op import Graph
from ...hosts import host
from .. import indices
from ..builder import Builder, Size, scalar
from .indices import Attributes, Inputs, optional, reduction_of

_ZERO, _ONE = scalar(0, "int64"), scalar(1, "int64")


def _entry(builder: Builder, vector: Graph, n: int) -> Size:
    if (constant := host.constant_value(vector)) is not None:
        return int(constant.flat[n])
    return relay.take(builder.cast(vector, "int64"), relay.const(n))


def _steps(builder: Builder, span: Graph, step: Graph) -> Graph:
    """0, 1, ... for each step that starts inside the span."""
    dtype, known = builder.dtype(step), host.constant_value(step)
    stands = int(known == 0) if known is not None else relay.cast(relay.equal(step, scalar(0, dtype)), "int64")
    step = step + relay.cast(builder.number(stands), dtype)
    if "int" in dtype:
        count = relay.divide(span + step - relay.sign(step), step)
    else:
        count = relay.ceil(relay.cast(span, "float64") / relay.cast(step, "float64"))
    count = relay.maximum(relay.cast(count, "int64"), _ZERO)
    return builder.positions(fold_constant(builder.provided(count, stands, 0, "its step is 0. Use another.")))


def _range(builder: Builder, inputs: Inputs, _: Attributes) -> Graph | None:
    known = [x.item() for x in map(host.constant_value, inputs) if x is not None]
    if len(known) == 3 and known[2]:
        return host.constant(np.arange(*known, dtype=builder.dtype(inputs[0])))
    start, limit, step = (relay.reshape(x, []) if builder.sizes(x) else x for x in inputs)
    return builder.cast(_steps(builder, limit - start, step), builder.dtype(start)) * step + start


def _sliced(builder: Builder, x: Graph, axis: int, size: Size, start: Size, end: Size, step: Size) -> Graph:
    if all(isinstance(n, int) for n in (size, start, end, step)):
        kept = range(size)[max(start, -size) : end : step]
        if not kept:
            return relay.take(x, builder.positions(0), axis)
        stop = kept[-1] + 1 if step > 0 else kept[-1] - size - 1
        return relay.strided_slice(x, [kept[0]], [stop], [max(min(step, size), -size)], [axis])
    if all(isinstance(n, int) for n in (start, end, step)) and step > 0:  # The usual case, in fewer kernels.
        start, end = (
            relay.maximum(size + builder.number(at), _ZERO) if at < 0 else relay.minimum(size, builder.number(at))
            for at in (start, end)
        )
        return relay.take(
            x, relay.arange(start, relay.maximum(start, end), builder.number(min(step, 2**62)), "int64"), axis
        )
    size, step = builder.number(size), indices.clamped(builder, builder.number(step), -(2**62), 2**62)
    backward = relay.cast(relay.less(step, _ZERO), "int64")
    start, end = (
        indices.clamped(builder, relay.where(at < _ZERO, at + size, at), least, size - backward)
        for at, least in ((builder.number(start), _ZERO), (builder.number(end), relay.negative(backward)))
    )
    return relay.take(x, _steps(builder, end - start, step) * step + start, axis)


def _slice(builder: Builder, inputs: Inputs, attributes: Attributes) -> Graph:
    x, sizes = inputs[0], builder.sizes(inputs[0])
    if len(inputs) == 1:  # Before opset 10.
        inputs = [x, *(scalar(attributes[name], "int64") for name in ("starts", "ends", "axes") if name in attributes)]
    given, steps = optional(inputs, 3), optional(inputs, 4)
    for n in range(builder.sizes(inputs[1])[0]):
        axis = n if given is None else indices.axis_of(_entry(builder, given, n), len(sizes))
        start, end = _entry(builder, inputs[1], n), _entry(builder, inputs[2], n)
        x = _sliced(builder, x, axis, sizes[axis], start, end, 1 if steps is None else _entry(builder, steps, n))
    return x


def _pad(builder: Builder, inputs: Inputs, attributes: Attributes) -> Graph | None:
    """TVM's reflects once at most, and cannot both crop and repeat."""
    x, sizes, mode = inputs[0], builder.sizes(inputs[0]), attributes.get("mode", b"constant")
    if mode == b"constant":
        return None
    given = inputs[1] if len(inputs) > 1 else scalar(attributes.get("pads", attributes.get("paddings")), "int64")
    amounts = [_entry(builder, given, n) for n in range(2 * len(sizes))]
    sides = [(n, size, amounts[n], amounts[n + len(sizes)]) for n, size in enumerate(sizes)]
    sides = [side for side in sides if not all(builder.same(amount, 0) for amount in side[2:])]
    is_fixed = all(isinstance(n, int) for side in sides for n in side)
    if mode != b"wrap" and is_fixed and all(0 <= n < size for _, size, *both in sides for n in both):
        return None
    for axis, size, *both in sides:
        left, right = map(builder.number, both)
        kept = builder.number(size) + relay.minimum(left, _ZERO) + relay.minimum(right, _ZERO)
        at = _steps(builder, builder.number(size) + left + right, _ONE) - relay.maximum(left, _ZERO)
        if mode == b"reflect":
            period = relay.maximum(kept + kept - _ONE - _ONE, _ONE)
            at = relay.mod(relay.abs(at), period)
            at = relay.minimum(at, period - at)
        elif mode == b"wrap":
            period = relay.maximum(kept, _ONE)
            at = relay.mod(relay.mod(at, period) + period, period)
        at = indices.clamped(builder, at, 0, kept - _ONE) - relay.minimum(left, _ZERO)
        x = relay.take(x, indices.inside(builder, at, [size], wraps=False), axis)
    return x


def _expand(builder: Builder, inputs: Inputs, _: Attributes) -> None:
    """TVM's checks no size that is not fixed."""
    if host.constant_value(inputs[1]) is None:
        for size, n in zip(builder.sizes(inputs[0])[::-1], range(builder.sizes(inputs[1])[0])[::-1], strict=False):
            if not builder.same(size, 1):
                size, wanted = builder.number(size), _entry(builder, inputs[1], n)
                wrong = (size - _ONE) * relay.maximum(wanted - _ONE, _ZERO) * (size - wanted)
                inputs[1] = builder.provided(inputs[1], relay.abs(wrong), 0, "its shape does not broadcast.")


def _scatter_elements(builder: Builder, inputs: Inputs, attributes: Attributes) -> Graph:
    x, index, updates = inputs
    return indices.scattered(builder, x, index, updates, attributes["axis"], reduction_of(attributes))


CONVERTERS: dict[str, Callable[[Builder, Inputs, Attributes], Graph | None]] = {
    "Range": _range,
    "Slice": _slice,
    "Pad": _pad,
    "Expand": _expand,
    "Gather": lambda _, inputs, attributes: relay.take(inputs[0], inputs[1], attributes["axis"]),
    **dict.fromkeys(("Scatter", "ScatterElements"), _scatter_elements),
}
