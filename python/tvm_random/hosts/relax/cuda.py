"""Points TVM at the CUDA libraries of the `cuda` extra. TVM itself looks only for a toolkit on the system's paths."""

from __future__ import annotations

import contextlib
import ctypes
import os
import shlex
from pathlib import Path

import tvm
from tvm.support import nvcc

_REMEDY = "Install the cuda extra, as in pip install '.[cuda]', which has CUDA 13's runtime, NVRTC and their headers."


def _has_runtime() -> bool:
    return tvm.get_global_func("device_api.cuda", allow_missing=True) is not None


def _load_runtime() -> None:
    with contextlib.suppress(ImportError, OSError, RuntimeError):
        from cuda.pathfinder import load_nvidia_dynamic_lib

        load_nvidia_dynamic_lib("cudart")
        ctypes.CDLL(str(Path(tvm.__file__).parent / "lib" / "libtvm_runtime_cuda.so"))


def find_compiler() -> None:
    try:
        from cuda.bindings import nvrtc
        from cuda.pathfinder import find_nvidia_header_directory

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(f"compile: TVM compiles for cuda with NVRTC, which is missing. {_REMEDY}") from error
    runtime, standard = map(find_nvidia_header_directory, ("cudart", "cccl"))
    if runtime is None or standard is None:
        raise RuntimeError(f"compile: NVRTC needs CUDA's headers, which are missing. {_REMEDY}")
    with contextlib.suppress(RuntimeError):
        if Path(nvcc.find_cuda_path(), "targets").is_dir():  # A whole toolkit, in which TVM finds both.
            return
    os.environ.setdefault("CUDA_PATH", str(Path(runtime).parent))
    os.environ.setdefault("TVM_CUDA_NVRTC_EXTRA_OPTS", shlex.quote(f"-I{standard}"))


def prepare() -> None:
    """Before compiling. Where there is no driver, TVM keeps the source, to be compiled as the module is loaded."""
    if not _has_runtime():
        _load_runtime()
    if _has_runtime() and os.environ.get("TVM_CUDA_COMPILE_MODE", "nvrtc").lower() == "nvrtc":
        find_compiler()


def require_device() -> None:
    if not _has_runtime() or not tvm.cuda(0).exist:
        raise RuntimeError(f"TVM finds no GPU to run on. It needs NVIDIA's driver, version 580 or later. {_REMEDY}")
