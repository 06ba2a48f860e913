"""What this package changes in Relay. Each change lasts only for one of our traces or compilations."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import tvm
from tvm import relay

from ...core.op import TRACING
from .rewriting import op_name
from .shape_functions import SHAPE_FUNCTIONS

_CONDITIONS = re.compile("(not_)?equal|(less|greater)(_equal)?|logical_.*|any|all|is(nan|inf|finite)")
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


def _set_shape_functions(functions: Mapping[str, Any]) -> None:
    """None leaves an operator without one."""
    for name, function in functions.items():
        for attribute in ("FShapeFunc", "TShapeDataDependent"):
            tvm.ir.Op.get(name).reset_attr(attribute)
        if function is not None:
            relay.op.op.register_shape_func(name, False, function)


@contextmanager
def shape_functions() -> Iterator[None]:
    """Without one, an operator cannot take a tensor of run-time size."""
    with _LOCK:
        before = {name: tvm.ir.Op.get(name).get_attr("FShapeFunc") for name in SHAPE_FUNCTIONS}
        _set_shape_functions(SHAPE_FUNCTIONS)
        try:
            yield
        finally:
            _set_shape_functions(before)
