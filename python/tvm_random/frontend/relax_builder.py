"""The importers' view of Relax."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tvm import relax, te, tirx

from topi_kernels import extents
from topi_kernels.extents import Extent

from ..core.op import Graph
from ..hosts import host
from .builder import Builder, scalar
from .onnx.sizes import depends_on_data, integer, simplified


class RelaxBuilder(Builder):
    op = relax.op

    def __init__(self, blocks: Any) -> None:
        self.blocks = blocks

    def bind(self, x: Graph) -> Graph:
        """Dimensions that have no names, as after a Reshape to a run-time shape, are given new ones."""
        if host.constant_value(x) is not None:
            return x
        x = x if isinstance(x, relax.Var) else self.blocks.emit(x)
        found = x.ty
        if not isinstance(found, relax.TensorType) or isinstance(found.shape, relax.ShapeExpr):
            return x
        if found.ndim < 0:
            raise ValueError("the rank of its input is not known. Declare the shapes of the model's inputs.")
        sizes = [tirx.Var(f"size{axis}", "int64") for axis in range(found.ndim)]
        return self.blocks.match_cast(x, relax.TensorType(sizes, found.dtype))

    def dtype(self, x: Graph) -> str:
        return str(self.bind(x).ty.dtype.dtype)

    def shape(self, x: Graph) -> list[Any]:
        return list(self.bind(x).ty.shape.values)

    def cast(self, x: Graph, dtype: str) -> Graph:
        x = self.bind(x)
        return x if self.dtype(x) == dtype else self.bind(relax.op.astype(x, dtype))

    def sizes(self, x: Graph) -> list[Extent]:
        return [extents.extent(size) for size in self.shape(x)]

    def number(self, size: Extent) -> Graph:
        if extents.known(size):
            return scalar(size, "int64")
        return self.blocks.emit_te(lambda n: te.compute((), lambda: n, "size"), size, primfunc_name_hint="size")

    def vector(self, sizes: Sequence[Extent]) -> Graph:
        if extents.known(*sizes):
            return scalar(sizes, "int64")
        return self.bind(relax.op.concat([relax.op.reshape(self.number(size), [1]) for size in sizes]))

    def same(self, a: Extent, b: Extent) -> bool:
        return extents.same(a, b)

    def smaller(self, a: Extent, b: Extent) -> Extent:
        return simplified(extents.smaller(a, b))

    def positions(self, size: Extent, axes_after: int = 0) -> Graph:
        return self.bind(relax.op.reshape(relax.op.arange(0, size, 1, "int64"), [size, *[1] * axes_after]))

    def reshape_like(self, x: Graph, like: Graph) -> Graph:
        return self.bind(relax.op.reshape(x, self.shape(like)))

    def provided(self, x: Graph, size: Extent, most: Extent, complaint: str) -> Graph:
        excess = 0 if extents.same(size, most) else simplified(extents.larger(size - most, 0))
        if extents.known(excess):
            if excess:
                raise ValueError(complaint)
            return x
        [zero] = self.named([0], zeros=[excess])  # A check whose result is unused would be removed.
        return self.bind(relax.op.memory.view(x, None, None, zero))

    def entries(self, x: Graph) -> list[Extent]:
        """New symbols for those of an integer tensor of a fixed size."""
        symbols = [integer() for _ in range(math.prod(map(int, self.shape(x))))]
        flat = self.bind(relax.op.reshape(self.cast(x, "int64"), [len(symbols)]))
        self.blocks.match_cast(self.blocks.emit(relax.op.tensor_to_shape(flat)), relax.ShapeType(symbols))
        return symbols

    def settled(self, sizes: list[Extent], zeros: Sequence[Extent] = ()) -> list[Extent]:
        """As the sizes of a result. Those from the data get symbols of their own, since they cannot be negative."""
        if not (open_ := [n for n, size in enumerate(sizes) if depends_on_data(size)]):
            return sizes
        symbols = self.named([extents.larger(sizes[n], 0) for n in open_], zeros)
        return [symbols[open_.index(n)] if n in open_ else size for n, size in enumerate(sizes)]

    def named(self, sizes: Sequence[Extent], zeros: Sequence[Extent] = ()) -> list[Extent]:
        """New symbols for sizes that are not negative. Working them out fails at run time unless `zeros` are 0."""
        symbols, given = [tirx.Var("size", "int64") for _ in sizes], [*sizes, *zeros]
        # Unless the values are hidden, Relax puts them back in place of the symbols.
        shape = relax.ShapeExpr([extents.expr(size) for size in given])
        hidden = relax.op.call_pure_packed("vm.builtin.copy", shape, ty_args=relax.ShapeType(ndim=len(given)))
        self.blocks.match_cast(hidden, relax.ShapeType([*symbols, *(extents.expr(0) for _ in zeros)]))
        return symbols

    def window(self, x: Graph, shape: list[Extent], firsts: list[Extent], strides: list[Extent]) -> Graph:
        """A strided slice that is known to lie inside `x`."""

        def sliced(x: Any, shape: list[Extent], firsts: list[Extent], strides: list[Extent]) -> Any:
            return te.compute(
                shape, lambda *at: x(*(a + i * n for a, i, n in zip(firsts, at, strides, strict=True))), "slice"
            )

        return self.blocks.emit_te(sliced, x, shape, firsts, strides, primfunc_name_hint="slice")

    def on_bools(self, operator: Callable[..., Graph], operands: Sequence[Graph], dtype: str) -> Graph | None:
        """None unless they are all bool, which TVM's LLVM back end can neither compare nor multiply."""
        if any(self.dtype(x) != "bool" for x in operands):
            return None
        return self.cast(operator(*(self.cast(x, "int8") for x in operands)), dtype)

    def checked(self, x: Graph, shape: Sequence[Extent]) -> Graph:
        """`x` under the shape that a valid model must give it. If that cannot be proved, it is checked at run time."""
        if extents.same_shape(*(tuple(map(extents.extent, sizes)) for sizes in (self.shape(x), shape))):
            return x
        gaps = [extents.expr(a) - b for a, b in zip(self.sizes(x), shape, strict=True) if not extents.same(a, b)]
        # Relax would take a match_cast to define a symbol, and would reuse the memory behind a packed call's alias.
        [zero] = self.named([0], zeros=gaps)
        return self.bind(relax.op.memory.view(x, relax.ShapeExpr(list(map(extents.expr, shape))), None, zero))
