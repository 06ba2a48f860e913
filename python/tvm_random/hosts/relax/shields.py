"""Keeps our finished kernels from two of TVM's tools that take no notice of `is_scheduled`, and have no other hook."""

from __future__ import annotations

from typing import Any

import tvm
import tvm_ffi
from tvm.tirx.transform import _ffi_api

from topi_kernels._tvm import OUR_KERNEL


def _is_ours(function: Any) -> bool:
    return isinstance(function, tvm.tirx.PrimFunc) and OUR_KERNEL in function.attrs


def _shield_from_tuning() -> None:
    """MetaSchedule makes a task of every function, and skips one only if its module is marked as scheduled."""
    name = "tvm.s_tir.meta_schedule.normalize_mod"
    stock = tvm_ffi.get_global_func(name)

    def as_task(function: Any) -> Any:
        return stock(function).with_attr("tirx.is_scheduled", True) if _is_ours(function) else stock(function)

    tvm_ffi.register_global_func(name, as_task, override=True)


def _shield_from_narrowing() -> None:
    """ForceNarrowIndexToInt32 takes every int64 for an index. In a draw, some are the values."""
    stock = _ffi_api.ForceNarrowIndexToInt32

    def narrow(function: Any, mod: Any, context: Any) -> Any:
        return function if _is_ours(function) else stock()(tvm.IRModule({"main": function}))["main"]

    _ffi_api.ForceNarrowIndexToInt32 = lambda: tvm.tirx.transform.prim_func_pass(narrow, 0, stock().info.name)


def shield() -> None:
    _shield_from_tuning()
    _shield_from_narrowing()
