"""Finds and replaces Relay's own `nn.dropout`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tvm
from tvm import relay

from ...core.op import Graph
from . import graphs, loops
from .rewriting import nodes_of, op_name, rewritten

_NAME = "nn.dropout"


def _has_dropout(expr: Any) -> bool:
    return isinstance(expr, relay.Function) and any(op_name(node) == _NAME for node in nodes_of(expr))


def inlined(mod: Any) -> tuple[Any, list[str], list[str]]:
    mod = tvm.IRModule(dict(mod.functions_items()), mod.type_definitions, mod.attrs)
    if any(_has_dropout(f) for name, f in mod.functions_items() if name.name_hint != "main"):
        for name, function in mod.functions_items():
            if isinstance(function, relay.Function) and name.name_hint != "main":
                mod[name] = function.with_attr("Inline", tvm.tir.IntImm("int32", 1))
        mod = relay.transform.Inline()(mod)
    functions = {name: nodes_of(f.body) for name, f in mod.functions_items() if isinstance(f, relay.Function)}
    found = [name for name in functions if _has_dropout(mod[name])]

    def repeats(node: Graph) -> bool:
        loop = loops.parse(node)
        return _has_dropout(node) or any(map(node.same_as, found)) or bool(loop and _NAME in loop[0])

    repeated = [name.name_hint for name, nodes in functions.items() if any(map(repeats, nodes))]
    return relay.transform.InferType()(mod), [name.name_hint for name in found], repeated


def replaced(function: Any, key: Graph, dropped: Callable[[Graph, float, bool], list[Graph]]) -> Any:
    nodes = nodes_of(function)
    users = (node for node in nodes if not (isinstance(node, relay.TupleGetItem) and node.index == 0))
    whole = {function.body, *(x for node in users for x in graphs.operands(node))}
    has_scopes = any(isinstance(node, (relay.Let, relay.If, relay.Match)) for node in nodes)

    def rule(call: Graph, rebuilt: Graph) -> Graph | None:
        if op_name(call) != _NAME:
            return None
        return relay.Tuple(dropped(rebuilt.args[0], float(call.attrs.rate), has_scopes or call in whole))

    function = rewritten(function, rule)
    return relay.Function([key, *function.params], function.body, attrs=function.attrs)


def updated(mod: Any, functions: dict[Any, Any]) -> Any:
    mod = tvm.IRModule({**dict(mod.functions_items()), **functions}, mod.type_definitions, mod.attrs)
    return relay.transform.InferType()(mod)
