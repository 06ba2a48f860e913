"""The fans of a model's weights, from the operators that use them."""

from __future__ import annotations

import math
import re
from typing import Any

from topi_kernels import extents

from ..core.op import Graph
from ..hosts import host

Fans = tuple[int, int]

_SAME_AXES = ("astype", "cast", "copy")
_PRODUCTS = ("matmul", "nn.matmul", "nn.dense", "nn.batch_matmul")


def _of_a_convolution(call: Graph, weight: tuple[int, ...], data: extents.Shape) -> Fans | None:
    """Each output sees the channels of one group, and each input feeds the outputs of one group."""
    attrs = call.attrs
    if not (attrs.data_layout.isupper() and attrs.kernel_layout.isupper()):  # An axis is split in two.
        return None
    if not extents.known(channels := data[attrs.data_layout.index("C")]):
        return None
    taps = math.prod(size for size, axis in zip(weight, attrs.kernel_layout, strict=True) if axis not in "IO")
    return channels // int(attrs.groups) * taps, math.prod(weight) // max(channels, 1)


def _of_a_product(name: str, call: Graph, place: int, weight: tuple[int, ...]) -> Fans:
    """The inputs lie along the axis that the product sums over."""
    is_transposed = getattr(call.attrs, ("transpose_a", "transpose_b")[place], name == "nn.dense" and place == 1)
    rows, columns = weight[-2:]
    return (columns, rows) if bool(is_transposed) == (place == 1) else (rows, columns)


def fans_in_use(model: Any) -> dict[str, Fans | None]:
    """By the weight's name, for those that a convolution or a matrix product uses. The first such use counts."""
    parameters, calls = host.calls_of(model)
    found: dict[str, Fans | None] = {}
    for result, call, shapes in calls:
        name = host.graphs.op_name(call)
        for place, (operand, shape) in enumerate(zip(call.args, shapes, strict=True)):
            if operand not in parameters or shape is None or len(shape) < 2 or not extents.known(*shape):
                continue
            if name in (*_SAME_AXES, "transpose", "permute_dims"):
                parameters[result] = parameters[operand]
            elif name in _PRODUCTS:
                found.setdefault(parameters[operand], _of_a_product(name, call, place, shape))
            elif re.fullmatch(r"nn\.conv\dd(_transpose)?", name) and place == 1 and shapes[0] is not None:
                found.setdefault(parameters[operand], _of_a_convolution(call, shape, shapes[0]))
    return found
