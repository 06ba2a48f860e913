"""Points at which a long kernel lets Python stop it, and the two forms of a function that Python calls.

A point costs nothing in an exported library: it does something only once `for_python` has rewritten its function.
"""

from __future__ import annotations

from typing import Any, Literal

from . import _tvm, extents
from ._tvm import Stmt, tir
from .extents import Extent
from .lang import Value, current, index, maximum, when

CHECK = "tvm_random.check_for_interrupt"  # The global function that an active point calls. 1 means stop.
Running = Literal["inline", "parallel"]  # On the caller's thread alone, or on TVM's threads with active points.

_POINT = _tvm.register_intrinsic("interruption_point", {"default": lambda _: tir.const(0, "int32")}, effect=3)
_WORK_BETWEEN_POINTS = 1 << 23  # Elements: from a few milliseconds to a fifth of a second.


def allow_interrupt(number: Value, work: Extent) -> None:
    """Call this in each round of a loop. `number` counts the rounds, and each does `work` elements' worth."""
    if not current().backend.llvm:
        return
    if extents.known(work):  # A power of two needs no division.
        rounds: Any = 1 << (_WORK_BETWEEN_POINTS // max(work, 1) // 2).bit_length()
    else:
        rounds = maximum(index(_WORK_BETWEEN_POINTS) // maximum(index(work), 1), 1)
    with when(((number + 1) % rounds).eq(0)):
        current().emit(tir.Evaluate(tir.call_intrin("int32", _POINT)))


def for_python(function: Any, running: Running) -> Any:
    """The PrimFunc with no parallel loop if it is to run inline, and otherwise with its points active."""

    def serial(loop: Stmt) -> Stmt:
        if loop.kind != tir.ForKind.PARALLEL:
            return loop
        return tir.For(loop.loop_var, loop.min, loop.extent, tir.ForKind.SERIAL, loop.body, None, loop.annotations)

    def active(statement: Stmt) -> Stmt:
        if not (isinstance(statement.value, _tvm.Call) and _POINT.same_as(statement.value.op)):
            return statement
        return _tvm.assertion(tir.EQ(tir.call_packed(CHECK), 0), "The call was interrupted.")

    rules = {tir.For: serial} if running == "inline" else {tir.Evaluate: active}
    return function.with_body(_tvm.rewrite_nodes(function.body, rules, in_externs=True))
