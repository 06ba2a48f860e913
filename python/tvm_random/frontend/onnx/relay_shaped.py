"""ONNX's operators that take sizes as operands, for Relay, whose own converters trust those to be in range.

A converter returns None to leave a node to TVM's.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from tvm.relay.frontend.common import fold_constant

from ...array.core import Array, asarray, known, stock, wrap
from ...hosts import host
from .. import indices
from ..indices import Size, constant
from .indices import Attributes, Inputs, optional, reduction_of


def _entry(vector: Array, n: int) -> Size:
    return stock("take", vector.astype("int64"), constant(n)) if known(vector) is None else int(known(vector).flat[n])


def _steps(span: Array, step: Array) -> Array:
    """0, 1, ... for each step that starts inside the span."""
    stands = (step == 0).astype("int64") if known(step) is None else int(known(step) == 0)
    step = step + asarray(stands, step.dtype)
    if step.dtype.kind == "i":
        count = stock("divide", span + step - stock("sign", step), step)
    else:
        count = np.ceil(span.astype("float64") / step)
    count = indices.provided(np.maximum(count.astype("int64"), 0), stands, 0, "its step is 0. Use another.")
    return indices.positions(wrap(fold_constant(host.unwrap(count))))


def _range(inputs: Inputs, _: Attributes) -> Array:
    values = [x.item() for x in map(known, inputs) if x is not None]
    if len(values) == 3 and values[2]:
        return constant(np.arange(*values, dtype=inputs[0].dtype), inputs[0].dtype)
    start, limit, step = (x.reshape(()) for x in inputs)
    return _steps(limit - start, step).astype(start.dtype) * step + start


def _sliced(x: Array, axis: int, size: Size, start: Size, end: Size, step: Size) -> Array:
    if all(isinstance(n, int) for n in (size, start, end, step)):
        kept = range(size)[max(start, -size) : end : step]
        if not kept:
            return stock("take", x, indices.positions(0), axis)
        stop = kept[-1] + 1 if step > 0 else kept[-1] - size - 1
        return stock("strided_slice", x, [kept[0]], [stop], [max(min(step, size), -size)], [axis])
    if all(isinstance(n, int) for n in (start, end, step)) and step > 0:  # The usual case, in fewer kernels.
        start, end = (np.maximum(size + at, 0) if at < 0 else np.minimum(size, at) for at in (start, end))
        places = stock("arange", start, np.maximum(start, end), constant(min(step, 2**62)), "int64")
        return stock("take", x, places, axis)
    step = asarray(step).clip(-(2**62), 2**62)
    backward = (step < 0).astype("int64")
    start, end = (
        indices.from_start(asarray(at), size).clip(least, size - backward)
        for at, least in ((start, 0), (end, -backward))
    )
    return stock("take", x, _steps(end - start, step) * step + start, axis)


def _slice(inputs: Inputs, attributes: Attributes) -> Array:
    x, sizes = inputs[0], inputs[0].shape
    if len(inputs) == 1:  # Before opset 10.
        inputs = [
            x,
            *(constant(attributes[name], "int64") for name in ("starts", "ends", "axes") if name in attributes),
        ]
    given, steps = optional(inputs, 3), optional(inputs, 4)
    for n in range(inputs[1].shape[0]):
        axis = n if given is None else indices.axis_of(_entry(given, n), len(sizes))
        start, end = _entry(inputs[1], n), _entry(inputs[2], n)
        x = _sliced(x, axis, sizes[axis], start, end, 1 if steps is None else _entry(steps, n))
    return x


def _pad(inputs: Inputs, attributes: Attributes) -> Array | None:
    """TVM's reflects once at most, and cannot both crop and repeat."""
    x, sizes, mode = inputs[0], inputs[0].shape, attributes.get("mode", b"constant")
    if mode == b"constant":
        return None
    given = inputs[1] if len(inputs) > 1 else constant(attributes.get("pads", attributes.get("paddings")), "int64")
    amounts = [_entry(given, n) for n in range(2 * len(sizes))]
    sides = [(n, size, amounts[n], amounts[n + len(sizes)]) for n, size in enumerate(sizes)]
    sides = [side for side in sides if not all(indices.same(amount, 0) for amount in side[2:])]
    is_fixed = all(isinstance(n, int) for side in sides for n in side)
    if mode != b"wrap" and is_fixed and all(0 <= n < size for _, size, *both in sides for n in both):
        return None
    for axis, size, *both in sides:
        left, right = map(asarray, both)
        kept = size + np.minimum(left, 0) + np.minimum(right, 0)
        at = _steps(size + left + right, constant(1)) - np.maximum(left, 0)
        if mode == b"reflect":
            period = np.maximum(2 * kept - 2, 1)
            at = stock("mod", abs(at), period)
            at = np.minimum(at, period - at)
        elif mode == b"wrap":
            period = np.maximum(kept, 1)
            at = stock("mod", stock("mod", at, period) + period, period)
        at = at.clip(0, kept - 1) - np.minimum(left, 0)
        x = stock("take", x, indices.inside(at, [size], wraps=False), axis)
    return x


def _expand(inputs: Inputs, _: Attributes) -> None:
    """TVM's checks no size that is not fixed."""
    if known(inputs[1]) is None:
        for size, n in zip(inputs[0].shape[::-1], range(inputs[1].shape[0])[::-1], strict=False):
            if not indices.same(size, 1):
                wanted = _entry(inputs[1], n)
                wrong = (size - 1) * np.maximum(wanted - 1, 0) * (size - wanted)
                inputs[1] = indices.provided(inputs[1], abs(wrong), 0, "its shape does not broadcast.")


def _scatter_elements(inputs: Inputs, attributes: Attributes) -> Array:
    x, index, updates = inputs
    return indices.scattered(x, index, updates, attributes["axis"], reduction_of(attributes))


CONVERTERS: dict[str, Callable[[Inputs, Attributes], Array | None]] = {
    "Range": _range,
    "Slice": _slice,
    "Pad": _pad,
    "Expand": _expand,
    "Gather": lambda inputs, attributes: stock("take", inputs[0], inputs[1], attributes["axis"]),
    **dict.fromkeys(("Scatter", "ScatterElements"), _scatter_elements),
}
