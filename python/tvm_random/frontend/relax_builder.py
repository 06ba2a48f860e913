"""The importers' view of Relax."""

from __future__ import annotations

from typing import Any

from tvm import relax, tirx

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
