"""Runs TVM's generated CUDA C on the CPU, so that cuda targets can be tested without a GPU.

After `install()`, build for `TARGET` and run on `tvm.cuda(0)` as usual. Only g++ is needed.

Stricter than a GPU: blocks and threads run in descending order, fresh memory is filled with a junk pattern, and a
launch with a zero dimension is an error (see `allow_empty_launches`).

Unlike a GPU: `__sinf` and its kin are as exact as libm, an out-of-range cast from float to integer does not saturate,
integer division by zero kills the process, and a built module cannot be exported.
"""

import functools
import shutil

import tvm

from . import host, module
from .module import allow_empty_launches
from .toolchain import nvcc_compile

__all__ = ["HAS_NVCC", "TARGET", "allow_empty_launches", "install", "nvcc_compile", "sources", "target"]

HAS_NVCC = shutil.which("nvcc") is not None

TARGET = tvm.target.Target(
    {"kind": "cuda", "arch": "sm_80", "max_threads_per_block": 1024, "max_shared_memory_per_block": 49152},
    host="llvm",
)

sources = []
"""The CUDA C of every module built since `install()`, as TVM printed it."""


@functools.cache
def install():
    """Stand in for a GPU and return True. With a real one, only record `sources` and return False."""
    if tvm.cuda(0).exist:
        host.register("tvm_callback_cuda_postproc", lambda source, target: _record(source))
        return False
    host.register_device()
    generate = host.code_generator()
    host.register("target.build.cuda", lambda mod, target: module.build(_record(generate(mod, target)), mod))
    return True


def target():
    """`TARGET` on the host, or the GPU's own."""
    return TARGET if install() else tvm.target.Target.from_device(tvm.cuda(0)).with_host("llvm")


def _record(source):
    sources.append(str(source))
    return sources[-1]
