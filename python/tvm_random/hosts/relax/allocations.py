"""Checks each tensor and each workspace before it is allocated. See `core.sizes` and `hosts.workspaces`."""

from __future__ import annotations

import re
from typing import Any

import tvm
from tvm import relax, tirx

from topi_kernels import _tvm, extents
from topi_kernels.extents import Shape

from ...core.op import Graph
from ...core.sizes import LEAST_CHECKED_BYTES, check_tensor
from ..workspaces import guard_workspaces
from .rewriting import mutated, op_name

TIR_PIPELINE = "tvm_random"  # The name of TVM's default pipeline, with guarded workspaces.


def _name_of_writer(tensor: Graph, bindings: list[Any]) -> str:
    """The name of the first kernel that is given the tensor, as near as can be to that of its operator."""
    for binding in bindings:
        call = binding.value
        if isinstance(call, relax.Call) and isinstance(call.op, tvm.ir.GlobalVar) and tensor in set(call.args):
            return re.sub(r"^(fused_|tvm_random_(tr_)?)|\d+$", "", call.op.name_hint)
    return "a result"


def _needs_a_check(shape: Shape, itemsize: int) -> bool:
    return not extents.known(*shape) or extents.product([*shape, itemsize]) >= LEAST_CHECKED_BYTES


@relax.expr_functor.mutator
class _Checker(relax.PyExprMutator):
    def __init__(self, mod: Any, target: Any) -> None:
        super().__init__(mod)
        self._cpu = target if target.kind.name == "llvm" else None

    def visit_binding_block_(self, block: Any) -> Any:
        """A tensor needs no check if an earlier one of the block has its shape, and elements at least as wide."""
        bindings = list(block.bindings)
        checked: list[tuple[Shape, int]] = []
        self.builder_._begin_binding_block()
        for place, binding in enumerate(bindings):
            if op_name(binding.value) == "builtin.alloc_tensor" and isinstance(binding.value.args[0], relax.ShapeExpr):
                shape = tuple(map(extents.extent, binding.value.args[0].values))
                itemsize = tvm.DataType(str(binding.var.ty.dtype.dtype)).itemsize
                is_covered = (width >= itemsize and extents.same_shape(shape, seen) for seen, width in checked)
                if _needs_a_check(shape, itemsize) and not any(is_covered):
                    self._emit_check(_name_of_writer(binding.var, bindings[place:]), shape, itemsize)
                    checked.append((shape, itemsize))
            self.visit_binding(binding)
        return self.builder_._end_block()

    def _emit_check(self, op: str, shape: Shape, itemsize: int) -> None:
        """The check takes the symbols and not the sizes, since computing a size from them might overflow."""
        nodes = [node for size in shape for node in _tvm.nodes_of(extents.expr(size))]
        symbols = {node: tirx.Var(node.name, "int64") for node in nodes if isinstance(node, tirx.Var)}
        own_shape = tuple(size if extents.known(size) else _tvm.substituted(size, symbols) for size in shape)
        body = _tvm.sequence(check_tensor(op, own_shape, itemsize, self._cpu))
        function = tirx.PrimFunc(list(symbols.values()), body).with_attr("tirx.is_host_func", True)
        name = self.builder_.add_func(function.with_attr("s_tir", True), "check_size")
        self.builder_.emit(relax.Call(name, list(symbols)))


def check_allocations(target: Any) -> Any:
    """The pass comes after `CallTIRRewrite`, which makes each allocation explicit."""

    @tvm.transform.module_pass(opt_level=0, name="tvm_random.CheckAllocations")
    def run(mod: Any, _: Any) -> Any:
        return mutated(mod, _Checker(mod, target))

    return run


@tirx.transform.prim_func_pass(opt_level=0, name="tvm_random.GuardWorkspaces")
def _guard_workspaces(function: Any, *_: Any) -> Any:
    return guard_workspaces(function)


def _make_tir_pipeline() -> tuple[Any, Any, Any]:
    lower, finish_host, finish_device = tirx.get_tir_pipeline("default")
    passes = list(finish_host().passes)
    names = [step.info.name for step in passes]
    passes.insert(names.index("tirx.LowerTVMBuiltin") + 1, _guard_workspaces)
    return lower, lambda: tvm.transform.Sequential(passes), finish_device


tirx.register_tir_pipeline(TIR_PIPELINE, _make_tir_pipeline)
