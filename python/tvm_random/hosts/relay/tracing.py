"""What it takes to run a Python function on Relay's expressions."""

from __future__ import annotations

from contextlib import AbstractContextManager

import tvm

from ..truth import without_truth


def tracing() -> AbstractContextManager[None]:
    return without_truth(tvm.ir.expr.RelayExpr)
