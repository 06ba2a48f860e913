"""All that importing this package changes in TVM. Each function says why."""

from __future__ import annotations

from typing import Any

import tvm
import tvm_ffi
from tvm import relax
from tvm.tirx.transform import _ffi_api

from topi_kernels._tvm import OUR_KERNEL

from .rewriting import bindings_of, op_name


def _is_ours(function: Any) -> bool:
    return isinstance(function, tvm.tirx.PrimFunc) and OUR_KERNEL in function.attrs


def _keep_from_tuning() -> None:
    """MetaSchedule makes a task of every function, and skips one only if its module is marked as scheduled."""
    name = "tvm.s_tir.meta_schedule.normalize_mod"
    stock = tvm_ffi.get_global_func(name)

    def as_task(function: Any) -> Any:
        return stock(function).with_attr("tirx.is_scheduled", True) if _is_ours(function) else stock(function)

    tvm_ffi.register_global_func(name, as_task, override=True)


def _keep_from_narrowing() -> None:
    """ForceNarrowIndexToInt32 takes every int64 for an index. In a draw, some are the values."""
    stock = _ffi_api.ForceNarrowIndexToInt32

    def narrow(function: Any, mod: Any, context: Any) -> Any:
        return function if _is_ours(function) else stock()(tvm.IRModule({"main": function}))["main"]

    _ffi_api.ForceNarrowIndexToInt32 = lambda: tvm.tirx.transform.prim_func_pass(narrow, 0, stock().info.name)


def _refuse_hidden_gradients() -> None:
    """Gradient passes over any call but an operator's, as if its derivative were 0."""
    stock = relax.transform._ffi_api.Gradient

    def gradient(name: str, variables: Any, target_index: int) -> Any:
        def run(mod: Any, _: Any) -> Any:
            if callee := _hidden_callee(mod[name], variables, target_index):
                raise ValueError(
                    f"Gradient: {name} calls {callee}, which the pass cannot differentiate. Inline it, or "
                    "wrap its arguments in relax.op.grad.no_grad."
                )
            return stock(name, variables, target_index)(mod)

        return tvm.transform.module_pass(run, 0, "Gradient")

    relax.transform._ffi_api.Gradient = gradient


def _hidden_callee(function: Any, variables: Any, target_index: int) -> str | None:
    """A function that stands between the variables and the result."""
    values, result = {binding.var: binding.value for binding in bindings_of(function)}, function.body.body
    reached: dict[Any, str | None] = {x: None for x in variables or function.params if "float" in str(x.ty)}
    for var, value in values.items():
        sources = [reached[x] for x in relax.analysis.free_vars(value) if x in reached]
        if sources and "float" in str(var.ty) and op_name(value) != "grad.no_grad":
            is_hidden = isinstance(value, relax.Call) and not op_name(value)
            reached[var] = (
                str(getattr(value.op, "name_hint", value.op)) if is_hidden else next(filter(None, sources), None)
            )
    return reached.get(result.fields[target_index] if isinstance(result, relax.Tuple) else result)


def patch_tvm() -> None:
    _keep_from_tuning()
    _keep_from_narrowing()
    _refuse_hidden_gradients()
