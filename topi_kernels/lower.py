"""Kernels as TE stages, and TE graphs that hold them as finished, scheduled code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tvm import te

from . import _tvm, extents
from ._tvm import Buffer, Expr, Stmt, Target, Tensor, tir
from .extents import Extent
from .kernel import Kernel
from .lang import Memory
from .lang.builder import building
from .schedules.fill import fill
from .schedules.graph import Node, identity, inputs_of, is_formula, node_of, postorder
from .schedules.group import Group
from .schedules.targets import machine_for


def stage(
    kernel: Kernel,
    tensors: dict[str, Tensor],
    shape: Sequence[Extent],
    dtype: str,
    *,
    size: Extent = 0,
    checks: Sequence[tuple[Expr, str]] = (),
) -> Tensor:
    """The tensor that `kernel` makes from `tensors`. It has no loops until `prim_func`, `schedule` or `finish`."""
    inputs = list(tensors.values())
    refusal = _tvm.assertion(tir.const(False, "bool"), "tvm_random: build this stage with topi_kernels.prim_func")
    attrs = Node(kernel, tensors, size, checks).attrs()
    return _extern(
        [_buffer(t) for t in inputs], inputs, _tvm.new_buffer(_dimensions(shape), dtype, "out"), refusal, attrs
    )


def prim_func(inputs: Sequence[Any], output: Tensor, target: Target, *, checks: Sequence[tuple[Expr, str]] = ()) -> Any:
    """One scheduled function of `inputs` (placeholders, and variables that their shapes do not bind) and `output`."""
    parameters = [_buffer(t) if isinstance(t, te.Tensor) else t for t in [*inputs, output]]
    bound = [(t, buffer) for t, buffer in zip(inputs, parameters, strict=False) if isinstance(t, te.Tensor)]
    body = _body(output, parameters[-1], bound, target)
    return _tvm.prim_func(parameters, _tvm.sequence([*(_tvm.assertion(*check) for check in checks), body]))


def schedule(output: Tensor, target: Target) -> Any:
    """The `te.Schedule` of a fused group, for TVM 0.19."""
    inputs = _leaves(output, lambda tensor: node_of(tensor) is not None)
    buffers, out = [_buffer(t) for t in inputs], _buffer(output)
    body = _body(output, out, list(zip(inputs, buffers, strict=True)), target)
    return _tvm.schedule_from(output, out, inputs, buffers, body)


def finish(output: Tensor, shape: Sequence[Expr], target: Target) -> Tensor:
    """The stage `output` with loops of its own, for when another operator's schedule is put in charge of its group.

    Such schedules fail on a mix of index types, so constant dimensions are taken from `shape`.
    """
    inputs = _leaves(output, lambda tensor: node_of(tensor) is not None and "finished" not in tensor.op.attrs)
    sizes = [given if isinstance(given, tir.IntImm) else own for given, own in zip(shape, output.shape, strict=True)]
    buffers, out = [_buffer(t) for t in inputs], _tvm.new_buffer(sizes, str(output.dtype), "out")
    body = _body(output, out, list(zip(inputs, buffers, strict=True)), target)
    return _extern(buffers, inputs, out, body, {**dict(output.op.attrs), "finished": True})


def _dimensions(shape: Sequence[Extent]) -> list[Expr]:
    """Bare variables where there are any, since only those can be bound to an argument's shape."""
    return [extents.expr(n.value if isinstance(n, tir.Cast) else n) for n in shape]


def _buffer(tensor: Tensor) -> Buffer:
    return _tvm.new_buffer(tensor.shape, str(tensor.dtype), "data")


def _extern(buffers: list[Buffer], inputs: list[Tensor], out: Buffer, body: Stmt, attrs: dict[str, Any]) -> Tensor:
    return te.extern([out.shape], inputs, lambda *_: body, "random", in_buffers=buffers, out_buffers=[out], attrs=attrs)


def _leaves(output: Tensor, is_open: Callable[[Tensor], bool]) -> list[Tensor]:
    def inside(tensor: Tensor) -> bool:
        return is_formula(tensor) or is_open(tensor)

    return [t for t in postorder(output, lambda t: inputs_of(t) if inside(t) else []) if not inside(t)]


def _body(output: Tensor, out: Buffer, inputs: Sequence[tuple[Tensor, Buffer]], target: Target) -> Stmt:
    def variant(*, hopeful: bool) -> tuple[Stmt, list[Expr]]:
        with building(machine_for(target)) as builder:
            group = Group({identity(tensor): Memory.of(buffer) for tensor, buffer in inputs}, fill, hopeful)
            group.fill(output, Memory.of(out))
            return builder.top.finish(), group.hopes

    body, hopes = variant(hopeful=True)
    if hopes:
        body = tir.IfThenElse(tir.all(*hopes), body, variant(hopeful=False)[0])
    given = {identity(tensor) for tensor, _ in inputs}
    stages = postorder(output, lambda t: [] if identity(t) in given else inputs_of(t))
    checks = [check for t in stages if identity(t) not in given and (node := node_of(t)) for check in node.checks]
    return _tvm.sequence([*(_tvm.assertion(*check) for check in checks), body])
