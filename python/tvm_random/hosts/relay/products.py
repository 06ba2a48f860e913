"""Rewrites the matrix products and convolutions that Relay cannot compile or run as ones that it can."""

from __future__ import annotations

import numpy as np
from tvm import relay

from topi_kernels import extents

from ...core.op import Graph
from ..accuracy import CONVOLUTIONS
from .exprs import constant, from_relay
from .rewriting import Rule, with_attributes

MATRIX_PRODUCTS = ("nn.dense", "nn.matmul", "nn.batch_matmul")


def _padded(x: Graph, dtype: str, widths: list[tuple[int, int]]) -> Graph:
    return relay.nn.pad(x, widths, constant(np.zeros((), dtype)))


def _without_empty_axes(call: Graph, rebuilt: Graph) -> Graph | None:
    """Relay's schedules fail on an empty axis. Each gets a row of zeros, and the result is cut back to its shape."""
    types = [from_relay(x.checked_type) for x in call.args]
    widths = [[(0, int(extents.is_exactly(size, 0))) for size in found.shape] for found in types]
    if not any((0, 1) in own for own in widths) or getattr(call.attrs, "groups", 1) != 1:
        return None
    operands = [_padded(x, found.dtype, own) for x, found, own in zip(rebuilt.args, types, widths, strict=True)]
    result = relay.annotation.stop_fusion(relay.Call(call.op, operands, call.attrs))
    for axis, size in enumerate(from_relay(call.checked_type).shape):
        if extents.known(size):
            result = relay.take(result, constant(np.arange(size)), axis)
    return result


def _in_two_dimensions(call: Graph, rebuilt: Graph) -> Graph | None:
    """Relay cannot work out the run-time shape of a `conv1d`. It becomes a `conv2d` of an image with one row."""
    if not relay.ty.is_dynamic(call.checked_type):
        return None
    attrs = call.attrs
    layouts = attrs.data_layout, attrs.kernel_layout
    operands = [relay.expand_dims(x, layout.index("W")) for x, layout in zip(rebuilt.args, layouts, strict=True)]
    result = relay.nn.conv2d(
        *operands,
        strides=(1, *attrs.strides),
        padding=(0, attrs.padding[0], 0, attrs.padding[-1]),
        dilation=(1, *attrs.dilation),
        groups=attrs.groups,
        data_layout=layouts[0].replace("W", "HW"),
        kernel_layout=layouts[1].replace("W", "HW"),
        out_dtype=attrs.out_dtype,
    )
    return relay.squeeze(result, [layouts[0].index("W")])


def _padded_beforehand(call: Graph, rebuilt: Graph) -> Graph | None:
    """When Relay works out the run-time shape of a `conv2d`, it takes the padding to be the same on both sides."""
    top, left, bottom, right = list(map(int, call.attrs.padding)) * (4 // len(call.attrs.padding))
    if not relay.ty.is_dynamic(call.checked_type) or (top, left) == (bottom, right):
        return None
    dtype, widths = from_relay(call.args[0].checked_type).dtype, {"H": (top, bottom), "W": (left, right)}
    x = _padded(rebuilt.args[0], dtype, [widths.get(letter, (0, 0)) for letter in call.attrs.data_layout])
    attrs = with_attributes(call.attrs, padding=[0] * 4)
    return relay.Call(call.op, [x, rebuilt.args[1]], attrs)


# Each set of rules is applied to what the one before it made.
REWRITES: list[dict[str, Rule]] = [
    dict.fromkeys((*MATRIX_PRODUCTS, *CONVOLUTIONS), _without_empty_axes),
    {"nn.conv1d": _in_two_dimensions},
    {"nn.conv2d": _padded_beforehand},
]
