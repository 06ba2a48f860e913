"""Turns Relax calls, ours and TVM's elementwise ones, into one scheduled function."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tvm import relax, s_tir, te, tirx

from topi_kernels import _tvm, extents, lower
from topi_kernels._tvm import Expr, Tensor
from topi_kernels.extents import Extent, Shape
from topi_kernels.schedules.group import substitute

from ...ops.base import NEGATIVE_SIZE, Graph
from .calls import as_call
from .exprs import known_type

OPAQUE = 8  # TVM's pattern for a function that it must not fuse.


@dataclass(frozen=True)
class Formula:
    """A legalized operator each of whose elements is one expression of the same elements of its inputs."""

    inputs: Sequence[Any]  # Buffers
    axes: Sequence[Expr]
    body: Expr

    @classmethod
    def of(cls, function: Any) -> Formula | None:
        if not isinstance(function, tirx.PrimFunc) or any(map(_tvm.is_expr, function.params)):
            return None
        root = function.body.block if isinstance(function.body, s_tir.SBlockRealize) else None
        statement = (
            root.body if root is not None and root.name_hint == "root" and not root.alloc_buffers else function.body
        )
        while isinstance(statement, tirx.For):
            statement = statement.body
        if not isinstance(statement, s_tir.SBlockRealize) or not isinstance(
            store := statement.block.body, tirx.BufferStore
        ):
            return None
        *inputs, out = function.params
        loops = {axis.var: axis.dom.extent for axis in statement.block.iter_vars if axis.iter_type == 0}
        axes = [
            at if at in loops and _tvm.equal(loops[at], n) else None
            for at, n in zip(store.indices, out.shape, strict=False)
        ]
        if not store.buffer.same_as(out) or None in axes or not _always(statement.predicate):
            return None
        simple = [len(set(axes)) == len(axes) == len(out.shape)]

        def on_load(buffer: Any, indices: list[Expr]) -> Expr:
            plain = all(at in loops or isinstance(at, tirx.IntImm) for at in indices)
            order = [n for at in indices for n, axis in enumerate(axes) if at.same_as(axis)]
            simple.append(plain and order == sorted(order) and any(buffer.same_as(given) for given in inputs))
            return tirx.const(0, str(buffer.dtype))

        free = tirx.analysis.undefined_vars(_tvm.rewrite(store.value, on_load, lambda var: var))
        return cls(inputs, axes, store.value) if all(simple) and not free else None

    def apply(self, tensors: Sequence[Tensor], shape: Shape) -> Tensor:
        table = dict(zip(self.inputs, tensors, strict=True))

        def element(*at: Expr) -> Expr:
            return substitute(self.body, self.axes, at, lambda buffer, indices: table[buffer](*indices))

        return te.compute([extents.expr(size) for size in shape], element)


def _always(predicate: Expr) -> bool:
    return isinstance(predicate, tirx.IntImm) and bool(predicate.value)


@dataclass(frozen=True, eq=False)
class Step:
    """A binding whose value is one of our calls, or else a `call_tir` of `formula`."""

    var: Graph
    call: Graph
    formula: Formula | None = None


def emit_kernel(builder: Any, steps: Sequence[Step], target: Any) -> Graph:
    """A `call_tir` that computes the last step, and the others on its way."""
    sizes: list[tuple[Extent, Expr]] = []
    tensors: dict[Graph, Tensor] = {}
    arguments: list[Graph] = []

    def local(shape: Shape) -> Shape:
        """Each symbolic dimension as a variable of the function."""
        for size in shape:
            if not extents.known(size) and not any(extents.same(size, seen) for seen, _ in sizes):
                sizes.append((size, tirx.Var(f"n{len(sizes)}", "int64")))
        return tuple(next((var for seen, var in sizes if extents.same(size, seen)), size) for size in shape)

    def shape_of(expr: Graph) -> Shape:
        found = known_type(expr.ty)
        assert found is not None
        return local(found.shape)

    def tensor(expr: Graph) -> Tensor:
        if expr not in tensors:
            arguments.append(expr)
            tensors[expr] = te.placeholder([extents.expr(n) for n in shape_of(expr)], str(expr.ty.dtype.dtype))
        return tensors[expr]

    op_name = ""
    for step in steps:
        if step.formula is not None:
            output = step.formula.apply([tensor(field) for field in step.call.args[1].fields], shape_of(step.call))
        else:
            use, operands = as_call(step.call), map(tensor, step.call.args[:-2])
            output = use.op.lower(use.options, dict(zip(use.types, operands, strict=True)), local(use.shape))
            op_name = use.op.name
        tensors[step.var] = output

    inputs = [tensors[argument] for argument in arguments]
    given = {size for tensor in inputs for size in tensor.shape}
    # A size that no argument has may be negative. The result is made empty then, for the kernel to refuse the size.
    doubtful = {var: (size, tirx.Var("size", "int64")) for size, var in sizes if var not in given}
    clamped = {var: tirx.Max(size, extents.expr(0)) for var, (size, _) in doubtful.items()}
    scalars = [(size, var) for var, size in clamped.items() if var not in set(output.shape)] + list(doubtful.values())
    checks = [(var >= 0, f"{op_name}: {NEGATIVE_SIZE}") for _, var in doubtful.values()]
    # FoldConstant would bake in a draw from a constant key, but it leaves alone a call with a scalar argument.
    scalars.append((tirx.const(0, "int64"), tirx.Var("unused", "int64")))
    function = lower.prim_func([*inputs, *(var for _, var in scalars)], output, target, checks=checks)
    callee = builder.add_func(function.with_attr("op_pattern", OPAQUE), "tvm_random_" + op_name.replace(".", "_"))
    operands, wanted = [*arguments, *(size for size, _ in scalars)], steps[-1].call.ty
    if not any(size in clamped for size in output.shape):
        return relax.call_tir(callee, operands, wanted)
    shape = [clamped.get(own, size) for own, size in zip(output.shape, wanted.shape.ty.values, strict=True)]
    made = relax.call_tir(callee, operands, relax.TensorType(shape, wanted.dtype, wanted.vdevice))
    return builder.match_cast(builder.emit(made), wanted)
