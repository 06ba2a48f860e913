"""Passes that let `main` share memory with NumPy."""

from __future__ import annotations

from typing import Any

import tvm
from tvm import relax, topi

from topi_kernels._tvm import unaligned
from topi_kernels.interrupts import Running, for_python


@tvm.transform.module_pass(opt_level=0, name="tvm_random.CopySharedResults")
def copy_shared_results(mod: Any, _: Any) -> Any:
    """So that no result of `main` is an input, a constant or another result, whose memory its user might change."""
    main, builder, seen = mod["main"], relax.BlockBuilder(mod), set()
    values = {binding.var: binding.value for block in main.body.blocks for binding in block.bindings}

    def origin(x: Any) -> Any:
        while x in values and (isinstance(values[x], relax.Var) or _op_name(values[x]) == "relax.reshape"):
            x = values[x] if isinstance(values[x], relax.Var) else values[x].args[0]
        return x

    def is_own(x: Any) -> bool:
        value = values.get(x := origin(x))
        if isinstance(value, relax.TupleGetItem):
            x, value = (origin(value.tuple_value), value.index), values.get(origin(value.tuple_value))
        is_new = x not in seen
        seen.add(x)
        return is_new and _op_name(value) == "relax.call_tir"

    result = values.get(origin(main.body.body), main.body.body)
    shared = (
        [not is_own(x) for x in result.fields] if isinstance(result, relax.Tuple) else [True] * len(result.ty.fields)
    )
    if not any(shared):
        return mod
    builder._begin_dataflow_block()
    fields = [builder.emit(relax.TupleGetItem(main.body.body, n)) for n in range(len(shared))]
    copies = [
        builder.emit_te(topi.identity, x) if is_shared else x for x, is_shared in zip(fields, shared, strict=True)
    ]
    output = builder.emit_output(relax.Tuple(copies))
    body = relax.SeqExpr([*main.body.blocks, builder._end_block()], output)
    builder.update_func(
        mod.get_global_var("main"),
        builder.normalize(relax.Function(main.params, body, main.ret_ty, main.is_pure, main.attrs)),
    )
    return builder.get()


def _op_name(value: Any) -> str:
    return getattr(getattr(value, "op", None), "name", "")


def suit_to_python(running: Running) -> Any:
    """Each function takes tensors at any address."""

    @tvm.tirx.transform.prim_func_pass(opt_level=0, name="tvm_random.SuitToPython")
    def run(function: Any, *_: Any) -> Any:
        return for_python(unaligned(function), running)

    return run
