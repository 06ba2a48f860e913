"""Keeps Python from branching on a tensor of the graph, which TVM lets pass for true, and for unequal to any number."""

from __future__ import annotations

import numbers
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import numpy as np

_MESSAGE = (
    "jit: a tensor of the graph has no value while fn is traced, so Python cannot test or compare it. "
    "Choose between tensors with where, or list the argument in static."
)
_TRUSTED = ("tvm", "tvm_ffi", "tvm_random", "topi_kernels")  # These do ask `if expr`, for `if expr is not None`.


def _guarded(original: Callable[..., Any]) -> Callable[..., Any]:
    tracer = threading.get_ident()

    def method(self: Any, *other: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        by_value = all(isinstance(x, (numbers.Number, np.generic)) for x in other)
        if by_value and caller not in _TRUSTED and threading.get_ident() == tracer:
            raise ValueError(_MESSAGE)
        return original(self, *other)

    return method


@contextmanager
def without_truth(expression: type) -> Iterator[None]:
    """Within this, `if x` and `x == 1` raise an error for any x of that class."""
    with ExitStack() as stack:
        for name in ("__bool__", "__eq__", "__ne__"):
            guarded = _guarded(getattr(expression, name, lambda _: True))
            stack.enter_context(mock.patch.object(expression, name, guarded, create=True))
        yield
