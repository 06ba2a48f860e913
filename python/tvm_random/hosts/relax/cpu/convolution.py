"""A convolution as a product of its weights with shifted copies of its input, so that it divides into register tiles.

The input is padded, split into a *phase* for each remainder by the stride, and flattened. Each tap of the kernel then
reads consecutive elements at a fixed offset. The results that lie over the padding are computed too, and dropped.
A transposed convolution is one of stride 1, with an output channel for each phase of its result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import relax, te, tirx

from topi_kernels import extents
from topi_kernels._tvm import Expr, Tensor
from topi_kernels.extents import Extent

from ....core.op import Graph
from ..kernels import OPAQUE
from .blocks import TILE
from .registers import Registers, rounded_up

_INJECTIVE = {"op_pattern": 2}


@dataclass(frozen=True)
class _Axis:
    """Result i reads the input at `i * stride + tap * dilation - before`."""

    taps: int
    stride: int
    dilation: int
    before: int
    spread: int = 1  # For a transposed convolution: the number of phases in the result,
    crop: int = 0  # and where in those it starts.

    @property
    def phases(self) -> int:
        return min(self.stride, (self.taps - 1) * self.dilation + 1)

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation // self.stride

    def padded(self, results: Extent) -> Extent:
        """The length of one phase of the input."""
        return self.reach + (
            results if self.spread == 1 and not self.crop else (results + (self.crop + self.spread - 1)) // self.spread
        )


def _flat(coordinates: Sequence[Any], sizes: Sequence[Any]) -> Any:
    position = 0
    for at, size in zip(coordinates, sizes, strict=True):
        position = position * size + at
    return position


def _unflat(position: Expr, sizes: Sequence[int]) -> list[Expr]:
    return [position // math.prod(sizes[n + 1 :]) % size for n, size in enumerate(sizes)]


def _reordered(values: Sequence[Any], layout: str, wanted: str) -> list[Any]:
    return [values[layout.index(letter)] for letter in wanted]


class _Convolution:
    """Symbolic sizes come from the tensors of each stage, which has variables of its own."""

    def __init__(self, call: Graph, registers: Registers) -> None:
        attrs, self.space = call.attrs, "DHW"[5 - call.ty.ndim :]
        self.attrs, self.transposed, self.groups = attrs, call.op.name.endswith("transpose"), int(attrs.groups)
        self.result = _reordered(extents.shape_of(call.ty), attrs.out_layout, "NC" + self.space)
        self.kernel = _reordered(extents.shape_of(call.args[1].ty), attrs.kernel_layout, self.space)
        settings = zip(
            self.kernel, *(map(int, each) for each in (attrs.strides, attrs.dilation, attrs.padding)), strict=False
        )
        self.axes = [self._axis(*setting) for setting in settings]
        self.outputs = self.result[1] // self.groups  # These two count the channels of one group.
        self.inputs = _reordered(extents.shape_of(call.args[0].ty), attrs.data_layout, "C")[0] // self.groups
        self.rows = self.outputs * math.prod(axis.spread for axis in self.axes)
        self.grid = [axis.padded(size) for axis, size in zip(self.axes, self.result[2:], strict=True)]
        pitch = extents.product(self.grid[1:])
        columns = (self.grid[0] - self.axes[0].reach) * pitch
        self.height, self.width = registers.tile(self.rows, columns, call.ty.dtype.dtype) or (1, 1)
        self.columns = rounded_up(columns, self.width)
        # With room for the last tile's reads. An odd pitch of channels keeps them from sharing sets of the cache.
        slack = extents.ceil_div(self.width, pitch) + 1 if extents.known(pitch) else self.width
        self.grid[0] = self.grid[0] + slack
        if len(self.grid) == 1:
            self.grid[0] = (self.grid[0] + 15) // 32 * 32 + 16

    def _axis(self, taps: int, stride: int, dilation: int, before: int) -> _Axis:
        if not self.transposed:
            return _Axis(taps, stride, dilation, before)
        each = extents.ceil_div((taps - 1) * dilation + 1, stride)
        return _Axis(each, 1, 1, each - 1, stride, before)

    def phases(self, x: Tensor, grid: Sequence[Expr]) -> Tensor:
        batch, channels, *sizes = _reordered(x.shape, self.attrs.data_layout, "NC" + self.space)
        counts = [axis.phases for axis in self.axes]

        def element(n: Expr, c: Expr, phase: Expr, *at: Expr) -> Expr:
            places = [
                i * a.stride + p - a.before for i, p, a in zip(at, _unflat(phase, counts), self.axes, strict=True)
            ]
            inside = tirx.all(*(tirx.all(place >= 0, place < size) for place, size in zip(places, sizes, strict=True)))
            value = x(*_reordered([n, c, *places], "NC" + self.space, self.attrs.data_layout))
            return tirx.if_then_else(inside, value, tirx.const(0, x.dtype))

        return _compute([batch, channels, math.prod(counts), *grid], element, "phases")

    def _weight(self, w: Tensor, group: Expr, row: Expr, c: Expr, taps: Sequence[Expr]) -> Expr:
        layouts = "OI" + self.space, self.attrs.kernel_layout
        if not self.transposed:
            return w(*_reordered([group * self.outputs + row, c, *taps], *layouts))
        output, *phases = _unflat(row, [self.outputs, *(axis.spread for axis in self.axes)])
        places = [p + (a.taps - 1 - tap) * a.spread for p, tap, a in zip(phases, taps, self.axes, strict=True)]
        steps = list(zip(places, map(int, self.attrs.dilation), self.kernel, strict=True))
        exists = tirx.all(*(tirx.all(place % step == 0, place // step < size) for place, step, size in steps))
        value = w(
            *_reordered([output, group * self.inputs + c, *(place // step for place, step, _ in steps)], *layouts)
        )
        return tirx.if_then_else(exists, value, tirx.const(0, w.dtype))

    def panels(self, w: Tensor) -> Tensor:
        def element(group: Expr, panel: Expr, c: Expr, *at: Expr) -> Expr:
            return self._weight(
                w, group, tirx.min(panel * self.height + at[-1], extents.expr(self.rows - 1)), c, at[:-1]
            )

        count = extents.ceil_div(self.rows, self.height)
        return _compute([self.groups, count, self.inputs, *(a.taps for a in self.axes), self.height], element, "panels")

    def tiles(self, x: Tensor, panels: Tensor, sizes: Sequence[Expr]) -> Tensor:
        columns, *grid = sizes
        c, *taps = (te.reduce_axis((0, extents.expr(n))) for n in (self.inputs, *(axis.taps for axis in self.axes)))
        shifts = [(tap.var * axis.dilation, axis) for tap, axis in zip(taps, self.axes, strict=True)]
        phase = _flat([shift % axis.stride for shift, axis in shifts], [axis.phases for axis in self.axes])
        offset = _flat([shift // axis.stride for shift, axis in shifts], grid)

        def element(n: Expr, group: Expr, row: Expr, column: Expr) -> Expr:
            weight = panels(group, row // self.height, c, *taps, row % self.height)
            return te.sum(weight * x(n, group * self.inputs + c, phase, column + offset), [c, *taps])

        shape = [x.shape[0], self.groups, rounded_up(self.rows, self.height), columns // self.width * self.width]
        return _compute(shape, element, "tiles", {TILE: [self.height, self.width]})

    def cropped(self, tiles: Tensor, shape: Sequence[Expr], grid: Sequence[Expr]) -> Tensor:
        def element(*at: Expr) -> Expr:
            n, channel, *places = _reordered(at, self.attrs.out_layout, "NC" + self.space)
            shifted = [(place + axis.crop, axis.spread) for place, axis in zip(places, self.axes, strict=True)]
            row = _flat([channel % self.outputs, *(p % s for p, s in shifted)], [1, *(s for _, s in shifted)])
            return tiles(n, channel // self.outputs, row, _flat([p // s for p, s in shifted], grid))

        return _compute(shape, element, "cropped")


def _compute(shape: Sequence[Any], element: Callable[..., Expr], name: str, attrs: Any = None) -> Tensor:
    return te.compute(list(map(extents.expr, shape)), lambda *at: element(*at), name, attrs=attrs)


def _shape(sizes: Sequence[Extent]) -> Graph:
    return relax.ShapeExpr(list(map(extents.expr, sizes)))


def convolution(builder: Any, call: Graph, registers: Registers, is_constant: Any) -> Graph | None:
    (x, weights), layouts = call.args, (call.attrs.data_layout, call.attrs.kernel_layout, call.attrs.out_layout)
    if not all(layout.isalpha() and layout.isupper() for layout in layouts) or not extents.known(
        *extents.shape_of(weights.ty)
    ):
        return None
    if not extents.known(extents.shape_of(x.ty)[layouts[0].index("C")]):
        return None
    plan = _Convolution(call, registers)
    grid = _shape(plan.grid)
    phases = builder.emit_te(plan.phases, x, grid, primfunc_name_hint="phases", primfunc_attrs=_INJECTIVE)
    flat = builder.emit(relax.op.reshape(phases, [*extents.shape_of(phases.ty)[:3], extents.product(plan.grid)]))
    panels = builder.emit_te(plan.panels, weights, primfunc_name_hint="panels")
    sizes, opaque = _shape([plan.columns, *plan.grid]), {"op_pattern": OPAQUE}
    tiles = builder.emit_te(plan.tiles, flat, panels, sizes, primfunc_name_hint="convolution", primfunc_attrs=opaque)
    shape = _shape(extents.shape_of(call.ty))
    return builder.call_te(plan.cropped, tiles, shape, grid, primfunc_name_hint="cropped", primfunc_attrs=_INJECTIVE)
