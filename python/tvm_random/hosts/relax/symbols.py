"""Keeps each symbolic size defined before it is used."""

from __future__ import annotations

from typing import Any

from tvm import relax, tirx

from topi_kernels._tvm import nodes_of
from topi_kernels.fusion.graph import postorder


def _symbols(thing: Any) -> set[Any]:
    return {node for node in nodes_of(thing) if isinstance(node, tirx.Var)}


def _ordered(block: Any, defined: set[Any]) -> Any:
    if not any(isinstance(binding, relax.MatchCast) for binding in block.bindings):
        return block
    makers = {binding.var: binding for binding in block.bindings}
    for binding in block.bindings:
        if isinstance(binding, relax.MatchCast):
            sizes = getattr(getattr(binding.ty, "shape", binding.ty), "values", None) or []
            makers |= {n: binding for n in sizes if isinstance(n, tirx.Var) and n not in defined and n not in makers}

    def needs(binding: Any) -> list[Any]:
        used = [*relax.analysis.free_vars(binding.value), *_symbols(binding.value), *_symbols(binding.var.ty)]
        return [makers[x] for x in used if x in makers and not makers[x].same_as(binding)]

    return type(block)(list(postorder(list(block.bindings), needs, lambda binding: binding.var)))


@relax.transform.function_pass(opt_level=0, name="tvm_random.DefineSymbolsFirst")
def define_symbols_first(function: Any, *_: Any) -> Any:
    """FuseOps orders bindings by their tensors alone, so the `match_cast` that defines a size can fall behind."""
    defined, blocks = set().union(*(_symbols(parameter.ty) for parameter in function.params)), []
    for block in function.body.blocks:
        blocks.append(_ordered(block, defined) if isinstance(block, relax.DataflowBlock) else block)
    if all(new.same_as(old) for new, old in zip(blocks, function.body.blocks, strict=True)):
        return function
    body = relax.SeqExpr(blocks, function.body.body)
    return relax.BlockBuilder().normalize(
        relax.Function(function.params, body, function.ret_ty, function.is_pure, function.attrs)
    )
