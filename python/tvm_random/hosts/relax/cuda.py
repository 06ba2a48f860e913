"""Checks that TVM can compile for cuda, and run there."""

from __future__ import annotations

import os

import tvm

from tvm_random_cuda import REMEDY, find_compiler, load_runtime, wrap_compiler


def prepare() -> None:
    """Before compiling. Where there is no driver, TVM keeps the source, to be compiled as the module is loaded."""
    if load_runtime() and os.environ.get("TVM_CUDA_COMPILE_MODE", "nvrtc").lower() == "nvrtc":
        find_compiler()
        wrap_compiler()


def require_device() -> None:
    if not load_runtime() or not tvm.cuda(0).exist:
        raise RuntimeError(f"TVM finds no GPU to run on. It needs NVIDIA's driver, version 580 or later. {REMEDY}")
