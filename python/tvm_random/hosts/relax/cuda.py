"""Checks that TVM can compile for cuda, and run there."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import tvm

from tvm_random_cuda import REMEDY, compiler_settings, load_runtime


def compiler_for(target: Any) -> AbstractContextManager[None]:
    """Where there is no driver, TVM keeps the source, to be compiled as the module is loaded."""
    return compiler_settings(exact=True) if target.kind.name == "cuda" and load_runtime() else nullcontext()


def require_device() -> None:
    if not load_runtime() or not tvm.cuda(0).exist:
        raise RuntimeError(f"TVM finds no GPU to run on. It needs NVIDIA's driver, version 580 or later. {REMEDY}")
