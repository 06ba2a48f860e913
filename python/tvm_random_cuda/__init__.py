"""Points TVM at the CUDA libraries of the `cuda` extra. TVM itself looks only for a toolkit on the system's paths.

`import tvm` calls `autoload`, so that an exported model loads in a program that never imports `tvm_random`. This is a
package of its own because `tvm_random` cannot be imported while `tvm` still is.
"""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import shlex
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

REMEDY = "Install the cuda extra, as in pip install '.[cuda]', which has CUDA 13's runtime, NVRTC and their headers."
_OPTIONS = "TVM_CUDA_NVRTC_EXTRA_OPTS"
# These undo what TVM's --use_fast_math does to subnormal numbers, quotients and roots.
_EXACT = {_OPTIONS: "--ftz=false --prec-div=true --prec-sqrt=true", "TVM_CUDA_NVCC_NO_FAST_MATH": "1"}
_LOCK = threading.RLock()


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


def _find_compiler() -> dict[str, str]:
    """Loads NVRTC, and returns the variables by which TVM finds its headers."""
    from tvm.support import nvcc

    try:
        from cuda.bindings import nvrtc
        from cuda.pathfinder import find_nvidia_header_directory

        with suppress(OSError):  # The bindings then say what is missing.
            load_library("nvrtc")
        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(f"compile: TVM compiles for cuda with NVRTC, which is missing. {REMEDY}") from error
    with suppress(RuntimeError):  # TVM finds no toolkit.
        if Path(nvcc.find_cuda_path(), "targets").is_dir():  # A whole toolkit has all the headers.
            return {}
    runtime, standard = map(find_nvidia_header_directory, ("cudart", "cccl"))
    if runtime is None or standard is None:
        raise RuntimeError(f"compile: NVRTC needs CUDA's headers, which are missing. {REMEDY}")
    return {"CUDA_PATH": os.environ.get("CUDA_PATH", str(Path(runtime).parent)), _OPTIONS: shlex.quote(f"-I{standard}")}


@contextmanager
def compiler_settings(*, exact: bool) -> Iterator[None]:
    """Only the environment can give TVM the path of the headers and more flags, so this sets it for one compilation."""
    with _LOCK:
        uses_nvrtc = os.environ.get("TVM_CUDA_COMPILE_MODE", "nvrtc").lower() == "nvrtc"
        parts = [_find_compiler() if uses_nvrtc else {}, _EXACT if exact else {}]
        options = " ".join(part[_OPTIONS] for part in (*parts, os.environ) if _OPTIONS in part)
        variables = {**parts[0], **parts[1], _OPTIONS: options}
        before = {name: os.environ[name] for name in variables if name in os.environ}
        os.environ.update(variables)
        try:
            yield
        finally:
            for name in variables.keys() - before.keys():
                del os.environ[name]
            os.environ.update(before)


@functools.cache
def _wrap_compiler() -> None:
    import tvm_ffi
    from tvm.support import nvcc

    @tvm_ffi.register_global_func("tvm_callback_cuda_compile", override=True)
    def compile_cuda(code: str) -> bytes:
        with compiler_settings(exact="tvm_random" in code):  # Source that is not ours keeps TVM's own flags.
            return nvcc.tvm_callback_cuda_compile(code)


def autoload() -> None:
    """A model that was exported without a driver holds source, so loading it needs the compiler too."""
    if load_runtime() and importlib.util.find_spec("cuda"):
        _wrap_compiler()
