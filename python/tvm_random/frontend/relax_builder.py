"""The importers' view of Relax."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tvm import relax, tirx

from topi_kernels import extents
from topi_kernels.extents import Extent

from ..core.op import Graph
from ..hosts import host
from .builder import Builder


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

    def on_bools(self, operator: Callable[..., Graph], operands: Sequence[Graph], dtype: str) -> Graph | None:
        """None unless they are all bool, which TVM's LLVM back end can neither compare nor multiply."""
        if any(self.dtype(x) != "bool" for x in operands):
            return None
        return self.cast(operator(*(self.cast(x, "int8") for x in operands)), dtype)

    def checked(self, x: Graph, shape: Sequence[Extent]) -> Graph:
        """`x` under the shape that a valid model must give it. If that cannot be proved, it is checked at run time."""
        if extents.same_shape(*(tuple(map(extents.extent, sizes)) for sizes in (self.shape(x), shape))):
            return x
        # Its shape is hidden first. Relax would take the match to define a symbol, and such can go in a circle.
        hidden = relax.TensorType(ndim=len(shape), dtype=self.dtype(x))
        same = relax.op.call_pure_packed("vm.builtin.copy", x, ty_args=hidden)
        return self.blocks.match_cast(same, relax.TensorType(list(shape), self.dtype(x)))
