"""What the operators of the native stream have in common."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from topi_kernels.engines import ENGINES, Words
from topi_kernels.kernel import Source

from ..hosts import host
from ..keys import next_key
from .apply import apply
from .base import Call, Graph, Op
from .kinds import DrawOp

Rule = Callable[[Call], None]


def rule(names: str, holds: Callable[[Any], Any], what: str) -> Rule:
    def check(call: Call) -> None:
        for name in names.split():
            call.require(name, holds, what)

    return check


def finite(names: str) -> Rule:
    return rule(names, lambda x: abs(x) < np.inf, "finite")


def positive(names: str) -> Rule:
    return rule(names, lambda x: (x > 0) & (x < np.inf), "positive and finite")


def not_negative(names: str) -> Rule:
    return rule(names, lambda x: (x >= 0) & (x < np.inf), "finite and not negative")


def probability(names: str) -> Rule:
    return rule(names, lambda x: (x >= 0) & (x <= 1), "in [0, 1]")


def ordered(low_name: str = "low", high_name: str = "high") -> Rule:
    def check(call: Call) -> None:
        low, high = call.known(low_name), call.known(high_name)
        if low is not None and high is not None and not _all_below(low, high):
            call.fail(f"{low_name} must be less than {high_name}, got {low_name}={low} and {high_name}={high}.")

    return check


def _all_below(low: Any, high: Any) -> bool:
    try:
        return bool(np.all(low < high))
    except ValueError:  # They do not broadcast, which the type rule reports.
        return True


def rules(*checks: Rule) -> Rule:
    def check(call: Call) -> None:
        for one in checks:
            one(call)

    return check


def engine(call: Call) -> None:
    call.choose("engine", ENGINES)


def word_bits(dtype: str) -> int:
    return 64 if dtype.endswith("64") else 32


def declare(
    name: str,
    function: Callable[..., Any],
    *checks: Rule,
    parameters: str = "",
    model: str = "shape",
    source: Callable[[str, int], Source] = Words,
    bits: int | None = None,
    **details: Any,
) -> DrawOp:
    """An elementwise draw. The operand `model` gives its shape, and its words are as wide as its dtype needs."""
    return DrawOp(
        name,
        ("key", model, "offset", *parameters.split()),
        function=function,
        source=lambda call, dtype: source(call.options["engine"], bits or word_bits(dtype)),
        constants=rules(engine, *checks),
        **details,
    )


def draw(op: Op, key: Graph, *shape: Any, **arguments: Any) -> Graph:
    """(next_key, values), from two operators with one output each: one with two would not fuse."""
    values = apply(op, *shape, key=key, **arguments)
    return host.pair(next_key(key, op.name), values)
