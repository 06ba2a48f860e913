"""What this package changes in Relay. Each change lasts only for one of our traces or compilations."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tvm
from tvm import relay
from tvm.relay.op._tensor import elemwise_shape_func

from ...core.op import TRACING
from .rewriting import op_name

_CONDITIONS = re.compile("(not_)?equal|(less|greater)(_equal)?|logical_.*|any|all|is(nan|inf|finite)")
_UNARY = "abs sign trunc sin cos tan sinh cosh asin acos atan asinh acosh atanh erf rsqrt log2 log10 round"
_LOCK = threading.RLock()  # One thread must not undo a change that another still needs.


def _is_true(call: Any) -> bool:
    if TRACING.get() and _CONDITIONS.fullmatch(op_name(call)):
        raise ValueError(f"{op_name(call)} has no value while its graph is built. Choose with np.where.")
    return True


@contextmanager
def refusing_tests_of_conditions() -> Iterator[None]:
    """Python takes any of Relay's expressions for true, and so `if relay.sum(x) > y` would always pass."""
    with _LOCK:
        if "__bool__" in vars(relay.Call):
            yield
            return
        relay.Call.__bool__ = _is_true
        try:
            yield
        finally:
            del relay.Call.__bool__


@contextmanager
def shape_functions() -> Iterator[None]:
    """Without one, an operator cannot take a tensor of run-time size."""
    with _LOCK:
        operators = map(tvm.ir.Op.get, (*_UNARY.split(), "isnan", "isfinite", "isinf", "bitwise_not", "nn.log_softmax"))
        lacking = [op for op in operators if op.get_attr("FShapeFunc") is None]
        for op in lacking:
            relay.op.op.register_shape_func(op.name, False, elemwise_shape_func)
        try:
            yield
        finally:
            for op in lacking:
                op.reset_attr("FShapeFunc")
                op.reset_attr("TShapeDataDependent")
