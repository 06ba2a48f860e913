"""Points TVM at the CUDA libraries of the `cuda` extra. TVM itself looks only for a toolkit on the system's paths.

`import tvm` calls `autoload`, so that an exported model loads in a program that never imports `tvm_random`. This is a
package of its own because `tvm_random` cannot be imported while `tvm` still is.
"""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import re
import shlex
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

REMEDY = "Install the cuda extra, as in pip install '.[cuda]', which has CUDA 13's runtime, NVRTC and their headers."
_OPTIONS = "TVM_CUDA_NVRTC_EXTRA_OPTS"
# These undo what TVM's --use_fast_math does to subnormal numbers, quotients and roots.
_EXACT_FLAGS = ("--ftz=false", "--prec-div=true", "--prec-sqrt=true")
_LOCK = threading.RLock()
_HAS_COMPILER = ContextVar("has_compiler", default=False)  # True inside `compiler_settings`.


def load_library(name: str) -> str:
    """Loads CUDA 13's library, and returns its path. cuda.pathfinder would settle for a CUDA 12 one that is loaded."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    folders = [Path(entry, "nvidia", "cu13", "lib") for entry in sys.path]
    roots = filter(None, map(os.environ.get, ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH")))
    for folder in folders + [Path(root, part) for root in roots for part in ("lib64", "lib")]:
        if (path := folder / f"lib{name}.so.13").exists():
            for library in (*folder.glob(f"lib{name}-builtins.so.13.*"), path):  # NVRTC opens the first by its name.
                ctypes.CDLL(str(library))
            return str(path)
    return str(load_nvidia_dynamic_lib(name).abs_path)


def load_runtime() -> bool:
    """Whether TVM's CUDA runtime is loaded, which it cannot be without NVIDIA's driver."""
    import tvm

    def is_loaded() -> bool:
        return tvm.get_global_func("device_api.cuda", allow_missing=True) is not None

    if is_loaded():
        return True
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    with suppress(ImportError, OSError, RuntimeError):  # The extra is not installed. The system's may serve.
        load_library("cudart")
    with suppress(OSError):
        ctypes.CDLL(str(Path(tvm.__file__).parent / "lib" / "libtvm_runtime_cuda.so"))
    return is_loaded()


def _load_compiler() -> None:
    try:
        from cuda.bindings import nvrtc

        with suppress(OSError):  # The bindings then say what is missing.
            load_library("nvrtc")
        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(f"compile: TVM compiles for cuda with NVRTC, which is missing. {REMEDY}") from error


def _has_header(toolkit: str, name: str) -> bool:
    """Whether the header is in one of the toolkit's folders that TVM gives to NVRTC."""
    folders = ("include", "targets/*/include", "targets/*/include/cccl")
    return any(any(Path(toolkit).glob(f"{folder}/{name}")) for folder in folders)


def _find_headers() -> tuple[str, list[str]]:
    """Returns a toolkit that has CUDA's headers, and the flags that add the C++ library's if the toolkit lacks them."""
    from cuda.pathfinder import find_nvidia_header_directory
    from tvm.support import nvcc

    def folder_of(library: str) -> str:
        if (folder := find_nvidia_header_directory(library)) is None:
            raise RuntimeError(f"compile: NVRTC needs CUDA's headers, which are missing. {REMEDY}")
        return str(folder)

    toolkit = None
    with suppress(RuntimeError):  # TVM finds no toolkit.
        toolkit = nvcc.find_cuda_path()
    if not toolkit or not _has_header(toolkit, "cuda_runtime.h"):
        toolkit = str(Path(folder_of("cudart")).parent)
    if _has_header(toolkit, "cuda/std/cstdint"):
        return toolkit, []
    return toolkit, [f"-I{folder_of('cccl')}"]


def _uses_nvrtc() -> bool:
    return os.environ.get("TVM_CUDA_COMPILE_MODE", "nvrtc").lower() == "nvrtc"


def check_arch(arch: str) -> None:
    """Refuses an architecture, such as sm_70, that the NVRTC which is loaded cannot compile for."""
    number = re.search(r"\d+", arch)
    if number is None or not _uses_nvrtc():
        return
    from cuda.bindings import nvrtc

    supported = nvrtc.nvrtcGetSupportedArchs()[1]
    if int(number[0]) in supported:
        return
    version = nvrtc.nvrtcVersion()[1]
    names = ", ".join(f"sm_{n}" for n in supported)
    raise ValueError(
        f"compile: the NVRTC of CUDA {version} cannot compile for the arch {arch}. Give the target an arch of "
        f"sm_{min(supported)} or later ({names}). For another GPU, put the nvcc of a toolkit that supports it on "
        "PATH, and set TVM_CUDA_COMPILE_MODE=nvcc."
    )


@contextmanager
def _with_environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def compiler_settings(*, exact: bool) -> Iterator[None]:
    """Only the environment can give TVM the path of the headers and more flags, so this sets it for one compilation.

    A nested use adds only what the outer one has not set.
    """
    with _LOCK:
        variables: dict[str, str] = {}
        header_flags: list[str] = []
        exact_flags: list[str] = []
        given_flags = os.environ.get(_OPTIONS, "")
        if _uses_nvrtc() and not _HAS_COMPILER.get():
            _load_compiler()
            variables["CUDA_PATH"], header_flags = _find_headers()
        if exact:
            variables["TVM_CUDA_NVCC_NO_FAST_MATH"] = "1"
            exact_flags = [flag for flag in _EXACT_FLAGS if flag not in given_flags.split()]
        variables[_OPTIONS] = f"{shlex.join([*header_flags, *exact_flags])} {given_flags}".strip()
        token = _HAS_COMPILER.set(True)
        try:
            with _with_environment(variables):
                yield
        finally:
            _HAS_COMPILER.reset(token)


@functools.cache
def _wrap_compiler() -> None:
    import tvm_ffi
    from tvm.support import nvcc

    @tvm_ffi.register_global_func("tvm_callback_cuda_compile", override=True)
    def compile_cuda(code: str) -> bytes:
        is_ours = "tvm_random" in code  # Source that is not ours keeps TVM's own flags and errors.
        with compiler_settings(exact=is_ours):
            if is_ours:
                check_arch("sm_" + nvcc.get_target_compute_version().replace(".", ""))
            return nvcc.tvm_callback_cuda_compile(code)


def autoload() -> None:
    """A model that was exported without a driver holds source, so loading it needs the compiler too."""
    if load_runtime() and importlib.util.find_spec("cuda"):
        _wrap_compiler()
