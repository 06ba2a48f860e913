"""A loop as a recursive function that halves its range, so that it holds log n frames and states at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tvm import relay

from topi_kernels.fusion.graph import postorder

from ...core.op import Graph, Type
from .exprs import is_graph, to_relay, type_of
from .registry import PREFIX
from .trace import operands_of


def as_size(op: str, name: str, count: Any) -> Any:
    return count


def _invariants(results: list[Graph], variables: set[Graph], drawn: set[Graph]) -> list[Graph]:
    """The largest parts of the results that do not depend on these variables, and are worth computing beforehand."""
    varying, found = set(variables), dict[Graph, None]()

    def note(node: Graph) -> None:
        name = getattr(getattr(node, "op", None), "name", "")
        if name == PREFIX + "fence" or isinstance(node, relay.Tuple):  # These stay beside their users.
            for operand in operands_of(node):
                note(operand)
        elif isinstance(node, (relay.Call, relay.TupleGetItem, relay.Var)) and name != PREFIX + "anchor":
            found[node] = None

    for node in postorder(results, operands_of, lambda node: node):
        nested = isinstance(node, (relay.If, relay.Let, relay.Match, relay.Function))
        if node in drawn or varying.intersection(relay.analysis.free_vars(node) if nested else operands_of(node)):
            varying.add(node)
            for operand in operands_of(node):
                if operand not in varying:
                    note(operand)
    for result in results:
        if result not in varying:
            note(result)
    return list(found)


def _variable(name: str, like: Graph) -> Graph:
    found = type_of("loop", "state", like)
    return relay.var(name, found and to_relay(found))


def loop(
    count: Any,
    step: Callable[[Graph, list[Graph]], tuple[list[Graph], list[Graph]]],
    state: list[Graph],
    check: Callable[[int, Type | None, Type | None], None],
    needed: list[Graph],
) -> list[Graph]:
    start, length = (relay.var(name, shape=(), dtype="int64") for name in ("i", "length"))
    carried = [_variable("state", tensor) for tensor in state]
    results, drawn = step(start, carried)
    for n, pair in enumerate(zip(carried, results, strict=True)):
        check(n, *(type_of("loop", "state", tensor) for tensor in pair))

    outside = _invariants(results, {start, *carried}, set(drawn)) + needed
    passed, mutator = [relay.var("outside") for _ in outside], relay.ExprMutator()
    mutator.memo_map |= dict(zip(outside, passed, strict=True))
    for node in postorder(
        results, lambda node: [] if node in mutator.memo_map else operands_of(node), lambda node: node
    ):
        mutator.visit(node)  # Operands first, so that no visit recurses far.

    zero, one, two = (relay.const(n, "int64") for n in range(3))
    again, half = relay.var("loop"), length / two
    middle = again(start, half, *passed, *carried)
    halves = again(start + half, length - half, *passed, *(relay.TupleGetItem(middle, n) for n in range(len(state))))
    body = relay.If(relay.greater(length, one), halves, relay.Tuple([mutator.visit(result) for result in results]))
    function = relay.Let(again, relay.Function([start, length, *passed, *carried], body), again)

    total = relay.cast(count, "int64") if is_graph(count) else relay.const(count, "int64")
    if not is_graph(count):
        last = relay.Call(function, [zero, total, *outside, *state]) if count else relay.Tuple(state)
    else:  # As a function, so that what it is given is computed, and checked, before the branch.
        inside = [relay.var("argument") for _ in (total, *outside, *state)]
        choice = relay.If(
            relay.greater(inside[0], zero), relay.Call(function, [zero, *inside]), relay.Tuple(inside[-len(state) :])
        )
        last = relay.Call(relay.Function(inside, choice), [total, *outside, *state])
    return [relay.TupleGetItem(last, n) for n in range(len(state))]
