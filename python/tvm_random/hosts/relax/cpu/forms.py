"""The pass that rewrites operators whose stock legalization no schedule could make fast."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tvm
from tvm import relax, te

from topi_kernels import extents
from topi_kernels._tvm import Expr, Tensor

from ....core.op import Graph
from ..exprs import known_type
from .convolution import convolution
from .matmul import matmul
from .registers import Registers


def _normalized(builder: Any, call: Graph, mean: Graph, variance: Graph, axis: int, statistic: Any) -> Graph:
    """`statistic(at)` is where the mean and the variance of an element lie."""

    def compute(x: Tensor, gamma: Tensor, beta: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        inverse = te.compute(variance.shape, lambda *at: te.rsqrt(variance(*at) + call.attrs.epsilon), "inverse")

        def element(*at: Expr) -> Expr:
            scale = inverse(*statistic(at)) * gamma(at[axis]) if call.attrs.scale else inverse(*statistic(at))
            scaled = (x(*at) - mean(*statistic(at))) * scale
            return scaled + beta(at[axis]) if call.attrs.center else scaled

        return te.compute(x.shape, element, "normalized")

    attrs = {"op_pattern": 1}
    return builder.emit_te(compute, *call.args[:3], mean, variance, primfunc_name_hint="norm", primfunc_attrs=attrs)


def _batch_norm(builder: Any, call: Graph, *_: Any) -> Graph | None:
    """In inference, as a broadcast that fuses. TVM's has three results, and so does not."""
    if call.attrs.training:
        return None
    mean, variance, axis = call.args[3], call.args[4], call.attrs.axis
    return relax.Tuple([_normalized(builder, call, mean, variance, axis, lambda at: [at[axis]]), mean, variance])


def _group_norm(builder: Any, call: Graph, *_: Any) -> Graph | None:
    """With the variance of centred values. TVM's takes the difference of two large sums."""
    x, groups, op = call.args[0], int(call.attrs.num_groups), relax.op
    (batch, channels, *rest), rank = extents.shape_of(x.ty), x.ty.ndim
    plain = call.attrs.channel_axis % rank == 1 and sorted(int(a) % rank for a in call.attrs.axes) == [*range(2, rank)]
    if not plain or not extents.known(channels):
        return None
    each = channels // groups
    rows = builder.emit(op.reshape(x, [batch, groups, extents.product([each, *rest])]))
    mean = builder.emit(op.mean(rows, -1, keepdims=True))
    variance = builder.emit(op.mean(op.square(rows - mean), -1, keepdims=True))
    return _normalized(builder, call, mean, variance, 1, lambda at: [at[0], at[1] // each, 0])


def _as_view(call: Graph) -> Graph | None:
    """As a reshape, which stays a view. That is free, where a fused one would divide for every element."""
    before, after = known_type(call.args[0].ty), known_type(call.ty)
    if before is None or after is None or not extents.same(*(extents.product(t.shape) for t in (before, after))):
        return None
    return relax.op.reshape(call.args[0], call.ty.shape)


_VIEWS = ("relax.expand_dims", "relax.squeeze", "relax.flatten", "relax.broadcast_to")
_FORMS: dict[str, Callable[..., Graph | None]] = {
    "relax.matmul": matmul,
    "relax.nn.batch_norm": _batch_norm,
    "relax.nn.group_norm": _group_norm,
    **{f"relax.nn.conv{n}d{kind}": convolution for n in (1, 2, 3) for kind in ("", "_transpose")},
}


@relax.expr_functor.mutator
class _Rewriter(relax.PyExprMutator):
    def __init__(self, mod: Any, registers: Registers) -> None:
        super().__init__(mod)
        self._registers = registers

    def _is_constant(self, expr: Graph, depth: int = 8) -> bool:
        """Whether FoldConstant will make it one."""
        value = self.builder_.lookup_binding(expr) if isinstance(expr, relax.Var) else expr
        if (
            isinstance(value, relax.Call)
            and isinstance(value.op, tvm.ir.Op)
            and not value.op.name.startswith("relax.call")
        ):
            tensors = [x for x in value.args if not isinstance(x, relax.ShapeExpr)]
            return depth > 0 and all(self._is_constant(x, depth - 1) for x in tensors)
        return value is not None and isinstance(value, tvm.ir.GenericConst) and known_type(value.ty) is not None

    def visit_call_(self, call: Graph) -> Graph:
        name = getattr(call.op, "name", "")
        if name not in (*_FORMS, *_VIEWS):
            return super().visit_call_(call)
        call = self.builder_.normalize(super().visit_call_(call))
        result = _as_view(call) if name in _VIEWS else self._in_form(name, call)
        return call if result is None else result

    def _in_form(self, name: str, call: Graph) -> Graph | None:
        first = call.ty.fields[0] if isinstance(call.ty, relax.TupleType) else call.ty
        types = [known_type(found) for found in (first, *(argument.ty for argument in call.args))]
        plain = {found and found.dtype for found in types} in ({"float32"}, {"float64"})
        if not plain or any(extents.is_exactly(size, 0) for found in types if found for size in found.shape):
            return None
        return _FORMS[name](self.builder_, call, self._registers, self._is_constant)


def rewrite_for_registers(target: Any) -> Any:
    @tvm.transform.module_pass(opt_level=0, name="tvm_random.RewriteForRegisters")
    def run(mod: Any, _: Any) -> Any:
        rewriter = _Rewriter(mod, Registers.of(target))
        for name, function in mod.functions_items():
            if isinstance(function, relax.Function) and not {"Codegen", "Composite"} & set(function.attrs.keys()):
                rewriter.builder_.update_func(name, rewriter.visit_expr(function))
        return rewriter.builder_.get()

    return run
